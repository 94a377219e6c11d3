"""A scorer that uses what a task observed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from laminae import Config, Metric, Result, Scorer, SensorimotorLayer, Task, TouchOutput


class Sparsity(Scorer[Config]):
    """Measures the share of a column's cells that are active after a touch, in any test."""

    metrics = (Metric("active_share", "Share of cells that are active", bounds=(0, 1)),)

    @classmethod
    def example_config(cls, directory: Path) -> Mapping[str, Any]:
        return {"task": {"name": "recognition", "world": {"objects": 3}}}

    def setup(self) -> None:
        self._active_count = self._cell_count = 0

    def check_task(self, task: Task[Any]) -> None:
        task.get_part("layer", SensorimotorLayer)

    def observe(self, observation: Any) -> None:
        if isinstance(observation, TouchOutput):
            for activity in observation.active:
                self._active_count += int(activity.counts[observation.valid].sum())
                self._cell_count += activity.width * int(observation.valid.sum())

    def score(self, task: Task[Any]) -> Result:
        if not self._cell_count:
            return Result({})
        return Result({"active_share": self._active_count / self._cell_count})
