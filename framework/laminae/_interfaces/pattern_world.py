"""Worlds of binary patterns."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from laminae._components.config import Config
from laminae._components.errors import UserError
from laminae._components.integers import validate_integer
from laminae._components.seeds import validate_generator
from laminae._interfaces.world import (
    SPLIT_NAMES,
    Dataset,
    ExampleSpec,
    SplitName,
    World,
    validate_examples,
)
from laminae._jit.kernel import Array

_SUM_TOLERANCE = 1e-5


def to_patterns(patterns: ArrayLike, width: int, name: str = "patterns") -> Array:
    """Convert `patterns` to uint8 (patterns, width), as `ExampleSpec.validate_rows` does."""
    return ExampleSpec("binary", (width,)).validate_rows(patterns, name)


def validate_world_patterns(patterns: ArrayLike, width: int, name: str = "patterns") -> Array:
    """Convert `patterns` as `to_patterns` does, but allow `MISSING_BIT` in a uint8 array."""
    return np.asarray(validate_examples(patterns, ExampleSpec("binary", (width,)), name))


class Splits(NamedTuple):
    """The training, validation and test patterns: each uint8 (patterns, width)."""

    train: Array
    valid: Array
    test: Array


class Distribution(NamedTuple):
    """A probability distribution over patterns.

    Attributes:
        patterns: Every pattern that can occur, once: uint8 (patterns, width).
        probabilities: float64 (patterns,), with sum 1.
    """

    patterns: Array
    probabilities: Array


class PatternWorld[C: Config](World[C]):
    """A source of binary patterns.

    Write `image_shape`, `sample` and `splits`, and optionally `distribution` and `get_labels`.
    Tasks use `get_splits`, `get_distribution` and `get_dataset`, which validate their results.

    Contract: patterns are uint8 rows of `width` zeros and ones, and probabilities sum to 1.
    `splits` and `sample` may mark a missing cell with `MISSING_BIT`.
    """

    @property
    @abstractmethod
    def image_shape(self) -> tuple[int, int]:
        """The height and width of a pattern when it is displayed as an image."""

    @property
    def width(self) -> int:
        """The number of bits in a pattern."""
        return math.prod(self.image_shape)

    @property
    def example_spec(self) -> ExampleSpec:
        return ExampleSpec("binary", tuple(self.image_shape))

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw training patterns, without using held-out data.

        Args:
            count: The number of patterns, which may be 0.
            rng: The only source of randomness.

        Returns:
            Zeros and ones, or `MISSING_BIT`: uint8 (count, width).
        """

    @abstractmethod
    def splits(self) -> Splits:
        """Return the training, validation and test patterns, the same at each call."""

    def distribution(self) -> Distribution | None:
        """Return the true distribution, or None if it is unknown."""
        return None

    def get_labels(self, split: SplitName) -> Array | None:
        """Return the classes of the patterns of one split.

        Args:
            split: "train", "valid" or "test".

        Returns:
            One label for each pattern, of shape (patterns,), or None if the world has no labels.
        """
        return None

    def create_dataset(self, split: SplitName) -> Dataset:
        return Dataset(getattr(self.get_splits(allow_missing=True), split), self.get_labels(split))

    def get_splits(self, *, allow_missing: bool = False) -> Splits:
        """Return the validated result of `splits`.

        Args:
            allow_missing: Whether the caller handles `MISSING_BIT`.

        Returns:
            Read-only uint8 arrays of shape (patterns, width).

        Raises:
            UserError: A split has missing cells, and they are not allowed.
            ContractError: There are not three splits, or one is not binary rows of `width` bits.
        """
        splits: object = self.splits()
        contract = "splits returns Splits(train, valid, test), each of binary rows of its width"
        if not isinstance(splits, tuple | list) or len(splits) != len(SPLIT_NAMES):
            raise self.create_contract_error(contract, f"It returned {splits!r:.60}.")
        try:
            views = [
                validate_world_patterns(patterns, self.width, name).view()
                for name, patterns in zip(SPLIT_NAMES, splits, strict=True)
            ]
        except UserError as error:
            raise self.create_contract_error(contract, error) from None
        for name, view in zip(SPLIT_NAMES, views, strict=True):
            if not allow_missing:
                self._require_complete(view, name)
            view.flags.writeable = False
        return Splits(*views)

    def get_distribution(self) -> Distribution | None:
        """Return a validated copy of `distribution`, without the patterns of probability 0.

        Returns:
            The distribution, or None if it is unknown.

        Raises:
            ContractError: A pattern is invalid or repeated, or the probabilities are not
                non-negative numbers with sum 1.
        """
        if (distribution := self.distribution()) is None:
            return None
        try:
            patterns = to_patterns(distribution[0], self.width)
        except UserError as error:
            contract = "a distribution lists binary rows of its width"
            raise self.create_contract_error(contract, error) from None
        probabilities = np.asarray(distribution[1], np.float64)
        if probabilities.shape != (len(patterns),) or not (probabilities >= 0).all():
            raise self.create_contract_error(
                "a distribution has one non-negative probability for each pattern",
                f"For {len(patterns)} patterns it has shape {probabilities.shape} and minimum "
                f"{probabilities.min(initial=np.inf):.3g}.",
            )
        if not abs(probabilities.sum() - 1) <= _SUM_TOLERANCE:
            detail = f"They sum to {probabilities.sum()}."
            raise self.create_contract_error("probabilities sum to 1", detail)
        patterns, probabilities = patterns[probabilities > 0], probabilities[probabilities > 0]
        distinct_count = len(set(map(bytes, np.packbits(patterns, axis=1))))
        if distinct_count < len(patterns):
            raise self.create_contract_error(
                "a distribution lists each pattern once",
                f"Only {distinct_count} of its {len(patterns)} patterns are distinct.",
            )
        return Distribution(patterns, probabilities)


class KnownWorldConfig(Config):
    """The number of patterns that a `KnownWorld` draws for each split."""

    train_size: int = Field(10_000, ge=1, le=10**7, description="Patterns in the training split.")
    valid_size: int = Field(2_000, ge=1, le=10**7, description="Patterns in the validation split.")
    test_size: int = Field(10_000, ge=1, le=10**7, description="Patterns in the test split.")


class KnownWorld[C: KnownWorldConfig](PatternWorld[C]):
    """A pattern world that samples from its distribution. Write it, and `image_shape`."""

    config_type = KnownWorldConfig

    @abstractmethod
    def distribution(self) -> Distribution:
        """Return the true distribution."""

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        count, rng = validate_integer("count", count, 0), validate_generator(rng)
        patterns, probabilities = self.distribution()
        return np.take(patterns, rng.choice(len(patterns), count, p=probabilities), axis=0)

    def splits(self) -> Splits:
        sizes = self.config.train_size, self.config.valid_size, self.config.test_size
        generators = (self.seed.child(split).generator() for split in SPLIT_NAMES)
        return Splits(*map(self.sample, sizes, generators))
