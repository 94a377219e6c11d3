"""The pass of a minibatch through one stage. `Network` is the public interface of these kernels.

The symbols and shapes are those of `equations`. `Stage.get_operands` returns the first six
arguments of each kernel.
"""

# ruff: noqa: N803  (the equations name their matrices W and L)

from typing import Any

import numpy as np

from laminae import MISSING_BIT, Array, kernel, splitmix64
from laminae_plugins.helmholtz.equations import (
    SAMPLING_BLOCK_ROWS,
    add_lateral_input,
    compute_error,
    compute_inputs,
    sample_states,
    score_states,
)
from laminae_plugins.helmholtz.products import FIRST_INDEX, find_matches
from laminae_plugins.helmholtz.units import (
    CALL_OPTIONS,
    INTERNAL_OPTIONS,
    ZERO,
    draw_bernoulli,
    sigmoid,
)

NO_INPUT = np.empty((1, 0), np.float32)
"""The u of the top stage."""

NO_SCORES = np.empty(0)
"""The `log_probability` with which `sample_stage` only samples."""

_SATURATED_INPUT = np.float32(1e4)  # a unit with this input is on with probability 1


@kernel
def score_stage(
    W: Array, b: Array, L: Array, u: Array, s: Array, e: Array, log_probability: Array
) -> None:
    """Add log P(s | u) to each row's `log_probability`, and write e: (rows, units)."""
    z = _allocate_inputs(L, u, e)
    compute_inputs(W, b.reshape((1, len(b))), L, u, s, z)
    score_states(z, s, e, log_probability)


@kernel(**CALL_OPTIONS)
def sample_stage(
    W: Array,
    b: Array,
    L: Array,
    u: Array,
    s: Array,
    e: Array,
    log_probability: Array,
    keys: Array,
    stream: int,
) -> None:
    """Sample s, and score it as `score_stage` does, unless given `NO_SCORES`.

    e is overwritten in either case. `keys` holds a random key for each equal group of rows, and
    `stream` is a number that no other stage uses.
    """
    z, stage_keys = _allocate_inputs(L, u, e), np.empty(len(keys), np.uint64)
    for group in range(len(keys)):
        stage_keys[group] = splitmix64(keys[group], stream)
    compute_inputs(W, b.reshape((1, len(b))), L[:0], u, s, z)  # sample_states adds s L
    sample_states(L, z, stage_keys, FIRST_INDEX, np.empty(SAMPLING_BLOCK_ROWS, np.float32), s)
    if len(log_probability):
        score_states(z, s, e, log_probability)


@kernel
def score_incomplete_stage(
    W: Array,
    b: Array,
    L: Array,
    u: Array,
    s: Array,
    e: Array,
    log_probability: Array,
    keys: Array,
    patterns: Array,
) -> None:
    """Equation 10: sample the missing bits in order, and add the observed bits' log-probability.

    `patterns` is float32 with `MISSING_BIT`. Each of its rows, and each of `keys`, belongs to an
    equal group of the rows of u. Writes the completed patterns to s, and e: (rows, width).
    """
    row_count, width = s.shape
    z = _allocate_inputs(L, u, e)
    compute_inputs(W, b.reshape((1, len(b))), L, u, patterns, z)
    missing, spans = find_matches(patterns, np.float32(MISSING_BIT), FIRST_INDEX, width, row_count)
    missing_errors = np.empty((row_count, width), np.float32)
    for row in range(row_count):
        pattern_row, group_size = row * len(patterns) // row_count, row_count // len(keys)
        key = splitmix64(keys[row // group_size], -1 - row % group_size)
        for j in range(width):
            s[row, j] = patterns[pattern_row, j]
        for k in range(spans[row, 0], spans[row, 1]):
            unit: Any = np.int64(missing[k])
            probability = sigmoid(z[row, unit])
            s[row, unit] = state = np.float32(draw_bernoulli(probability, key, unit))
            # Without lateral weights nothing depends on the bit, and its mean error is 0.
            missing_errors[row, unit] = compute_error(state, probability) if len(L) else ZERO
            if len(L) and state:
                add_lateral_input(L, unit, z[row])
            z[row, unit] = _SATURATED_INPUT if state else -_SATURATED_INPUT  # omits it from 3
    score_states(z, s, e, log_probability)
    for row in range(row_count):
        for k in range(spans[row, 0], spans[row, 1]):
            e[row, missing[k]] += missing_errors[row, missing[k]]


@kernel(**INTERNAL_OPTIONS)
def _allocate_inputs(L: Array, u: Array, e: Array) -> Array:
    """Return a matrix for z: e itself, or a smaller one if z needs only the rows of u."""
    if len(L) == 0 and len(u) < len(e):
        return np.empty((len(u), e.shape[1]), np.float32)
    return e
