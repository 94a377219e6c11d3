"""Equations 1 to 5 of docs/helmholtz.md, with their symbols. Every rule and likelihood uses these.

W, b and L are a stage's weights, biases and lateral weights; L has no rows unless the stage is
autoregressive. u is the state of its input layer. s is the state of its own layer, z the inputs of
those units and e their errors. All are float32.

u, s, z and e are vectors in online learning. For a minibatch they are matrices with a row for each
example. A matrix may have fewer rows than the others, as the visible layer does: each of its rows
then belongs to an equal group of consecutive rows, and is computed once for them all.
"""

# ruff: noqa: N803  (the equations name their matrices W and L)

import math
from typing import Any

import numpy as np

from laminae import Array, kernel
from laminae_plugins.helmholtz.products import (
    DENSE,
    UPPER,
    add_scaled,
    multiply,
    multiply_transposed,
    sum_columns,
)
from laminae_plugins.helmholtz.units import (
    INLINE_OPTIONS,
    INTERNAL_OPTIONS,
    ONE,
    ZERO,
    draw_bernoulli,
    exp_negative_abs,
    sigmoid,
)

SAMPLING_BLOCK_ROWS = 32
"""The rows of an autoregressive layer that are sampled together, to share each read of L."""

_MAX_FACTORS = 1000  # a product of this many factors of at most 2 cannot overflow a float64


# inline="always" makes a function part of its caller, with the caller's options. That saves
# compiling the long matrix products once more, which Numba does at each level of calls.
@kernel(inline="always")
def compute_inputs(W: Array, b: Array, L: Array, u: Array, s: Array, z: Array) -> None:
    """Equation 1: write z = b + u W + s L. For a minibatch, b is a matrix of one row."""
    if len(L) == 0:
        multiply(u, W, DENSE, b, z)
    elif u.ndim == 1:
        multiply(u, W, DENSE, b, z)
        multiply(s, L, UPPER, z, z)
    else:  # b + s L comes first, because s may have fewer rows than z
        partial_sum = np.empty(s.shape, np.float32)
        multiply(s, L, UPPER, b, partial_sum)
        multiply(u, W, DENSE, partial_sum, z)


@kernel(**INLINE_OPTIONS)
def add_lateral_input(L: Array, unit: int, z: Array) -> None:
    """Add the term of s L in equation 1 to the vector z, for a `unit` just sampled as 1."""
    add_scaled(z, ONE, L[np.uint64(unit)], unit + 1)


@kernel(inline="always")
def sample_states(L: Array, z: Array, keys: Any, first_draw: int, buffer: Array, s: Array) -> None:
    """Equation 2: draw s[j] ~ Bernoulli(sigmoid(z[j])), in order of j.

    Args:
        L: The lateral weights.
        z: b + u W, as a matrix. s L is added to it, so with lateral weights it has the rows of s.
        keys: The key of a random stream for each equal group of the rows of s.
        first_draw: The index in its stream of a group's first draw.
        buffer: Scratch space of `SAMPLING_BLOCK_ROWS` floats.
        s: The output matrix.
    """
    if len(L):
        _sample_sequentially(L, z, keys, first_draw, buffer, s)
    else:
        _sample_independently(z, keys, first_draw, s)


@kernel(inline="always")
def _sample_independently(z: Array, keys: Any, first_draw: int, s: Array) -> None:
    """Run `sample_states` without lateral weights. Flat loops vectorize in a narrow layer too."""
    for i in range(z.size):
        s.flat[i] = sigmoid(z.flat[i])
    if len(z) < len(s):  # copy each row of probabilities to its group, backwards to read it first
        group_size = len(s) // len(z)
        for z_row in range(len(z) - 1, -1, -1):
            for row in range(z_row * group_size, (z_row + 1) * group_size):
                for j in range(s.shape[1]):
                    s[row, j] = s[z_row, j]
    draw_count = s.size // max(len(keys), 1)
    for group in range(len(keys)):
        key = keys[group]
        for i in range(draw_count):
            index = np.uint64(group * draw_count + i)
            s.flat[index] = draw_bernoulli(s.flat[index], key, first_draw + i)


@kernel(inline="always")
def _sample_sequentially(
    L: Array, z: Array, keys: Any, first_draw: int, probabilities: Array, s: Array
) -> None:
    """Run `sample_states` with lateral weights, on a block of rows at a time."""
    row_count, unit_count = s.shape
    for group in range(len(keys)):
        key, group_size = keys[group], row_count // len(keys)
        for first_member in range(0, group_size, SAMPLING_BLOCK_ROWS):
            first_row = group * group_size + first_member
            block_rows = min(SAMPLING_BLOCK_ROWS, group_size - first_member)
            for j in range(unit_count):
                for k in range(block_rows):
                    probabilities[k] = z[first_row + k, j]
                for k in range(SAMPLING_BLOCK_ROWS if block_rows > 1 else 1):  # whole vectors
                    probabilities[k] = sigmoid(probabilities[k])
                for k in range(block_rows):
                    draw_index = first_draw + (first_member + k) * unit_count + j
                    s[first_row + k, j] = is_on = draw_bernoulli(probabilities[k], key, draw_index)
                    if is_on:
                        add_lateral_input(L, j, z[first_row + k])


@kernel(**INTERNAL_OPTIONS)
def score_states(z: Array, s: Array, e: Array, log_probability: Array) -> None:
    """Equations 3 and 4 for a minibatch: add each row's log P(s | u), and write e, which may be z.

    Equation 3 is computed as log sigmoid(a) = min(a, 0) - log(1 + exp(-|z|)), with a = (2s - 1) z.
    The second term does not depend on s, so the rows that share a row of z share it.
    """
    row_count, unit_count = e.shape
    z_group_size, s_group_size = row_count // max(len(z), 1), row_count // max(len(s), 1)
    block_rows = _MAX_FACTORS // unit_count + 1
    block = np.empty((3, block_rows, unit_count), np.float32)
    inputs, probabilities, denominators = block[0], block[1], block[2]
    for first_z_row in range(0, len(z), block_rows):
        z_block = z[first_z_row : first_z_row + block_rows]
        _compute_sigmoid_terms(z_block, inputs, probabilities, denominators)
        for k in range(len(z_block)):
            second_term = _sum_logarithms(denominators[k])
            first_row = (first_z_row + k) * z_group_size
            for row in range(first_row, first_row + z_group_size):
                first_term, s_row = ZERO, np.uint32(row) // np.uint32(s_group_size)
                for j in range(unit_count):
                    state = s[s_row, j]
                    a = inputs[k, j] if state > 0 else -inputs[k, j]
                    first_term += ZERO if a > 0 else a
                    e[row, j] = compute_error(state, probabilities[k, j])
                log_probability[row] += first_term - second_term


@kernel(**INTERNAL_OPTIONS, allocates=False)
def _compute_sigmoid_terms(
    z: Array, inputs: Array, probabilities: Array, denominators: Array
) -> None:
    """Write z, sigmoid(z) and 1 + exp(-|z|) to the first rows of the three other matrices.

    One flat loop vectorizes in a narrow layer too. Not inlined, its constants stay in registers.
    """
    for i in range(z.size):
        inputs.flat[i] = value = z.flat[i]
        probabilities.flat[i], denominators.flat[i] = sigmoid(value), ONE + exp_negative_abs(value)


@kernel(**INLINE_OPTIONS)
def _sum_logarithms(factors: Array) -> float:
    """Return the sum of the logarithms of `factors`, each from 1 to 2, as that of their product."""
    total = 0.0
    for start in range(0, len(factors), _MAX_FACTORS):
        product = 1.0
        for j in range(np.uint64(start), np.uint64(min(start + _MAX_FACTORS, len(factors)))):
            product *= factors[j]
        total += math.log(product)
    return total


@kernel(**INLINE_OPTIONS)
def compute_error(s: np.float32, probability: np.float32) -> np.float32:
    """Equation 4 for one unit: return e = s - sigmoid(z), given sigmoid(z) as `probability`."""
    return s - probability


@kernel(inline="always")
def apply_delta_rule(
    W: Array, b: Array, L: Array, u: Array, s: Array, e: Array, first_row: int
) -> None:
    """Equation 5: b[j] gets e[j], W[i, j] gets u[i] e[j], and L[i, j] gets s[i] e[j] for i < j.

    With vectors, these are added to W, b and L, which are then the stage's weights. With matrices,
    their sums over the rows are written to W, b and L, which are then its gradient.

    To let threads share a stage, any of the three may be empty, and W and L may be the rows from
    `first_row` of the stage's matrices. u and s then start at that unit too.
    """
    sum_columns(e, b)
    multiply_transposed(u, e, DENSE, first_row, W)
    multiply_transposed(s, e, UPPER, first_row, L)
