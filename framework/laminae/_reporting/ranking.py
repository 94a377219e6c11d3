"""Ranking of options or configs by a metric, on the settings and seeds that they share."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from laminae._interfaces.result import Metric
from laminae._interfaces.rows import Row, Setting, group_rows
from laminae._reporting.keys import is_determined_by
from laminae._reporting.statistics import Estimate, compute_mean, estimate_mean, get_metric_value


@dataclass(frozen=True, slots=True)
class Candidate:
    """One option or config in a ranking.

    Attributes:
        rows: Its rows, including failed ones.
        rows_by_setting: The same rows, by the values of the ranking's `setting_keys`.
    """

    rows: Sequence[Row]
    rows_by_setting: dict[Setting, list[Row]]

    def get_seed_values(self, metric: Metric, settings: Sequence[Setting]) -> dict[int, float]:
        """Return the mean of `metric` over `settings`, for each seed with a value at each one.

        Jobs with one seed are not independent, so a seed contributes one value to a statistic.
        """
        values_by_seed: dict[int, list[float]] = {}
        for setting in settings:
            for row in self.rows_by_setting.get(setting, ()):
                if (value := get_metric_value(row, metric.name)) is not None:
                    values_by_seed.setdefault(row["seed"], []).append(value)
        return {
            seed: compute_mean(values)
            for seed, values in values_by_seed.items()
            if len(values) >= len(settings)
        }

    def is_complete(self, metric: Metric, settings: Sequence[Setting]) -> bool:
        """Return whether every job at `settings` has a finite value of `metric`."""
        rows = (row for setting in settings for row in self.rows_by_setting.get(setting, ()))
        return all(get_metric_value(row, metric.name) is not None for row in rows)

    def get_seeds(self, settings: Sequence[Setting]) -> set[int]:
        """Return the seeds that were run at any of `settings`."""
        return {row["seed"] for s in settings for row in self.rows_by_setting.get(s, ())}

    def estimate_metric(self, metric: Metric, settings: Sequence[Setting]) -> Estimate:
        """Estimate the mean of `metric` over `settings` and seeds."""
        values = list(self.get_seed_values(metric, settings).values())
        return estimate_mean(values, len(self.get_seeds(settings)), metric.bounds)

    def estimate_difference(
        self, reference: Candidate, metric: Metric, settings: Sequence[Setting]
    ) -> Estimate:
        """Estimate this candidate's `metric` minus that of `reference`, paired by seed."""
        differences = _subtract_by_seed(
            self.get_seed_values(metric, settings), reference.get_seed_values(metric, settings)
        )
        lower, upper = metric.bounds
        span = math.inf if lower is None or upper is None else upper - lower
        seeds = self.get_seeds(settings) | reference.get_seeds(settings)
        return estimate_mean(differences, len(seeds), (-span, span))


type _ScoredCandidate = tuple[Candidate, dict[int, float]]
"""A candidate and its value for each seed."""


@dataclass(frozen=True)
class Ranking:
    """Candidates from best to worst, or in the command's order if `metric` has no direction.

    Attributes:
        metric: The metric that is compared.
        candidate_keys: The keys whose values identify a candidate.
        setting_keys: The keys over which each candidate is averaged.
        ranked: The candidates that have a value, best first. Complete ones precede the others.
        unranked: The candidates for which no seed has a value at all `shared_settings`.
        shared_settings: The values of `setting_keys` at which the candidates are compared.
        setting_count: The number of settings that were run, shared or not.
        tie_count: The number of other candidates that score the same as the best.
    """

    metric: Metric
    candidate_keys: Sequence[str]
    setting_keys: Sequence[str]
    ranked: Sequence[Candidate]
    unranked: Sequence[Candidate]
    shared_settings: Sequence[Setting]
    setting_count: int
    tie_count: int


def rank_candidates(
    rows: Sequence[Row], metric: Metric, compared_keys: Sequence[str], other_keys: Sequence[str]
) -> Ranking:
    """Rank the combinations of `compared_keys` in `rows` by `metric`.

    Args:
        rows: Rows that differ only in `compared_keys`, `other_keys` and the seed.
        metric: The metric to compare.
        compared_keys: The keys whose values are compared.
        other_keys: The other swept keys. Rows are paired on those that every candidate has. One
            that only some have, or that changes with the candidate, identifies candidates too.
    """
    groups = group_rows(rows, compared_keys)
    setting_keys = [
        key
        for key in other_keys
        if all(any(key in row for row in group) for group in groups.values())
        and not is_determined_by(rows, key, compared_keys)
    ]
    extra_keys = [
        key for key in other_keys if key not in setting_keys and not is_determined_by(rows, key, [])
    ]
    candidate_keys = [*compared_keys, *extra_keys]
    if extra_keys:
        groups = group_rows(rows, candidate_keys)
    candidates = [Candidate(group, group_rows(group, setting_keys)) for group in groups.values()]
    settings = list(dict.fromkeys(itertools.chain(*(c.rows_by_setting for c in candidates))))
    shared_settings = _find_shared_settings(candidates, metric, settings)

    complete: list[_ScoredCandidate] = []
    incomplete: list[_ScoredCandidate] = []
    unranked = []
    for candidate in candidates:
        values = candidate.get_seed_values(metric, shared_settings)
        if not values:
            unranked.append(candidate)
        elif metric.better and not candidate.is_complete(metric, shared_settings):
            incomplete.append((candidate, values))
        else:
            complete.append((candidate, values))
    ranked, tie_count = _sort_candidates(complete or incomplete, metric)
    if complete:
        ranked += _sort_candidates(incomplete, metric)[0]
    return Ranking(
        metric,
        candidate_keys,
        setting_keys,
        ranked,
        unranked,
        shared_settings,
        len(settings),
        tie_count,
    )


def _sort_candidates(
    scored: Sequence[_ScoredCandidate], metric: Metric
) -> tuple[list[Candidate], int]:
    """Return the candidates, best first, and the number of others that tie with the best."""
    if not metric.better or not scored:
        return [candidate for candidate, _ in scored], 0
    losses = _compute_losses([values for _, values in scored], metric.better == "higher")
    # Differences from a huge best value can round to equal losses. Means break such ties.
    sign = -1 if metric.better == "higher" else 1
    sort_keys = [
        (loss, sign * compute_mean([*values.values()]) if loss else 0)
        for loss, (_, values) in zip(losses, scored, strict=True)
    ]
    order = sorted(range(len(scored)), key=sort_keys.__getitem__)
    return [scored[index][0] for index in order], losses.count(min(losses)) - 1


def _find_shared_settings(
    candidates: Sequence[Candidate], metric: Metric, settings: list[Setting]
) -> list[Setting]:
    """Return the `settings` at which to compare `candidates`.

    Of the settings that were run for every candidate with a value, only the candidates that have
    values at the most settings decide. A failure thus removes no setting from a complete candidate.
    """
    if len(settings) == 1:
        return settings
    common_settings, measured_sets = set(settings), []
    for candidate in candidates:
        if measured_settings := {
            setting
            for setting, rows in candidate.rows_by_setting.items()
            if any(get_metric_value(row, metric.name) is not None for row in rows)
        }:
            common_settings &= candidate.rows_by_setting.keys()
            measured_sets.append(measured_settings)
    measured_sets = [measured & common_settings for measured in measured_sets]
    max_count = max(map(len, measured_sets), default=0)
    shared = common_settings.intersection(*(s for s in measured_sets if len(s) == max_count))
    return [setting for setting in settings if setting in shared]


def _subtract_by_seed(values: dict[int, float], reference: dict[int, float]) -> list[float]:
    """Return `values` minus `reference`, for each seed that both have."""
    return [value - reference[seed] for seed, value in values.items() if seed in reference]


def _compute_losses(seed_values: Sequence[dict[int, float]], maximize: bool) -> list[float]:
    """Return how much worse each candidate is than the best, given its value for each seed.

    Candidates are compared on the seeds that both have, if any. A comparison of plain means would
    favor a candidate that lost its hardest seeds.
    """
    sign = -1 if maximize else 1

    def compute_loss(values: dict[int, float], reference: dict[int, float]) -> float:
        """Return `sign` times the mean of `values` - `reference`, paired by seed if possible."""
        if differences := _subtract_by_seed(values, reference):
            return sign * compute_mean(differences)
        return sign * (compute_mean([*values.values()]) - compute_mean([*reference.values()]))

    best = seed_values[0]
    for values in seed_values[1:]:
        if compute_loss(values, best) < 0:
            best = values
    return [compute_loss(values, best) for values in seed_values]
