"""Encoders of array features, such as image patches, through the activities of hidden units."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
lazy from scipy.special import ndtr

from laminae import (
    Activity,
    Array,
    Config,
    Encoder,
    GenerativeLayer,
    Object,
    Slot,
    Touch,
    UserError,
)

MAX_WIDTH = 2**22

MODEL: Slot[Any] = Slot("model", GenerativeLayer, "helmholtz_features")


class PatchEncoderConfig(Config):
    """The settings that all encoders of patches share."""

    levels: int = Field(3, ge=1, le=16, description="Thresholds on each hidden unit's activity.")
    location_count: int = Field(
        49, ge=1, description="Locations, labelled from 0. Each has its own output bits."
    )
    pretraining_patches: int = Field(
        30000, ge=1, description="Maximum number of training patches, drawn at random, to fit to."
    )


class PatchEncoder[C: PatchEncoderConfig](Encoder[C]):
    """Quantizes hidden activities. A subclass writes `unit_count`, `fit` and `compute_activities`.

    Each location has two bits for each unit and level: one is active if the unit exceeds the
    level, and the other if not. So two codes at one location differ by the L1 distance of their
    quantized activities, and codes at different locations do not overlap.
    """

    requires = ("feature_arrays",)

    @property
    @abstractmethod
    def unit_count(self) -> int:
        """The number of hidden units."""

    @abstractmethod
    def fit(self, patches: Array) -> None:
        """Learn from unlabelled `patches`: float32 (patches, patch_size)."""

    @abstractmethod
    def compute_activities(self, patches: Array) -> Array:
        """Map (patches, patch_size) to activities from 0 to 1: (patches, unit_count)."""

    @property
    def patch_size(self) -> int:
        """The number of values in one feature."""
        return math.prod(self.feature_shape)

    @property
    def code_size(self) -> int:
        return self.unit_count * self.config.levels

    @property
    def width(self) -> int:
        width = 2 * self.code_size * self.config.location_count
        if width > MAX_WIDTH:
            raise UserError(
                f"{self.key}.location_count={self.config.location_count} with {self.unit_count} "
                f"units and levels={self.config.levels} gives {width:,} bits; the limit is "
                f"{MAX_WIDTH:,}."
            )
        return width

    def forget(self) -> None:
        self._bits_by_patch: dict[bytes, Array] = {}

    def check_objects(self, objects: Iterable[Object], source: str) -> None:
        for item in objects:
            super().check_objects([item], source)
            self._validate_locations(item.locations, source)

    def pretrain(self, touches: Touch) -> None:
        order = self.seed.child("pretraining").generator().permutation(len(touches.features))
        self.fit(
            touches.features[order[: self.config.pretraining_patches]].reshape(-1, self.patch_size)
        )
        self.forget()

    def prefetch(self, touches: Touch) -> None:
        self._get_bits(touches.features)

    def encode_batch(self, touch: Touch, feedback: Activity) -> Activity:
        self._validate_locations(touch.locations, "the touch")
        code_size = self.code_size
        offsets = (2 * code_size * touch.locations).astype(np.int32)
        bits = self._get_bits(touch.features) + offsets[:, None]
        starts = np.arange(0, bits.size + 1, code_size, dtype=np.int32)
        return Activity(self.width, starts, bits.ravel())

    def _get_bits(self, features: Array) -> Array:
        """Return the active bits at location 0, ascending: int32 (features, code_size).

        The last batch that was computed is cached, for further steps and for `prefetch`.
        """
        keys, code_size = [feature.tobytes() for feature in features], self.code_size
        if not self._bits_by_patch.keys() >= set(keys):
            activities = self.compute_activities(features.reshape(-1, self.patch_size))
            is_above = activities[:, :, None] > _get_midpoints(self.config.levels)
            bits = np.arange(0, 2 * code_size, 2, dtype=np.int32) + is_above.reshape(-1, code_size)
            self._bits_by_patch = dict(zip(keys, bits, strict=True))
        return np.array([self._bits_by_patch[key] for key in keys], np.int32).reshape(-1, code_size)

    def _validate_locations(self, locations: Array, source: str) -> None:
        """Raise `UserError`, naming `source`, for a location outside ``range(location_count)``."""
        count = self.config.location_count
        if len(invalid := locations[(locations < 0) | (locations >= count)]):
            raise UserError(
                f"{source} has the location {invalid[-1]}; expected 0 to {count - 1}, as "
                f"{self.key}.location_count={count}."
            )


def _get_midpoints(count: int) -> Array:
    """Return the midpoints of `count` equal intervals that divide [0, 1]."""
    return (np.arange(count) + 0.5) / count


class GenerativeEncoderConfig(PatchEncoderConfig):
    """Settings of `GenerativeEncoder`."""

    input_levels: int = Field(
        1,
        ge=1,
        le=16,
        description="Bits for each input value: thresholds within the training range.",
    )


class GenerativeEncoder(PatchEncoder[GenerativeEncoderConfig]):
    """Encodes a patch by the hidden units of a generative layer, trained without labels.

    Attributes:
        model: The layer in the slot `model`.
        thresholds: The input values above which each input bit is 1: (input_levels,).
    """

    slots = (MODEL,)
    learned = ("thresholds",)

    @classmethod
    def example_config(cls, directory: Path) -> dict[str, object]:
        return {"model": {"hidden": [12]}}

    def setup(self) -> None:
        width = self.patch_size * self.config.input_levels
        self.model: GenerativeLayer[Any] = self.build(MODEL, width=width)
        self.thresholds = _get_midpoints(self.config.input_levels)
        self._unit_count: int = self.model.infer(np.zeros((1, width), np.uint8)).shape[1]

    @property
    def unit_count(self) -> int:
        return self._unit_count

    def check_objects(self, objects: Iterable[Object], source: str) -> None:
        super().check_objects(objects, source)
        self.model.check_can_learn()

    def fit(self, patches: Array) -> None:
        low, high = float(patches.min()), float(patches.max())
        self.thresholds = low + (high - low) * _get_midpoints(self.config.input_levels)
        self.model.learn(self._binarize(patches))

    def compute_activities(self, patches: Array) -> Array:
        activities = self.model.infer(self._binarize(patches))
        low, high = activities.min(), activities.max()
        if activities.shape[1] != self.unit_count or low < 0 or high > 1:
            raise self.model.create_contract_error(
                f"encode returns the activities of its {self.unit_count} units, from 0 to 1",
                f"It returned shape {activities.shape}, with values from {low:g} to {high:g}.",
            )
        return activities

    def _binarize(self, patches: Array) -> Array:
        """Compare each value with each threshold: uint8 (patches, patch_size * input_levels)."""
        return (patches[:, :, None] > self.thresholds).reshape(len(patches), -1).view(np.uint8)


class RandomProjectionConfig(PatchEncoderConfig):
    """Settings of `RandomProjectionEncoder`."""

    units: int = Field(80, ge=1, le=4096, description="Random directions to project a patch on.")


class RandomProjectionEncoder(PatchEncoder[RandomProjectionConfig]):
    """Encodes a patch by its projections on Gaussian random directions. It is the baseline.

    A unit's activity is the normal distribution function of its standardized projection.

    Attributes:
        weights: The directions: (patch_size, units).
        means: The mean of each projection over the training patches: (units,).
        deviations: Its standard deviation, or 1 if that is 0: (units,).
    """

    learned = ("weights", "means", "deviations")

    def setup(self) -> None:
        self.weights = self.seed.generator().normal(size=(self.patch_size, self.unit_count))
        self.means, self.deviations = np.zeros(self.unit_count), np.ones(self.unit_count)

    @property
    def unit_count(self) -> int:
        return self.config.units

    def fit(self, patches: Array) -> None:
        projections = patches @ self.weights
        self.means, deviations = projections.mean(axis=0), projections.std(axis=0)
        self.deviations = np.where(deviations > 0, deviations, 1)

    def compute_activities(self, patches: Array) -> Array:
        return np.asarray(ndtr((patches @ self.weights - self.means) / self.deviations))
