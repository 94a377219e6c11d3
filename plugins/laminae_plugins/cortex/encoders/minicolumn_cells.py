"""Cells in minicolumns that own segments: which become active, and which learn.

An `owners` array gives the cell of each segment: int32 (capacity,), where the entries beyond the
segment count are spare. With shape (capacity, k), each segment stands for identical segments on k
cells.
"""

import functools
from typing import NamedTuple

import numpy as np

from laminae import Activity, Array, Segments, UserError, kernel, uniform

_NO_CELL = -1


class Matches(NamedTuple):
    """The segments that reach a threshold in a batch.

    Attributes:
        starts: The offset of each episode in `segments`.
        segments: The indices of the matching segments.
        overlaps: The overlap of each entry of `segments`.
        owners: The owners of every segment, matching or not.
    """

    starts: Array
    segments: Array
    overlaps: Array
    owners: Array


def match_segments(
    segments: Segments, owners: Array, signal: Activity, threshold: int, potential: bool = False
) -> Matches:
    """Return the result of `Segments.match`, together with `owners`."""
    matches, overlaps = segments.match(signal, threshold, potential=potential)
    return Matches(matches.starts, matches.indices, overlaps, owners)


@functools.lru_cache(8)
def create_empty_matches(episode_count: int) -> Matches:
    """Return the matches of a batch in which no segment reaches the threshold."""
    silent = Activity.silent(episode_count, 0)
    return Matches(silent.starts, silent.indices, np.empty(0, np.int32), np.empty(0, np.int32))


def add_segments(segments: Segments, owners: Array, new_owners: Array) -> tuple[Array, Array]:
    """Add a segment without synapses for each row of `new_owners`.

    Returns:
        The int32 indices of the new segments, and `owners` with them, which may be reallocated.
    """
    first_index = segments.add(len(new_owners))
    if segments.count > len(owners):
        owners = np.resize(np.append(owners, new_owners), (2 * segments.count, *owners.shape[1:]))
    owners[first_index : segments.count] = new_owners
    return np.arange(first_index, segments.count, dtype=np.int32), owners


def validate_owners(
    name: str, owners: Array, segments: Segments, width: int, row_shape: tuple[int, ...] = ()
) -> None:
    """Check the restored array `name`, which has a row of `row_shape` cells for each segment.

    Raises:
        UserError: `owners` has another dtype or shape, or a cell that is not below `width`.
    """
    if (
        not isinstance(owners, np.ndarray)
        or owners.dtype != np.int32
        or owners.shape[1:] != row_shape
        or len(owners) < segments.count
        or not np.isin(owners, np.arange(width)).all()
    ):
        raise UserError(
            f"state[{name!r}] is invalid; expected int32 cell indices below width={width}, with a "
            f"shape of at least {(segments.count, *row_shape)}."
        )


def activate_cells(
    minicolumns: Activity, depth: int, basal: Matches, threshold: int, apical: Matches
) -> tuple[Activity, Array]:
    """Activate the highest-priority cells of each active minicolumn: all, if none is predicted.

    Args:
        minicolumns: The active minicolumns.
        depth: The number of cells in a minicolumn.
        basal: The segments that can predict their cells.
        threshold: The overlap below which a basal segment predicts only a primed cell.
        apical: The segments that prime their cell. A primed prediction has the higher priority.

    Returns:
        The active cells, and for each entry of their `indices` whether it was predicted.
    """
    width = minicolumns.width * depth
    starts = np.empty_like(minicolumns.starts)
    cells = np.empty(len(minicolumns.indices) * depth, starts.dtype)
    is_predicted, cell_states = np.empty(len(cells), np.bool), np.empty((2, width), np.uint8)
    count = _compute_active_cells(
        minicolumns.starts,
        minicolumns.indices,
        basal.starts,
        basal.segments,
        basal.overlaps,
        basal.owners if basal.owners.ndim == 2 else basal.owners[:, None],
        apical.starts,
        apical.segments,
        apical.owners,
        threshold,
        depth,
        cell_states,
        starts,
        cells,
        is_predicted,
    )
    return Activity(width, starts, cells[:count]), is_predicted[:count]


@kernel(allocates=False)
def _compute_active_cells(
    starts: Array,
    minicolumns: Array,
    basal_starts: Array,
    basal_segments: Array,
    basal_overlaps: Array,
    basal_owners: Array,
    apical_starts: Array,
    apical_segments: Array,
    apical_owners: Array,
    threshold: int,
    depth: int,
    cell_states: Array,
    out_starts: Array,
    cells: Array,
    is_predicted: Array,
) -> int:
    """Write the active `cells` and whether each was predicted, and return their number."""
    is_primed, priorities = cell_states[0], cell_states[1]
    out_starts[0] = count = 0
    for episode in range(len(starts) - 1):
        for cell in range(len(priorities)):
            is_primed[cell] = priorities[cell] = 0  # 1 for a predicted cell, 2 if also primed
        for i in range(apical_starts[episode], apical_starts[episode + 1]):
            is_primed[apical_owners[apical_segments[i]]] = 1
        for i in range(basal_starts[episode], basal_starts[episode + 1]):
            for k in range(basal_owners.shape[1]):
                owner = np.uint32(basal_owners[basal_segments[i], k])
                if is_primed[owner] or basal_overlaps[i] >= threshold:
                    priorities[owner] = 1 + is_primed[owner]
        for minicolumn in minicolumns[starts[episode] : starts[episode + 1]]:
            max_priority = 0
            for cell in range(minicolumn * depth, (minicolumn + 1) * depth):
                max_priority = max(max_priority, priorities[np.uint32(cell)])
            for cell in range(minicolumn * depth, (minicolumn + 1) * depth):
                cells[np.uint32(count)], is_predicted[np.uint32(count)] = cell, max_priority > 0
                count += priorities[np.uint32(cell)] == max_priority
        out_starts[episode + 1] = count
    return count


@kernel
def select_learning_cells(
    minicolumns: Array,
    predicted: Array,
    matching_segments: Array,
    overlaps: Array,
    owners: Array,
    segment_counts: Array,
    depth: int,
    stream: Array,
) -> Array:
    """Return the `predicted` cells, and one cell of each bursting minicolumn.

    That cell has the best matching segment or, if none matches, the fewest segments.

    Args:
        minicolumns: The active minicolumns of one episode, ascending.
        predicted: The predicted cells in them, ascending.
        matching_segments: The segments that may learn.
        overlaps: The overlap of each of `matching_segments`.
        owners: The cell of every segment.
        segment_counts: The number of segments of each cell.
        depth: The number of cells in a minicolumn.
        stream: The random stream that breaks ties: uint64 (1,).
    """
    cells, count, next_predicted = np.empty(len(minicolumns) * depth, np.int32), 0, 0
    for minicolumn in minicolumns:
        first_cell, previous_count = minicolumn * depth, count
        end_cell = first_cell + depth
        while next_predicted < len(predicted) and predicted[next_predicted] < end_cell:
            cells[count] = predicted[next_predicted]
            count, next_predicted = count + 1, next_predicted + 1
        if count > previous_count:
            continue
        winner, max_overlap = _NO_CELL, 0
        for i in range(len(matching_segments)):
            if first_cell <= owners[matching_segments[i]] < end_cell and overlaps[i] > max_overlap:
                winner, max_overlap = owners[matching_segments[i]], overlaps[i]
        if winner == _NO_CELL:
            min_usage = np.inf
            for cell in range(first_cell, end_cell):
                usage = segment_counts[cell] + uniform(stream, 0)  # the fraction breaks ties
                if usage < min_usage:
                    winner, min_usage = cell, usage
        cells[count] = winner
        count += 1
    return cells[:count]
