"""Overlap counting that reads only the synapses of the active sources, through a `SourceIndex`.

Every kernel takes the index's `rows`, `entries` and `order`, an `Activity`'s `starts` and `active`
indices, and work buffers. Import this module lazily: it loads Numba.
"""

import functools
import threading
from typing import NamedTuple, cast

import numpy as np

from laminae._jit.kernel import Array, kernel
from laminae._sparse.activity import Activity
from laminae._sparse.ragged import LENGTH, START
from laminae._sparse.simd import RANGE_SIZE, add_bits, compare_block, find_lowest_bit, write_range
from laminae._sparse.source_index import BLOCK_SIZE, SourceIndex

_ONE = np.uint64(1)
_INT32 = np.dtype(np.int32)
_CONNECTED_ONLY = cast("bool", np.False_)  # Numba would compile a callee again for a literal
_QUEUE_SIZE = 512  # entries that are queued before their bits are added
_CACHE_LINE_SIZE = 64  # bytes
_MAX_UINT8 = 255


class _Buffers(NamedTuple):
    """The work arrays of one thread.

    Attributes:
        counts: The overlap of each rank. uint8 is twice as fast as uint16, where it suffices.
        queue: The indices of the entries whose bits are about to be added.
        overlaps: The overlap of each matching segment.
        match_bits: A bit for each segment, which is set if it matches.
    """

    counts: Array
    queue: Array
    overlaps: Array
    match_bits: Array


@functools.lru_cache(32)
def _get_buffers(thread_id: int, size_bit_count: int, fits_uint8: bool) -> _Buffers:
    """Return the buffers of a thread, for fewer than ``2**size_bit_count`` segments."""
    block_count = 2**size_bit_count // BLOCK_SIZE + 1
    counts = np.empty((block_count + 1) * BLOCK_SIZE, np.uint8 if fits_uint8 else np.uint16)
    return _Buffers(
        counts[-counts.ctypes.data % _CACHE_LINE_SIZE // counts.itemsize :],
        # The last row to be queued has at most one entry for each block.
        np.empty(_QUEUE_SIZE + block_count + RANGE_SIZE, np.uint32),
        np.empty(block_count * BLOCK_SIZE, np.uint16),
        np.empty(block_count, np.uint64),
    )


def count_overlaps(index: SourceIndex, active: Activity, max_overlap: int, out: Array) -> None:
    """Write the overlaps, none above `max_overlap`, to a zeroed `out` (episodes, segments)."""
    size_bit_count, fits_uint8 = len(index.order).bit_length(), max_overlap <= _MAX_UINT8
    counts, queue, _, _ = _get_buffers(threading.get_ident(), size_bit_count, fits_uint8)
    _write_overlaps(
        index.rows, index.entries, index.order, active.starts, active.indices, counts, queue, out
    )


def add_votes(
    index: SourceIndex, active: Activity, max_overlap: int, threshold: int, votes: Array
) -> None:
    """Add 1 to `votes`, uint8 (episodes, segments), where an overlap reaches `threshold`.

    Neither an overlap nor `threshold` may exceed `max_overlap`.
    """
    size_bit_count, fits_uint8 = len(index.order).bit_length(), max_overlap <= _MAX_UINT8
    counts, queue, _, _ = _get_buffers(threading.get_ident(), size_bit_count, fits_uint8)
    _add_votes(
        index.rows,
        index.entries,
        index.order,
        active.starts,
        active.indices,
        counts,
        queue,
        threshold,
        votes,
    )


def find_matches(
    index: SourceIndex,
    active: Activity,
    max_overlap: int,
    threshold: int,
    potential: bool,
    segment_count: int,
) -> tuple[Activity, Array]:
    """Return the segments that reach `threshold`, and their int32 overlaps.

    With `potential`, unconnected synapses count too. Neither an overlap nor `threshold` may exceed
    `max_overlap`.
    """
    size_bit_count, fits_uint8 = segment_count.bit_length(), max_overlap <= _MAX_UINT8
    buffers = _get_buffers(threading.get_ident(), size_bit_count, fits_uint8)
    starts = np.empty(len(active.starts), _INT32)
    matches = np.empty((2, active.episodes * len(index.order)), _INT32)  # mostly left untouched
    arguments = index.rows, index.entries, index.order, active.starts, active.indices, *buffers
    size = _write_matches(*arguments, threshold, potential, starts, matches)
    matches = matches[:, :size].copy()
    return Activity._create_unchecked(segment_count, starts, matches[0]), matches[1]


@kernel(allocates=False)
def _write_overlaps(
    rows: Array,
    entries: Array,
    order: Array,
    starts: Array,
    active: Array,
    counts: Array,
    queue: Array,
    out: Array,
) -> None:
    """Write each episode's connected overlap with each segment to `out`: (episodes, segments)."""
    for episode in range(len(out)):
        start, stop = starts[episode], starts[episode + 1]
        _count_episode(rows, entries, order, active, start, stop, _CONNECTED_ONLY, counts, queue)
        for rank in range(len(order)):
            out[episode, order[rank]] = counts[rank]


@kernel(allocates=False)
def _add_votes(
    rows: Array,
    entries: Array,
    order: Array,
    starts: Array,
    active: Array,
    counts: Array,
    queue: Array,
    threshold: int,
    votes: Array,
) -> None:
    """Increment `votes[episode, segment]` where the connected overlap reaches `threshold`."""
    for episode in range(len(votes)):
        start, stop = starts[episode], starts[episode + 1]
        if stop - start < threshold:
            continue
        _count_episode(rows, entries, order, active, start, stop, _CONNECTED_ONLY, counts, queue)
        for first_rank in range(0, len(order), BLOCK_SIZE):
            bits = compare_block(counts, first_rank, threshold)
            while bits:
                votes[episode, order[np.uint32(first_rank + find_lowest_bit(bits))]] += 1
                bits &= bits - _ONE


@kernel(allocates=False)
def _write_matches(
    rows: Array,
    entries: Array,
    order: Array,
    starts: Array,
    active: Array,
    counts: Array,
    queue: Array,
    overlaps: Array,
    match_bits: Array,
    threshold: int,
    potential: bool,
    out_starts: Array,
    out: Array,
) -> int:
    """Write the segment and overlap of each match to a column of `out`, and return their number."""
    # Matches are found in rank order. `match_bits` sorts them by segment.
    for block in range(len(match_bits)):
        match_bits[block] = 0
    out_starts[0] = size = 0
    for episode in range(len(starts) - 1):
        start, stop = starts[episode], starts[episode + 1]
        if stop - start >= threshold:
            _count_episode(rows, entries, order, active, start, stop, potential, counts, queue)
            for first_rank in range(0, len(order), BLOCK_SIZE):
                bits = compare_block(counts, first_rank, threshold)
                while bits:
                    rank = np.uint32(first_rank + find_lowest_bit(bits))
                    segment = order[rank]
                    match_bits[segment // BLOCK_SIZE] |= _ONE << np.uint64(segment % BLOCK_SIZE)
                    overlaps[segment], bits = counts[rank], bits & (bits - _ONE)
            for block in range(len(match_bits)):
                bits, match_bits[block] = match_bits[block], 0
                while bits:
                    segment = np.uint32(block * BLOCK_SIZE + find_lowest_bit(bits))
                    out[0, np.uint64(size)], out[1, np.uint64(size)] = segment, overlaps[segment]
                    bits, size = bits & (bits - _ONE), size + 1
        out_starts[episode + 1] = size
    return size


@kernel(no_cpython_wrapper=True, forceinline=True, allocates=False)
def _count_episode(
    rows: Array,
    entries: Array,
    order: Array,
    sources: Array,
    first: int,
    stop: int,
    potential: bool,
    counts: Array,
    queue: Array,
) -> None:
    """Write each rank's overlap with ``sources[first:stop]`` to `counts`, in whole blocks."""
    for rank in range((len(order) + BLOCK_SIZE - 1) // BLOCK_SIZE * BLOCK_SIZE):
        counts[rank] = 0
    for is_connected in range(0 if potential else 1, 2):
        # A loop over each short row would mispredict its exit, so entries are queued first.
        i = np.int64(first)
        while i < stop:
            size = 0
            while i < stop and size < _QUEUE_SIZE:
                row = np.uint32(2 * sources[np.uint32(i)] + is_connected)
                start, length, written_count = rows[row, START], rows[row, LENGTH], RANGE_SIZE
                write_range(queue, size, start)
                while written_count < length:
                    write_range(queue, size + written_count, start + written_count)
                    written_count += RANGE_SIZE
                i, size = i + 1, size + length
            for k in range(size):
                add_bits(counts, entries[queue[k]].block * BLOCK_SIZE, entries[queue[k]].bits)
