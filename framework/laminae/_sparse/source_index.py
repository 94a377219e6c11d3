"""Synapses indexed by source, so that inference reads only those of the active sources.

Segments that learn together get adjacent ranks, and share most of their sources. A source's row of
the index therefore has few entries. Each entry is a block of 64 ranks, with a bit for every segment
in it that has a synapse from the source. Row ``2 * source + 1`` has the connected synapses, and row
``2 * source`` the unconnected ones.
"""

from typing import cast

import numpy as np

from laminae._jit.kernel import Array, kernel
from laminae._sparse.ragged import LENGTH, START, create_packed_rows, repack_items, reserve_items

BLOCK_SIZE = 64
_ENTRY_DTYPE = np.dtype([("bits", np.uint64), ("block", np.uint32)])
_UNRANKED = -1
_ONE_ENTRY = cast("int", np.int64(1))  # Numba would compile a callee again for a literal


class SourceIndex:
    """An inverted index from sources to segments.

    Args:
        rows: The ragged rows of `synapses`, one for each segment.
        synapses: Records with a source and a permanence.
        cohorts: An integer for each segment. Segments with equal values get adjacent ranks.
        connected_permanence: The permanence above which a synapse is connected.
        width: The number of sources.

    Attributes:
        rows: The ragged rows of `entries`, two for each source.
        entries: Records with a block number and 64 bits.
        order: The segment of each rank. Only segments that have had synapses are ranked.
    """

    def __init__(
        self, rows: Array, synapses: Array, cohorts: Array, connected_permanence: float, width: int
    ) -> None:
        nonempty = np.flatnonzero(rows[:-1, LENGTH])
        self.order = nonempty[np.argsort(cohorts[nonempty], kind="stable")].astype(np.uint32)
        # Only `apply_changes` needs the rank of each segment, and spare capacity in `order`.
        self._ranks, self._order_buffer = np.empty(0, np.int32), self.order
        arguments = rows, synapses, np.float32(connected_permanence), self.order
        counts = np.zeros((2 * width + 1, 3), np.uint32)
        _insert_synapses(
            *arguments, counts, np.empty(0, _ENTRY_DTYPE), np.zeros(len(counts), np.uint32)
        )
        self.rows = create_packed_rows(counts[:-1, LENGTH])
        self.rows[:, LENGTH] = 0
        self.entries = np.zeros(self.rows[-1, START], _ENTRY_DTYPE)
        _insert_synapses(*arguments, self.rows, self.entries, np.zeros(len(counts), np.uint32))

    def apply_changes(self, changes: Array, segment_count: int) -> None:
        """Update the index with the `changes` of a kernel in `synapses`."""
        rank_count = len(self.order)
        if segment_count > len(self._ranks):
            self._ranks = np.full(segment_count + segment_count // 2, _UNRANKED, np.int32)
            self._ranks[self.order] = np.arange(rank_count)
            self._order_buffer = np.resize(self.order, len(self._ranks))
        while len(changes):
            applied_count, rank_count, missing_count = _toggle_bits(
                self.rows, self.entries, self._ranks, self._order_buffer, rank_count, changes
            )
            if not missing_count:
                break
            changes = changes[applied_count:]
            self.entries = repack_items(self.rows, self.entries, missing_count)
        self.order = self._order_buffer[:rank_count]


@kernel(allocates=False)
def _insert_synapses(
    rows: Array,
    synapses: Array,
    connected_permanence: np.float32,
    order: Array,
    index_rows: Array,
    entries: Array,
    next_blocks: Array,
) -> None:
    """Insert all synapses in `index_rows` of length 0. With empty `entries`, only count them.

    `next_blocks` is zeroed, and receives 1 + the block of each row's last entry.
    """
    for rank in range(len(order)):
        segment = order[rank]
        block, bit = rank // BLOCK_SIZE, np.uint64(1) << np.uint64(rank % BLOCK_SIZE)
        for i in range(rows[segment, START], rows[segment, START] + rows[segment, LENGTH]):
            is_connected = synapses[i].permanence > connected_permanence
            row = np.uint32(2 * synapses[i].source + is_connected)
            index_rows[row, LENGTH] += next_blocks[row] <= block
            next_blocks[row] = block + 1
            if len(entries):
                entry = entries[np.uint32(index_rows[row, START] + index_rows[row, LENGTH] - 1)]
                entry.block, entry.bits = block, entry.bits | bit


@kernel(allocates=False)
def _toggle_bits(
    rows: Array, entries: Array, ranks: Array, order: Array, rank_count: int, changes: Array
) -> tuple[int, int, int]:
    """Invert the bit of each change.

    Returns:
        The number of changes applied, the new `rank_count`, and the free entries that `entries`
        needs in order to continue, or 0 if it has finished.
    """
    for i in range(len(changes)):
        row, segment = np.int64(2 * changes[i, 0] + changes[i, 2]), changes[i, 1]
        if ranks[segment] == _UNRANKED:
            ranks[segment], order[rank_count] = rank_count, segment
            rank_count += 1
        block = ranks[segment] // BLOCK_SIZE
        bit = np.uint64(1) << np.uint64(ranks[segment] % BLOCK_SIZE)
        offset = np.int64(rows[row, LENGTH]) - 1  # from the end, since new synapses change most
        while offset >= 0 and entries[rows[row, START] + offset].block != block:
            offset -= 1
        if offset < 0:
            missing_count = reserve_items(rows, entries, row, _ONE_ENTRY)
            if missing_count:
                return i, rank_count, missing_count
            offset = np.int64(rows[row, LENGTH])
            rows[row, LENGTH] += 1
            entry = entries[rows[row, START] + offset]
            entry.block, entry.bits = block, 0
        entry = entries[rows[row, START] + offset]
        entry.bits ^= bit
        if not entry.bits:
            rows[row, LENGTH] -= 1
            entries[rows[row, START] + offset] = entries[rows[row, START] + rows[row, LENGTH]]
    return len(changes), rank_count, 0
