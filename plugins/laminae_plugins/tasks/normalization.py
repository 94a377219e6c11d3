"""Checks that a generative layer's probabilities sum to 1 over all patterns.

Let s(x) be the exponential of the layer's score, and Z its sum over all patterns. Exact scores are
summed directly. Otherwise the checks use two identities of a normalized layer, in which r is any
distribution:

    forward: the expectation of s(x) / r(x), for x drawn from r, is 1
    reverse: the expectation of r(x) / s(x), for x drawn from the layer, is at most 1

By Markov's inequality, a product of independent terms of either kind exceeds 1e9 with probability
at most 1e-9. That holds for any r, so a poor r can hide a wrong Z, but cannot fail a correct one.
A layer counts as verified only if r fits well enough that both identities give Z near 1.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from laminae import Array, ContractError, GenerativeLayer, LogProbability, Metric, Seed
from laminae_plugins.tasks.bernoulli_mixture import BernoulliMixture
from laminae_plugins.tasks.pattern_sets import (
    MAX_ENUMERATED_WIDTH,
    enumerate_patterns,
    find_distinct_patterns,
    pack_patterns,
)

NORMALIZATION = Metric("normalization", "Check that the probabilities sum to 1")
_VERIFIED_EXACTLY, _VERIFIED_BY_SAMPLING, _UNVERIFIED = (
    "verified exactly",
    "verified by sampling",
    "not verified",
)

# Tolerances on log Z, in nats.
_EXACT_TOLERANCE = 1e-3
_EXCESS_TOLERANCE = 0.05
_DEFICIT_TOLERANCE = 0.5

_LOG_EVIDENCE_THRESHOLD = math.log(1e9)
_MAX_REPLICATES = 400
_PATTERN_COUNT = 128  # in each set of patterns that is scored
_SCREENING_SAMPLES = 32
_CONFIRMATION_SAMPLES = 1000
_MAX_RELIABLE_ERROR = 0.3  # a larger standard error means that a few samples dominate an estimate
_MAX_LOG_RATIO = 3.0  # limits the effect of one sample on the reverse test
_MIN_EFFECTIVE_SAMPLES = 20
_MAX_FIT_BITS = 2**21
_COMPONENT_COUNTS = (1, 16)

# Exact scores are cheap, so if r fits them poorly, it is refined and more patterns are drawn.
_MAX_MISFIT = 1.5  # nats
_MAX_REFINED_MISFIT = 0.3
_REFINED_COMPONENT_COUNT = 128
_REFINED_PATTERN_COUNT = 1024
_MAX_KERNEL_COUNT = 4096
_MAX_MODE_COUNT = 512
_MAX_MODE_BITS = 2**25  # in all patterns that are scored to find modes
_MAX_LOG_ODDS = 20
_MODE_WEIGHT = 0.9


def check_normalization(
    layer: GenerativeLayer[Any],
    scored_sets: Sequence[tuple[Array, LogProbability]],
    seed: Seed,
    train: Array | None = None,
) -> str:
    """Check that `layer` is normalized.

    Args:
        layer: A trained layer.
        scored_sets: Sets of distinct patterns that the task has scored, each with its scores.
        seed: The source of randomness.
        train: The layer's training patterns, if it has a fixed set of them.

    Returns:
        The value of the metric `NORMALIZATION`, which says whether the check was conclusive.

    Raises:
        ContractError: There is conclusive evidence that `layer` is not normalized.
    """
    for patterns, scores in scored_sets:
        if scores.method == "exact" and _check_exact_sum(layer, patterns, scores):
            return _VERIFIED_EXACTLY
    if layer.width <= MAX_ENUMERATED_WIDTH:
        patterns = enumerate_patterns(layer.width)
        scores = layer.log_probability(patterns, _SCREENING_SAMPLES)
        if scores.method == "exact" and _check_exact_sum(layer, patterns, scores):
            return _VERIFIED_EXACTLY
        test = _NormalizationTest(layer, patterns, seed)
        log_total = _compute_log_sum(scores.values)
    else:
        likely = [rows[np.argsort(-s.values)[: _PATTERN_COUNT // 2]] for rows, s in scored_sets]
        patterns = find_distinct_patterns(np.vstack(likely))[0]
        is_exact = all(scores.method == "exact" for _, scores in scored_sets)
        test = _NormalizationTest(layer, patterns, seed, is_exact=is_exact, train=train)
        log_total = test.estimate_log_total(0)
    if log_total > _EXCESS_TOLERANCE:
        test.check_excess()
    elif log_total < -_DEFICIT_TOLERANCE:
        test.check_deficit()
    is_near_one = abs(log_total) <= _DEFICIT_TOLERANCE
    return _VERIFIED_BY_SAMPLING if is_near_one and test.confirm_unit_total() else _UNVERIFIED


def _check_exact_sum(layer: GenerativeLayer[Any], patterns: Array, scores: LogProbability) -> bool:
    """Check the sum over distinct `patterns`, and return whether they are all possible patterns."""
    log_total, is_complete = _compute_log_sum(scores.values), len(patterns) == 2**layer.width
    if log_total > _EXACT_TOLERANCE or (is_complete and log_total < -_EXACT_TOLERANCE):
        detail = f"The log of their sum over {len(patterns)} distinct patterns is {log_total:.4g}."
        raise _create_normalization_error(layer, detail)
    return bool(is_complete)


def _compute_log_sum(log_values: Array) -> float:
    """Return the log of the sum of the exponentials of `log_values`."""
    return float(np.logaddexp.reduce(log_values))


def _create_normalization_error(layer: GenerativeLayer[Any], detail: str) -> ContractError:
    """Return the error for a `layer` that is not normalized. `detail` gives the evidence."""
    contract = "score is normalized, so that the probabilities of all patterns sum to 1"
    return layer.create_contract_error(contract, detail)


class _NormalizationTest:
    """The statistical tests of one layer.

    Args:
        layer: A trained layer.
        summed_patterns: Distinct patterns whose probabilities are summed directly. The rest of Z
            is estimated by importance sampling.
        seed: The source of randomness.
        is_exact: Whether the layer's scores are exact.
        train: The layer's training patterns, if known.
    """

    def __init__(
        self,
        layer: GenerativeLayer[Any],
        summed_patterns: Array,
        seed: Seed,
        *,
        is_exact: bool = False,
        train: Array | None = None,
    ) -> None:
        self.layer, self.summed_patterns, self.seed = layer, summed_patterns, seed
        self.is_exact, self.train = is_exact, train

    def estimate_log_total(
        self, replicate: int, samples: int = _SCREENING_SAMPLES, error_margin: float = 0
    ) -> float:
        """Return the log of an unbiased estimate of Z, by the forward identity.

        Each score is first shifted by `error_margin` times its standard error.
        """
        patterns, log_weights = self.summed_patterns, np.zeros(len(self.summed_patterns))
        if len(patterns) < 2**self.layer.width:
            rng = self.seed.child("forward", replicate).generator()
            count = _REFINED_PATTERN_COUNT if self._needs_refinement else _PATTERN_COUNT
            drawn = self._proposal.sample(count, rng)
            drawn = drawn[~np.isin(pack_patterns(drawn), pack_patterns(patterns))]
            log_counts = self._proposal.compute_log_probability(drawn) + math.log(count)
            patterns, log_weights = (
                np.vstack([patterns, drawn]),
                np.append(log_weights, -log_counts),
            )
        scores = self.layer.log_probability(patterns, samples, replicate=replicate)
        return _compute_log_sum(scores.values + error_margin * scores.errors + log_weights)

    def check_excess(self) -> None:
        """Multiply independent estimates of Z until they prove Z > 1, or stop suggesting it."""
        # An error that no replicate changes, as in a stored partition function, cannot average
        # out, so the layer is allowed three standard errors.
        first, second = (
            self.layer.log_probability(self.summed_patterns[:8], _SCREENING_SAMPLES, replicate=i)
            for i in range(2)
        )
        error_margin = -3 if np.array_equal(first.values, second.values) else 0
        log_evidence = 0.0
        for replicate in range(1, _MAX_REPLICATES + 1):
            log_total = self.estimate_log_total(replicate, error_margin=error_margin)
            log_evidence += log_total - _EXCESS_TOLERANCE
            if log_evidence <= 0:
                return
            if log_evidence > _LOG_EVIDENCE_THRESHOLD:
                mean = log_evidence / replicate + _EXCESS_TOLERANCE
                raise _create_normalization_error(
                    self.layer, f"The log of their sum is about {mean:.3g} or more."
                )

    def check_deficit(self) -> None:
        """Fail if both identities show Z < 1, by more than the layer's standard errors explain.

        An importance-sampling estimate is usually too low, so imprecise scores prove nothing.
        """
        patterns = self.layer.draw_samples(_PATTERN_COUNT, self.seed.child("reverse").generator())
        log_reference = self._compute_reference_log_probability(patterns)
        for samples, error_margin in ((_SCREENING_SAMPLES, 0), (_CONFIRMATION_SAMPLES, 10)):
            scores = self.layer.log_probability(patterns, samples)
            log_ratios = log_reference - scores.values - error_margin * scores.errors
            if np.minimum(log_ratios, _MAX_LOG_RATIO).mean() <= _DEFICIT_TOLERANCE:
                return
        if np.median(scores.errors) > _MAX_RELIABLE_ERROR:
            return
        log_total = self.estimate_log_total(0, samples, error_margin)
        if log_total < -_DEFICIT_TOLERANCE:
            detail = f"The log of their sum is about {log_total:.3g}, or sample differs from score."
            raise _create_normalization_error(self.layer, detail)

    def confirm_unit_total(self) -> bool:
        """Return whether the reverse identity gives a precise estimate of Z that is near 1.

        The forward estimate is too low if r misses some of the layer's mass, and this is too high.
        """
        patterns = self.layer.draw_samples(_PATTERN_COUNT, self.seed.child("confirm").generator())
        scores = self.layer.log_probability(patterns, _SCREENING_SAMPLES)
        if not np.isfinite(scores.values).all() or np.median(scores.errors) > _MAX_RELIABLE_ERROR:
            return False
        if len(self.summed_patterns) == 2**self.layer.width:  # the forward estimate missed nothing
            return True
        log_ratios = self._compute_reference_log_probability(patterns) - scores.values
        log_sum = _compute_log_sum(log_ratios)
        if abs(log_sum - math.log(_PATTERN_COUNT)) > _DEFICIT_TOLERANCE:
            return False
        return 2 * log_sum - _compute_log_sum(2 * log_ratios) >= math.log(_MIN_EFFECTIVE_SAMPLES)

    @functools.cached_property
    def _layer_samples(self) -> Array:
        """The samples of the layer to which r is fitted."""
        count = min(max(_MAX_FIT_BITS // self.layer.width, 64), 2048)
        return self.layer.draw_samples(count, self.seed.child("fit").generator())

    @functools.cached_property
    def _split_samples(self) -> list[Array]:
        """The held-out samples of the layer, and the others."""
        return np.split(self._layer_samples, [len(self._layer_samples) // 8])

    @functools.cached_property
    def _initial_proposal(self) -> BernoulliMixture:
        """The best mixture with few components."""
        samples = self._split_samples[1]
        return self._select_mixture([BernoulliMixture.fit(samples, n) for n in _COMPONENT_COUNTS])

    @functools.cached_property
    def _needs_refinement(self) -> bool:
        """Whether the scores are exact, and `_initial_proposal` is far below them."""
        return self.is_exact and self._estimate_misfit(self._initial_proposal) > _MAX_MISFIT

    @functools.cached_property
    def _held_out_scores(self) -> Array:
        """The layer's log-probability of the first held-out samples."""
        patterns = self._split_samples[0][:_PATTERN_COUNT]
        return self.layer.log_probability(patterns, _SCREENING_SAMPLES).values

    def _estimate_misfit(self, mixture: BernoulliMixture) -> float:
        """Return roughly the KL divergence of `mixture` from the layer, in nats.

        An offset of the scores can cancel the mean log-ratio of held-out samples, but not the
        variance, half of which approximates the divergence too.
        """
        patterns = self._split_samples[0][:_PATTERN_COUNT]
        log_ratios = self._held_out_scores - mixture.compute_log_probability(patterns)
        if not np.isfinite(log_ratios).all():  # the layer gives its own sample probability 0
            return 0
        return float(max(log_ratios.mean(), log_ratios.var() / 2))

    @functools.cached_property
    def _proposal(self) -> BernoulliMixture:
        """The r of the forward identity."""
        if not self._needs_refinement:
            return self._initial_proposal
        samples = self._split_samples[1]
        component_count = min(_REFINED_COMPONENT_COUNT, len(samples))
        mixtures = [self._initial_proposal, BernoulliMixture.fit(samples, component_count)]
        if self.train is not None:
            # A layer that memorizes its training patterns has more modes than its samples reveal.
            centers = self.train[:_MAX_KERNEL_COUNT]
            mixtures.append(BernoulliMixture.fit_kernels(centers, samples[:_PATTERN_COUNT]))
        best = self._select_mixture(mixtures)
        if self._estimate_misfit(best) > _MAX_REFINED_MISFIT and (modes := self._find_modes()):
            best = self._select_mixture([best, best.mix_with(modes, _MODE_WEIGHT)])
        return best

    def _find_modes(self) -> BernoulliMixture | None:
        """Return the layer as a mixture of independent bits, if few such modes cover its samples.

        Around a sample, each bit's probability given the others follows from the ratio of two
        scores. Those are the means of the sample's mode, whatever Z is.
        """
        samples, width = self._split_samples[1], self.layer.width
        scores = self.layer.log_probability(samples, _SCREENING_SAMPLES).values
        remaining, counts = np.flatnonzero(np.isfinite(scores)), []
        means: list[Array] = []
        max_count = min(_MAX_MODE_COUNT, _MAX_MODE_BITS // width**2)
        while len(remaining) and len(means) < max_count:
            sample = samples[remaining[0]]
            neighbors = sample ^ np.eye(width, dtype=np.uint8)
            neighbor_scores = self.layer.log_probability(neighbors, _SCREENING_SAMPLES).values
            log_odds = np.where(sample, -1, 1) * (neighbor_scores - scores[remaining[0]])
            means.append(1 / (1 + np.exp(-log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))))
            mode = BernoulliMixture(np.ones(1), means[-1][None])
            log_ratios = scores[remaining] - mode.compute_log_probability(samples[remaining])
            is_covered = log_ratios <= log_ratios[0] + _MAX_MISFIT  # constant within a mode
            counts.append(int(is_covered.sum()))
            remaining = remaining[~is_covered]
            if len(means) > 1 and 2 * max_count * np.mean(counts) < len(samples):
                return None  # at this rate, max_count modes would not suffice
        return BernoulliMixture(np.divide(counts, sum(counts)), np.array(means)) if means else None

    def _select_mixture(self, mixtures: Sequence[BernoulliMixture]) -> BernoulliMixture:
        """Return the mixture that best predicts the held-out samples."""
        held_out = self._split_samples[0]
        return max(mixtures, key=lambda mixture: mixture.compute_log_probability(held_out).sum())

    def _compute_reference_log_probability(self, patterns: Array) -> Array:
        """Return log r for the reverse identity.

        A pattern that was sampled repeatedly has its frequency. The probability of the patterns
        that were sampled once is redistributed by `_proposal`.
        """
        distinct, _, counts = find_distinct_patterns(self._layer_samples)
        count_by_pattern = dict(
            zip(map(bytes, distinct[counts > 1]), counts[counts > 1], strict=True)
        )
        repeated_counts = np.array([count_by_pattern.get(bytes(row), 0) for row in patterns])
        with np.errstate(divide="ignore"):
            log_smoothing = np.log(np.sum(counts == 1))
            log_smoothing = log_smoothing + self._proposal.compute_log_probability(patterns)
            log_counts: Array = np.logaddexp(np.log(repeated_counts), log_smoothing)
        return log_counts - math.log(counts.sum())
