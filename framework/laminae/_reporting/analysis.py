"""Classification of a sweep as tuning or comparison, and the rankings for each case."""

import inspect
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from laminae._interfaces.result import Table
from laminae._interfaces.rows import group_rows
from laminae._reporting.keys import drop_dependent_keys, is_determined_by
from laminae._reporting.ranking import Ranking, rank_candidates
from laminae._reporting.statistics import is_finite_number
from laminae._reporting.task_results import TaskResults

logger = logging.getLogger("laminae")


@dataclass(frozen=True)
class Tuning:
    """The outcome of a tuning sweep.

    Attributes:
        tuned_keys: The keys that make up a config.
        condition_keys: The swept keys that set the problem. Each setting of them is a separate
            problem, with a best config of its own.
        rankings: The ranking of configs for each setting of `condition_keys`.
    """

    tuned_keys: Sequence[str]
    condition_keys: Sequence[str]
    rankings: Sequence[Ranking]


@dataclass(frozen=True)
class Analysis:
    """Everything that the tables and figures of one task are made from.

    Attributes:
        task_results: The task's rows.
        task_tables: The tables from `Task.summarise`.
        tuning: The ranked configs, or None if this is not a tuning sweep.
        comparisons: A ranking for each swept key whose values are not numbers.
    """

    task_results: TaskResults
    task_tables: Sequence[Table]
    tuning: Tuning | None
    comparisons: Sequence[Ranking]


def analyze_task(task_results: TaskResults) -> Analysis:
    """Summarize, tune and compare, as far as each applies to `task_results`."""
    task_tables = _get_task_tables(task_results)
    tuning = _rank_configs(task_results, has_task_tables=bool(task_tables))
    is_covered_by_tuning = tuning is not None and (
        bool(task_results.search_keys) or len(task_results.independent_keys) == 1
    )
    comparisons = [] if is_covered_by_tuning else _compare_options(task_results)
    return Analysis(task_results, task_tables, tuning, comparisons)


def _get_task_tables(task_results: TaskResults) -> list[Table]:
    """Call `Task.summarise`. The stored results are still reported if that fails.

    It receives the rows of failed jobs only if it declares the parameter `failed_rows`.
    """
    if task_results.search_keys:  # trials do not form the grid that a task's summary assumes
        return []
    if task_results.task_class is None:
        logger.warning("Task %s is not installed, so its summary is omitted.", task_results.task)
        return []
    try:
        summarise, arguments = task_results.task_class.summarise, {}
        if "failed_rows" in inspect.signature(summarise).parameters:
            arguments["failed_rows"] = [row for row in task_results.rows if row["status"] != "ok"]
        tables = summarise(task_results.successful_rows, task_results.independent_keys, **arguments)
        return [table for table in tables if table.rows or table.note]
    except Exception as error:
        logger.warning("summarise() of task %s failed: %r", task_results.task, error)
        return []


def _is_categorical_key(task_results: TaskResults, key: str) -> bool:
    """Return whether some value of `key` is a name, a bool, a list or a mapping."""
    values = (row.get(key) for row in task_results.setting_rows)
    return any(value is not None and not is_finite_number(value) for value in values)


def _rank_configs(task_results: TaskResults, *, has_task_tables: bool) -> Tuning | None:
    """Rank the configs of a tuning sweep. Return None for any other sweep."""
    objective, swept_keys = task_results.objective, task_results.swept_keys
    if objective.better is None:
        return None
    if search_keys := task_results.search_keys:
        # As in the sweeper, a trial's score is its mean over the experiment's grids.
        other_keys = [key for key in swept_keys if key not in search_keys]
        ranking = rank_candidates(task_results.rows, objective, search_keys, other_keys)
        return Tuning(ranking.candidate_keys, [], [ranking]) if ranking.ranked else None

    condition_keys = task_results.condition_keys
    tuned_keys = [key for key in swept_keys if key not in condition_keys]
    if all(is_determined_by(task_results.setting_rows, key, condition_keys) for key in tuned_keys):
        return None
    if task_results.headline.tune_on is None:
        has_hyperparameter = any(
            key in task_results.independent_keys and key not in task_results.option_keys
            for key in tuned_keys
        )
        has_figures = bool(task_results.results.description.get("figures"))
        if has_task_tables or has_figures or not has_hyperparameter:
            return None
    rankings = [
        ranking
        for rows in group_rows(task_results.rows, condition_keys).values()
        if (ranking := rank_candidates(rows, objective, tuned_keys, [])).ranked
    ]
    return Tuning(tuned_keys, condition_keys, rankings) if rankings else None


def _compare_options(task_results: TaskResults) -> list[Ranking]:
    """Rank the values of each categorical key. The model's keys precede the conditions."""
    categorical_keys = [k for k in task_results.swept_keys if _is_categorical_key(task_results, k)]
    compared_keys = drop_dependent_keys(task_results.setting_rows, categorical_keys)
    condition_keys, rankings = task_results.condition_keys, []
    for key in sorted(compared_keys, key=lambda key: key in condition_keys):
        rows = [row for row in task_results.rows if key in row]
        other_keys = [other for other in task_results.swept_keys if other != key]
        metric = task_results.headline if key in condition_keys else task_results.objective
        ranking = rank_candidates(rows, metric, [key], other_keys)
        if len(ranking.ranked) + len(ranking.unranked) > 1:
            rankings.append(ranking)
    return rankings
