"""A mixture of independent-bit distributions: the proposal of the normalization check."""

from typing import NamedTuple

import numpy as np

from laminae import Array

_EM_ITERATIONS = 8
_PSEUDOCOUNT = 0.25


class BernoulliMixture(NamedTuple):
    """A normalized distribution that gives every pattern a positive probability.

    Attributes:
        weights: The probability of each component: (components,).
        means: The probability that each bit is 1: (components, width).
    """

    weights: Array
    means: Array

    @classmethod
    def fit(cls, patterns: Array, component_count: int) -> BernoulliMixture:
        """Fit by expectation-maximization, starting from the first `component_count` patterns."""
        rows = patterns.astype(np.float64)
        means = (rows[:component_count] + rows.mean(axis=0) + 0.1) / 2.2
        mixture = cls(np.full(component_count, 1 / component_count), means)
        for _ in range(_EM_ITERATIONS if component_count > 1 else 1):
            log_joint = mixture._compute_log_joint(rows)
            responsibilities = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
            responsibilities /= responsibilities.sum(axis=1, keepdims=True)
            counts = responsibilities.sum(axis=0) + 2 * _PSEUDOCOUNT
            means = (responsibilities.T @ rows + _PSEUDOCOUNT) / counts[:, None]
            mixture = cls(counts / counts.sum(), means)
        return mixture

    @classmethod
    def fit_kernels(cls, centers: Array, patterns: Array) -> BernoulliMixture:
        """Fit a kernel density estimate to `patterns`, with one component for each of `centers`.

        The components have equal weights. They share two bit means, for the 0s and the 1s of a
        center, which are estimated from the nearest center of each pattern.
        """
        is_on = centers == 1
        agreements = (2.0 * patterns - 1) @ np.where(is_on, 1.0, -1.0).T
        is_nearest_on = is_on[agreements.argmax(axis=1)]
        off_mean, on_mean = (
            (patterns[mask].sum() + _PSEUDOCOUNT) / (mask.sum() + 2 * _PSEUDOCOUNT)
            for mask in (~is_nearest_on, is_nearest_on)
        )
        return cls(np.full(len(centers), 1 / len(centers)), np.where(is_on, on_mean, off_mean))

    def mix_with(self, other: BernoulliMixture, weight: float) -> BernoulliMixture:
        """Return the mixture of `other`, with probability `weight`, and this distribution."""
        weights = np.append((1 - weight) * self.weights, weight * other.weights)
        return BernoulliMixture(weights, np.vstack([self.means, other.means]))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw patterns: uint8 (count, width)."""
        means = self.means[rng.choice(len(self.weights), count, p=self.weights)]
        return (rng.random(means.shape) < means).astype(np.uint8)

    def compute_log_probability(self, patterns: Array) -> Array:
        """Return the log-probability of each of `patterns`, in nats."""
        values: Array = np.logaddexp.reduce(self._compute_log_joint(patterns), axis=1)
        return values

    def _compute_log_joint(self, patterns: Array) -> Array:
        """Return log P(pattern, component): (patterns, components)."""
        log_off = np.log1p(-self.means)
        log_joint: Array = patterns @ (np.log(self.means) - log_off).T
        log_joint += log_off.sum(axis=1) + np.log(self.weights)
        return log_joint
