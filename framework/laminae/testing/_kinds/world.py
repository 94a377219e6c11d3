"""The conformance checks of the `world` kind."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from laminae._interfaces.object_world import ObjectWorld
from laminae._interfaces.pattern_world import PatternWorld, to_patterns
from laminae._interfaces.world import SPLIT_NAMES
from laminae.testing._common_checks import create_common_checks
from laminae.testing._harness import (
    CheckHarness,
    ComponentUnderTest,
    NotApplicableError,
    require,
)

_SAMPLE_COUNT = 10_000


class _WorldHarness(CheckHarness):
    def run(self, component: Any, episodes: Sequence[int], *, empty: bool = False) -> list[Any]:
        """Return all that the world provides, with the test split last."""
        outputs: list[Any] = []
        if isinstance(component, PatternWorld):
            samples = component.sample(50, np.random.default_rng(0))
            require(
                np.shape(samples) == (50, component.width), "sample must return (count, width)."
            )
            outputs.append(to_patterns(samples, component.width))
        elif isinstance(component, ObjectWorld):
            outputs.append(component.get_objects())
        return outputs + [component.get_dataset(split) for split in SPLIT_NAMES]

    def get_training_effect(self, component: Any) -> Any:
        return self.run(component, ())[:-1]


def world_probabilities_sum_to_1(target: ComponentUnderTest) -> None:
    """Check the world's distribution, and that its samples follow it."""
    world = target.build()
    if not isinstance(world, PatternWorld) or (distribution := world.distribution()) is None:
        raise NotApplicableError("it states no distribution")
    total = np.sum(distribution.probabilities)
    require(abs(total - 1) < 1e-9, f"Its probabilities sum to {total:.6g}. Normalize them.")
    patterns = map(bytes, to_patterns(distribution.patterns, world.width))
    probabilities = dict(zip(patterns, distribution.probabilities, strict=True))
    require(len(probabilities) == len(distribution.patterns), "It lists a pattern twice.")
    samples = to_patterns(world.sample(_SAMPLE_COUNT, np.random.default_rng(0)), world.width)
    counts = collections.Counter(map(bytes, samples))
    require(all(map(probabilities.get, counts)), "sample returns patterns that it does not list.")
    expected_counts = _SAMPLE_COUNT * np.array([probabilities[pattern] for pattern in counts])
    require(
        (list(counts.values()) - expected_counts < 6 * np.sqrt(expected_counts) + 6).all(),
        "sample returns some patterns far more often than its distribution says.",
    )


CHECKS = [*create_common_checks(_WorldHarness, episodic=False), world_probabilities_sum_to_1]
