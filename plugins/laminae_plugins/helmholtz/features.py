"""A Helmholtz machine whose representation is a deterministic recognition pass."""

from pathlib import Path
from typing import Annotated

from numpy.typing import ArrayLike
from pydantic import Field

from laminae import Array
from laminae_plugins.helmholtz.machine import Helmholtz, HelmholtzConfig


class HelmholtzFeaturesConfig(HelmholtzConfig):
    """Settings of `HelmholtzFeatures`."""

    hidden: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        (16, 64), min_length=1, max_length=100, description="Units in each hidden layer, top first."
    )


class HelmholtzFeatures(Helmholtz):
    """A Helmholtz machine that represents a pattern by its recognition probabilities.

    Each layer receives the probabilities of the layer below, in place of samples. Unlike the
    sampled posterior of `Helmholtz`, the result is similar for similar patterns.
    """

    config_type = HelmholtzFeaturesConfig

    @classmethod
    def example_config(cls, directory: Path) -> dict[str, object]:
        return {"hidden": [1, 4]}

    def encode(self, patterns: ArrayLike) -> Array:
        """Return each unit's recognition probability: (patterns, units), top layer first."""
        return self.compute_representation(patterns)
