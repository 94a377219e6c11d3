"""A world of families of nearly identical objects."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from laminae import Object
from laminae_plugins.worlds.synthetic_objects import (
    MAX_OBJECTS,
    MAX_POINTS,
    SyntheticObjectsConfig,
    SyntheticObjectWorld,
    change_features,
)


class ObjectFamiliesConfig(SyntheticObjectsConfig):
    """Settings of `ObjectFamilies`."""

    families: int = Field(10, ge=1, le=MAX_OBJECTS, description="Number of families.")
    variants: int = Field(10, ge=1, le=MAX_OBJECTS, description="Number of objects in a family.")
    locations: int = Field(50, ge=1, le=10_000, description="Number of points on each object.")
    features: int = Field(10, ge=2, le=10**9, description="Number of distinct features.")
    changes: int = Field(
        2, ge=1, description="Number of features in which a variant differs from its family's base."
    )

    @model_validator(mode="after")
    def _validate_sizes(self) -> Self:
        """Check the size limits, and that `changes` and `features` allow enough variants."""
        object_count = self.families * self.variants
        sizes = f"families={self.families}, variants={self.variants}, locations={self.locations}"
        if object_count > MAX_OBJECTS or object_count * self.locations > MAX_POINTS:
            raise ValueError(
                f"{sizes} exceed the limit of {MAX_OBJECTS:,} objects or {MAX_POINTS:,} points"
            )
        if self.changes > self.locations:
            raise ValueError(
                f"changes={self.changes} is invalid; expected at most locations={self.locations}"
            )
        # With this many variants of each base, every family can avoid all earlier objects.
        variant_count = math.comb(self.locations, self.changes)
        variant_count *= (self.features - 1) ** self.changes
        if variant_count < object_count:
            raise ValueError(
                f"{sizes} require {object_count} distinct objects, but changes={self.changes} and "
                f"features={self.features} give only {variant_count} variants of a base object"
            )
        return self


class ObjectFamilies(SyntheticObjectWorld[ObjectFamiliesConfig]):
    """Families of distinct objects, each of which changes a few features of a random base object.

    Most touches therefore carry no information about which member of a family is touched.
    """

    def draw_objects(self, rng: np.random.Generator) -> Sequence[Object]:
        config = self.config
        objects: dict[bytes, Object] = {}
        for family in range(1, config.families + 1):
            base = rng.integers(config.features, size=config.locations)
            for variant in range(1, config.variants + 1):
                features = change_features(base, config.changes, config.features, rng)
                while features.tobytes() in objects:
                    features = change_features(base, config.changes, config.features, rng)
                name = f"family {family} variant {variant}"
                objects[features.tobytes()] = Object(name, np.arange(config.locations), features)
        return tuple(objects.values())
