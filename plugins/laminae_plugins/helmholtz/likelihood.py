"""log p(x), by enumeration of the hidden states or by importance sampling from q.

Equation numbers refer to docs/helmholtz.md.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from laminae import MISSING_BIT, Array, LogProbability, Seed, kernel
from laminae_plugins.helmholtz.missing import sample_marginal_log_weights
from laminae_plugins.helmholtz.network import Network, Stage, States
from laminae_plugins.helmholtz.passes import score_incomplete_stage, score_stage
from laminae_plugins.helmholtz.threads import Mapper

_MAX_ROWS = 1024  # terms of one pattern in memory at once, whatever the number of samples
_MIN_BLOCK_UNITS = 2**18  # a narrow network takes more rows at once, to spread the cost of a call
_MAX_EXACT_COST = 2**23  # for one pattern: hidden states times (parameters + _STATE_OVERHEAD)
_STATE_OVERHEAD = 1000
_STATES_PER_SAMPLE = 3  # a sample is drawn, and scored under q and p; a state only under p


def compute_log_likelihood(
    network: Network, patterns: Array, samples: int, seed: Seed, mapper: Mapper = map
) -> LogProbability:
    """Return log p(x): exact if that is cheap, or costs no more than `samples` samples each.

    The choice for a row does not depend on the other rows. Missing bits are marginalized, which
    an autoregressive machine always does by sampling.
    """
    state_count = 2 ** sum(network.sizes[:-1])
    exact_cost = state_count * (len(network.parameters) + _STATE_OVERHEAD)
    if state_count > _STATES_PER_SAMPLE * samples and exact_cost > _MAX_EXACT_COST:
        return estimate_log_likelihood(network, patterns, samples, seed, mapper)
    if not network.autoregressive or patterns.max(initial=0) < MISSING_BIT:
        return compute_exact_log_likelihood(network, patterns, mapper)
    is_incomplete = (patterns == MISSING_BIT).any(axis=1)
    estimate = estimate_log_likelihood(network, patterns[is_incomplete], samples, seed, mapper)
    exact = compute_exact_log_likelihood(network, patterns[~is_incomplete], mapper)
    values, errors = np.zeros((2, len(patterns)))
    values[is_incomplete], errors[is_incomplete] = estimate.values, estimate.errors
    values[~is_incomplete] = exact.values
    return LogProbability(values, estimate.method, samples, errors)


def compute_exact_log_likelihood(
    network: Network, patterns: Array, mapper: Mapper = map
) -> LogProbability:
    """Return the log of the sum of p(x, h) over every h, for each of `patterns`.

    x depends only on the state u of the lowest hidden layer, so this is the sum of p(u) p(x | u).
    """
    *hidden_stages, visible_stage = network.generative

    @functools.lru_cache(16)
    def compute_prior(state_indices: range) -> tuple[Array, Array]:
        """Return each distinct u among these states, and the log of the sum of their p(h)."""
        states = _enumerate_states(network.sizes[:-1], state_indices)
        log_prior = network.assess(hidden_stages, states, validate=False).log_probability
        group_size = min(2 ** sum(network.sizes[:-2]), len(state_indices))
        return states[-1][::group_size].copy(), normalize_log_weights(log_prior, group_size)[1]

    def compute_log_joint(block: Array, state_indices: range) -> Array:
        """Return log p(x, u), flat, for each x in `block` and each distinct u in these states."""
        u, log_prior = compute_prior(state_indices)
        log_joint: Array = np.add(_score_pairs(visible_stage, u, block), log_prior, order="C")
        return log_joint.ravel()

    state_count = 2 ** sum(network.sizes[:-1])
    return LogProbability(_sum_terms(compute_log_joint, network, patterns, state_count, mapper)[0])


def _enumerate_states(sizes: Sequence[int], state_indices: range) -> States:
    """Return the states that `state_indices` encode in binary, with the top layer's bits lowest."""
    indices = np.arange(state_indices.start, state_indices.stop)
    bits = indices[:, None] >> np.arange(sum(sizes)) & 1
    spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [bits[:, start:stop].astype(np.float32) for start, stop in spans]


def _score_pairs(stage: Stage, u: Array, patterns: Array) -> Array:
    """Return log p(x | u) for every row x of `patterns` and every row of `u`: (patterns, states).

    Either all patterns have missing bits or none does. They need a stage without lateral weights.
    """
    weights, x = (stage.weights, stage.bias, stage.lateral), patterns.astype(np.float32, order="C")
    log_p = np.zeros(len(x) * len(u))
    errors = np.empty((len(log_p), x.shape[1]), np.float32)
    if patterns[0].max() == MISSING_BIT:
        keys = np.zeros(1, np.uint64)  # without lateral weights, sampled bits have no effect
        all_u, completed = np.tile(u, (len(x), 1)), np.empty_like(errors)
        score_incomplete_stage(*weights, all_u, completed, errors, log_p, keys, x)
    elif len(stage.lateral):  # the pairs with one pattern share its lateral input
        score_stage(*weights, np.tile(u, (len(x), 1)), x, errors, log_p)
    else:  # the pairs with one state share z
        score_stage(*weights, u, np.tile(x, (len(u), 1)), errors, log_p)
        return log_p.reshape(len(u), len(x)).T
    return log_p.reshape(len(x), len(u))


def estimate_log_likelihood(
    network: Network, patterns: Array, samples: int, seed: Seed, mapper: Mapper = map
) -> LogProbability:
    """Equation 7: return the log of the mean importance weight. Its expectation is <= log p(x)."""

    def sample_log_weights(block: Array, sample_indices: range) -> Array:
        """Sample h from q, and return log p(x, h) - log q(h | x) for each pattern and sample."""
        count, block_seed = len(sample_indices), seed.child(sample_indices.start)
        if block.max() == MISSING_BIT:
            return sample_marginal_log_weights(network, block, count, block_seed)
        states, q = network.recognise(block, count, block_seed, seed_by_content=True)
        p = network.assess(network.generative, states, validate=False)
        log_weights: Array = p.log_probability - q.log_probability
        return log_weights

    log_sums, log_square_sums = _sum_terms(sample_log_weights, network, patterns, samples, mapper)
    # By the delta method, the variance of the log of a mean is var(w) / (K mean(w)**2).
    errors = np.sqrt(np.maximum(np.exp(log_square_sums - 2 * log_sums) - 1 / samples, 0))
    return LogProbability(log_sums - math.log(samples), "importance sampling", samples, errors)


@kernel
def normalize_log_weights(log_weights: Array, group_size: int) -> tuple[Array, Array]:
    """Equation 6: normalize each group of `group_size` consecutive weights, by log-sum-exp.

    Returns the weights, which sum to 1 in each group, and the log of each group's original sum.
    """
    weights, log_sums = np.empty(len(log_weights)), np.empty(len(log_weights) // group_size)
    for group in range(len(log_sums)):
        start, stop = group * group_size, (group + 1) * group_size
        maximum, total = -np.inf, 0.0
        for k in range(start, stop):
            maximum = max(maximum, log_weights[k])
        for k in range(start, stop):
            weights[k] = math.exp(log_weights[k] - maximum)
            total += weights[k]
        for k in range(start, stop):
            weights[k] /= total
        log_sums[group] = maximum + math.log(total)
    return weights, log_sums


def _sum_terms(
    compute_log_terms: Callable[[Array, range], Array],
    network: Network,
    patterns: Array,
    term_count: int,
    mapper: Mapper,
) -> Array:
    """Return the log of the sum of each pattern's terms, and of their squares: (2, patterns).

    `compute_log_terms` maps a block of patterns and a range of term indices to the logs of those
    terms, pattern by pattern. If the squares are not needed, it may return partial sums instead.
    In a block, either all patterns have missing bits or none does.
    """
    block_size = max(1, max(_MAX_ROWS, _MIN_BLOCK_UNITS // sum(network.sizes)) // term_count)

    def sum_range(block: Array, start: int) -> Array:
        """Return the log sums of the terms and of their squares, for one chunk from `start`."""
        log_terms = compute_log_terms(block, range(start, min(start + _MAX_ROWS, term_count)))
        weights, log_sums = normalize_log_weights(log_terms, len(log_terms) // len(block))
        weights = weights.reshape(len(block), -1)
        return np.array([log_sums, 2 * log_sums + np.log(np.vecdot(weights, weights))])

    def sum_block(block: Array) -> Array:
        """Return the log sums of all terms and of their squares: (2, patterns of `block`)."""
        sums = (sum_range(block, start) for start in range(0, term_count, _MAX_ROWS))
        return functools.reduce(np.logaddexp, sums)

    def sum_blocks(rows: Array) -> Array:
        """Split `rows` into blocks, and concatenate their `sum_block` results: (2, rows)."""
        blocks = [rows[start : start + block_size] for start in range(0, len(rows), block_size)]
        return np.concatenate([np.empty((2, 0)), *mapper(sum_block, blocks)], axis=1)

    if patterns.max(initial=0) < MISSING_BIT:
        return sum_blocks(patterns)
    totals, is_incomplete = np.empty((2, len(patterns))), patterns.max(axis=1) == MISSING_BIT
    for mask in (~is_incomplete, is_incomplete):
        totals[:, mask] = sum_blocks(patterns[mask])
    return totals
