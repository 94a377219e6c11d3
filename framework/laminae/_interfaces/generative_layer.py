"""The `GenerativeLayer` interface: a layer that models a distribution over binary patterns."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from laminae._components.config import Config
from laminae._components.context import Context
from laminae._components.errors import UserError
from laminae._components.integers import validate_integer
from laminae._components.seeds import validate_generator
from laminae._interfaces.layer import Layer
from laminae._interfaces.pattern_world import (
    KnownWorld,
    PatternWorld,
    to_patterns,
    validate_world_patterns,
)
from laminae._interfaces.world import MISSING_BIT, ExampleSpec, World, has_missing_bits
from laminae._jit.kernel import Array

_MIN_PATTERNS_TO_HOLD_OUT = 50
_ROUNDING_TOLERANCE = 1e-3  # nats


class Examples:
    """The training and validation patterns of a generative layer. It holds no test patterns.

    If `has_missing` is true, patterns have `MISSING_BIT` in their missing cells.

    Args:
        source: A world of binary examples, or training patterns with NaN or a mask where missing.
        width: The number of bits in a pattern.
        valid: Validation patterns, if `source` is an array.
        corrupt: Maps training patterns, and the episode number of the first, to corrupted ones.

    Raises:
        UserError: `source` is a world of other examples, or is a world and `valid` is given.
    """

    def __init__(
        self,
        source: World[Any] | ArrayLike,
        width: int,
        valid: ArrayLike | None = None,
        corrupt: Callable[[Array, int], Array] | None = None,
    ) -> None:
        self.width = validate_integer("width", width, 1)
        if isinstance(source, World):
            spec = source.example_spec
            if spec.type != "binary" or math.prod(spec.shape) != width:
                raise UserError(
                    f"{source.label} has {spec.type} examples of shape {spec.shape}; expected "
                    f"binary examples of width={width}."
                )
            if valid is not None:
                raise UserError(f"valid must be None: {source.label} has a validation split.")
        self._source, self._valid, self._corrupt = source, valid, corrupt
        self._first_timing: tuple[int, float] | None = None
        self._timed_count, self._timed_seconds = 0, 0.0

    @functools.cached_property
    def has_missing(self) -> bool:
        """Whether a training or validation pattern has a missing cell."""
        if isinstance(self._source, KnownWorld) and type(self._source).sample is KnownWorld.sample:
            return False  # drawing its splits would cost as much as a short training
        return any(map(has_missing_bits, self._clean_splits))

    @functools.cached_property
    def train(self) -> Array:
        """The training split, after any learning fault: uint8 (patterns, width)."""
        patterns = self._clean_splits[0]
        return patterns.copy() if self._corrupt is None else self._apply_fault(patterns, 0)

    @functools.cached_property
    def valid(self) -> Array:
        """The uncorrupted validation split: uint8 (patterns, width).

        If there is none, these are the training patterns. For early stopping, use `hold_out`.
        """
        train, valid = self._clean_splits
        return (valid if len(valid) else train).copy()

    def hold_out(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return training patterns, and validation patterns that are not among those rows.

        These are `train` and `valid` if a validation split exists. Otherwise `rng` selects a tenth
        of `train` for validation, or no rows if `train` has fewer than 50.

        Args:
            rng: The generator that selects the rows, if there is no validation split.

        Returns:
            The training and the validation patterns, each uint8 (patterns, width).
        """
        if len(self._clean_splits[1]):
            return self.train, self.valid
        if len(self.train) < _MIN_PATTERNS_TO_HOLD_OUT:
            return self.train, self.train[:0]
        order, valid_count = rng.permutation(len(self.train)), len(self.train) // 10
        return self.train[order[valid_count:]], self.valid[order[:valid_count]]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return `count` new training patterns, uint8 (count, width).

        A `PatternWorld` samples them. Otherwise they are drawn from `train`, with replacement.

        Args:
            count: The number of patterns.
            rng: The generator to draw from.

        Raises:
            UserError: `count` is not an integer of at least 0, or `rng` is not a NumPy generator.
            ContractError: The world's samples are invalid.
        """
        count, rng = validate_integer("count", count, 0), validate_generator(rng)
        if not isinstance(self._source, PatternWorld):
            return self.train[rng.integers(len(self.train), size=count)]
        samples = self._source.sample(count, rng)
        allow_missing = (
            isinstance(samples, np.ndarray) and has_missing_bits(samples) and self.has_missing
        )
        patterns = _validate_samples(self._source, samples, count, allow_missing=allow_missing)
        return self._apply_fault(patterns, int(rng.integers(2**62)))

    def tally(self, count: int, seconds: float) -> None:
        """Record the duration of part of the training, for `per_second`.

        Args:
            count: The number of patterns that were processed.
            seconds: The time that this took.

        Raises:
            UserError: `count` or `seconds` is negative, or is not a finite number.
        """
        if not 0 <= seconds < math.inf:
            raise UserError(f"seconds={seconds!r} is invalid; expected a finite number >= 0.")
        count = validate_integer("count", count, 0)
        if self._first_timing is None:
            self._first_timing = count, seconds
        else:
            self._timed_count += count
            self._timed_seconds += seconds

    @property
    def per_second(self) -> float:
        """The training throughput in patterns a second, or 0 if none was recorded.

        The first call of `tally` includes loading kernels, so it counts only if it is the only one.
        """
        count, seconds = self._timed_count, self._timed_seconds
        if not count and self._first_timing is not None:
            count, seconds = self._first_timing
        return count / seconds if seconds else 0.0

    def _apply_fault(self, patterns: Array, first_episode: int) -> Array:
        """Return `patterns` after any learning fault. Missing cells stay missing."""
        if self._corrupt is None:
            return patterns
        if not has_missing_bits(patterns):
            return self._corrupt(patterns, first_episode)
        corrupted = self._corrupt((patterns == 1).astype(np.uint8), first_episode)
        return np.where(patterns == MISSING_BIT, patterns, corrupted)

    @functools.cached_property
    def _clean_splits(self) -> tuple[Array, Array]:
        """The validated training and validation patterns. The latter may be empty."""
        source = self._source
        if isinstance(source, PatternWorld):
            train, valid, _ = source.get_splits(allow_missing=True)
        elif isinstance(source, World):
            train = np.asarray(source.get_dataset("train", allow_missing=True).examples)
            valid = np.asarray(source.get_dataset("valid", allow_missing=True).examples)
        else:
            convert = ExampleSpec("binary", (self.width,)).validate_incomplete_rows
            train = convert(source, "patterns")
            valid = convert([] if self._valid is None else self._valid, "valid")
        if not len(train):
            raise UserError("The training split has no patterns; expected at least 1.")
        return train, valid


@dataclass(frozen=True)
class LogProbability:
    """The log-probability of each pattern, with the method that computed it.

    Attributes:
        values: In nats: float64 (patterns,).
        method: "exact", or the name of the estimator.
        samples: The number of samples for each pattern. 0 if exact.
        errors: The estimator's standard error for each pattern, in nats. 0 if exact.
    """

    values: Array
    method: str = "exact"
    samples: int = 0
    errors: Array | float = 0.0


@dataclass(frozen=True)
class PatternObservation:
    """The patterns of one split with their scores. Pattern tasks pass it to the job's scorers.

    Attributes:
        split: "valid" or "test", or "distribution" for the support of the world's distribution.
        patterns: uint8 (patterns, width). A split keeps its order and its duplicates.
        log_probability: The layer's log-probability of each row of `patterns`.
    """

    split: str
    patterns: Array
    log_probability: LogProbability


class GenerativeLayer[C: Config](Layer[C]):
    """A model of binary patterns of `width` bits.

    Write `fit`, `encode`, `sample` and `score`. Callers use `learn`, `infer`, `draw_samples` and
    `log_probability`, which validate the arguments and the results. Optionally write
    `predict_missing`, which callers use through `impute`.

    Contract: the probabilities of all patterns sum to 1, and `sample` follows them. A pattern's
    score and encoding do not depend on the other patterns in the call.

    Attributes:
        accepts_missing: Whether `fit` and `score` marginalize the cells that hold `MISSING_BIT`.
            If false, patterns with missing cells are refused before they reach those methods.
        column_names: The columns of the data frame that `learn` last received, if any.
    """

    accepts: ClassVar[tuple[str, ...]] = ("binary",)
    accepts_missing: ClassVar[bool] = False
    column_names: tuple[str, ...] = ()

    def __init__(
        self, config: C | None = None, context: Context | None = None, *, width: int
    ) -> None:
        self.width = validate_integer("width", width, 1)
        super().__init__(config, context, example_shape=(self.width,))

    @abstractmethod
    def fit(self, examples: Examples) -> None:
        """Train the layer, for as long as the config specifies. Callers use `learn`.

        Args:
            examples: The training and validation patterns, of this layer's width.
        """

    @abstractmethod
    def encode(self, patterns: Array) -> Array:
        """Compute the hidden activity of each pattern. Callers use `infer`.

        Args:
            patterns: Zeros and ones: uint8 (patterns, width).

        Returns:
            The activity of each hidden unit, from 0 to 1: (patterns, hidden units).
        """

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw independent patterns from the model. Callers use `draw_samples`.

        Args:
            count: The number of patterns, which may be 0.
            rng: The only source of randomness.

        Returns:
            Zeros and ones: uint8 (count, width).
        """

    @abstractmethod
    def score(self, patterns: Array, samples: int, rng: np.random.Generator) -> LogProbability:
        """Compute or estimate each pattern's log-probability. Callers use `log_probability`.

        Args:
            patterns: uint8 (patterns, width), with `MISSING_BIT` only if `accepts_missing`.
            samples: The number of samples for each pattern, if the layer estimates.
            rng: The only source of randomness.

        Returns:
            The normalized log-probability of each pattern's observed bits, in nats.
        """

    def reconstruct(self, patterns: Array, rng: np.random.Generator) -> Array | None:
        """Compute each bit's probability given the hidden state that its pattern produces.

        Args:
            patterns: Zeros and ones: uint8 (patterns, width).
            rng: The only source of randomness.

        Returns:
            P(bit = 1), of shape (patterns, width). The default, None, means that the layer does
            not support reconstruction.
        """
        return None

    def predict_missing(
        self, patterns: Array, samples: int | None, rng: np.random.Generator
    ) -> Array | None:
        """Compute each bit's probability given the observed bits. Callers use `impute`.

        Args:
            patterns: uint8 (patterns, width), with `MISSING_BIT` in the missing cells.
            samples: The number of samples for each pattern, if the layer estimates. With None,
                the layer chooses it.
            rng: The only source of randomness.

        Returns:
            P(bit = 1), of shape (patterns, width). Only the values of missing cells are used. The
            default, None, means that the layer cannot impute.
        """
        return None

    def receptive_fields(self) -> Array | None:
        """Return the weights between hidden units and bits, (units, width), or None."""
        return None

    @classmethod
    def get_build_arguments(cls, spec: ExampleSpec) -> dict[str, Any]:
        return {"width": math.prod(spec.shape)}

    def learn_world(self, world: World[Any]) -> None:
        self.learn(world)

    def compute_representation(self, examples: Any) -> Array:
        return self.encode(self.validate_patterns(examples))

    def learn(
        self, source: Examples | World[Any] | ArrayLike, valid: ArrayLike | None = None
    ) -> None:
        """Train the layer.

        Args:
            source: A world of binary examples, or training patterns (see `validate_patterns`).
                If the layer `accepts_missing`, cells may be NaN or masked.
            valid: Validation patterns, if `source` is an array.

        Raises:
            UserError: The patterns are invalid or empty, or the config cannot learn.
        """
        self.check_can_learn()
        examples = self.validate_training_data(source, valid)
        column_names = _get_column_names(source) or self.column_names
        _check_column_order(source, self.column_names)
        _check_column_order(valid, column_names)
        self.fit(examples)
        if column_names:
            self.column_names = column_names

    def impute(
        self, patterns: ArrayLike, probabilities: bool = False, samples: int | None = None
    ) -> Array:
        """Fill the missing cells of each pattern, conditioned on its observed bits.

        Args:
            patterns: As for `validate_patterns`, with NaN, None or a mask in the missing cells.
            probabilities: Whether to fill in P(bit = 1), instead of the more probable value.
            samples: The number of samples for each pattern, if the layer estimates. By default,
                the layer chooses it.

        Returns:
            (patterns, width): float64 if `probabilities`, else uint8. Observed cells are
            unchanged. A row's result is the same in every call.

        Raises:
            UserError: An argument is invalid, or the layer does not define `predict_missing`.
            ContractError: `predict_missing` did not return a probability for each cell.
        """
        _check_column_order(patterns, self.column_names)
        rows = ExampleSpec("binary", (self.width,)).validate_incomplete_rows(patterns, "patterns")
        if samples is not None:
            samples = validate_integer("samples", samples, 1)

        def impute_batch(batch: Array) -> Array:
            rng = self.seed.child("impute").generator()
            result = self.predict_missing(batch.copy(), samples, rng)
            if result is None:
                raise UserError(f"{self.label} cannot impute: it does not define predict_missing.")
            contract = "predict_missing returns probabilities of shape (patterns, width)"
            if np.shape(result) != batch.shape:
                detail = f"For shape {batch.shape} it returned shape {np.shape(result)}."
                raise self.create_contract_error(contract, detail)
            means = np.where(batch == MISSING_BIT, np.asarray(result, np.float64), batch)
            if not (is_valid := (means >= 0) & (means <= 1)).all():
                raise self.create_contract_error(contract, f"It returned {means[~is_valid][0]}.")
            return means

        means = rows.astype(np.float64)
        incomplete = (rows == MISSING_BIT).any(axis=1)
        means[incomplete] = self._compute_independently(
            "predict_missing", impute_batch, rows[incomplete], 1
        )
        return means if probabilities else (means > 0.5).astype(np.uint8)

    def infer(self, patterns: ArrayLike) -> Array:
        """Return the validated result of `encode`.

        Args:
            patterns: The patterns to encode (see `validate_patterns`).

        Returns:
            The activity of each hidden unit: (patterns, hidden units).

        Raises:
            UserError: `patterns` is invalid (see `validate_patterns`).
            ContractError: The result has another shape, or is not finite.
        """
        return self._compute_features("encode", self.validate_patterns(patterns))

    def draw_samples(self, count: int, rng: np.random.Generator) -> Array:
        """Return the validated result of `sample`.

        Args:
            count: The number of patterns.
            rng: The only source of randomness.

        Returns:
            Zeros and ones: uint8 (count, width).

        Raises:
            UserError: `count` is not a non-negative integer, or `rng` is not a generator.
            ContractError: The result is not `count` binary rows of `width` bits.
        """
        count = validate_integer("count", count, 0)
        return _validate_samples(self, self.sample(count, validate_generator(rng)), count)

    def log_probability(
        self,
        patterns: ArrayLike,
        samples: int = 1000,
        *,
        replicate: int = 0,
        allow_missing: bool = False,
    ) -> LogProbability:
        """Return the validated result of `score`. Equal arguments give equal estimates.

        Args:
            patterns: The patterns to score (see `validate_patterns`).
            samples: The number of samples for each pattern, if the layer estimates.
            replicate: Selects the random stream. Different values give independent estimates.
            allow_missing: Whether cells may be NaN or masked. The result is then the marginal
                probability of the observed bits. The layer must declare `accepts_missing`.

        Returns:
            One value and one standard error for each pattern.

        Raises:
            UserError: `patterns` is invalid, or `samples` is not a positive integer.
            ContractError: `score` returned something other than a log-probability for each row.
        """
        if allow_missing:
            _check_column_order(patterns, self.column_names)
            spec = ExampleSpec("binary", (self.width,))
            patterns = spec.validate_incomplete_rows(patterns, "patterns")
            if has_missing_bits(patterns):
                self._check_accepts_missing()
        else:
            patterns = self.validate_patterns(patterns)
        samples = validate_integer("samples", samples, 1)
        replicate = validate_integer("replicate", replicate, 0)
        seed = self.seed.child("score", replicate) if replicate else self.seed.child("score")
        methods: list[tuple[str, int]] = []

        def score_batch(batch: Array) -> Array:
            result = self.score(batch, samples, seed.generator())
            columns = self._validate_scores(result, len(batch))
            methods.append((result.method, result.samples))
            return columns

        values, errors = self._compute_independently("score", score_batch, patterns, 1).T.copy()
        method, sample_count = next((m for m in methods if m[0] != "exact"), methods[0])
        return LogProbability(values, method, sample_count, errors)

    def validate_patterns(self, patterns: ArrayLike) -> Array:
        """Convert `patterns` to uint8 (patterns, width).

        Args:
            patterns: Zeros and ones as an array, nested sequence, data frame or SciPy sparse
                matrix, of shape (patterns, width), (width,) or (patterns, height, columns).

        Returns:
            A contiguous array, which may share memory with `patterns`.

        Raises:
            UserError: The shape is wrong, a value is masked or is not 0 or 1, or a data frame has
                its columns in another order than in training.
        """
        _check_column_order(patterns, self.column_names)
        return to_patterns(patterns, self.width)

    def represent(self, examples: Any) -> Array:
        _check_column_order(examples, self.column_names)
        return super().represent(examples)

    def validate_training_data(
        self, source: Examples | World[Any] | ArrayLike, valid: ArrayLike | None = None
    ) -> Examples:
        """Convert the arguments of `learn` to `Examples` of this width.

        Args:
            source: As for `learn`.
            valid: As for `learn`.

        Returns:
            `source` itself if it is an `Examples`, and otherwise a new one.

        Raises:
            UserError: The width differs, `valid` is given with a `source` that is not an array, or
                cells are missing and the layer does not declare `accepts_missing`.
        """
        if not isinstance(source, Examples):
            source = Examples(source, self.width, valid)
        elif source.width != self.width:
            raise UserError(f"examples has width={source.width}; expected width={self.width}.")
        elif valid is not None:
            raise UserError("valid must be None if source is an Examples.")
        if source.has_missing:
            self._check_accepts_missing()
        return source

    def _check_accepts_missing(self) -> None:
        """Raise `UserError` unless the layer declares `accepts_missing`."""
        if not self.accepts_missing:
            raise UserError(
                f"The patterns have missing cells (empty, NaN or masked), which {self.label} does "
                "not accept; expected 0 or 1 in every cell."
            )

    def _validate_scores(self, result: object, pattern_count: int) -> Array:
        """Check a result of `score`. Return its values and errors as float64 (patterns, 2)."""
        contract = "score returns a LogProbability with one number for each pattern"
        if not isinstance(result, LogProbability):
            raise self.create_contract_error(contract, f"It returned {type(result).__name__}.")
        values, errors = np.asarray(result.values, float), np.asarray(result.errors, float)
        if values.shape != (pattern_count,) or not (values < np.inf).all():
            detail = f"For {pattern_count} patterns it returned {values}."
            raise self.create_contract_error(contract, detail)
        # The standard error of a zero probability is undefined in the log domain.
        if errors.shape not in ((), values.shape) or not ((errors >= 0) | np.isinf(values)).all():
            detail = f"errors is {errors}; expected a non-negative number for each pattern."
            raise self.create_contract_error(contract, detail)
        if result.method == "exact" and values.max(initial=0) > _ROUNDING_TOLERANCE:
            raise self.create_contract_error(
                "score is normalized, so a log-probability is at most 0",
                f"It returned {values.max():.3g}.",
            )
        return np.column_stack([values, np.where(np.isinf(values), 0.0, errors)])


def _get_column_names(patterns: object) -> tuple[str, ...]:
    """Return the column names of a data frame, or () unless they are distinct strings."""
    names = tuple(getattr(patterns, "columns", ()))
    is_named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return tuple(map(str, names)) if is_named else ()


def _check_column_order(patterns: object, expected_names: tuple[str, ...]) -> None:
    """Raise `UserError` if a data frame has one of `expected_names` at another index."""
    if expected_names:
        expected_indices = {name: index for index, name in enumerate(expected_names)}
        for index, name in enumerate(_get_column_names(patterns)):
            if expected_indices.get(name, index) != index:
                raise UserError(
                    f"The column {name!r} has index {index}; expected {expected_indices[name]}, "
                    "as in training. Reorder the columns of the data frame."
                )


def _validate_samples(
    sampler: PatternWorld[Any] | GenerativeLayer[Any],
    samples: Any,
    count: int,
    *,
    allow_missing: bool = False,
) -> Array:
    """Check the result of `sampler.sample(count, rng)`, and return it as uint8 (count, width)."""
    contract = "sample returns `count` binary rows of its width"
    convert = validate_world_patterns if allow_missing else to_patterns
    try:
        patterns = convert(samples, sampler.width)
    except UserError as error:
        raise sampler.create_contract_error(contract, error) from None
    if len(patterns) != count:
        detail = f"It returned {len(patterns)} rows for count={count}."
        raise sampler.create_contract_error(contract, detail)
    return patterns
