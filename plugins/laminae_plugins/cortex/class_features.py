"""The mean of each class's features at each location."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from laminae import Array, Object

_RELATIVE_TOLERANCE = 1e-9  # smaller squared distances are rounding errors


class ClassFeatures:
    """The feature statistics of classes of objects, by location.

    A feature is a vector: a flattened array, or a one-hot vector for an integer label.

    Args:
        objects: At least one object.
        class_indices: The class of each object, from 0: (objects,).
    """

    def __init__(self, objects: Sequence[Object], class_indices: Array) -> None:
        point_locations = np.concatenate([item.locations for item in objects])
        self._locations, location_indices = np.unique(point_locations, return_inverse=True)
        point_classes = np.repeat(class_indices, [len(item) for item in objects])
        # Each (class, location) pair that occurs has one key, and one row of statistics.
        self._keys, rows, counts = np.unique(
            point_classes * len(self._locations) + location_indices,
            return_inverse=True,
            return_counts=True,
        )
        features, points = np.concatenate([item.features for item in objects]), np.arange(len(rows))
        averaging = sparse.csr_array((1 / counts[rows], (rows, points)))
        self._has_labels = features.ndim == 1
        if self._has_labels:
            labels = np.unique(features, return_inverse=True)[1]
            self._means = averaging @ sparse.csr_array((np.ones(len(points)), (points, labels)))
        else:
            self._means = sparse.csr_array(averaging @ features.reshape(len(points), -1))

    def compute_separation(self, classes: Array, locations: Array) -> Array:
        """Return the normalized squared distance between the mean features of two classes.

        For labels x and y of two classes, it is |E x - E y|^2 / E |x - y|^2, or 0 if they are
        always equal. With one label for each class, that is 1 if they differ and 0 otherwise.
        For arrays, |E x - E y|^2 is divided by its maximum over the whole result, so a location at
        which all features are nearly constant counts little. The result is 1 if either class lacks
        the location, since a touch there eliminates that class.

        Args:
            classes: Class indices: (candidates,).
            locations: Location labels: (locations,).

        Returns:
            Values from 0 to 1: (locations, candidates, candidates).
        """
        location_indices, is_known = _find_sorted(self._locations, locations)
        keys = classes * len(self._locations) + location_indices[:, None]
        rows, is_present = _find_sorted(self._keys, keys)
        is_present &= is_known[:, None]

        # Each location gets columns of its own, so one product gives all the Gram matrices.
        entries = self._means[rows[is_present]].tocoo()
        flat_rows = np.flatnonzero(is_present)[entries.row]
        column_keys = flat_rows // len(classes) * self._means.shape[1] + entries.col
        columns = np.unique(column_keys, return_inverse=True)[1]
        means = sparse.csr_array((entries.data, (flat_rows, columns)), (keys.size, len(columns)))
        products = (means @ means.T).tocoo()
        gram = np.zeros((*keys.shape, len(classes)))
        gram.reshape(keys.size, -1)[products.row, products.col % len(classes)] = products.data

        between = _sum_pairs(gram.diagonal(axis1=1, axis2=2)) - 2 * gram
        are_present = is_present[:, :, None] & is_present[:, None, :]
        total = 2 - 2 * gram if self._has_labels else between.max(initial=0, where=are_present)
        is_distinct = are_present & (between > _RELATIVE_TOLERANCE * np.abs(gram))
        separation: Array = np.divide(between, total, np.zeros_like(gram), where=is_distinct)
        separation[~are_present] = 1
        return separation.clip(0, 1)


def _find_sorted(sorted_values: Array, queries: Array) -> tuple[Array, Array]:
    """Return a valid index into `sorted_values` for each query, and whether it holds the query."""
    indices = np.minimum(np.searchsorted(sorted_values, queries), len(sorted_values) - 1)
    return indices, sorted_values[indices] == queries


def _sum_pairs(values: Array) -> Array:
    """Return ``values[l, a] + values[l, b]`` at index (l, a, b)."""
    return np.add(values[:, :, None], values[:, None, :])
