"""The rows of one task in a run, with their metrics and swept keys."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from laminae._components.errors import UserError
from laminae._interfaces.result import Exhibit, Metric
from laminae._interfaces.rows import Row, group_rows
from laminae._registry.registry import get_registry
from laminae._reporting.keys import drop_dependent_keys, find_swept_keys, is_condition_key
from laminae._storage.results import Results


@dataclasses.dataclass(frozen=True)
class TaskResults:
    """The finished jobs of one task. Failed jobs are included, so that statistics count them.

    Attributes:
        results: The whole run.
        task: The task's name.
        rows: The rows of `results` that have this task.
    """

    results: Results
    task: str
    rows: Sequence[Row]

    @cached_property
    def successful_rows(self) -> list[Row]:
        """The rows whose status is "ok"."""
        return [row for row in self.rows if row["status"] == "ok"]

    @cached_property
    def task_class(self) -> Any:
        """The task's class, or None if it is not installed."""
        try:
            return get_registry().find("task", self.task).cls
        except UserError:
            return None

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The stored metrics of the task and its scorers, by name.

        Bounds and baselines come from the installed task if the store predates them.
        """
        metrics = {metric.name: metric for metric in self.results.metrics[self.task]}
        for installed in getattr(self.task_class, "metrics", ()):
            if stored := metrics.get(installed.name):
                metrics[stored.name] = dataclasses.replace(
                    stored,
                    bounds=installed.bounds if stored.bounds == (None, None) else stored.bounds,
                    baseline=stored.baseline or installed.baseline,
                )
        return metrics

    @cached_property
    def headline(self) -> Metric:
        """The task's headline metric."""
        return next(metric for metric in self.metrics.values() if metric.headline)

    @cached_property
    def search_keys(self) -> list[str]:
        """The keys that an optimizing sweeper chose, or [] for a grid."""
        keys = {*self._search_description.get("keys", ())} - {"seed"}
        if not keys <= {*self.results.keys}:  # a short slot name, or a key of the user's own
            return find_swept_keys(self.rows, self.results.keys)
        return [key for key in self.results.keys if key in keys]

    @property
    def _search_description(self) -> dict[str, Any]:
        """The stored keys, objective and direction of an optimizing sweeper, or {} for a grid."""
        return self.results.description.get("search") or {}

    @cached_property
    def objective(self) -> Metric:
        """The metric to rank by: the search's, `tune_on` if a job has it, or the headline."""
        name, tune_on = self._search_description.get("objective"), self.headline.tune_on
        if not name and tune_on and any(row.get(tune_on) is not None for row in self.rows):
            name = tune_on
        metric = self.metrics.get(name or "", self.headline)
        if direction := self._search_description.get("direction"):
            return dataclasses.replace(
                metric, better="higher" if direction == "maximize" else "lower"
            )
        return dataclasses.replace(metric, better=metric.better or self.headline.better)

    @cached_property
    def swept_keys(self) -> list[str]:
        """Every key that the command varied, but the seed."""
        keys = {*find_swept_keys(self.rows, self.results.keys), *self.search_keys}
        return [key for key in self.results.keys if key in keys]

    @cached_property
    def seed_groups(self) -> list[list[Row]]:
        """The rows of each setting of `swept_keys`. The rows of a group differ only in seed."""
        return list(group_rows(self.rows, self.swept_keys).values())

    @cached_property
    def setting_rows(self) -> list[Row]:
        """The first row of each of `seed_groups`."""
        return [group[0] for group in self.seed_groups]

    @cached_property
    def independent_keys(self) -> list[str]:
        """The swept keys, without those that always change together with another."""
        return drop_dependent_keys(self.setting_rows, self.swept_keys)

    @cached_property
    def condition_keys(self) -> list[str]:
        """The swept keys that set the problem, and not the model."""
        return [key for key in self.swept_keys if is_condition_key(self.setting_rows, key)]

    @cached_property
    def option_keys(self) -> list[str]:
        """The swept keys whose values are names, or lists of names."""
        return [
            key
            for key in self.swept_keys
            if any(_is_option(row.get(key)) for row in self.setting_rows)
        ]

    @cached_property
    def _row_indices(self) -> dict[int, int]:
        """The index in `results` of each row, by the row's `id`."""
        return {id(row): index for index, row in enumerate(self.results)}

    def read_exhibits(self, row: Row) -> list[Exhibit]:
        """Read the tables, curves and images of one of `rows` from the store."""
        return self.results.exhibits(self._row_indices[id(row)])


def _is_option(value: object) -> bool:
    """Return whether `value` is a name, or a list that contains one."""
    if isinstance(value, list):
        return any(isinstance(item, str) for item in value)
    return isinstance(value, str)


def split_by_task(results: Results) -> list[TaskResults]:
    """Return the results of each task that has at least one successful job."""
    tasks = (
        TaskResults(results, task, [row for row in results if row.get("task") == task])
        for task in results.metrics
    )
    return [task_results for task_results in tasks if task_results.successful_rows]
