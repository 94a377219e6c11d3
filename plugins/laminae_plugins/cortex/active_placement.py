"""A closed-loop placement that touches where the candidate objects differ."""

import functools
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from laminae import Activity, Array, Config, Object, Placement, PlacementBatch, Probability
lazy from laminae_plugins.cortex.class_features import ClassFeatures

_MAX_SEPARATION_ENTRIES = 2**20  # locations x candidates x candidates, in one episode
_SIGNAL_WEIGHTS = {"active": 1.0, "sent": 0.05}
_MIN_CLASS_WEIGHT = 1e-4  # so that a single active class is tested against all others
_OVERLAP_EXPONENT = 8  # suppresses the chance overlap of a code with a union of other codes
_PAIR_DISCOUNT = 0.9  # the fraction of a pair's weight that a fully separating touch removes
_MIN_PAIR_FACTOR = 0.01
_TIE_TOLERANCE = 1e-5


class ActivePlacementConfig(Config):
    """Settings of `ActivePlacement`."""

    revisit_weight: Probability = Field(
        0.5,
        description="Factor on a point's score for each earlier touch of it. With 0, every point "
        "is touched before any is repeated.",
    )
    max_candidates: int = Field(
        128, ge=2, le=1024, description="Number of most active classes that are compared."
    )


class ActivePlacement(Placement[ActivePlacementConfig]):
    """Touches the points that best separate the classes whose codes are active in the layer.

    A class is a set of learned objects that share a code. A point's score is its separation of
    each pair of classes, summed with the product of their weights. A pair counts less once a touch
    has separated it, so several sensors, which are placed in turn, complement each other.

    Override `compute_separation` for another measure of how well a location separates two classes,
    or `compute_class_weights` for another reading of the layer's output.

    Attributes:
        class_indices: The class of each learned object, numbered by first appearance: (objects,).
    """

    def setup(self) -> None:
        self.class_indices: Array = np.empty(0, np.int64)

    def forget(self) -> None:
        self._separation_cache: dict[tuple[bytes, bytes], Array] = {}

    def learn_objects(self, objects: Sequence[Object], codes: Sequence[Activity]) -> None:
        self.forget()
        classes: dict[tuple[bytes, ...], int] = {}
        keys = (tuple(column[i].tobytes() for column in codes) for i in range(len(objects)))
        self.class_indices = np.array([classes.setdefault(k, len(classes)) for k in keys], np.int64)
        if not objects:
            return
        first_objects = np.unique(self.class_indices, return_index=True)[1]
        class_codes = [Activity.of([c[i] for i in first_objects], c.width) for c in codes]
        self._overlap_counters = [column.create_overlap_counter() for column in class_codes]
        self._code_sizes = [np.maximum(column.counts, 1) for column in class_codes]
        self._class_features = ClassFeatures(objects, self.class_indices)

    def compute_class_weights(self, batch: PlacementBatch) -> Array:
        """Return how strongly the layer's output indicates each class.

        Returns:
            Positive weights of shape (episodes, classes). They are equal for a silent layer.
        """
        weights = np.full((len(batch), len(self._code_sizes[0])), _MIN_CLASS_WEIGHT)
        for name, signal_weight in _SIGNAL_WEIGHTS.items():
            for column, activity in enumerate(batch.signals.get(name, ())):
                fractions = self._overlap_counters[column](activity) / self._code_sizes[column]
                highest = fractions.max(axis=1, keepdims=True)
                relative = fractions / np.where(highest > 0, highest, 1)
                weights += signal_weight * relative**_OVERLAP_EXPONENT
        return weights

    def compute_separation(self, classes: Array, locations: Array) -> Array:
        """Return how well a touch at each location tells each pair of classes apart.

        The result is cached, so it must depend only on the arguments and the learned objects.

        Args:
            classes: Distinct values of `class_indices`, ascending: (candidates,).
            locations: Distinct location labels, ascending: (locations,).

        Returns:
            Values from 0 (not at all) to 1 (always): (locations, candidates, candidates).
        """
        return self._class_features.compute_separation(classes, locations)

    def choose_points_batch(self, batch: PlacementBatch) -> Array:
        has_classes = len(self.class_indices) > 0
        weights = self.compute_class_weights(batch) if has_classes else np.empty((len(batch), 0))
        if len(self._separation_cache) > len(batch):
            self._separation_cache.clear()
        touch_counts = _count_touches(batch)
        return np.array(
            [
                self._choose_episode_points(batch, row, weights[row], touch_counts[row])
                for row in range(len(batch))
            ]
        )

    def _choose_episode_points(
        self, batch: PlacementBatch, row: int, weights: Array, touch_counts: Array
    ) -> list[int]:
        """Return a distinct point for each sensor in the episode at index `row` of `batch`."""
        rng = self.generator(row)
        locations, location_indices = _find_distinct_locations(
            batch.locations[row].astype(np.int64).tobytes()
        )
        candidates = self._select_candidates(weights, len(locations), rng)
        separation = self._get_separation(candidates, locations)

        candidate_weights = weights[candidates].astype(np.float32)
        earlier = separation[location_indices[touch_counts > 0]]
        pair_factors = np.maximum((1 - _PAIR_DISCOUNT * earlier).prod(axis=0), _MIN_PAIR_FACTOR)
        pair_weights = np.outer(candidate_weights, candidate_weights).ravel() * pair_factors
        free_points = np.arange(len(location_indices))
        points: list[int] = []
        for _ in range(batch.sensors):
            if points:
                free_points = free_points[free_points != points[-1]]
                pair_weights *= 1 - _PAIR_DISCOUNT * separation[location_indices[points[-1]]]
            revisits = touch_counts[free_points] - touch_counts[free_points].min()
            scores = (separation @ pair_weights)[location_indices[free_points]]
            scores = scores * self.config.revisit_weight**revisits
            is_best = scores >= scores.max() * (1 - _TIE_TOLERANCE)
            best = free_points[is_best & (revisits == revisits[is_best].min())]
            points.append(int(best[rng.integers(len(best))]))
        return points

    def _select_candidates(
        self, weights: Array, location_count: int, rng: np.random.Generator
    ) -> Array:
        """Return the classes with the highest `weights`, ascending. Ties are broken at random."""
        memory_limit = max(int((_MAX_SEPARATION_ENTRIES / location_count) ** 0.5), 2)
        count = min(self.config.max_candidates, memory_limit)
        if len(weights) <= count:
            return np.arange(len(weights))
        return np.sort(np.lexsort((rng.random(len(weights)), -weights))[:count])

    def _get_separation(self, candidates: Array, locations: Array) -> Array:
        """Return the cached `compute_separation` as float32 (locations, pairs of candidates)."""
        if not len(candidates):
            return np.empty((len(locations), 0), np.float32)
        key = candidates.tobytes(), locations.tobytes()
        if key not in self._separation_cache:
            separation = np.asarray(self.compute_separation(candidates, locations), np.float32)
            shape = len(locations), len(candidates), len(candidates)
            if separation.shape != shape or not ((separation >= 0) & (separation <= 1)).all():
                raise self.create_contract_error(
                    f"compute_separation returns values from 0 to 1, of shape {shape}",
                    f"It returned shape {separation.shape}: {separation.ravel()[:8]}.",
                )
            self._separation_cache[key] = separation.reshape(len(locations), -1)
        return self._separation_cache[key]


@functools.lru_cache
def _find_distinct_locations(locations: bytes) -> tuple[Array, Array]:
    """Return the distinct values of the int64 `locations`, and the index of each among them."""
    distinct, indices = np.unique(np.frombuffer(locations, np.int64), return_inverse=True)
    distinct.setflags(write=False)  # `compute_separation` receives it
    return distinct, indices


def _count_touches(batch: PlacementBatch) -> Array:
    """Return the number of earlier touches of each point: (episodes, points)."""
    locations, points = batch.locations, batch.touched_points.reshape(len(batch), -1)
    point_count = locations.shape[1]
    entries = np.arange(len(batch))[:, None] * point_count + points
    # After a change of object, an earlier index may refer to another location, or to none.
    is_current = locations.take(entries, mode="clip") == batch.touched_locations.reshape(
        points.shape
    )
    counts = np.bincount(entries[is_current & (points < point_count)], minlength=locations.size)
    return counts.reshape(locations.shape)
