"""Importance sampling for patterns with missing bits.

q needs a complete input, so it is given a completion of the pattern. That choice affects only the
variance: the weights of equation 10 in docs/helmholtz.md involve the observed bits alone.
"""

import numpy as np

from laminae import MISSING_BIT, Array, Seed, draw_uniform_at, kernel, splitmix64
from laminae_plugins.helmholtz.network import Network, States, hash_rows, sample_recognition
from laminae_plugins.helmholtz.passes import score_incomplete_stage

_COMPLETION_ROUNDS = 2
_MODE_SAMPLES = 15  # samples of p whose majority is the first completion
_MAX_MIXTURE_SIZE = 32  # completions of one pattern in the proposal of its likelihood


def _compute_observed_log_joint(
    network: Network, states: States, patterns: Array, keys: Array
) -> tuple[Array, Array]:
    """Return the log of the numerator of equation 10, and the completions that were sampled.

    Args:
        network: The machine.
        states: The hidden states, with an equal group of rows for each pattern.
        patterns: float32 (patterns, width), with `MISSING_BIT`.
        keys: One random key, or one for each pattern.
    """
    log_p = network.assess(network.generative[:-1], states, validate=False).log_probability
    completed, errors = (np.empty((len(log_p), patterns.shape[1]), np.float32) for _ in range(2))
    operands = network.generative[-1].get_operands([*states[:-1], completed], errors)
    score_incomplete_stage(*operands, log_p, keys, np.ascontiguousarray(patterns))
    return log_p, completed


def complete_patterns(
    network: Network,
    patterns: Array,
    seed: Seed,
    samples: int,
    keys: Array | None = None,
    rounds: int = _COMPLETION_ROUNDS,
) -> States:
    """Draw hidden states and missing bits, approximately from their posterior.

    Each round draws `samples` states from q, given the previous completion, and resamples one by
    its importance weight.

    Args:
        network: The machine.
        patterns: float32 (patterns, width), with `MISSING_BIT`.
        seed: The source of randomness.
        samples: The number of candidates for each pattern in each round.
        keys: A random key for each row. By default they depend on the row's index.
        rounds: The number of rounds.

    Returns:
        One state of every layer for each pattern.
    """
    if keys is None:
        keys = expand_keys(np.array([seed.key], np.uint64), len(patterns))
    mode = network.dream(_MODE_SAMPLES, seed.child("mode"))[-1].mean(axis=0).round()
    states = [np.where(patterns == MISSING_BIT, mode, patterns)]
    for round_keys in expand_keys(keys, rounds).reshape(-1, rounds).T.copy():
        states, q = sample_recognition(network, states[-1], samples, round_keys)
        log_p, states[-1] = _compute_observed_log_joint(network, states, patterns, round_keys)
        rows = _resample(log_p - q.log_probability, round_keys)
        states = [layer[rows] for layer in states]
    return states


def sample_marginal_log_weights(
    network: Network, patterns: Array, samples: int, seed: Seed
) -> Array:
    """Return `samples` log weights of equation 10 for each of `patterns`, pattern by pattern.

    The proposal is the mixture of q over several completions, because q for one completion would
    miss the hidden states that explain the others.
    """
    patterns, mixture_size = patterns.astype(np.float32), min(samples, _MAX_MIXTURE_SIZE)
    keys = hash_rows(patterns, np.uint64(seed.key))
    copies, copy_keys = patterns.repeat(mixture_size, axis=0), expand_keys(keys, mixture_size)
    completions = complete_patterns(network, copies, seed, 1, copy_keys)[-1]
    completions = completions.reshape(len(patterns), mixture_size, -1)
    components = np.arange(samples) % mixture_size
    inputs = np.ascontiguousarray(completions[:, components].reshape(-1, patterns.shape[1]))
    states, _ = sample_recognition(network, inputs, 1, keys)
    # Only the first stage of q differs between the components of the mixture.
    first_stage, *upper_stages = network.recognition
    z = completions.astype(np.float64) @ first_stage.weights + first_stage.bias
    log_components = z @ states[-2].reshape(len(patterns), samples, -1).mT
    log_shares = np.log(np.bincount(components) / samples)
    log_components += (log_shares - np.logaddexp(0, z).sum(axis=2))[..., None]
    maxima = log_components.max(axis=1, keepdims=True)
    log_q = np.log(np.exp(log_components - maxima).sum(axis=1)).ravel() + maxima.ravel()
    log_q += network.assess(upper_stages, states, validate=False).log_probability
    log_weights: Array = _compute_observed_log_joint(network, states, patterns, keys)[0] - log_q
    return log_weights


@kernel
def expand_keys(keys: Array, count: int) -> Array:
    """Return `count` independent keys for each of `keys`, key by key."""
    expanded = np.empty(len(keys) * count, np.uint64)
    for i in range(len(expanded)):
        expanded[i] = splitmix64(~keys[i // count], i % count)
    return expanded


@kernel
def _resample(log_weights: Array, keys: Array) -> Array:
    """Draw one row of each key's group in proportion to its weight, by the Gumbel-max method."""
    group_size, rows = len(log_weights) // len(keys), np.empty(len(keys), np.int64)
    for group in range(len(keys)):
        rows[group], maximum = group * group_size, -np.inf
        for k in range(group_size):
            row, draw = group * group_size + k, draw_uniform_at(keys[group], -1 - group_size - k)
            value = log_weights[row] - np.log(-np.log(draw))
            if value > maximum:
                rows[group], maximum = row, value
    return rows
