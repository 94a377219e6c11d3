"""The settings of `Segments`."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from laminae._components.config import Config, Probability
from laminae._jit.kernel import Array

MAX_OVERLAP = 2**16 - 1  # overlaps are counted in uint16

Overlap = Annotated[int, Field(ge=1, le=MAX_OVERLAP)]
"""A number of synapses on one segment, such as a threshold."""

SampleSize = Annotated[
    Overlap | Literal["all"], BeforeValidator(lambda size: "all" if size == -1 else size)
]
"""A number of synapses to grow, or "all", for which -1 is also accepted."""


class SynapseConfig(Config):
    """The learning rule and activation threshold of a set of segments.

    Settings under which no segment can become active are refused.
    """

    sample_size: SampleSize = Field(
        20, description="Synapses that a segment grows from a learned pattern, or 'all'."
    )
    threshold: Overlap = Field(
        13, description="Connected synapses from active sources that activate a segment."
    )
    initial_permanence: float = Field(0.6, gt=0, le=1, description="Permanence of a new synapse.")
    connected_permanence: Probability = Field(
        0.5, description="Permanence above which a synapse is connected."
    )
    connect_at_equal: bool = Field(
        False, description="Whether a synapse exactly at connected_permanence is connected too."
    )
    increment: Probability = Field(
        0.1, description="Permanence increase of a synapse from an active source."
    )
    decrement: Probability = Field(
        0.001, description="Permanence decrease of a synapse from an inactive source."
    )

    @model_validator(mode="after")
    def _check_segments_can_activate(self) -> Self:
        if self.sample_size != "all" and self.threshold > self.sample_size:
            raise ValueError(
                f"threshold={self.threshold} can never be reached with "
                f"sample_size={self.sample_size}. Lower the threshold or raise the sample size"
            )
        _, increment, initial, connected = create_rule(self)
        if initial == 0:
            raise ValueError(
                f"initial_permanence={self.initial_permanence} is 0 in float32, so no synapse can "
                "grow. Raise it"
            )
        if connected >= 1:
            raise ValueError(
                f"no synapse can connect with connected_permanence={self.connected_permanence}, "
                "since permanences are at most 1. Lower it, or set connect_at_equal=true"
            )
        # An increment below the float32 resolution leaves a permanence unchanged.
        if initial <= connected and connected + increment == connected:
            raise ValueError(
                f"no synapse can connect: initial_permanence={self.initial_permanence} does not "
                f"exceed connected_permanence={self.connected_permanence}, and "
                f"increment={self.increment} cannot close the gap. Raise initial_permanence or "
                "increment"
            )
        return self

    def can_connect(self, step_count: int) -> bool:
        """Return whether a new synapse becomes connected within some learning steps.

        Args:
            step_count: The number of steps, at least 1. The first one grows the synapse.
        """
        _, increment, initial, connected = create_rule(self)
        changes = np.full(step_count, increment)
        changes[0] = initial
        return bool(changes.cumsum()[-1] > connected)  # rounds each step, as learning does


def create_rule(config: SynapseConfig) -> Array:
    """Convert `config` to the float32 array `rule` that the kernels in `synapses` take."""
    connected = np.float32(config.connected_permanence)
    if config.connect_at_equal:
        connected = np.nextafter(connected, np.float32(-1))
    rule = -config.decrement, config.increment, config.initial_permanence, connected
    return np.array(rule, np.float32)
