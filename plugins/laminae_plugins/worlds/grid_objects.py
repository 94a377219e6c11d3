"""A world of random objects whose points lie on a square grid."""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from laminae import Config, Object, ObjectWorld
from laminae_plugins.worlds.synthetic_objects import MAX_OBJECTS, MAX_POINTS


class GridObjectsConfig(Config):
    """Settings of `GridObjects`."""

    objects: int = Field(100, ge=1, le=MAX_OBJECTS, description="Number of objects.")
    locations: int = Field(10, ge=1, le=10_000, description="Number of points on each object.")
    features: int = Field(10, ge=1, le=10**9, description="Number of distinct features.")
    grid_size: int = Field(4, ge=1, le=10_000, description="Positions on each axis of the grid.")
    spacing: float = Field(
        20.0, ge=1e-12, le=1e12, description="Distance between adjacent positions of the grid."
    )

    @model_validator(mode="after")
    def _validate_point_count(self) -> Self:
        if self.locations > self.grid_size**2:
            raise ValueError(
                f"locations={self.locations} exceeds the {self.grid_size**2} positions of "
                f"grid_size={self.grid_size}"
            )
        if self.objects * self.locations > MAX_POINTS:
            raise ValueError(
                f"objects={self.objects} and locations={self.locations} require "
                f"{self.objects * self.locations:,} points; the limit is {MAX_POINTS:,}"
            )
        return self


class GridObjects(ObjectWorld[GridObjectsConfig]):
    """Objects with random features at distinct random positions of a grid, with coordinates."""

    def objects(self) -> Sequence[Object]:
        return list(self._objects)

    @functools.cached_property
    def _objects(self) -> tuple[Object, ...]:
        """The learned objects, drawn once from this world's seed."""
        config, rng, objects = self.config, self.seed.generator(), []
        for number in range(1, config.objects + 1):
            locations = rng.choice(config.grid_size**2, config.locations, replace=False)
            features = rng.integers(config.features, size=config.locations)
            coordinates = np.transpose(np.divmod(locations, config.grid_size)) * config.spacing
            objects.append(Object(f"object {number}", locations, features, coordinates=coordinates))
        return tuple(objects)
