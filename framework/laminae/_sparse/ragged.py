"""Growable rows of different lengths, stored in two flat arrays that kernels can use.

`rows` is uint32 (row count + 1, 3): the START, LENGTH and CAPACITY of each row within `items`.
``rows[-1, START]`` is the offset of the free space. A row that exceeds its capacity moves there.
A kernel that runs out of free space returns, and continues after its caller has repacked the items.
"""

import numpy as np

from laminae._jit.kernel import Array, kernel

START, LENGTH, CAPACITY = range(3)


def create_packed_rows(lengths: Array) -> Array:
    """Create the `rows` of items that are stored without gaps."""
    rows = np.zeros((len(lengths) + 1, 3), np.uint32)
    if lengths.any():  # otherwise the memory stays untouched, which keeps validating a job cheap
        rows[1:, START] = np.cumsum(lengths)
        rows[:-1, LENGTH] = rows[:-1, CAPACITY] = lengths
    return rows


def repack_items(rows: Array, items: Array, missing_count: int) -> Array:
    """Return a copy of `items` without gaps between the rows, and update `rows`.

    The copy has at least `missing_count` free entries. If that is 0, it has none, and each row's
    capacity shrinks to its length.
    """
    if not missing_count:
        rows[:-1, CAPACITY] = rows[:-1, LENGTH]
    size = int(rows[:-1, CAPACITY].sum())
    if missing_count:
        size += missing_count + size // 3 + len(rows)
    packed = np.empty(size, items.dtype)
    _move_rows(rows, items, packed)
    return packed


@kernel(no_cpython_wrapper=True, allocates=False)
def reserve_items(rows: Array, items: Array, row: int | np.int64, extra_count: int) -> int:
    """Make room for `extra_count` more items in `row`.

    Returns:
        0 on success, and otherwise the number of free entries that `items` would need.
    """
    required_count = np.int64(rows[row, LENGTH]) + extra_count
    if required_count <= rows[row, CAPACITY]:
        return 0
    capacity = required_count + rows[row, LENGTH] // 3 + 4
    if rows[-1, START] + capacity > len(items):
        return capacity  # type: ignore[no-any-return]
    rows[row, CAPACITY] = capacity
    _move_row(rows, row, items, items)
    return 0


@kernel(allocates=False)
def _move_rows(rows: Array, items: Array, out: Array) -> None:
    """Copy all rows from `items` to the start of `out`, in order, and update their starts."""
    rows[-1, START] = 0
    for row in range(len(rows) - 1):
        _move_row(rows, row, items, out)


@kernel(no_cpython_wrapper=True, allocates=False)
def _move_row(rows: Array, row: int | np.int64, items: Array, out: Array) -> None:
    """Copy `row` from `items` to the free space of `out`."""
    start, free_start = rows[row, START], rows[-1, START]
    for i in range(rows[row, LENGTH]):  # unsigned, which spares the test for negative indices
        out[free_start + i] = items[start + i]
    rows[row, START], rows[-1, START] = free_start, free_start + rows[row, CAPACITY]
