"""Callbacks that stop training early, and that log it."""

import csv
import math
from pathlib import Path
from typing import Literal

from pydantic import Field

from laminae import Callback, Config, Registrar, TrainingEvent, UserError, hookimpl

LAMINAE_API = 1


class EarlyStoppingConfig(Config):
    """Settings of `EarlyStopping`."""

    metric: str = Field("valid_nll", description="The metric of the training events to watch.")
    better: Literal["higher", "lower"] = Field("lower", description="Which values are better.")
    patience: int = Field(
        5, ge=1, description="Measurements without an improvement after which training stops."
    )
    min_delta: float = Field(0.0, ge=0, description="A smaller change is not an improvement.")


class EarlyStopping(Callback[EarlyStoppingConfig]):
    """Stops a training when one of its metrics has stopped improving."""

    def setup(self) -> None:
        # For each source of events: its last step, best loss, and measurements since that best.
        self._progress: dict[str, tuple[int, float, int]] = {}
        self._metric_names: set[str] = set()
        self._event_count = 0

    def on_event(self, event: TrainingEvent) -> bool:
        config = self.config
        self._metric_names.update(event.metrics)
        self._event_count += 1
        if config.metric not in event.metrics:
            return False
        loss = event.metrics[config.metric] * (1 if config.better == "lower" else -1)
        last_step, best_loss, stalled_count = self._progress.get(event.source, (event.step, 0, 0))
        if event.step <= last_step:  # the first measurement of a training
            best_loss, stalled_count = math.inf, 0
        if loss < best_loss - config.min_delta:
            best_loss, stalled_count = loss, 0
        else:
            stalled_count += 1
        self._progress[event.source] = event.step, best_loss, stalled_count
        return stalled_count >= config.patience

    def on_training_end(self) -> None:
        if self._event_count and self.config.metric not in self._metric_names:
            reported = ", ".join(sorted(self._metric_names)) or "no metrics"
            raise UserError(
                f"{self.key}.metric={self.config.metric} is never measured: this training "
                f"reports {reported}."
            )


class CsvLogger(Callback[Config]):
    """Writes each training event as a row of training.csv, in the job's own directory."""

    def setup(self) -> None:
        self._rows: list[dict[str, object]] = []
        self._columns = ["source", "event", "step"]

    def on_event(self, event: TrainingEvent) -> None:
        row = {**event.metrics, "source": event.source, "event": event.name, "step": event.step}
        new_columns = [name for name in row if name not in self._columns]
        self._rows.append(row)
        self._columns += new_columns
        self._write(rewrite=bool(new_columns) or len(self._rows) == 1)

    def on_training_end(self) -> None:
        self._write(rewrite=True)  # a job that shares a training has received no events

    def _write(self, *, rewrite: bool) -> None:
        """Write the whole file, or append the last row so that training can be followed live."""
        if self.context.job_directory is None:
            return
        path: Path = self.context.job_directory / "training.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if rewrite else "a", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self._columns)
            if rewrite:
                writer.writeheader()
            writer.writerows(self._rows if rewrite else self._rows[-1:])


@hookimpl
def laminae_register(register: Registrar) -> None:
    """Register the built-in callbacks."""
    register("early_stopping", EarlyStopping)
    register("csv_logger", CsvLogger)
