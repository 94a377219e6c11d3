"""The base of the randomly generated object worlds, which also supplies their test objects."""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from laminae import AFTER_TRAINING, Array, Config, Object, ObjectWorld

MAX_OBJECTS = 10_000
MAX_POINTS = 1_000_000
MAX_TEST_OBJECTS = 100
MAX_DRAWS_PER_NOVEL_OBJECT = 50


class SyntheticObjectsConfig(Config):
    """The settings that all synthetic object worlds share."""

    locations: int = Field(10, ge=1, le=10_000, description="Number of points on each object.")
    features: int = Field(3, ge=1, le=10**9, description="Number of distinct features.")
    novel_difference: Annotated[int, AFTER_TRAINING] = Field(
        3, ge=1, description="Minimum number of a novel object's points that a learned one lacks."
    )
    noisy_changes: Annotated[int, AFTER_TRAINING] = Field(
        2, ge=1, description="Number of features that are changed in a noisy test object."
    )


class SyntheticObjectWorld[C: SyntheticObjectsConfig](ObjectWorld[C]):
    """Objects from a random distribution. A subclass writes `draw_objects`.

    Novel test objects are further draws that differ enough from every learned object. Noisy ones
    are learned objects with a few changed features. There are as many of each as learned objects,
    up to `MAX_TEST_OBJECTS`, or fewer if the config leaves too few possibilities.
    """

    @abstractmethod
    def draw_objects(self, rng: np.random.Generator) -> Sequence[Object]:
        """Return a set of objects, each with `locations` distinct points."""

    def objects(self) -> Sequence[Object]:
        return list(self._objects)

    def create_test_objects(self, kind: str) -> Sequence[Object]:
        count, rng = min(len(self._objects), MAX_TEST_OBJECTS), self.seed.child(kind).generator()
        if kind == "novel":
            return list(itertools.islice(self._iter_novel_objects(count, rng), count))
        config = self.config
        if kind != "noisy" or config.features == 1 or config.noisy_changes > config.locations:
            return ()
        return [
            Object(
                f"noisy {item.name}",
                item.locations,
                change_features(item.features, config.noisy_changes, config.features, rng),
                class_name=item.name,
            )
            for item in self._objects[:count]
        ]

    @functools.cached_property
    def _objects(self) -> tuple[Object, ...]:
        """The learned objects, drawn once from this world's seed."""
        return tuple(self.draw_objects(self.seed.generator()))

    def _iter_novel_objects(self, count: int, rng: np.random.Generator) -> Iterator[Object]:
        """Yield the novel objects among enough draws to expect `count` of them."""
        config = self.config
        learned_points = np.stack([self._encode_points(item) for item in self._objects])
        draws = itertools.chain.from_iterable(map(self.draw_objects, itertools.repeat(rng)))
        for number, item in enumerate(itertools.islice(draws, count * MAX_DRAWS_PER_NOVEL_OBJECT)):
            shared_counts = np.isin(learned_points, self._encode_points(item)).sum(axis=1)
            if len(item) - shared_counts.max() >= config.novel_difference:
                yield Object(f"novel object {number + 1}", item.locations, item.features)

    def _encode_points(self, item: Object) -> Array:
        """Return one integer for each (location, feature) point of `item`."""
        points: Array = item.locations * self.config.features + item.features
        return points


def change_features(
    features: Array, change_count: int, feature_count: int, rng: np.random.Generator
) -> Array:
    """Return a copy of `features` in which `change_count` random entries have another value."""
    changed, indices = features.copy(), rng.choice(len(features), change_count, replace=False)
    changed[indices] += rng.integers(1, feature_count, change_count)
    changed[indices] %= feature_count
    return changed
