"""The baselines of Lewis et al. 2019: an ideal observer, and a bag of features."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from laminae import Array, Object, kernel

RELATIVE_TOLERANCE = 1e-12
"""Displacements are equal if they differ by at most this fraction of the largest coordinate."""


def run_ideal_observer(objects: Sequence[Object], paths: Sequence[Array]) -> Array:
    """Keep every (object, starting point) that fits the features and exact displacements so far.

    Args:
        objects: The learned objects, which have coordinates.
        paths: For each object, the indices of its points in the order of touching.

    Returns:
        For each object, the number of touches after which one candidate is left, or infinity.
    """
    coordinates = np.concatenate([np.asarray(item.coordinates) for item in objects])
    features = np.concatenate([item.features for item in objects])
    object_starts = np.cumsum([0, *map(len, objects)])
    path_starts = np.cumsum([0, *map(len, paths)])
    path_points = np.concatenate(paths) + np.repeat(object_starts[:-1], np.diff(path_starts))
    tolerance = RELATIVE_TOLERANCE * float(np.abs(coordinates).max())
    return _count_ideal_touches(
        coordinates, features, object_starts, path_points, path_starts, tolerance
    )


def run_bag_of_features(objects: Sequence[Object], paths: Sequence[Array]) -> Array:
    """Keep every object that has all features sensed so far, anywhere and however often.

    Args:
        objects: The learned objects.
        paths: For each object, the indices of its points in the order of touching.

    Returns:
        For each object, the number of touches after which one candidate is left, or infinity.
    """
    indices_by_feature = defaultdict(set)
    for index, item in enumerate(objects):
        for feature in item.features.tolist():
            indices_by_feature[feature].add(index)
    touch_counts = np.full(len(objects), np.inf)
    for index, (item, path) in enumerate(zip(objects, paths, strict=True)):
        features = item.features[path].tolist()
        candidates = indices_by_feature[features[0]]
        for feature in dict.fromkeys(features):
            candidates = candidates & indices_by_feature[feature]
            if len(candidates) == 1:
                touch_counts[index] = features.index(feature) + 1
                break
    return touch_counts


@kernel
def _count_ideal_touches(
    coordinates: Array,
    features: Array,
    object_starts: Array,
    path_points: Array,
    path_starts: Array,
    tolerance: float,
) -> Array:
    """Return, for each path, the first touch that no other candidate fits, or infinity."""
    touch_counts = np.empty(len(path_starts) - 1)
    for target in range(len(touch_counts)):
        path = path_points[path_starts[target] : path_starts[target + 1]]
        max_fit_count = 0
        for index in range(len(object_starts) - 1):
            start, stop = object_starts[index], object_starts[index + 1]
            for origin in range(start, stop):
                if features[origin] != features[path[0]]:
                    continue
                # Skip the true starting point, and any duplicate of it.
                if index == target and _has_offset(coordinates, path[0], origin, 0, 0, tolerance):
                    continue
                fit_count, does_fit = 0, True
                while does_fit:
                    fit_count, does_fit = fit_count + 1, False
                    for point in range(start, stop if fit_count < len(path) else start):
                        touched = path[fit_count]
                        if features[point] == features[touched]:
                            does_fit |= _has_offset(
                                coordinates, origin, point, path[0], touched, tolerance
                            )
                max_fit_count = max(max_fit_count, fit_count)
        touch_counts[target] = max_fit_count + 1 if max_fit_count < len(path) else np.inf
    return touch_counts


@kernel(forceinline=True)
def _has_offset(
    coordinates: Array, start: int, end: int, other_start: int, other_end: int, tolerance: float
) -> bool:
    """Return whether `start` to `end` is the displacement from `other_start` to `other_end`."""
    max_error = 0.0
    for axis in range(coordinates.shape[1]):
        offset = coordinates[end, axis] - coordinates[start, axis]
        other_offset = coordinates[other_end, axis] - coordinates[other_start, axis]
        max_error = max(max_error, abs(offset - other_offset))
    return max_error <= tolerance
