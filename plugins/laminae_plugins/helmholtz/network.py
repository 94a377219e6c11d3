"""The generative and recognition networks, as views of one parameter vector."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from laminae import Array, ExampleSpec, Seed, UserError, kernel, splitmix64, validate_integer
from laminae_plugins.helmholtz import passes
from laminae_plugins.helmholtz.records import STAGE_DTYPE

type States = list[Array]
"""The state of each layer, top first and visible last: float32 (rows, units).

The visible layer may have fewer rows than the hidden layers. Each of its rows then belongs to a
group of consecutive hidden rows.
"""


class Architecture(NamedTuple):
    """The shape of a machine apart from its width: the fields of `HelmholtzConfig`."""

    hidden: tuple[int, ...]
    autoregressive: bool

    def format_overrides(self) -> tuple[str, str]:
        """Return both fields as they are written in a command."""
        hidden = ",".join(map(str, self.hidden))
        return f"hidden=[{hidden}]", f"autoregressive={str(self.autoregressive).lower()}"


class Stage(NamedTuple):
    """The connections into one layer of one network.

    Attributes:
        source: The index of the input layer, from the top. None for the top layer's biases.
        target: The index of the output layer.
        offset: The start index of the stage in the parameter vector.
        weights: W, of shape (source units, target units).
        bias: b, of shape (target units,).
        lateral: L, from each unit to the later units of its layer: (units, units), or (0, units).
    """

    source: int | None
    target: int
    offset: int
    weights: Array
    bias: Array
    lateral: Array

    def get_operands(
        self, states: States, errors: Array
    ) -> tuple[Array, Array, Array, Array, Array, Array]:
        """Return the first arguments of the kernels of `passes`: W, b, L, u, s and e (`errors`).

        Args:
            states: The state of each layer, from which the input u and the output s are taken.
            errors: The array to which the kernel writes the errors of the target layer.
        """
        source = passes.NO_INPUT if self.source is None else states[self.source]
        return self.weights, self.bias, self.lateral, source, states[self.target], errors


class PassResult(NamedTuple):
    """The evaluation of some states under one network.

    Attributes:
        log_probability: log p(x, h) or log q(h | x), in nats: float64 (rows,).
        errors: For each stage, ``state - sigmoid(input)``: float32 (rows, target units).
    """

    log_probability: Array
    errors: list[Array]


def _iter_stage_shapes(
    sizes: Sequence[int], autoregressive: bool
) -> Iterator[tuple[int | None, int, int, int]]:
    """Yield each stage's source, target, input count and lateral input count: p's, then q's."""
    for target, unit_count in enumerate(sizes):
        lateral_count = unit_count if autoregressive else 0
        if target == 0:
            yield None, target, 0, lateral_count
        else:
            yield target - 1, target, sizes[target - 1], lateral_count
    for target in reversed(range(len(sizes) - 1)):
        yield target + 1, target, sizes[target + 1], 0


def count_parameters(sizes: Sequence[int], autoregressive: bool) -> int:
    """Return the length of the parameter vector of a `Network` with these layer sizes."""
    return sum(
        (input_count + 1 + lateral_count) * sizes[target]
        for _, target, input_count, lateral_count in _iter_stage_shapes(sizes, autoregressive)
    )


class Network:
    """A generative network p and a recognition network q. A gradient has the same layout.

    Args:
        sizes: The number of units in each layer, top first and visible last.
        autoregressive: Whether the stages of p have lateral weights.
        parameters: A contiguous vector of `count_parameters` floats. Passes need float32.

    Attributes:
        generative: The stages of p, from the top down. They are views of `parameters`.
        recognition: The stages of q, from the bottom up.

    Raises:
        UserError: `parameters` has another shape, or is not a contiguous array.
    """

    def __init__(self, sizes: Sequence[int], autoregressive: bool, parameters: Array) -> None:
        expected_shape = (count_parameters(sizes, autoregressive),)
        is_contiguous = isinstance(parameters, np.ndarray) and parameters.flags.c_contiguous
        if not is_contiguous or parameters.shape != expected_shape:
            raise UserError(
                f"parameters is a {type(parameters).__name__} of shape {np.shape(parameters)}; "
                f"expected a contiguous array of shape {expected_shape} for sizes={sizes}."
            )
        self.sizes, self.autoregressive, self.parameters = sizes, autoregressive, parameters
        stages, offset = [], 0
        for source, target, input_count, lateral_count in _iter_stage_shapes(sizes, autoregressive):
            stop = offset + (input_count + 1 + lateral_count) * sizes[target]
            rows = parameters[offset:stop].reshape(-1, sizes[target])
            arrays = rows[:input_count], rows[input_count], rows[input_count + 1 :]
            stages.append(Stage(source, target, offset, *arrays))
            offset = stop
        self.generative, self.recognition = stages[: len(sizes)], stages[len(sizes) :]

    @functools.cached_property
    def generative_records(self) -> Array:
        """`generative` as an array of `STAGE_DTYPE`, for kernels."""
        return np.array([*map(self._create_record, self.generative)], STAGE_DTYPE)

    @functools.cached_property
    def recognition_records(self) -> Array:
        """`recognition` as an array of `STAGE_DTYPE`, for kernels."""
        return np.array([*map(self._create_record, self.recognition)], STAGE_DTYPE)

    def is_generative(self, stage: Stage) -> bool:
        """Return whether a stage belongs to the generative model p, and not to q.

        Args:
            stage: One of this network's stages.
        """
        return stage.offset < self.recognition[0].offset

    def with_parameters(self, parameters: Array) -> Network:
        """Return a network of the same shape that uses other parameters, without copying them.

        Args:
            parameters: An array with the shape and dtype of this network's `parameters`.
        """
        return Network(self.sizes, self.autoregressive, parameters)

    def dream(self, count: int, seed: Seed) -> States:
        """Draw states of every layer from the generative model p.

        Args:
            count: The number of samples.
            seed: The seed of the draws.

        Returns:
            For each layer, top first, zeros and ones as float32 (count, units).

        Raises:
            UserError: `count` is not a non-negative integer, or `seed` is not a `Seed`.
        """
        count, keys = validate_integer("count", count, 0), np.array([_get_key(seed)])
        states = [np.empty((count, size), np.float32) for size in self.sizes]
        for stage in self.generative:
            operands = stage.get_operands(states, np.empty_like(states[stage.target]))
            passes.sample_stage(*operands, passes.NO_SCORES, keys, stage.offset)
        return states

    def recognise(
        self, patterns: ArrayLike, samples: int, seed: Seed, *, seed_by_content: bool = False
    ) -> tuple[States, PassResult]:
        """Draw hidden states from q(h | x).

        Args:
            patterns: Zeros and ones of shape (patterns, width).
            samples: The number of hidden states for each pattern.
            seed: The source of randomness.
            seed_by_content: If true, a pattern's samples depend on `seed` and its bits alone. If
                false, they depend on its row index, so that equal patterns get independent ones.

        Returns:
            The states, with ``patterns * samples`` hidden rows, and their evaluation under q.

        Raises:
            UserError: `patterns` is not binary rows of the visible width, `samples` is not a
                positive integer, or `seed` is not a `Seed`.
        """
        visible = self._validate_layer(patterns, -1, "patterns")
        samples, key = validate_integer("samples", samples, 1), _get_key(seed)
        keys = hash_rows(visible, key) if seed_by_content else np.array([key])
        return sample_recognition(self, visible, samples, keys)

    def assess(
        self, stages: Sequence[Stage], states: States, *, validate: bool = True
    ) -> PassResult:
        """Evaluate log p(x, h) under the `generative` stages, or log q(h | x) under `recognition`.

        Args:
            stages: Stages of this network.
            states: The state of every layer, as from `dream` or `recognise`.
            validate: False skips checking `states`, which must then come from this network.

        Returns:
            The log-probability of each row, and the errors of each stage.

        Raises:
            UserError: `stages` belongs to another network, or `states` has invalid shapes or a
                value other than 0 and 1.
        """
        if not all(np.may_share_memory(stage.bias, self.parameters) for stage in stages):
            raise UserError("stages belongs to another network; expected stages of this one.")
        if validate:
            states = self._validate_states(states)
        log_probability = np.zeros(len(states[0]))
        errors = [np.empty((len(states[0]), len(stage.bias)), np.float32) for stage in stages]
        for stage, stage_errors in zip(stages, errors, strict=True):
            passes.score_stage(*stage.get_operands(states, stage_errors), log_probability)
        return PassResult(log_probability, errors)

    def _validate_layer(self, rows: ArrayLike, layer_index: int, name: str) -> Array:
        """Convert the binary states of one layer to float32 (rows, units)."""
        spec = ExampleSpec("binary", (self.sizes[layer_index],))
        return spec.validate_rows(rows, name).astype(np.float32, order="C")

    def _validate_states(self, states: States) -> States:
        """Convert the states of all layers to float32, and check their row counts."""
        if len(states) != len(self.sizes):
            raise UserError(f"states has {len(states)} layers; expected {len(self.sizes)}.")
        states = [self._validate_layer(rows, i, f"states[{i}]") for i, rows in enumerate(states)]
        row_counts = [len(rows) for rows in states]
        hidden_count = row_counts[0]
        for count in row_counts:
            if count != hidden_count and not (
                0 < count < hidden_count and hidden_count % count == 0
            ):
                raise UserError(
                    f"states has row counts {row_counts}; expected each to divide {hidden_count}."
                )
        return states

    def _create_record(self, stage: Stage) -> tuple[int, ...]:
        """Return the fields of `STAGE_DTYPE` for `stage`."""
        unit_starts = sum(self.sizes[: stage.source or 0]), sum(self.sizes[: stage.target])
        starts = itertools.accumulate((stage.offset, stage.weights.size, stage.bias.size))
        return *unit_starts, *stage.weights.shape, len(stage.lateral), *starts


def sample_recognition(
    network: Network, patterns: Array, samples: int, keys: Array
) -> tuple[States, PassResult]:
    """Run `Network.recognise` on float32 `patterns`, without validation.

    `keys` holds one random key for the whole batch, or one for each pattern.
    """
    log_q, errors = np.zeros(len(patterns) * samples), []
    states = [np.empty((len(log_q), size), np.float32) for size in network.sizes[:-1]]
    states.append(np.ascontiguousarray(patterns))
    for stage in network.recognition:
        errors.append(np.empty_like(states[stage.target]))
        passes.sample_stage(*stage.get_operands(states, errors[-1]), log_q, keys, stage.offset)
    return states, PassResult(log_q, errors)


def _get_key(seed: object) -> np.uint64:
    """Return the key of `seed` for kernels. Raise `UserError` unless it is a `Seed`."""
    if not isinstance(seed, Seed):
        raise UserError(f"seed={seed!r} is invalid; expected a laminae.Seed.")
    return np.uint64(seed.key)


@kernel
def hash_rows(patterns: Array, key: np.uint64) -> Array:
    """Return a random key for each pattern that depends only on `key` and the pattern's bits."""
    keys = np.full(len(patterns), key, np.uint64)
    for row in range(len(patterns)):
        for i in range(patterns.shape[1]):
            if patterns[row, i] == 1:
                keys[row] = splitmix64(keys[row], i)
            elif patterns[row, i]:  # a missing bit
                keys[row] = splitmix64(keys[row], patterns.shape[1] + i)
    return keys
