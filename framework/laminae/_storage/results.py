"""The rows of a run, for use from Python."""

import copy
import functools
import json
import operator
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, SupportsIndex, overload

lazy import pandas as pd

from laminae._components.errors import UserError
from laminae._interfaces.result import Exhibit, Metric, parse_exhibits
from laminae._interfaces.rows import Row
from laminae._storage.store import Outcome, open_store
lazy from laminae._storage.layers import load

OUTCOME_COLUMNS = ("status", "error", "seconds")
_SEED_PATTERN = re.compile(r'\{"seed": (\d+), ')


def convert_to_row(outcome: Outcome) -> Row:
    """Flatten an outcome into a row: the config, then `OUTCOME_COLUMNS`, then the metrics."""
    metrics = json.loads(outcome.metrics)
    return _create_row(outcome.config, outcome.status, outcome.error, outcome.seconds, metrics)


def _create_row(config: str, status: str, error: str, seconds: float, metrics: Row) -> Row:
    """Return a job's row: the columns of its JSON `config`, then its outcome and `metrics`."""
    # The jobs of a spec differ only in the seed, so the rest of the config is parsed once.
    match = _SEED_PATTERN.match(config)
    values, mutable_keys = _flatten_config("{" + config[match.end() if match else 1 :])
    row = {"seed": int(match[1]), **values} if match else values.copy()
    for key in mutable_keys:
        row[key] = copy.deepcopy(row[key])
    row["status"], row["error"], row["seconds"] = status, error, seconds
    row.update(metrics)
    return row


@functools.lru_cache(1024)
def _flatten_config(config: str) -> tuple[Row, list[str]]:
    """Return the columns of a JSON config, and the keys of those that hold a list or a dict."""
    row: Row = {}
    for key, value in json.loads(config).items():
        if isinstance(value, dict):
            name = value.pop("name", None)
            row[sys.intern(key)] = sys.intern(name) if isinstance(name, str) else name
            for field, field_value in value.items():
                row[sys.intern(f"{key}.{field}")] = field_value
        else:
            row[sys.intern(key)] = value
    return row, [key for key, value in row.items() if isinstance(value, list | dict)]


def expand_path(parameter: str, value: object) -> Path:
    """Return `value` as a path with ``~`` expanded, or raise a `UserError` naming `parameter`."""
    if not isinstance(value, str | os.PathLike):
        raise UserError(f"{parameter}={value!r}: expected a path, as a str or a pathlib.Path.")
    return Path(os.path.expanduser(value))  # noqa: PTH111  (pathlib raises for an unknown user)


class Results(Sequence[Row]):
    """The finished jobs of one run: a sequence of rows, each a plain dict.

    Args:
        output: The run's output directory.
        run: The number of a run in that directory, from 1, or a negative index from the end. By
            default the latest. `list_runs` gives the numbers.

    Attributes:
        output: The output directory, as an absolute path.
        run: The number of the run.
        keys: The columns that hold the config: the seed, and each slot followed by its fields.
        columns: All columns, as in results.csv.
        metrics: The declared metrics of each task, by the task's name.
        expected: The number of jobs in the run. While it is in progress, there are fewer rows.
        description: The command, the package versions and the requested figures.

    Raises:
        UserError: If `output` is not the output directory of a run, or has no such `run`.
    """

    def __init__(self, output: str | os.PathLike[str], run: SupportsIndex | None = None) -> None:
        self.output = expand_path("output", output).absolute()
        self._rows: list[Row] = []
        self._outcome_ids: list[int] = []
        configs_by_layout: dict[tuple[str, ...], str] = {}
        with open_store(self.output) as store:
            self.run = self._select_run(run, store.list_run_numbers())
            self.description = store.read_description(self.run)
            self.expected = store.count_jobs(self.run)
            for page in store.iter_outcome_pages(self.run):
                _, ids, configs, statuses, errors, seconds, metric_texts = zip(*page, strict=True)
                values = json.loads(f"[{','.join(metric_texts)}]")
                rows = list(map(_create_row, configs, statuses, errors, seconds, values))
                self._rows += rows
                self._outcome_ids += ids
                configs_by_layout.update(zip(map(tuple, rows), configs, strict=True))
        self.metrics = {
            task: [_deserialize_metric(fields) for fields in metrics]
            for task, metrics in self.description.get("metrics", {}).items()
        }
        self.keys = _list_config_columns(list(configs_by_layout.values()))
        present = dict.fromkeys(column for layout in configs_by_layout for column in layout)
        has_success = any(row["status"] == "ok" for row in self._rows)
        metric_columns = [
            metric.name
            for metrics in self.metrics.values()
            for metric in metrics
            if metric.name in present or not has_success
        ]
        self.columns = list(
            dict.fromkeys([*self.keys, *OUTCOME_COLUMNS, *metric_columns, *present])
        )

    @staticmethod
    def list_runs(output: str | os.PathLike[str]) -> list[dict[str, Any]]:
        """List the runs in an output directory, oldest first.

        Args:
            output: The output directory.

        Returns:
            A dict for each run: its number as ``run``, ``started`` (ISO 8601), ``command`` (a list
            of arguments) and ``job_count``.

        Raises:
            UserError: If `output` is not the output directory of a run.
        """
        with open_store(expand_path("output", output)) as store:
            descriptions = {run: store.read_description(run) for run in store.list_run_numbers()}
            return [
                {
                    "run": run,
                    "started": description["started"],
                    "command": description["command"],
                    "job_count": store.count_jobs(run),
                }
                for run, description in descriptions.items()
            ]

    @property
    def ok(self) -> bool:
        """Whether every job has finished successfully."""
        return len(self) == self.expected and all(row["status"] == "ok" for row in self)

    def exhibits(self, *indices: SupportsIndex) -> list[Exhibit]:
        """Return the tables, curves and images of some rows, in order.

        Args:
            *indices: The indices of the rows.

        Raises:
            UserError: If an index is not an integer, or is out of range.
        """
        outcome_ids = [self._outcome_ids[self._validate_index(index)] for index in indices]
        with open_store(self.output) as store:
            return [
                exhibit
                for outcome_id in outcome_ids
                for exhibit in parse_exhibits(store.read_exhibits(outcome_id))
            ]

    def traceback(self, index: SupportsIndex) -> str:
        """Return the traceback of a job, which is empty if the job succeeded.

        Args:
            index: The index of the job's row.

        Raises:
            UserError: If `index` is not an integer, or is out of range.
        """
        with open_store(self.output) as store:
            return store.read_traceback(self._outcome_ids[self._validate_index(index)])

    def load_layer(self, index: SupportsIndex) -> Any:
        """Load the trained layer that a job saved.

        Args:
            index: The index of the job's row.

        Returns:
            The layer, as `laminae.load` returns it.

        Raises:
            UserError: If `index` is invalid, the job failed or ran without ``save=true``, or the
                file cannot be loaded.
        """
        row = self._rows[self._validate_index(index)]
        if row["status"] != "ok":
            raise UserError(f"Row {index} has no saved layer, as its job failed: {row['error']}")
        if "layer_file" not in row:
            raise UserError(f"Row {index} has no saved layer. Run its job with save=true.")
        return load(self.output / row["layer_file"])

    def to_frame(self) -> pd.DataFrame:
        """Return the rows as a pandas data frame with the columns in `columns`."""
        return pd.DataFrame(self._rows, columns=self.columns)

    def _select_run(self, run: SupportsIndex | None, run_numbers: list[int]) -> int:
        """Return the number of `run`. None is the latest, and a negative one counts back."""
        if not run_numbers:
            raise UserError(f"{self.output} holds no run yet.")
        number = -1 if run is None else _to_integer("run", run)
        if -len(run_numbers) <= number < 0:
            return run_numbers[number]
        if number not in run_numbers:
            raise UserError(
                f"run={number}: {self.output} holds runs {run_numbers[0]} to {run_numbers[-1]}."
            )
        return number

    def _validate_index(self, index: SupportsIndex) -> int:
        integer = _to_integer("index", index)
        if not -len(self) <= integer < len(self):
            raise UserError(f"index={integer} is out of range for {len(self)} rows.")
        return integer

    @overload
    def __getitem__(self, index: SupportsIndex) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            raise UserError(
                f"index={index!r}: expected a row index. For a column, use to_frame()[{index!r}]."
            )
        return self._rows[index if isinstance(index, slice) else _to_integer("index", index)]

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        success_count = sum(row["status"] == "ok" for row in self)
        return f"<Results: {success_count} of {self.expected} jobs succeeded, in {self.output}>"


def _to_integer(parameter: str, value: SupportsIndex) -> int:
    if isinstance(value, bool):
        raise UserError(f"{parameter}={value}: expected an integer, not a boolean.")
    try:
        return operator.index(value)
    except TypeError:
        raise UserError(f"{parameter}={value!r}: expected an integer.") from None


def _deserialize_metric(fields: dict[str, Any]) -> Metric:
    """Rebuild a metric from JSON, in which its tuples became lists."""
    restored: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()
    }
    return Metric(**restored)


def _list_config_columns(configs: Sequence[str]) -> list[str]:
    """Return the union of the columns of JSON `configs`, with each slot's fields after it."""
    fields_by_key: dict[str, dict[str, None]] = {}
    for config in configs:
        for key, value in json.loads(config).items():
            fields = fields_by_key.setdefault(key, {})
            if isinstance(value, dict):
                fields.update((f"{key}.{field}", None) for field in value if field != "name")
    columns = (column for key, fields in fields_by_key.items() for column in (key, *fields))
    return list(dict.fromkeys(columns))
