"""A world of objects that are hard to tell apart."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from laminae import Config, Object, ObjectWorld


class VariantsConfig(Config):
    """Settings of `Variants`."""

    objects: int = Field(6, ge=1, le=1000, description="Objects in the world.")
    locations: int = Field(10, ge=1, le=1000, description="Points on each object.")
    changes: int = Field(3, ge=1, description="Points at which an object has a feature of its own.")


class Variants(ObjectWorld[VariantsConfig]):
    """Objects that each differ from one blank prototype at a few points."""

    def objects(self) -> Sequence[Object]:
        rng, locations = self.seed.generator(), np.arange(self.config.locations)
        return [
            Object(
                f"variant {n}", locations, n * (rng.permutation(locations) < self.config.changes)
            )
            for n in range(1, self.config.objects + 1)
        ]
