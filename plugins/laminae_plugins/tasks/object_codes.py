"""Comparison of a column's activity with the codes of the learned objects."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from laminae import Activity, Array

MIN_EXCESS_OVERLAP = 0.25
CODES_PER_BATCH = 256


@dataclass(frozen=True, slots=True)
class CodeMatch:
    """The overlaps of one column's activity with the object codes, for each episode of a batch.

    Attributes:
        active_count: The number of active cells, shape (episodes,).
        correct_count: The number of active cells in the target's code, shape (episodes,).
        other_overlaps: The number of active cells in each object's code, with 0 for the target,
            shape (episodes, objects).
        target_size: The number of cells in the target's code, shape (episodes,).
        width: The number of cells in the column.
    """

    active_count: Array
    correct_count: Array
    other_overlaps: Array
    target_size: Array
    width: int

    @property
    def incorrect_count(self) -> Array:
        """The number of active cells outside the target's code."""
        return np.subtract(self.active_count, self.correct_count)

    @property
    def margin(self) -> Array:
        """The target's overlap minus the highest other one. If positive, the target is identified.

        A constant activity has a positive margin for at most one object, whatever the codes are.
        """
        margin: Array = self.correct_count - self.other_overlaps.max(axis=1)
        return margin


def exceeds_chance(matches: Sequence[CodeMatch]) -> Array:
    """Return whether the target's overlap, summed over the columns' `matches`, is not accidental.

    It must exceed the expected overlap of equally many random cells by `MIN_EXCESS_OVERLAP` of
    the highest possible overlap. The result has shape (episodes,).
    """
    overlap = sum(match.correct_count for match in matches)
    expected = sum(match.active_count / match.width * match.target_size for match in matches)
    maximum = sum(np.minimum(match.active_count, match.target_size) for match in matches)
    return np.asarray(overlap > expected + MIN_EXCESS_OVERLAP * maximum)


class ObjectCodes:
    """The codes of the learned objects in one column.

    Args:
        codes: An `Activity` whose row `i` is the code of object `i`.

    Attributes:
        width: The number of cells in the column.
        count_overlaps: Maps an `Activity` to its overlap with each code: (episodes, objects).
    """

    def __init__(self, codes: Activity) -> None:
        self.width = codes.width
        self.count_overlaps = codes.create_overlap_counter()
        self._codes, self._code_sizes = codes, codes.counts

    def match(self, active: Activity, targets: Array) -> CodeMatch:
        """Compare `active` with the codes, given each episode's object index in `targets`."""
        overlaps = self.count_overlaps(active)
        target_entries = np.arange(len(targets)), targets
        correct_count = overlaps[target_entries]
        overlaps[target_entries] = 0
        return CodeMatch(
            active.counts, correct_count, overlaps, self._code_sizes[targets], self.width
        )

    def count_shared_cells(self) -> Array:
        """Return the highest overlap of each code with any other code, shape (objects,)."""
        counts = []
        for indices in itertools.batched(range(len(self._codes)), CODES_PER_BATCH, strict=False):
            batch = Activity.of([self._codes[index] for index in indices], self.width)
            counts.append(self.match(batch, np.array(indices)).other_overlaps.max(axis=1))
        return np.concatenate(counts)
