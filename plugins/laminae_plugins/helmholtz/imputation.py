"""The probability of each missing bit given the observed ones: by enumeration or Gibbs sampling."""

# ruff: noqa: N806  (the equations name their matrices W and L)

import math
from typing import Any, NamedTuple

import numpy as np

from laminae import MISSING_BIT, Array, Seed, draw_uniform_at, kernel, splitmix64
from laminae_plugins.helmholtz.equations import compute_inputs
from laminae_plugins.helmholtz.likelihood import compute_exact_log_likelihood, normalize_log_weights
from laminae_plugins.helmholtz.missing import complete_patterns, expand_keys
from laminae_plugins.helmholtz.network import Network, hash_rows
from laminae_plugins.helmholtz.products import FIRST_INDEX, add_scaled
from laminae_plugins.helmholtz.records import get_source, get_target, get_weights
from laminae_plugins.helmholtz.threads import Mapper
from laminae_plugins.helmholtz.units import (
    FAST_MATH_OPTIONS,
    INLINE_OPTIONS,
    NRT_INLINE_OPTIONS,
    ONE,
    ZERO,
    draw_bernoulli,
    exp_negative_abs,
    sigmoid,
)

_MAX_TABLE_WIDTH = 12  # up to both limits, all possible patterns are scored once
_MAX_TABLE_UNITS = 21
_MAX_ENUMERATION_COST = 2**19  # for one row: completions * hidden states * (width + _PAIR_OVERHEAD)
_PAIR_OVERHEAD = 16
_BLOCK_SIZE = 64  # patterns whose chains are in memory at once
_MAX_FACTORS = 96  # a product of this many factors of at most 2 fits a float32
_MAX_PRODUCT = 1e250

_PATTERN_BUDGET_NS = 300_000  # the estimated cost of one pattern's sweeps
_MIN_SWEEPS = 4
_MAX_CHAINS = 32
_INITIAL_SAMPLES = 4
_MAX_EXCHANGE_DISTANCE = 8  # in columns: the bits of a one-hot group are usually adjacent
_CERTAIN_LOG_ODDS = np.float32(1e30)


class _Chain(NamedTuple):
    """The machine and the current state of a Gibbs chain.

    Attributes:
        parameters: The parameter vector.
        generative: The records of the stages of p.
        z: Equation 1 for the units of all layers.
        signs: 2s - 1 for each of those units, or 0 if it is summed out.
        layer_scores: Equation 3 for each layer.
    """

    parameters: Array
    generative: Array
    z: Array
    signs: Array
    layer_scores: Array


def compute_conditional_means(
    network: Network,
    patterns: Array,
    seed: Seed,
    mapper: Mapper = map,
    sweep_count: float | None = None,
) -> Array:
    """Return P(bit = 1 | observed bits) for uint8 `patterns` with `MISSING_BIT`.

    A row is exact if enumerating its completions is cheap, and is otherwise estimated with
    `sweep_count` sweeps. The choice does not depend on the other rows.
    """
    blocks = [patterns[i : i + _BLOCK_SIZE] for i in range(0, len(patterns), _BLOCK_SIZE)]
    width = network.sizes[-1]
    if width <= _MAX_TABLE_WIDTH and sum(network.sizes) <= _MAX_TABLE_UNITS:
        support = _enumerate_bits(width)
        log_p = compute_exact_log_likelihood(network, support, mapper).values
        means = mapper(lambda block: _compute_means_from_table(support, log_p, block), blocks)
    else:
        means = mapper(lambda block: _compute_means(network, block, seed, sweep_count), blocks)
    return np.concatenate([np.empty((0, width)), *means]).clip(0, 1)


def _enumerate_bits(count: int) -> Array:
    """Return every row of `count` bits: uint8 (2**count, count)."""
    return (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(np.uint8)


def _average_rows(rows: Array, log_weights: Array) -> Array:
    """Return the mean of `rows` for each row of `log_weights`, which need not be normalized."""
    weights = normalize_log_weights(log_weights.ravel(), len(rows))[0]
    means: Array = np.vecmat(weights.reshape(-1, len(rows)), rows.astype(np.float64))
    return means


def _compute_means_from_table(support: Array, log_p: Array, patterns: Array) -> Array:
    """Return the mean of the rows of `support` that agree with each pattern's observed bits."""
    bit_weights = 1 << np.arange(support.shape[1])
    observed_masks = (patterns != MISSING_BIT) @ bit_weights
    on_masks = (patterns == 1) @ bit_weights
    is_consistent = (support @ bit_weights & observed_masks[:, None]) == on_masks[:, None]
    return _average_rows(support, np.where(is_consistent, log_p, -np.inf))


def _compute_means(
    network: Network, patterns: Array, seed: Seed, sweep_count: float | None
) -> Array:
    """Enumerate the completions of the rows with few missing bits, and estimate the other rows."""
    width, missing_counts = network.sizes[-1], (patterns == MISSING_BIT).sum(axis=1)
    max_bits = math.log2(_MAX_ENUMERATION_COST / (width + _PAIR_OVERHEAD))
    is_exact = missing_counts + sum(network.sizes[:-1]) <= max_bits
    means = patterns.astype(np.float64)
    if not is_exact.all():
        estimated = patterns[~is_exact]
        means[~is_exact] = estimate_conditional_means(network, estimated, seed, sweep_count)
    for count in np.unique(missing_counts[is_exact]).tolist():
        rows, bits = np.flatnonzero(missing_counts == count), _enumerate_bits(count)
        columns = np.nonzero(patterns[rows] == MISSING_BIT)[1].reshape(len(rows), count)
        completions = patterns[rows, None].repeat(len(bits), axis=1)
        np.put_along_axis(completions, columns[:, None], bits, axis=2)
        log_p = compute_exact_log_likelihood(network, completions.reshape(-1, width)).values
        means[rows[:, None], columns] = _average_rows(bits, log_p)
    return means


def estimate_conditional_means(
    network: Network, patterns: Array, seed: Seed, sweep_count: float | None = None
) -> Array:
    """Estimate the result of `compute_conditional_means` with several Gibbs chains for each row.

    Each chain starts from an importance-resampled state, so that the chains cover the modes of
    the posterior. `sweep_count` is the total over a row's chains. By default, it follows from
    the estimated cost of one sweep.
    """
    if sweep_count is None:
        weight_count = sum(s.weights.size + s.lateral.size / 3 for s in network.generative)
        sweep_ns = 0.7 * weight_count + 60 * sum(network.sizes)
        sweep_count = max(_MIN_SWEEPS, _PATTERN_BUDGET_NS / sweep_ns)
    chain_count = min(_MAX_CHAINS, round(math.sqrt(sweep_count / 2)))
    patterns = patterns.astype(np.float32)
    keys = expand_keys(hash_rows(patterns, np.uint64(seed.key)), chain_count)
    copies = patterns.repeat(chain_count, axis=0)
    states = np.hstack(complete_patterns(network, copies, seed, _INITIAL_SAMPLES, keys))
    chain_length = round(sweep_count / chain_count)
    means = _run_chains(
        network.parameters, network.generative_records, states, copies, keys, chain_length
    )
    return means.reshape(len(patterns), chain_count, -1).mean(axis=1)


@kernel(**FAST_MATH_OPTIONS)
def _run_chains(
    parameters: Array, generative: Array, states: Array, patterns: Array, keys: Array, sweeps: int
) -> Array:
    """Run a Gibbs chain from each row of `states`, which holds the units of all layers.

    Returns the mean conditional probability of each missing bit, and the observed bits. Later
    sweeps have more weight, because they depend less on the initial state.
    """
    visible, unit_count = generative[-1], states.shape[1]
    means = np.zeros(patterns.shape)
    z, signs = np.empty(unit_count, np.float32), np.empty(unit_count, np.float32)
    layer_scores, sweep_weights = np.empty(len(generative)), np.sqrt(np.arange(1, sweeps + 1))
    sweep_weights /= sweep_weights.sum()
    chain = _Chain(parameters, generative, z, signs, layer_scores)
    for row in range(len(states)):
        pattern, key = patterns[row], ~keys[row]
        _start_chain(chain, states[row], pattern)
        for i in range(len(pattern)):
            if pattern[i] != MISSING_BIT:
                means[row, i] = pattern[i]
        for sweep in range(sweeps):
            for layer in range(len(generative)):
                stage, is_visible = generative[layer], layer == len(generative) - 1
                for i in range(stage.unit_count):
                    if is_visible and pattern[i] != MISSING_BIT:
                        continue
                    index = stage.target_start + i
                    log_odds = z[index]
                    if signs[index]:
                        draw_index = -1 - (sweep * unit_count + index)
                        log_odds = _resample_unit(chain, layer, i, key, draw_index, ZERO)
                    if is_visible:
                        means[row, i] += sweep_weights[sweep] * sigmoid(log_odds)
            if visible.lateral_count:
                _exchange_bits(chain, pattern, splitmix64(keys[row], sweep))
    return means


@kernel(**NRT_INLINE_OPTIONS)
def _start_chain(chain: _Chain, state: Array, pattern: Array) -> None:
    """Set `chain` to `state`, the units of all layers, which is a completion of `pattern`."""
    parameters, generative, z, signs, layer_scores = chain
    for i in range(len(state)):
        signs[i] = 2 * state[i] - 1
    visible = generative[-1]
    if not visible.lateral_count:  # no unit depends on a missing bit, so it is summed out
        for i in range(len(pattern)):
            if pattern[i] == MISSING_BIT:
                signs[visible.target_start + i] = 0
    for layer in range(len(generative)):
        stage = generative[layer]
        W, b, L = get_weights(parameters, stage)
        u, s = get_source(state, stage), get_target(state, stage)
        compute_inputs(W, b, L, u, s, get_target(z, stage))
        layer_scores[layer] = _score_layer(chain, stage, ZERO, b)


@kernel(**INLINE_OPTIONS)
def _exchange_bits(chain: _Chain, pattern: Array, key: np.uint64) -> None:
    """Propose to swap the value of each missing bit with that of a random nearby missing bit.

    Single flips cannot move between the states of a one-hot group. The choice of pairs does not
    depend on the state, so Barker's acceptance rule preserves the posterior.
    """
    layer, signs = len(chain.generative) - 1, get_target(chain.signs, chain.generative[-1])
    for first in range(len(pattern)):
        second = first + 1 + int(draw_uniform_at(key, 2 * first) * _MAX_EXCHANGE_DISTANCE)
        if second >= len(pattern) or not pattern[first] == pattern[second] == MISSING_BIT:
            continue
        sign = signs[first]
        if sign == signs[second]:
            continue
        # Flip the first bit, then the second with the odds of both, and else restore the first.
        offset = _CERTAIN_LOG_ODDS
        for step in range(3):
            unit = second if step == 1 else first
            log_odds = _resample_unit(chain, layer, unit, key, 2 * first + 1, offset)
            if signs[second] == sign:
                break
            offset = _CERTAIN_LOG_ODDS if step else np.float32(-sign * log_odds)


@kernel(**INLINE_OPTIONS)
def _resample_unit(
    chain: _Chain, layer: int, unit: int, key: np.uint64, draw_index: int, offset: np.float32
) -> np.float32:
    """Draw `unit` of `layer` given all other units, update `chain`, and return its log-odds.

    `offset` is added to the log-odds of a flip.
    """
    parameters, generative, z, signs, layer_scores = chain
    stage, below = generative[layer], generative[min(layer + 1, len(generative) - 1)]
    index, has_below = stage.target_start + unit, layer + 1 < len(generative)
    L, W = get_weights(parameters, stage)[2], get_weights(parameters, below)[0]
    change = -signs[index]  # of the unit's state, if it flips
    own_gain, below_gain = np.float64(change * z[index]), np.float64(0)
    if len(L):
        own_gain += _score_layer(chain, stage, change, L[unit])
        own_gain -= layer_scores[layer]
    if has_below:
        below_gain += _score_layer(chain, below, change, W[unit])
        below_gain -= layer_scores[layer + 1]
    flip_log_odds = np.float32(own_gain + below_gain)
    is_forced = offset == _CERTAIN_LOG_ODDS
    if is_forced or draw_bernoulli(sigmoid(flip_log_odds + offset), key, draw_index):
        signs[index] = change
        layer_scores[layer] += own_gain
        if len(L):
            add_scaled(get_target(z, stage), change, L[unit], FIRST_INDEX)
        if has_below:
            layer_scores[layer + 1] += below_gain
            add_scaled(get_target(z, below), change, W[unit], FIRST_INDEX)
    return np.float32(change * flip_log_odds)


@kernel(**INLINE_OPTIONS)
def _score_layer(chain: _Chain, stage: Any, change: Any, weights: Array) -> float:
    """Return equation 3 for the output layer of `stage`, with `change` times `weights` added to z.

    A unit whose sign is 0 adds a constant.
    """
    z, signs = get_target(chain.z, stage), get_target(chain.signs, stage)
    score, product = 0.0, 1.0
    for start in range(0, len(z), _MAX_FACTORS):
        total, partial_product = ZERO, ONE
        for j in range(np.uint64(start), np.uint64(min(start + _MAX_FACTORS, len(z)))):
            signed_input = signs[j] * (z[j] + change * weights[j])
            total += ZERO if signed_input > 0 else signed_input
            partial_product *= ONE + exp_negative_abs(signed_input)
        score, product = score + float(total), product * float(partial_product)
        if product > _MAX_PRODUCT:
            score, product = score - math.log(product), 1.0
    return score - math.log(product)
