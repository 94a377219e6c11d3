"""Tables that can be truncated, and the tables of metrics by setting."""

import collections
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from laminae._interfaces.result import Metric, Table
from laminae._interfaces.rows import Row, to_hashable
from laminae._reporting.labels import format_count, format_setting, format_settings
from laminae._reporting.statistics import estimate_metric, get_metric_value
from laminae._reporting.task_results import TaskResults
from laminae._storage.text import format_value

INTERVAL_NOTE = "Means over seeds, with 95% confidence intervals in brackets."
_MAX_LISTED_VALUES = 8


@dataclass(frozen=True)
class LazyTable[T]:
    """A table that formats only the rows that are displayed.

    Attributes:
        title: The heading.
        columns: The column headings.
        items: One item for each row.
        format_row: Returns the cells of an item.
        note: Text below the table.
        get_options: Returns the option names in an item's row. Truncation keeps every name.
        is_ranked: Whether truncation keeps the first rows. If not, it treats options equally.
    """

    title: str
    columns: Sequence[str]
    items: Sequence[T]
    format_row: Callable[[T], Sequence[Any]]
    note: str = ""
    get_options: Callable[[T], tuple[Hashable, ...]] = lambda item: ()
    is_ranked: bool = False

    def truncate(self, max_rows: int, location: str) -> Table:
        """Return a table of `max_rows` rows, or of as many more as it takes to show each option.

        Args:
            max_rows: The row limit.
            location: Where the omitted rows are, for the note.
        """
        items, note = self.items, self.note
        if len(items) > max_rows:
            items = [items[index] for index in self._select_indices(max_rows)]
        if omitted_count := len(self.items) - len(items):
            note = f"{note.removesuffix('.')}." if note else ""
            note += f" {omitted_count} of {len(self.items)} rows are omitted: see {location}."
        return Table(self.title, self.columns, list(map(self.format_row, items)), note.strip())

    @cached_property
    def _indices_by_options(self) -> dict[tuple[Hashable, ...], list[int]]:
        """The indices of the items that have each combination of options."""
        indices = collections.defaultdict(list)
        for index, item in enumerate(self.items):
            indices[self.get_options(item)].append(index)
        return indices

    def _select_indices(self, max_rows: int) -> list[int]:
        """Select the first row with each option, then the top rows or each option's in turn."""
        first_indices: dict[tuple[int, Hashable], int] = {}
        for options, indices in self._indices_by_options.items():
            for column_and_option in enumerate(options):
                first_indices.setdefault(column_and_option, indices[0])
        selected = set(first_indices.values())
        rounds = itertools.zip_longest(*self._indices_by_options.values())
        order = range(max_rows) if self.is_ranked else itertools.chain.from_iterable(rounds)
        for index in order:
            if len(selected) >= max_rows:
                break
            if index is not None:
                selected.add(index)
        return sorted(selected)


def wrap_table(table: Table, option_keys: Collection[str] = ()) -> LazyTable[Sequence[Any]]:
    """Convert `table` to a `LazyTable`. Its columns named in `option_keys` hold options."""
    positions = [index for index, column in enumerate(table.columns) if column in option_keys]
    return LazyTable(
        table.title,
        table.columns,
        table.rows,
        lambda cells: cells,
        table.note,
        lambda cells: tuple(format_value(cells[i]) for i in positions if i < len(cells)),
    )


def get_row_options(task_results: TaskResults, row: Row) -> tuple[Hashable, ...]:
    """Return the values of the swept option keys in `row`."""
    return tuple(to_hashable(row.get(key)) for key in task_results.option_keys)


def find_measured_metrics(task_results: TaskResults) -> list[Metric]:
    """Return the metrics that some job has, with the headline first."""
    metrics = [
        metric
        for metric in task_results.metrics.values()
        if metric.headline or any(metric.name in row for row in task_results.successful_rows)
    ]
    return sorted(metrics, key=lambda metric: not metric.headline)


def format_metric(rows: Sequence[Row], metric: Metric, stated_count: int | None = None) -> str:
    """Format `metric` over `rows`, which differ only in their seed.

    Numbers are averaged, and text is listed. The number of seeds is appended unless it is
    `stated_count`, which defaults to all of them.
    """
    estimate = estimate_metric(rows, metric)
    if estimate.used_count == 0:
        if all(row["status"] != "ok" for row in rows):
            return "failed"
        counts = collections.Counter(
            format_value(row[metric.name]) for row in rows if metric.name in row
        )
        return _join_values(
            [
                text if count == len(rows) else f"{text} (n={count})"
                for text, count in counts.items()
            ]
        )
    text = estimate.format_interval()
    if estimate.used_count == (len(rows) if stated_count is None else stated_count):
        return text
    return f"{text} (n={estimate.format_count()})"


def _join_values(texts: Sequence[str]) -> str:
    """Join the first of `texts` with commas, and count the others."""
    text = ", ".join(texts[:_MAX_LISTED_VALUES])
    omitted_count = len(texts) - _MAX_LISTED_VALUES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def create_metric_table(task_results: TaskResults) -> LazyTable[Metric]:
    """Create the table of a run with one setting: a row for each metric."""
    rows = task_results.rows
    has_seeds = len(rows) > 1
    return LazyTable(
        f"Results over {len(rows)} seeds" if has_seeds else "Results",
        ("metric", "value", "description"),
        find_measured_metrics(task_results),
        lambda metric: (metric.name, format_metric(rows, metric), metric.axis_label),
        INTERVAL_NOTE if has_seeds else "",
    )


def create_setting_table(
    task_results: TaskResults, metrics: Sequence[Metric]
) -> LazyTable[list[Row]]:
    """Create a table with a row for each setting, and a column for each of `metrics`.

    Its column "seeds" counts the values of the first metric.
    """
    keys = task_results.swept_keys

    def format_row(rows: list[Row]) -> list[str]:
        estimate = estimate_metric(rows, metrics[0])
        return [
            *(format_setting(rows[0], key) for key in keys),
            estimate.format_count(),
            *(format_metric(rows, metric, estimate.used_count) for metric in metrics),
        ]

    return LazyTable(
        "Results by setting",
        (*keys, "seeds", *(metric.name for metric in metrics)),
        task_results.seed_groups,
        format_row,
        INTERVAL_NOTE if len(task_results.rows) > len(task_results.seed_groups) else "",
        lambda rows: get_row_options(task_results, rows[0]),
    )


def create_exclusion_table(
    task_results: TaskResults, *, list_failed_settings: bool
) -> LazyTable[Any] | None:
    """Create the table that names the seeds which the means exclude, or None if there are none.

    A setting at which no job reports a metric is not listed: the metric does not apply there.
    A setting at which every job failed is listed only with `list_failed_settings`.
    """
    if len(task_results.rows) == 1:
        return None
    required_names = {task_results.headline.name, task_results.objective.name}
    successful_rows = task_results.successful_rows
    incomplete_names = [
        name
        for name in task_results.metrics
        if any(get_metric_value(row, name) is None for row in successful_rows)
        and (name in required_names or any(_is_number(row.get(name)) for row in successful_rows))
    ]
    if not incomplete_names and len(successful_rows) == len(task_results.rows):
        return None
    items: list[tuple[Row, str, str, list[int]]] = []
    job_count = 0
    for rows in task_results.seed_groups:
        if not list_failed_settings and all(row["status"] != "ok" for row in rows):
            continue
        names = [n for n in incomplete_names if n in required_names or any(n in r for r in rows)]
        seeds_by_cause = collections.defaultdict(list)
        for row in rows:
            causes = _find_exclusion_causes(row, names)
            for cause in causes:
                seeds_by_cause[cause].append(row["seed"])
            if causes:
                job_count += 1
        items += [(rows[0], *cause, seeds) for cause, seeds in seeds_by_cause.items()]
    if not items:
        return None
    keys = task_results.swept_keys
    return LazyTable(
        f"Excluded from the means: values of {format_count(job_count, 'job')}",
        ("metric", "cause", "seeds", *(["setting"] if keys else [])),
        items,
        lambda item: (
            *item[1:3],
            _join_values(list(map(str, item[3]))),
            *([format_settings(item[0], keys)] if keys else []),
        ),
    )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)


def _find_exclusion_causes(row: Row, names: Sequence[str]) -> list[tuple[str, str]]:
    """Return (metric, cause) for each of the metrics `names` that is not finite in `row`."""
    if row["status"] != "ok":
        return [("all", "job failed")]
    causes = []
    for name in names:
        value = row.get(name)
        if value is None:
            causes.append((name, "no value"))
        elif not _is_number(value):
            causes.append((name, "not a number"))
        elif not math.isfinite(value):
            causes.append((name, "NaN" if math.isnan(value) else "infinite"))
    return causes
