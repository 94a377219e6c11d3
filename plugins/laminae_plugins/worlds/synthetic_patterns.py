"""Three small labelled pattern worlds whose distributions are known."""

import functools
from abc import abstractmethod
from typing import Annotated

import numpy as np
from pydantic import Field

from laminae import Array, Distribution, KnownWorld, KnownWorldConfig, Probability, SplitName

_SideLength = Annotated[int, Field(ge=2, le=14)]

type _ClassImages = tuple[Array, Array]
"""The images of one class, (images, height, width), and each one's joint probability with it."""

type _JointDistribution = tuple[Array, Array]
"""The distinct patterns that can occur, and P(class, pattern) of shape (2, patterns)."""

_CACHE_SIZE = 4  # distributions of each world, which the jobs of a sweep share


class _TwoClassWorld[C: KnownWorldConfig](KnownWorld[C]):
    """A mixture of two classes of images, labelled 0 and 1. An image may belong to both."""

    @abstractmethod
    def _get_joint_distribution(self) -> _JointDistribution:
        """Return the distribution of classes and patterns. Its arrays are shared and read-only."""

    def distribution(self) -> Distribution:
        patterns, joint_probabilities = self._get_joint_distribution()
        return Distribution(patterns.copy(), joint_probabilities.sum(axis=0))

    def get_labels(self, split: SplitName) -> Array:
        """Draw each pattern's class from P(class | pattern), with a seed fixed for `split`."""
        patterns, joint_probabilities = self._get_joint_distribution()
        posteriors = joint_probabilities[1] / joint_probabilities.sum(axis=0)
        posterior_by_pattern = dict(zip(map(bytes, patterns), posteriors, strict=True))
        examples = getattr(self.splits(), split)
        uniforms = self.seed.child("labels", split).generator().random(len(examples))
        labels: Array = uniforms < [posterior_by_pattern[bytes(row)] for row in examples]
        return labels.astype(np.int64)


def _combine_classes(first: _ClassImages, second: _ClassImages) -> _JointDistribution:
    """Return the joint distribution of class 0 and class 1, as read-only arrays."""
    rows = np.concatenate([images.reshape(len(images), -1) for images, _ in (first, second)])
    # Sorting rows as byte strings is several times faster than np.unique(rows, axis=0).
    _, first_indices, pattern_indices = np.unique(
        rows.view(f"V{rows.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    class_indices = np.split(pattern_indices, [len(first[0])])
    joint_probabilities = np.array(
        [
            np.bincount(indices, probabilities, len(first_indices))
            for indices, (_, probabilities) in zip(class_indices, (first, second), strict=True)
        ]
    )
    can_occur = joint_probabilities.any(axis=0)
    patterns = rows[first_indices[can_occur]]
    joint_probabilities = joint_probabilities[:, can_occur]
    patterns.flags.writeable = joint_probabilities.flags.writeable = False
    return patterns, joint_probabilities


def _enumerate_rows(length: int, density: float) -> tuple[Array, Array]:
    """Return every row of `length` bits, and its probability if each is 1 with `density`."""
    rows = (np.arange(2**length)[:, None] >> np.arange(length) & 1).astype(np.uint8)
    return rows, np.where(rows, density, 1 - density).prod(axis=1)


def _combine_orientations(
    rows: Array, probabilities: Array, vertical_probability: float
) -> _JointDistribution:
    """Extend each row to a square image: vertically for class 0, horizontally for class 1."""
    vertical_images = rows[:, None, :].repeat(rows.shape[1], axis=1)
    return _combine_classes(
        (vertical_images, vertical_probability * probabilities),
        (vertical_images.swapaxes(1, 2), (1 - vertical_probability) * probabilities),
    )


class StripesConfig(KnownWorldConfig):
    """Settings of `Stripes`."""

    size: _SideLength = Field(3, description="Height and width of an image.")
    vertical: Probability = Field(2 / 3, description="Probability that the stripes are vertical.")


class Stripes(_TwoClassWorld[StripesConfig]):
    """Kirby's world: vertical (label 0) or horizontal (1) stripes, neither all on nor all off."""

    @property
    def image_shape(self) -> tuple[int, int]:
        return self.config.size, self.config.size

    def _get_joint_distribution(self) -> _JointDistribution:
        return _enumerate_stripes(self.config.size, self.config.vertical)


@functools.lru_cache(_CACHE_SIZE)
def _enumerate_stripes(size: int, vertical: float) -> _JointDistribution:
    """Return the distribution of `Stripes` for the fields of its config."""
    rows = _enumerate_rows(size, 0.5)[0][1:-1]
    return _combine_orientations(rows, np.full(len(rows), 1 / len(rows)), vertical)


class BarsConfig(KnownWorldConfig):
    """Settings of `Bars`."""

    size: _SideLength = Field(4, description="Height and width of an image.")
    vertical: Probability = Field(2 / 3, description="Probability that the bars are vertical.")
    density: Probability = Field(0.2, description="Probability that a bar is on.")


class Bars(_TwoClassWorld[BarsConfig]):
    """Vertical (label 0) or horizontal (1) bars, each on independently."""

    @property
    def image_shape(self) -> tuple[int, int]:
        return self.config.size, self.config.size

    def _get_joint_distribution(self) -> _JointDistribution:
        return _enumerate_bars(self.config.size, self.config.vertical, self.config.density)


@functools.lru_cache(_CACHE_SIZE)
def _enumerate_bars(size: int, vertical: float, density: float) -> _JointDistribution:
    """Return the distribution of `Bars` for the fields of its config."""
    return _combine_orientations(*_enumerate_rows(size, density), vertical)


class ShifterConfig(KnownWorldConfig):
    """Settings of `Shifter`."""

    length: _SideLength = Field(8, description="Bits in a row.")
    density: Probability = Field(0.2, description="Probability that a bit is on.")


class Shifter(_TwoClassWorld[ShifterConfig]):
    """Two copies of a random row, above two that are rotated one bit left (label 0) or right."""

    @property
    def image_shape(self) -> tuple[int, int]:
        return 4, self.config.length

    def _get_joint_distribution(self) -> _JointDistribution:
        return _enumerate_shifter(self.config.length, self.config.density)


@functools.lru_cache(_CACHE_SIZE)
def _enumerate_shifter(length: int, density: float) -> _JointDistribution:
    """Return the distribution of `Shifter` for the fields of its config."""
    rows, probabilities = _enumerate_rows(length, density)

    def create_class(shift: int) -> _ClassImages:
        """Return the images whose lower rows are shifted by `shift`, and their probabilities."""
        shifted_rows = np.roll(rows, shift, axis=1)
        return np.stack([rows, rows, shifted_rows, shifted_rows], axis=1), probabilities / 2

    return _combine_classes(create_class(-1), create_class(1))
