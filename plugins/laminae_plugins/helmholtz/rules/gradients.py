"""The gradient of reweighted wake-sleep (Bornschein & Bengio 2015), summed over a minibatch.

It is computed in two phases, each of which threads can share. Shards of the patterns yield states,
errors and importance weights. Partitions of the parameters then apply the delta rule to all of
those, so no gradient is summed between threads. Equation numbers refer to docs/helmholtz.md.
"""

# ruff: noqa: N803  (the equations name their matrices W and L)

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from laminae import Array, draw_uniform_at, kernel, splitmix64
from laminae_plugins.helmholtz.equations import apply_delta_rule
from laminae_plugins.helmholtz.likelihood import normalize_log_weights
from laminae_plugins.helmholtz.network import Network, Stage
from laminae_plugins.helmholtz.passes import (
    NO_SCORES,
    sample_stage,
    score_incomplete_stage,
    score_stage,
)
from laminae_plugins.helmholtz.units import FAST_MATH_OPTIONS

_KEPT_FRACTION = 0.5  # the typical fraction of samples that remain after pruning
_UPDATE_COST = 120  # of Adam's update of one parameter, in terms of its gradient


class GradientSettings(NamedTuple):
    """The settings that define the gradient.

    Attributes:
        samples: K, the number of hidden states for each pattern.
        wake_weight: Lambda of equation 9: the weight of q's wake gradient, from 0 to 1.
        prune: The importance weight below which a sample may be omitted.
        has_missing: Whether patterns may contain `MISSING_BIT`.
    """

    samples: int
    wake_weight: float
    prune: float
    has_missing: bool


class RowRange(NamedTuple):
    """Rows `start` to `stop` of a stage's L if `is_lateral`, or else of W with b as a last row."""

    stage: Stage
    is_lateral: bool
    start: int
    stop: int


def partition_parameters(
    network: Network, pattern_count: int, samples: int, count: int
) -> list[list[RowRange]]:
    """Split the rows of all matrices into `count` consecutive partitions of similar cost.

    The cost is that of a minibatch of `pattern_count` patterns with `samples` samples each. The
    gradient does not depend on the partitions.
    """
    matrices, row_costs, visible = [], [], len(network.sizes) - 1
    for stage in (*network.generative, *network.recognition):
        width = len(stage.bias)
        for is_lateral, input_layer, row_lengths in (
            (False, stage.source, np.full(len(stage.weights) + 1, width)),
            (True, stage.target, width - np.arange(len(stage.lateral))),
        ):
            term_count = pattern_count * (1 if input_layer == visible else _KEPT_FRACTION * samples)
            matrices.append(RowRange(stage, is_lateral, 0, len(row_lengths)))
            row_costs.append(row_lengths * (_UPDATE_COST + term_count))
    cumulative_costs = np.cumsum(np.concatenate(row_costs))
    bounds = np.searchsorted(
        cumulative_costs, np.linspace(0, cumulative_costs[-1], count + 1), "right"
    )
    partitions: list[list[RowRange]] = [[] for _ in range(count)]
    for matrix in matrices:
        spans = itertools.pairwise(bounds.clip(0, matrix.stop).tolist())
        for partition, (start, stop) in zip(partitions, spans, strict=True):
            if start < stop:
                partition.append(matrix._replace(start=start, stop=stop))
        bounds -= matrix.stop
    return partitions


class Minibatch:
    """The buffers of one minibatch, which every step reuses.

    A buffer has K wake rows for each pattern, then a sleep row for each pattern. The visible layer
    of `states` has one wake row for each pattern.

    Args:
        network: The machine.
        gradient: The output, with the layout of the parameters. It must start as zeros.
        partitions: The result of `partition_parameters`.
        pattern_count: The number of patterns.
        settings: The settings of the gradient.

    Attributes:
        shards: One for each partition, or for each pattern if those are fewer.
        states: The state of each layer.
        p_states: `states`, but with a completion for each wake row if bits are missing.
        p_errors: The errors of each layer under p.
        q_errors: The errors of each hidden layer under q.
        p_coefficients: The coefficient of each row in equation 8.
        q_coefficients: The coefficient of each row in equation 9.
    """

    def __init__(
        self,
        network: Network,
        gradient: Array,
        partitions: list[list[RowRange]],
        pattern_count: int,
        settings: GradientSettings,
    ) -> None:
        self.network, self.pattern_count, self.settings = network, pattern_count, settings
        wake_count = pattern_count * settings.samples
        row_count, (*hidden_sizes, width) = wake_count + pattern_count, network.sizes
        self.states = [np.zeros((row_count, size), np.float32) for size in hidden_sizes]
        self.states.append(np.zeros((2 * pattern_count, width), np.float32))
        self.p_states = self.states.copy()
        if settings.has_missing:
            self.p_states[-1] = np.zeros((row_count, width), np.float32)
        self.p_errors = [np.zeros((row_count, size), np.float32) for size in network.sizes]
        self.q_errors = [np.zeros((row_count, size), np.float32) for size in hidden_sizes]
        self.p_coefficients, self.q_coefficients = np.zeros((2, row_count), np.float32)
        self.q_coefficients[wake_count:] = 1 - settings.wake_weight

        shard_count = min(len(partitions), pattern_count)
        bounds = (pattern_count * i // shard_count for i in range(shard_count + 1))
        self.shards = [Shard(self, start, stop) for start, stop in itertools.pairwise(bounds)]
        gradient_network = network.with_parameters(gradient)
        self._gradient_arguments = [
            [self._get_gradient_arguments(gradient_network, rows) for rows in partition]
            for partition in partitions
        ]

    def write_gradient(self, partition_index: int) -> None:
        """Write one partition of equations 8 and 9, after every shard has been evaluated."""
        for arguments in self._gradient_arguments[partition_index]:
            _write_gradient_rows(*arguments)

    def _get_gradient_arguments(self, gradient: Network, rows: RowRange) -> tuple[Any, ...]:
        """Return the arguments with which `_write_gradient_rows` writes `rows` of `gradient`."""
        stage, is_lateral, start, stop = rows
        if self.network.is_generative(stage):
            states, coefficients = self.p_states, self.p_coefficients
            errors, output = self.p_errors[stage.target], gradient.generative[stage.target]
        else:
            states, coefficients = self.states, self.q_coefficients
            errors, output = self.q_errors[stage.target], gradient.recognition[-1 - stage.target]
        weights, bias, lateral = output.weights[:0], output.bias[:0], output.lateral[:0]
        if is_lateral:
            lateral = output.lateral[start:stop]
        else:
            weights = output.weights[start:stop]
            if stop > len(output.weights):
                bias = output.bias
        layer = stage.target if is_lateral else stage.source
        inputs = np.empty((len(errors), 0), np.float32) if layer is None else states[layer]
        input_rows = np.arange(len(errors))
        if inputs is self.states[-1]:  # the K wake rows of a pattern share its visible row
            row_counts = np.repeat([self.settings.samples, 1], self.pattern_count)
            input_rows = np.arange(len(inputs)).repeat(row_counts)
        return weights, bias, lateral, start, inputs, input_rows, errors, coefficients


class Shard:
    """The rows of a `Minibatch` that belong to its patterns `start` to `stop`.

    Attributes:
        pattern_rows: That range.
    """

    def __init__(self, batch: Minibatch, start: int, stop: int) -> None:
        network, samples, count = batch.network, batch.settings.samples, batch.pattern_count
        self.pattern_rows, self._settings = slice(start, stop), batch.settings
        wake = slice(start * samples, stop * samples)
        sleep = slice(count * samples + start, count * samples + stop)
        *hidden, visible = batch.states
        self._patterns = visible[start:stop]
        q_states = [*(layer[wake] for layer in hidden), self._patterns]
        completions = batch.p_states[-1][wake] if batch.settings.has_missing else self._patterns
        p_states = [*q_states[:-1], completions]
        sleep_states = [*(layer[sleep] for layer in hidden), visible[count + start : count + stop]]

        p, q = network.generative, network.recognition
        p_errors, q_errors = batch.p_errors, batch.q_errors
        self._q_wake = [(s.get_operands(q_states, q_errors[s.target][wake]), s.offset) for s in q]
        self._p_wake = [s.get_operands(p_states, p_errors[s.target][wake]) for s in p]
        self._p_sleep = [
            (s.get_operands(sleep_states, p_errors[s.target][sleep]), s.offset) for s in p
        ]
        self._q_sleep = [s.get_operands(sleep_states, q_errors[s.target][sleep]) for s in q]
        self._coefficients = batch.p_coefficients[wake], batch.q_coefficients[wake]
        self._log_probabilities = np.empty((2, (stop - start) * samples))
        self._log_p, self._log_q = self._log_probabilities

    def evaluate(self, patterns: Array, keys: Array, incomplete: Array | None = None) -> float:
        """Write this shard's states, errors and coefficients.

        Args:
            patterns: Zeros and ones of shape (patterns, width).
            keys: One random key: uint64 (1,).
            incomplete: With `has_missing`, the float32 patterns with `MISSING_BIT`. `patterns` is
                then a completion of them, which serves only as the input of q.

        Returns:
            The sum of the patterns' estimates of log p(x).
        """
        samples, wake_weight, prune, _ = self._settings
        self._patterns[...], log_p, log_q = patterns, self._log_p, self._log_q
        self._log_probabilities.fill(0)

        # Wake: draw h_k from q(h | x), and weight it by w_k, proportional to p / q.
        for operands, stream in self._q_wake:
            sample_stage(*operands, log_q, keys, stream)
        for operands in self._p_wake[:-1]:
            score_stage(*operands, log_p)
        if incomplete is None:
            score_stage(*self._p_wake[-1], log_p)
        else:
            score_incomplete_stage(*self._p_wake[-1], log_p, keys, incomplete)
        log_likelihood = _write_coefficients(
            log_p, log_q, samples, prune, wake_weight, keys, *self._coefficients
        )

        # Sleep: draw (x', h') from p, and find the errors of q.
        if wake_weight < 1:
            for operands, stream in self._p_sleep:
                sample_stage(*operands, NO_SCORES, keys, stream)
            for operands in self._q_sleep:
                score_stage(*operands, log_q)  # log_q is no longer needed
        return log_likelihood


@kernel
def _write_coefficients(
    log_p: Array,
    log_q: Array,
    samples: int,
    threshold: float,
    wake_weight: float,
    keys: Array,
    p_coefficients: Array,
    q_coefficients: Array,
) -> float:
    """Write the coefficients of the wake rows in equations 8 and 9. Return the sum of equation 7.

    A weight w below `threshold` is raised to it with probability w / threshold, and is otherwise
    zero. This skips many samples, and leaves the expected gradient unchanged. Overwrites `log_p`.
    """
    log_ratios = log_p
    for row in range(len(log_ratios)):
        log_ratios[row] -= log_q[row]
    weights, log_sums = normalize_log_weights(log_ratios, samples)
    key = splitmix64(~keys[0], samples)
    for row in range(len(weights)):
        weight = weights[row]
        if weight < threshold:  # false for NaN, which must propagate
            weight = threshold if threshold * draw_uniform_at(key, row) < weight else 0.0
        p_coefficients[row], q_coefficients[row] = weight, wake_weight * weight
    log_likelihood = 0.0
    for log_sum in log_sums:
        log_likelihood += log_sum - math.log(samples)
    return log_likelihood


@kernel(**FAST_MATH_OPTIONS)
def _write_gradient_rows(
    W: Array,
    b: Array,
    L: Array,
    first_row: int,
    inputs: Array,
    input_rows: Array,
    errors: Array,
    coefficients: Array,
) -> None:
    """Write the sum over the rows r of ``coefficients[r]`` times equation 5, for one `RowRange`.

    W, b and L are the range's part of the gradient, so either L is empty and `inputs` is u, or
    the other two are and `inputs` is s. Row r has the errors ``errors[r]`` and the inputs
    ``inputs[input_rows[r]]``.
    """
    stop_row = first_row + len(W) + len(L)
    states, e = _weight_errors(inputs, first_row, stop_row, input_rows, errors, coefficients)
    apply_delta_rule(W, b, L, states, states, e, first_row)


@kernel(inline="always")
def _weight_errors(
    inputs: Array, start: int, stop: int, input_rows: Array, errors: Array, coefficients: Array
) -> tuple[Array, Array]:
    """Return columns `start` to `stop` of the inputs, and the errors times their coefficients.

    Equation 5 is linear in e, so rows with the coefficient 0 are omitted, and consecutive rows that
    share a row of `inputs` become one, with the sum of their weighted errors.
    """
    states = np.empty((len(inputs), stop - start), np.float32)
    e = np.empty((len(inputs), errors.shape[1]), np.float32)
    count, input_row = 0, -1
    for row in range(len(errors)):
        coefficient = coefficients[row]
        if coefficient == 0:
            continue
        if input_rows[row] == input_row:
            for j in range(errors.shape[1]):
                e[count - 1, j] += coefficient * errors[row, j]
            continue
        input_row = input_rows[row]
        for i in range(stop - start):
            states[count, i] = inputs[input_row, np.uint64(start + i)]
        for j in range(errors.shape[1]):
            e[count, j] = coefficient * errors[row, j]
        count += 1
    return states[:count], e[:count]
