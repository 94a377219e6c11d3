"""The recognition criterion of Lewis et al. 2019, which reads an encoder's location cells."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from laminae import Activity, Array, Object


@runtime_checkable
class LocationEncoder(Protocol):
    """The methods of an encoder that infers locations. It need not subclass this protocol."""

    def get_location_codes(self) -> Activity:
        """Return the location code of each learned point, in the order of learning."""

    def get_location_cells(self) -> Activity:
        """Return the active location cells after the last touch of each episode of the batch."""


class LocationRecognition:
    """The outcome of one episode on each learned object, for one encoder.

    An object is recognized at the first touch at which there are active location cells, all in the
    code of the touched point, and no other object has a code that contains them all. If they equal
    any other code before that, the episode has failed.

    Args:
        objects: The learned objects.
        codes: The location code of each of their points, in order.

    Attributes:
        touch_counts: The touch, from 1, at which each object was recognized, or infinity.
        is_wrong: Whether each episode failed by converging on another code.
    """

    def __init__(self, objects: Sequence[Object], codes: Activity) -> None:
        self.touch_counts = np.full(len(objects), np.inf)
        self.is_wrong = np.zeros(len(objects), np.bool)
        point_counts = [len(item) for item in objects]
        self._first_points = np.cumsum([0, *point_counts[:-1]])
        self._object_by_point = np.repeat(np.arange(len(objects)), point_counts)
        self._count_overlaps, self._code_sizes = codes.create_overlap_counter(), codes.counts

    def update(
        self, cells: Activity, touch: int, targets: Array, points: Array, valid: Array
    ) -> None:
        """Score one touch of a batch.

        Args:
            cells: The active location cells of each row.
            touch: The index of the touch, from 0.
            targets: The index of the object that each row touches.
            points: The index of the touched point in that object.
            valid: False for the rows to ignore.
        """
        counts = cells.counts
        is_undecided = valid & np.isinf(self.touch_counts[targets]) & ~self.is_wrong[targets]
        rows = np.flatnonzero(is_undecided & (counts > 0) & (counts <= self._code_sizes.max()))
        if not len(rows):
            return
        targets, counts = targets[rows], counts[rows, None]
        selected_cells = Activity.of([cells[row] for row in rows.tolist()], cells.width)
        is_contained = self._count_overlaps(selected_cells) == counts
        is_in_true_code = is_contained[
            np.arange(len(rows)), self._first_points[targets] + points[rows]
        ]
        is_ambiguous = (is_contained & (self._object_by_point != targets[:, None])).any(axis=1)
        is_recognized = is_in_true_code & ~is_ambiguous
        equals_a_code = (is_contained & (self._code_sizes == counts)).any(axis=1)
        self.touch_counts[targets[is_recognized]] = touch + 1
        self.is_wrong[targets] = equals_a_code & ~is_recognized
