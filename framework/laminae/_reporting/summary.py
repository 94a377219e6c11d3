"""The summary of a task's results, conclusion first. The terminal and the page both show it."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from laminae._interfaces.result import Metric
from laminae._reporting.analysis import Analysis, Tuning
from laminae._reporting.labels import format_count, format_overrides, format_settings
from laminae._reporting.ranking import Ranking
from laminae._reporting.ranking_tables import (
    create_best_config_table,
    create_difference_table,
    create_ranking_table,
)
from laminae._reporting.statistics import Estimate, estimate_metric, get_metric_value
from laminae._reporting.tables import (
    LazyTable,
    create_exclusion_table,
    create_metric_table,
    create_setting_table,
    find_measured_metrics,
    wrap_table,
)
from laminae._reporting.task_results import TaskResults

_MAX_CONDITION_RANKINGS = 12


@dataclass(frozen=True)
class Statement:
    """A conclusion in words.

    Attributes:
        text: The conclusion.
        overrides: Shell arguments to show below it, on a line of their own.
        details: Lines to show below those.
    """

    text: str
    overrides: str = ""
    details: tuple[str, ...] = ()


type Block = Statement | LazyTable[Any]


@dataclass
class Summary:
    """What is reported about one task, in order of importance.

    Attributes:
        conclusions: The statements, the tables that support them, and the excluded seeds.
        exclusion_table: The table of excluded seeds, which is also the last of `conclusions`.
        supplements: Tables that the terminal shows only if they fit.
        appendix: Tables that only the page shows.
    """

    conclusions: list[Block] = field(default_factory=list)
    exclusion_table: LazyTable[Any] | None = None
    supplements: list[LazyTable[Any]] = field(default_factory=list)
    appendix: list[LazyTable[Any]] = field(default_factory=list)


def create_summary(analysis: Analysis, *, all_metrics: bool) -> Summary:
    """Create the summary of one task.

    Args:
        analysis: The task's analysis.
        all_metrics: Whether the table of settings has a column for every metric. If not, it omits
            the task's own metrics that have no direction.
    """
    task_results, summary = analysis.task_results, Summary()
    _add_task_tables(summary, analysis)
    if analysis.tuning is not None:
        _add_tuning(summary, task_results, analysis.tuning)
    for ranking in analysis.comparisons:
        _add_comparison(summary, task_results, ranking, is_primary=analysis.tuning is None)

    if len(task_results.seed_groups) == 1:
        if not summary.conclusions:
            summary.conclusions.append(_describe_single_setting(task_results))
        summary.conclusions.append(create_metric_table(task_results))
    else:
        table = create_setting_table(task_results, _select_metrics(task_results, all_metrics))
        if analysis.tuning is not None:  # test metrics of every config would invite selection
            summary.appendix.insert(0, table)
        elif summary.conclusions:
            summary.supplements.append(table)
        else:
            summary.conclusions += [_describe_range(task_results), table]
    # A ranking of configs has a row for each that failed.
    list_failed_settings = analysis.tuning is None or bool(task_results.search_keys)
    summary.exclusion_table = create_exclusion_table(
        task_results, list_failed_settings=list_failed_settings
    )
    if summary.exclusion_table is not None:
        summary.conclusions.append(summary.exclusion_table)
    return summary


def _select_metrics(task_results: TaskResults, all_metrics: bool) -> list[Metric]:
    """Return the metrics for the table of settings."""
    own_names = {metric.name for metric in getattr(task_results.task_class, "metrics", ())}
    return [
        metric
        for metric in find_measured_metrics(task_results)
        if all_metrics or metric.headline or metric.better or metric.name not in own_names
    ]


def _add_task_tables(summary: Summary, analysis: Analysis) -> None:
    """Add the tables of `Task.summarise`, with a warning if some jobs gave them no value."""
    task_results = analysis.task_results
    name = task_results.headline.name
    for task_table in analysis.task_tables:
        table = wrap_table(task_table, task_results.option_keys)
        if count := sum(get_metric_value(row, name) is None for row in task_results.rows):
            warning = f"{count} of {len(task_results.rows)} jobs have no finite {name}."
            table = dataclasses.replace(table, note=f"{table.note} {warning}".strip())
        summary.conclusions.append(table)


def _describe_estimate(metric: Metric, estimate: Estimate) -> str:
    """Return, for example, "0.52 [0.48, 0.56] nats over 2 of 6 seeds"."""
    if estimate.used_count == 0:
        return "no finite value"
    text = f"{estimate.format_interval()} {metric.unit}".strip()
    return f"{text} over {estimate.format_count()} seeds" if estimate.total_count > 1 else text


def _get_reported_metrics(task_results: TaskResults) -> list[Metric]:
    """Return the headline, followed by its baseline if it has one."""
    baseline = task_results.metrics.get(task_results.headline.baseline or "")
    return [task_results.headline, *([baseline] if baseline else [])]


def _describe_single_setting(task_results: TaskResults) -> Statement:
    """Return the statement of the headline metric and its baseline, for a run without a sweep."""
    text, *details = (
        f"{metric.label}: {_describe_estimate(metric, estimate_metric(task_results.rows, metric))}"
        for metric in _get_reported_metrics(task_results)
    )
    return Statement(text, details=tuple(details))


def _describe_range(task_results: TaskResults) -> Statement:
    """Return a statement of the settings with the lowest and the highest mean of the headline."""
    metric, groups = task_results.headline, task_results.seed_groups
    points = [(estimate_metric(rows, metric), rows[0]) for rows in groups]
    points = [point for point in points if point[0].used_count]
    if not points:
        return Statement(f"{metric.label}: no finite value")
    points.sort(key=lambda point: point[0].mean)
    if points[0][0].mean == points[-1][0].mean:
        value = f"{points[0][0].mean:.5g} {metric.unit}".strip()
        return Statement(f"{metric.label}: {value} at {len(points)} of {len(groups)} settings")
    details = tuple(
        f"{name}: {_describe_estimate(metric, estimate)}, "
        f"at {format_settings(row, task_results.swept_keys)}"
        for name, (estimate, row) in (("lowest", points[0]), ("highest", points[-1]))
    )
    return Statement(f"{metric.label} over {len(groups)} settings", details=details)


def _describe_caveats(ranking: Ranking) -> Iterator[str]:
    """Yield what qualifies the best candidate: a reduced scope, a tie, or missing seeds."""
    metric, settings = ranking.metric, ranking.shared_settings
    if len(settings) < ranking.setting_count:
        yield f"Only {len(settings)} of {ranking.setting_count} settings are compared."
    best, *others = ranking.ranked
    incomplete = []
    if best.is_complete(metric, settings):
        incomplete = [other for other in others if not other.is_complete(metric, settings)]
    if ranking.tie_count:
        yield f"It is tied with {format_count(ranking.tie_count, 'other')}."
    elif len(others) > len(incomplete):
        difference = others[0].estimate_difference(best, metric, settings)
        if difference.low <= 0 <= difference.high:
            yield "Its lead over the second is within the 95% confidence interval."
    if incomplete:
        difference = incomplete[0].estimate_difference(best, metric, settings)
        if difference.mean > 0 if metric.better == "higher" else difference.mean < 0:
            label = format_settings(incomplete[0].rows[0], ranking.candidate_keys)
            yield f"{label} scores better, but on only {difference.format_count()} seeds."


def _add_tuning(summary: Summary, task_results: TaskResults, tuning: Tuning) -> None:
    """Add the best config with its test metric and baseline, and the ranking of the configs."""
    objective = task_results.objective
    metrics = [m for m in _get_reported_metrics(task_results) if m.name != objective.name]
    title = f"Configs ranked by {objective.name}"
    if tuning.condition_keys:
        summary.conclusions.append(
            create_best_config_table(task_results, tuning, [objective, *metrics])
        )
        for number, ranking in enumerate(tuning.rankings[:_MAX_CONDITION_RANKINGS], 1):
            condition = format_settings(ranking.ranked[0].rows[0], tuning.condition_keys)
            full_title = f"{title} at {condition} (condition {number} of {len(tuning.rankings)})"
            summary.supplements.append(create_ranking_table(task_results, ranking, full_title))
        return
    [ranking] = tuning.rankings
    best = ranking.ranked[0]
    details = [
        f"{metric.label}: "
        f"{_describe_estimate(metric, best.estimate_metric(metric, ranking.shared_settings))}"
        for metric in (objective, *metrics)
    ]
    config_count = format_count(len(ranking.ranked) + len(ranking.unranked), "config")
    summary.conclusions += [
        Statement(
            f"Best of {config_count}, by {objective.name}:",
            format_overrides(best.rows[0], ranking.candidate_keys),
            (*details, *_describe_caveats(ranking)),
        ),
        create_ranking_table(task_results, ranking, title),
    ]


def _add_comparison(
    summary: Summary, task_results: TaskResults, ranking: Ranking, *, is_primary: bool
) -> None:
    """Add the ranking of one key's options. If it is the first conclusion, name the best."""
    key, metric = ranking.candidate_keys[0], ranking.metric
    if not ranking.shared_settings:
        keys = ", ".join(ranking.setting_keys)
        note = f"The values of {key} are not ranked: they share no setting of {keys}."
        summary.supplements.append(LazyTable(note, (), (), lambda item: ()))
        return
    verb = "ranked" if metric.better else "compared"
    table = create_ranking_table(task_results, ranking, f"Values of {key} {verb} by {metric.name}")
    is_conclusion = is_primary and not summary.conclusions
    is_condition = key in task_results.condition_keys
    if is_conclusion and (is_condition or not metric.better or not ranking.ranked):
        summary.conclusions.append(_describe_range(task_results))
    elif is_conclusion:
        best = ranking.ranked[0]
        estimate = best.estimate_metric(metric, ranking.shared_settings)
        detail = f"{metric.label}: {_describe_estimate(metric, estimate)}"
        if len(ranking.shared_settings) > 1:
            detail += f", as a mean over {len(ranking.shared_settings)} settings"
        text = f"Best: {format_settings(best.rows[0], ranking.candidate_keys)}"
        summary.conclusions.append(Statement(text, details=(detail, *_describe_caveats(ranking))))
    if is_primary:
        summary.conclusions.append(table)
    else:
        summary.supplements.append(table)
    if difference_table := create_difference_table(task_results, ranking):
        summary.appendix.append(difference_table)
