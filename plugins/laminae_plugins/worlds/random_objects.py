"""A world of randomly generated objects."""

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
)


class RandomObjectsConfig(SyntheticObjectsConfig):
    """Settings of `RandomObjects`."""

    objects: int = Field(10, ge=1, le=MAX_OBJECTS, description="Number of objects.")
    location_pool: int | None = Field(
        None,
        ge=1,
        le=10**9,
        description="If set, the number of locations to draw from. Objects then share no point.",
    )

    @model_validator(mode="after")
    def _validate_point_count(self) -> Self:
        point_count = self.objects * self.locations
        required = (
            f"objects={self.objects} and locations={self.locations} require {point_count:,} points"
        )
        if point_count > MAX_POINTS:
            raise ValueError(f"{required}; the limit is {MAX_POINTS:,}")
        if self.location_pool and point_count > self.location_pool * self.features:
            raise ValueError(
                f"{required}, but location_pool={self.location_pool} and features={self.features} "
                f"give only {self.location_pool * self.features:,} distinct points"
            )
        return self


class RandomObjects(SyntheticObjectWorld[RandomObjectsConfig]):
    """Objects that have a random feature at each location."""

    def draw_objects(self, rng: np.random.Generator) -> Sequence[Object]:
        config = self.config
        shape = config.objects, config.locations
        if config.location_pool:
            pairs = rng.choice(config.location_pool * config.features, shape, replace=False)
            locations, features = np.divmod(pairs, config.features)
        else:
            locations = np.broadcast_to(np.arange(config.locations), shape)
            features = rng.integers(config.features, size=shape)
        return tuple(
            Object(f"object {i + 1}", locations[i], features[i]) for i in range(config.objects)
        )
