"""Which objects cannot be distinguished by touch, and which ones a layer confused."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from laminae import Array, Object, Table

MAX_TABLE_ROWS = 200


def index_objects_by_point(objects: Sequence[Object]) -> dict[tuple[int, int], set[int]]:
    """Return, for each (location, feature) point, the indices of the `objects` that contain it."""
    indices_by_point = defaultdict(set)
    for index, item in enumerate(objects):
        for point in item.points:
            indices_by_point[point].add(index)
    return indices_by_point


def find_nearest_objects(
    queries: Sequence[Object], objects: Sequence[Object]
) -> list[tuple[int, int]]:
    """Return, for each query, the index of the nearest of `objects`, and their difference.

    The difference is the number of the query's distinct points that the object lacks.
    """
    indices_by_point, nearest = index_objects_by_point(objects), []
    for query in queries:
        points = dict.fromkeys(query.points)
        shared_counts = Counter(i for point in points for i in indices_by_point.get(point, ()))
        [(index, shared_count)] = shared_counts.most_common(1) or [(0, 0)]
        nearest.append((index, len(points) - shared_count))
    return nearest


def find_indistinguishable_objects(objects: Sequence[Object]) -> Table:
    """Return a table of the pairs in which every point of the first object is on the second."""
    point_sets = [set(item.points) for item in objects]
    indices_by_point = index_objects_by_point(objects)

    def find_supersets(points: set[tuple[int, int]]) -> list[int]:
        """Return the sorted indices of the objects that contain all of `points`."""
        smallest_first = sorted((indices_by_point[point] for point in points), key=len)
        return sorted(set.intersection(*smallest_first))

    pairs = (
        (objects[i].name, objects[j].name, "identical" if points == point_sets[j] else "subset")
        for i, points in enumerate(point_sets)
        for j in find_supersets(points)
        if points != point_sets[j] or i < j
    )
    rows = list(itertools.islice(pairs, MAX_TABLE_ROWS + 1))
    note = ""
    if not rows:
        note = "None."
    elif len(rows) > MAX_TABLE_ROWS:
        note = f"Only the first {MAX_TABLE_ROWS} pairs are listed."
    columns = "object", "contained in", "relation"
    return Table("Indistinguishable objects", columns, rows[:MAX_TABLE_ROWS], note)


def create_confusion_table(
    objects: Sequence[Object], confusion_counts: Array, test_counts: Array, max_incorrect: int
) -> Table:
    """Return a table of the most frequent confusions.

    Args:
        objects: The learned objects.
        confusion_counts: Entry (i, j) is the number of failed tests of object `i` in which more
            than `max_incorrect` cells of another object `j` were active.
        test_counts: The number of tests of each object, shape (objects,).
        max_incorrect: The threshold that `confusion_counts` used.
    """
    touched, confused = np.nonzero(confusion_counts)
    fractions = confusion_counts[touched, confused] / test_counts[touched]
    rows = [
        (objects[touched[i]].name, objects[confused[i]].name, fractions[i])
        for i in np.argsort(-fractions, kind="stable")[:MAX_TABLE_ROWS]
    ]
    note = (
        f"Failed tests in which more than {max_incorrect} cells of another object were active: "
        f"{len(rows)} of {len(fractions)} pairs."
    )
    columns = "touched", "confused with", "fraction of tests"
    return Table("Confused objects", columns, rows, note if rows else "None.")
