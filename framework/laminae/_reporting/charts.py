"""The data of a sweep's figures. `drawing` renders them."""

import collections
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from laminae._config.settings import FigureSpec, Published
from laminae._interfaces.result import Curves, Metric
from laminae._interfaces.rows import Row, group_rows, to_hashable
from laminae._reporting.analysis import Analysis, Tuning
from laminae._reporting.keys import count_settings, drop_dependent_keys, is_numeric_key
from laminae._reporting.labels import format_setting, format_settings, get_key_label
from laminae._reporting.ranking import Ranking
from laminae._reporting.statistics import (
    Bounds,
    Estimate,
    compute_mean,
    estimate_mean,
    estimate_metric,
    is_finite_number,
)
from laminae._reporting.task_results import TaskResults

_MAX_LINES = 8
_MAX_PANELS = 12
_MAX_CURVE_CONFIGS = 4
_MAX_CURVE_SEEDS = 100
_MAX_LEARNING_CURVE_LINES = 3

type Point = tuple[Any, Estimate]
"""An x value, which is a number or a category's label, and the estimate there."""


@dataclass(frozen=True)
class Series:
    """One legend entry of a chart.

    Attributes:
        label: The legend label.
        points: The estimates along the x axis.
        level: The estimate of rows that lack the x key, drawn as a horizontal line.
        style: The indices of its color and dash pattern. By default it has a color of its own.
    """

    label: str
    points: Sequence[Point]
    level: Estimate | None = None
    style: tuple[int, int] | None = None

    @property
    def estimates(self) -> list[Estimate]:
        """The estimates of `points` and `level`."""
        return [*(estimate for _, estimate in self.points), *([self.level] if self.level else [])]


@dataclass(frozen=True)
class Chart:
    """Estimates against one x axis.

    Attributes:
        name: The stem of the figure's files.
        title: The text above the axes.
        x_label: The label of the x axis.
        y_label: The label of the y axis.
        series: What is drawn.
        legend_title: The text above the legend.
        published: Values from a paper, for the series with the same label.
        connected: Whether lines join the points of a series.
        best_point: The x and y of the best config, which get a marker.
        is_learning_curve: Whether it compares the curves of configs. The means then set the y
            range, whatever the width of the intervals, and legend labels wrap.
    """

    name: str
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    legend_title: str = ""
    published: Sequence[Published] = ()
    connected: bool = True
    best_point: tuple[Any, float] | None = None
    is_learning_curve: bool = False

    @property
    def estimates(self) -> list[Estimate]:
        """The estimates of all series."""
        return [estimate for series in self.series for estimate in series.estimates]


@dataclass
class ChartSet:
    """The charts of one task, and a notice for each that was requested and is omitted."""

    charts: list[Chart] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def create_charts(analysis: Analysis) -> ChartSet:
    """Create the experiment's figures or a default one, and the figures of a tuning sweep."""
    task_results, tuning, chart_set = analysis.task_results, analysis.tuning, ChartSet()
    for figure in task_results.results.description.get("figures", ()):
        _add_figure(chart_set, task_results, FigureSpec.parse(figure))
    if len(task_results.rows) == 1:
        return ChartSet(chart_set.charts)
    if tuning is not None and not tuning.condition_keys:
        _add_tuning_charts(chart_set, task_results, tuning)
    elif tuning is not None:
        name = task_results.objective.name
        for x_key in tuning.tuned_keys:
            spec = FigureSpec.model_construct(name=f"{name}_by_{x_key}", x=x_key, y=name)
            _add_figure(chart_set, task_results, spec)
    elif not chart_set.charts:
        x_key = _choose_x_key(task_results)
        spec = FigureSpec.model_construct(name=task_results.headline.name, x=x_key)
        _add_figure(chart_set, task_results, spec)
    if tuning is not None:
        for ranking in tuning.rankings[:_MAX_PANELS]:
            title = format_settings(ranking.ranked[0].rows[0], tuning.condition_keys)
            chart_set.charts += _create_learning_curves(task_results, ranking, title)
    return chart_set


def _choose_x_key(task_results: TaskResults) -> str:
    """Return the swept key with the most values, preferring numeric keys, or else "seed"."""
    rows = task_results.setting_rows
    return max(
        task_results.independent_keys,
        key=lambda key: (is_numeric_key(rows, key), count_settings(rows, [key])),
        default="seed",
    )


def _satisfies_condition(value: Any, expected: Any, directory: str) -> bool:
    """Return whether a row's `value` satisfies `expected`, a value or a list of values."""
    if isinstance(expected, list) and any(
        _satisfies_condition(value, item, directory) for item in expected
    ):
        return True
    if is_finite_number(value) and is_finite_number(expected):
        return math.isclose(value, expected, rel_tol=1e-12)
    if isinstance(value, str) and isinstance(expected, str):  # rows hold absolute paths
        return value in (expected, str(Path(directory, expected)))
    return bool(value == expected)


def _filter_rows(task_results: TaskResults, where: dict[str, Any]) -> Sequence[Row]:
    """Return the rows that satisfy every condition of a figure's `where`."""
    rows, directory = task_results.rows, task_results.results.description.get("directory", "")
    for key, expected in where.items():
        accepted = {
            setting
            for (setting,), group in group_rows(rows, [key]).items()
            if _satisfies_condition(group[0].get(key), expected, directory)
        }
        rows = [row for row in rows if to_hashable(row.get(key)) in accepted]
    return rows


def _add_figure(chart_set: ChartSet, task_results: TaskResults, spec: FigureSpec) -> None:
    """Add the chart of `spec`, or several if one would have too many lines."""
    rows = _filter_rows(task_results, spec.where)
    metric = task_results.metrics.get(spec.y or task_results.headline.name)
    charts, panel_count = [], 0
    if metric is not None and any(spec.curves or spec.x in row for row in rows):
        # Only seeds are averaged, so every other key that varies gets lines or panels.
        given_keys = [*filter(None, [spec.x]), *spec.lines]
        groups = group_rows(rows, [*task_results.swept_keys, *given_keys])
        setting_rows = [group[0] for group in groups.values()]
        extra_keys = drop_dependent_keys(setting_rows, task_results.swept_keys, given_keys)
        panel_keys, line_keys = _split_keys(setting_rows, [*extra_keys, *spec.lines])
        panels = list(group_rows(rows, panel_keys).values())
        panel_count = len(panels)
        for number, panel_rows in enumerate(panels[:_MAX_PANELS], 1):
            if spec.x is None:
                chart = _create_curve_chart(task_results, panel_rows, spec.curves, line_keys)
            else:
                chart = _create_metric_chart(panel_rows, spec.x, metric, line_keys)
            titles = spec.title, format_settings(panel_rows[0], panel_keys)
            chart = replace(
                chart,
                name=f"{spec.name}_{number}" if panel_keys else spec.name,
                title="\n".join(filter(None, titles)),
                x_label=spec.x_label or chart.x_label,
                published=spec.published,
            )
            if any(estimate.used_count for estimate in chart.estimates):
                charts.append(chart)
    chart_set.charts += charts
    if not charts:
        chart_set.notices.append(f"Figure {spec.name} is omitted: no job has a value for it.")
    elif len(charts) < panel_count:
        chart_set.notices.append(
            f"Figure {spec.name} shows {len(charts)} of {panel_count} panels. "
            "results.csv has the values of the others."
        )


def _split_keys(rows: Sequence[Row], keys: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Split `keys` into those that get panels, as few as possible, and those that get lines."""
    for count in range(len(keys) - 1):
        panels = group_rows(rows, keys[:count]).values()
        if max(count_settings(panel, keys[count:]) for panel in panels) <= _MAX_LINES:
            return keys[:count], keys[count:]
    return keys[:-1], keys[-1:]  # the many values of one key get shades of a color map


def _group_lines(rows: Sequence[Row], keys: Sequence[str]) -> list[tuple[str, list[Row]]]:
    """Return each line's label and rows: numbers ascending, and names in the command's order."""
    groups = group_rows(rows, keys)
    names = dict.fromkeys(v for setting in groups for v in setting if not is_finite_number(v))
    positions = {name: position for position, name in enumerate(names)}
    settings = sorted(
        groups, key=lambda s: [(1, v) if is_finite_number(v) else (0, positions[v]) for v in s]
    )
    return [(_format_line_label(groups[s][0], keys), groups[s]) for s in settings]


def _format_line_label(row: Row, keys: Sequence[str]) -> str:
    return ", ".join(format_setting(row, key) for key in keys if key in row)


def _format_config_label(row: Row, keys: Sequence[str]) -> str:
    """Return "field=value, ...", with full keys if two of `keys` end in the same field name."""
    names = {key.rpartition(".")[2]: key for key in keys}
    if len(names) < len(keys):
        return format_settings(row, keys)
    return ", ".join(f"{name}={format_setting(row, k)}" for name, k in names.items() if k in row)


def _format_legend_title(rows: Sequence[Row], keys: Sequence[str]) -> str:
    return ",\n".join(get_key_label(rows, key) for key in keys)


def _get_x_value(row: Row, key: str, is_numeric: bool) -> Any:
    """Return the position of `row` on the axis of `key`: a number, or a category's label."""
    return row[key] if is_numeric else format_setting(row, key)


def _create_metric_chart(
    rows: Sequence[Row], x_key: str, metric: Metric, line_keys: Sequence[str]
) -> Chart:
    """Create a chart of `metric` against `x_key`, with a line for each setting of `line_keys`."""
    is_numeric, series = is_numeric_key(rows, x_key), []
    for label, line_rows in _group_lines(rows, line_keys):
        groups = group_rows((row for row in line_rows if x_key in row), [x_key]).values()
        points = [
            (_get_x_value(g[0], x_key, is_numeric), estimate_metric(g, metric)) for g in groups
        ]
        level_rows = [row for row in line_rows if x_key not in row]
        level = estimate_metric(level_rows, metric) if level_rows else None
        series.append(Series(label, points, level))
    labels = get_key_label(rows, x_key), metric.axis_label
    legend_title = _format_legend_title(rows, line_keys)
    return Chart(metric.name, "", *labels, series, legend_title, connected=x_key != "seed")


def _read_curves(task_results: TaskResults, rows: Sequence[Row]) -> list[list[Curves]]:
    """Read the curves of each of `rows`."""
    return [[e for e in task_results.read_exhibits(row) if isinstance(e, Curves)] for row in rows]


def _find_curve_bounds(metrics: Collection[Metric], y_labels: Collection[str]) -> Bounds:
    """Return the bounds of curves with `y_labels`, which declare none themselves.

    They are the loosest bounds of the metrics with such an axis label or, if there is none, of
    those that qualify it: "Test NLL (nats)" qualifies "NLL (nats)".
    """
    suffixes = tuple(f" {label.casefold()}" for label in y_labels if label)
    matches = [metric for metric in metrics if metric.axis_label in y_labels] or [
        metric for metric in metrics if metric.axis_label.casefold().endswith(suffixes)
    ]
    lower = [m.bounds[0] for m in matches if m.bounds[0] is not None]
    upper = [m.bounds[1] for m in matches if m.bounds[1] is not None]
    return (
        min(lower, default=None) if len(lower) == len(matches) else None,
        max(upper, default=None) if len(upper) == len(matches) else None,
    )


def _average_curves(
    task_results: TaskResults, job_curves: Sequence[Sequence[Curves]]
) -> dict[str, list[Point]]:
    """Average the lines with the same label over jobs, given the curves of each job.

    A job contributes one value to a point. Its lines with a repeated label are numbered.
    """
    y_labels = {exhibit.y_label for curves in job_curves for exhibit in curves}
    bounds = _find_curve_bounds(task_results.metrics.values(), y_labels)
    values: dict[str, dict[Any, list[float]]] = {}
    for curves in job_curves:
        label_counts = collections.Counter[str]()
        for line in (line for exhibit in curves for line in exhibit.lines):
            label = ", ".join(filter(None, (line.panel, line.label)))
            label_counts[label] += 1
            if label_counts[label] > 1:
                label += f" ({label_counts[label]})"
            job_values = collections.defaultdict(list)
            for x, y in zip(np.ravel(line.x).tolist(), np.ravel(line.y).tolist(), strict=False):
                job_values[x].append(y)
            for x, ys in job_values.items():
                point_values = values.setdefault(label, {}).setdefault(x, [])
                if all(isinstance(y, int | float) and math.isfinite(y) for y in ys):
                    point_values.append(compute_mean(ys))
    return {
        label: [(x, estimate_mean(ys, len(job_curves), bounds)) for x, ys in points.items()]
        for label, points in values.items()
    }


def _create_curve_chart(
    task_results: TaskResults, rows: Sequence[Row], title: str | None, line_keys: Sequence[str]
) -> Chart:
    """Create a chart of the jobs' curves named `title`, averaged over seeds."""
    series, x_label, y_label = [], "", ""
    for prefix, line_rows in _group_lines(rows, line_keys):
        job_curves = [
            [exhibit for exhibit in curves if exhibit.title == title]
            for curves in _read_curves(task_results, line_rows)
        ]
        for exhibit in next(filter(None, job_curves), []):
            x_label, y_label = exhibit.x_label, exhibit.y_label
        for label, points in _average_curves(task_results, job_curves).items():
            series.append(Series(", ".join(filter(None, (prefix, label))), points))
    return Chart("", "", x_label, y_label, series, _format_legend_title(rows, line_keys))


def _add_tuning_charts(chart_set: ChartSet, task_results: TaskResults, tuning: Tuning) -> None:
    """Add a chart of the objective against each tuned key, with the best config marked."""
    [ranking] = tuning.rankings
    metric, rows, best = ranking.metric, task_results.setting_rows, ranking.ranked[0]
    main_key = _choose_x_key(task_results)
    x_keys = sorted(tuning.tuned_keys, key=lambda key: key != main_key)
    best_mean = best.estimate_metric(metric, ranking.shared_settings).mean
    for x_key in x_keys[:_MAX_PANELS]:
        line_keys = drop_dependent_keys(rows, task_results.swept_keys, [x_key])
        if not task_results.search_keys and count_settings(rows, line_keys) <= _MAX_LINES:
            chart = _create_metric_chart(task_results.rows, x_key, metric, line_keys)
            # Points do not lie on a curve along one key if another key changes with it.
            is_independent = len(line_keys) + 1 == len(tuning.tuned_keys)
            chart = replace(chart, connected=is_independent)
        else:
            chart = _create_scatter_chart(rows, x_key, ranking)
        if x_key in best.rows[0]:
            best_x = _get_x_value(best.rows[0], x_key, is_numeric_key(rows, x_key))
            chart = replace(chart, best_point=(best_x, best_mean))
        if len(x_keys) > 1:
            chart = replace(chart, name=f"{metric.name}_by_{x_key}")
        chart_set.charts.append(chart)
    if len(x_keys) > _MAX_PANELS:
        omitted_keys = ", ".join(x_keys[_MAX_PANELS:])
        chart_set.notices.append(f"No figure shows {omitted_keys}: see results.csv.")


def _create_scatter_chart(rows: Sequence[Row], x_key: str, ranking: Ranking) -> Chart:
    """Create a chart with an unconnected point for each config of `ranking` that has `x_key`."""
    is_numeric = is_numeric_key(rows, x_key)
    points = [
        (
            _get_x_value(candidate.rows[0], x_key, is_numeric),
            candidate.estimate_metric(ranking.metric, ranking.shared_settings),
        )
        for candidate in (*ranking.ranked, *ranking.unranked)
        if x_key in candidate.rows[0]
    ]
    labels = get_key_label(rows, x_key), ranking.metric.axis_label
    return Chart(ranking.metric.name, "", *labels, [Series("", points)], connected=False)


def _create_learning_curves(
    task_results: TaskResults, ranking: Ranking, condition: str
) -> Iterator[Chart]:
    """Yield a chart that compares the best configs, for each of their curves that has few lines."""
    if len(ranking.shared_settings) > 1:  # the jobs of a config differ in more than their seed
        return
    candidates = ranking.ranked[:_MAX_CURVE_CONFIGS]
    candidate_curves = [
        _read_curves(task_results, c.rows_by_setting[ranking.shared_settings[0]][:_MAX_CURVE_SEEDS])
        for c in candidates
    ]
    examples = {
        exhibit.title: exhibit
        for job_curves in candidate_curves
        for curves in job_curves
        for exhibit in curves
        if len(exhibit.lines) <= _MAX_LEARNING_CURVE_LINES
    }
    for title, example in examples.items():
        series = []
        for color_index, candidate in enumerate(candidates):
            prefix = _format_config_label(candidate.rows[0], ranking.candidate_keys)
            lines = _average_curves(
                task_results,
                [
                    [e for e in curves if e.title == title]
                    for curves in candidate_curves[color_index]
                ],
            )
            for dash_index, (label, points) in enumerate(lines.items()):
                full_label = ": ".join(filter(None, (prefix, label)))
                series.append(Series(full_label, points, style=(color_index, dash_index)))
        config_count = len(ranking.ranked) + len(ranking.unranked)
        scope = f" of the best {len(candidates)} of {config_count} configs"
        full_title = title + (scope if len(candidates) < config_count else "")
        yield Chart(
            title.lower(),
            "\n".join(filter(None, (full_title, condition))),
            example.x_label,
            example.y_label,
            series,
            is_learning_curve=True,
        )
