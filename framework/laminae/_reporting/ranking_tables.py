"""The tables that present a ranking."""

from collections.abc import Sequence
from typing import Any

from laminae._interfaces.result import Metric
from laminae._interfaces.rows import Setting
from laminae._reporting.analysis import Tuning
from laminae._reporting.labels import format_overrides, format_setting, format_settings
from laminae._reporting.ranking import Candidate, Ranking
from laminae._reporting.statistics import Estimate, get_metric_value
from laminae._reporting.tables import LazyTable, get_row_options
from laminae._reporting.task_results import TaskResults


def _format_estimate(estimate: Estimate, stated_count: int) -> str:
    """Format `estimate`, with its number of seeds unless that is `stated_count`."""
    if estimate.used_count == stated_count:
        return estimate.format_interval()
    return f"{estimate.format_interval() or 'no value'} (n={estimate.format_count()})"


def _get_reference_name(ranking: Ranking) -> str:
    """Return the word for the candidate from which the differences are measured."""
    return "best" if ranking.metric.better else "first"


def _describe_unranked(candidate: Candidate, metric: Metric) -> str:
    """Return why `candidate` has no mean of `metric`."""
    if any(get_metric_value(row, metric.name) is not None for row in candidate.rows):
        return "incomplete"
    return "no value" if any(row["status"] == "ok" for row in candidate.rows) else "failed"


def create_ranking_table(task_results: TaskResults, ranking: Ranking, title: str) -> LazyTable[Any]:
    """Create a table of the candidates, each with its paired difference from the first."""
    metric, settings, keys = ranking.metric, ranking.shared_settings, ranking.candidate_keys

    def format_row(item: tuple[int, Candidate]) -> list[object]:
        rank, candidate = item
        labels = [format_setting(candidate.rows[0], key) for key in keys]
        if rank > len(ranking.ranked):
            seed_count = len({row["seed"] for row in candidate.rows})
            return ["", *labels, f"0 of {seed_count}", _describe_unranked(candidate, metric), ""]
        estimate, difference = candidate.estimate_metric(metric, settings), ""
        if rank > 1:
            difference = _format_estimate(
                candidate.estimate_difference(ranking.ranked[0], metric, settings),
                estimate.used_count,
            )
        cells = [*labels, estimate.format_count(), estimate.format_interval(), difference]
        return [rank if metric.better else "", *cells]

    notes = [f"{metric.better.capitalize()} is better."] if metric.better else []
    if metric.better and len({c.is_complete(metric, settings) for c in ranking.ranked}) > 1:
        notes.append("Rows with excluded seeds rank last.")
    if ranking.setting_count > 1:
        scope = f"{len(settings)} settings"
        if len(settings) < ranking.setting_count:
            scope = f"the {len(settings)} of {ranking.setting_count} settings that all share"
        notes.append(f"Mean over {scope}.")
    if len({row["seed"] for candidate in ranking.ranked for row in candidate.rows}) > 1:
        notes.append("Differences are paired by seed. Brackets are 95% confidence intervals.")
    else:
        notes.append("One seed gives no confidence interval.")
    return LazyTable(
        title,
        ("rank", *keys, "seeds", metric.name, f"difference from {_get_reference_name(ranking)}"),
        list(enumerate([*ranking.ranked, *ranking.unranked], 1)),
        format_row,
        " ".join(notes),
        lambda item: tuple(
            format_setting(item[1].rows[0], key) for key in keys if key in task_results.option_keys
        ),
        is_ranked=True,
    )


def create_difference_table(task_results: TaskResults, ranking: Ranking) -> LazyTable[Any] | None:
    """Create a table of the paired differences at each setting. Return None for one setting."""
    if ranking.setting_count == 1 or not ranking.ranked:
        return None
    reference, *others = [*ranking.ranked, *ranking.unranked]
    keys = [*ranking.candidate_keys, *ranking.setting_keys]

    def format_row(item: tuple[Candidate, Setting]) -> list[str]:
        candidate, setting = item
        difference = candidate.estimate_difference(reference, ranking.metric, [setting])
        labels = [format_setting(candidate.rows_by_setting[setting][0], key) for key in keys]
        return [*labels, difference.format_count(), difference.format_interval()]

    reference_label = format_settings(reference.rows[0], ranking.candidate_keys)
    return LazyTable(
        f"Paired differences in {ranking.metric.name} from {reference_label}, by setting",
        (*keys, "seeds", "difference"),
        [
            (candidate, setting)
            for candidate in others
            for setting in candidate.rows_by_setting
            if setting in reference.rows_by_setting
        ],
        format_row,
        "",
        lambda item: get_row_options(task_results, item[0].rows_by_setting[item[1]][0]),
    )


def create_best_config_table(
    task_results: TaskResults, tuning: Tuning, metrics: Sequence[Metric]
) -> LazyTable[Ranking]:
    """Create a table of the best config for each condition, with its `metrics`."""

    def format_row(ranking: Ranking) -> list[str]:
        best = ranking.ranked[0]
        estimates = [best.estimate_metric(metric, ranking.shared_settings) for metric in metrics]
        return [
            *(format_setting(best.rows[0], key) for key in tuning.condition_keys),
            format_overrides(best.rows[0], ranking.candidate_keys),
            estimates[0].format_count(),
            *(_format_estimate(estimate, estimates[0].used_count) for estimate in estimates),
        ]

    return LazyTable(
        f"Best config by {task_results.objective.name}, for each condition",
        (*tuning.condition_keys, "overrides", "seeds", *(metric.name for metric in metrics)),
        tuning.rankings,
        format_row,
        "",
        lambda ranking: get_row_options(task_results, ranking.ranked[0].rows[0]),
    )
