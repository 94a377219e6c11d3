"""Faults that drop active bits, activate inactive bits, or both."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from laminae import (
    Activity,
    Array,
    Config,
    ExampleSpec,
    Fault,
    Probability,
    Registrar,
    draw_uniform_at,
    hookimpl,
    kernel,
    splitmix64,
)

LAMINAE_API = 1

_BOOL = np.dtype(np.bool)
_SPURIOUS_ONLY = 2  # the origin that `Activity.merge` gives to entries of its argument alone


class NoFault(Fault[Config]):
    """Leaves the signal unchanged."""

    def corrupt_batch(self, signal: Activity) -> Activity:
        return signal

    def apply_to_patterns(self, patterns: Array, first_episode: int = 0) -> Array:
        return ExampleSpec("binary", (self.width,)).validate_rows(patterns, "patterns").copy()


class BitFlipConfig(Config):
    """The settings that all bit-flip faults share."""

    duration: Literal["step", "touch", "test"] = Field(
        "step", description="How long the same cells stay faulty. 'test' spans every episode."
    )


class BitFlipFault[C: BitFlipConfig](Fault[C]):
    """A fault whose faulty cells are a function of the stream and the current `duration` period."""

    @classmethod
    def example_config(cls, directory: Path) -> dict[str, object]:
        return {name: 0.2 for name in cls.config_type.model_fields if name != "duration"}

    def forget(self) -> None:
        self._step_count = self._touch_count = 0

    def next_touch(self) -> None:
        self._touch_count += 1

    def _flip_bits(
        self, signal: Activity, drop_probability: float, spurious_probability: float
    ) -> Activity:
        """Drop active cells and activate inactive ones, each independently, for one step."""
        self._step_count += 1
        if drop_probability == spurious_probability == 0:
            return signal
        match self.config.duration:
            case "step":
                streams, period = self.streams, self._step_count
            case "touch":
                streams, period = self.streams, self._touch_count
            case "test":
                streams, period = self.seed.streams([0] * len(signal)), 0
        if spurious_probability == 0:
            return signal.where(_draw_keep_mask(signal, drop_probability, streams, period))
        starts, cells = _draw_spurious_cells(self.width, spurious_probability, streams, period)
        union, origins = signal.merge(Activity(self.width, starts, cells))
        is_kept = _draw_keep_mask(union, drop_probability, streams, period)
        return union.where(is_kept | (origins == _SPURIOUS_ONLY))


class FalseNegativeConfig(BitFlipConfig):
    """Settings of `FalseNegative`."""

    probability: Probability = Field(0.0, description="Probability of dropping an active cell.")


class FalseNegative(BitFlipFault[FalseNegativeConfig]):
    """Drops active cells at random. With duration=test, they are dead cells."""

    def corrupt_batch(self, signal: Activity) -> Activity:
        return self._flip_bits(signal, self.config.probability, 0.0)


class FalsePositiveConfig(BitFlipConfig):
    """Settings of `FalsePositive`."""

    probability: Probability = Field(0.0, description="Probability of activating an inactive cell.")


class FalsePositive(BitFlipFault[FalsePositiveConfig]):
    """Activates inactive cells at random."""

    def corrupt_batch(self, signal: Activity) -> Activity:
        return self._flip_bits(signal, 0.0, self.config.probability)


class MixedConfig(BitFlipConfig):
    """Settings of `Mixed`."""

    false_negative: Probability = Field(0.0, description="Probability of dropping an active cell.")
    false_positive: Probability = Field(
        0.0, description="Probability of activating an inactive cell."
    )


class Mixed(BitFlipFault[MixedConfig]):
    """Applies false negatives and false positives to one signal."""

    def corrupt_batch(self, signal: Activity) -> Activity:
        return self._flip_bits(signal, self.config.false_negative, self.config.false_positive)


def _draw_keep_mask(
    signal: Activity, drop_probability: float, streams: Array, period: int
) -> Array:
    """Return whether each entry of ``signal.indices`` is kept in this `period`."""
    is_kept = np.empty(len(signal.indices), _BOOL)
    _fill_keep_mask(signal.starts, signal.indices, drop_probability, streams, period, is_kept)
    return is_kept


@kernel(allocates=False)
def _fill_keep_mask(
    starts: Array, cells: Array, drop_probability: float, streams: Array, period: int, out: Array
) -> None:
    """Write to `out` whether each of `cells` is kept: one draw per episode, cell and `period`."""
    # Comparing the 53 bits of `draw_uniform_at` as integers is faster, with the same result.
    min_bits = np.uint64(math.ceil(drop_probability * 2.0**53))
    for episode in range(len(streams)):
        key = splitmix64(streams[episode], 2 * period)
        for i in range(np.uint32(starts[episode]), np.uint32(starts[episode + 1])):
            out[i] = splitmix64(key, np.int64(cells[i])) >> np.uint64(11) >= min_bits


@kernel
def _draw_spurious_cells(
    width: int, probability: float, streams: Array, period: int
) -> tuple[Array, Array]:
    """Return the starts and indices of the cells that are spuriously active in this `period`."""
    starts, cells = np.zeros(len(streams) + 1, np.int32), np.empty(len(streams) * width, np.int32)
    count, log_complement = 0, math.log1p(-probability)
    for episode in range(len(streams)):
        key, cell = splitmix64(streams[episode], 2 * period + 1), -1
        while True:
            gap = math.log1p(-draw_uniform_at(key, cell + 1)) / log_complement  # geometric
            cell += 1 + int(min(gap, width))
            if cell >= width:
                break
            cells[count] = cell
            count += 1
        starts[episode + 1] = count
    return starts, cells[:count]


@hookimpl
def laminae_register(register: Registrar) -> None:
    """Register the faults."""
    register("none", NoFault)
    register("false_negative", FalseNegative)
    register("false_positive", FalsePositive)
    register("mixed", Mixed)
