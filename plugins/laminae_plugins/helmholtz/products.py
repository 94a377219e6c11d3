"""Products whose left factor is binary, so that each output row is a sum of selected rows.

Like `numpy.matmul`, a product takes a vector or a matrix. Numba compiles only the branch for the
given `ndim`. For a matrix, adding only the selected rows takes several times fewer operations than
BLAS does. It is first converted to `indices` and `spans`: the ones of its row r are in the columns
``indices[spans[r, 0] : spans[r, 1]]``. All other arrays are float32.
"""

from typing import Any

import numpy as np

from laminae import Array, kernel
from laminae_plugins.helmholtz.units import CALL_OPTIONS, INLINE_OPTIONS, NRT_INLINE_OPTIONS, ONE
lazy from laminae_plugins.helmholtz.simd import (
    MAX_SUM_WIDTH,
    SCAN_WIDTH,
    SET_BIT_INDICES,
    VECTOR_WIDTH,
    append_matches,
    copy_vector,
    prefetch_vector,
    sum_rows,
)

# Numba would compile a kernel again for each literal argument, but not for these NumPy scalars.
DENSE: Any = np.False_
UPPER: Any = np.True_
"""The values of `is_upper`: whether a matrix is zero on and below its diagonal."""
FIRST_INDEX: Any = np.int64(0)

_TRIANGLE_BLOCK_WIDTH = 128  # columns of one product, which skips the zero rows below them
_TILE_WIDTH = 64  # columns that are summed at once; the last tile may be 1.5 times as wide
_MAX_TILE_SIZE = 12_000  # floats; a larger tile has half the width, to suit the level 1 cache
_MIN_READS_TO_COPY = 4  # mean reads of a tile's row that repay copying the tile


@kernel(**INLINE_OPTIONS)
def add_scaled(y: Array, factor: Any, x: Array, start: int) -> None:
    """Compute ``y[start:] += factor * x[start:]`` for two vectors."""
    # Numba tests a signed index for wraparound, which prevents vectorization.
    for j in range(np.uint64(start), np.uint64(len(y))):
        y[j] += factor * x[j]


@kernel(**NRT_INLINE_OPTIONS)
def multiply(binary: Array, matrix: Array, is_upper: bool, addend: Array, out: Array) -> None:
    """Write ``addend + binary @ matrix`` to `out`.

    If `binary` is a vector, so are `addend` and `out`, which may be the same. Otherwise each row
    of `binary` and of `addend` belongs to an equal group of the rows of `out`.
    """
    if binary.ndim == 1:
        for j in range(len(out)):
            out[j] = addend[j]
        for i in range(len(matrix)):
            add_scaled(out, binary[i], matrix[i], i + 1 if is_upper else 0)
    elif len(out):
        column_count = matrix.shape[1]
        block_width = _TRIANGLE_BLOCK_WIDTH if is_upper else column_count
        for start in range(0, column_count, block_width):
            stop = min(start + block_width, column_count)
            rows = matrix[: stop if is_upper else len(matrix)]
            indices, spans = find_matches(binary, ONE, FIRST_INDEX, len(rows), len(out))
            multiply_binary(indices, spans, rows, addend, out, start, stop)


@kernel(**NRT_INLINE_OPTIONS)
def multiply_transposed(
    binary: Array, values: Array, is_upper: bool, first_row: int, out: Array
) -> None:
    """Add the outer product of two vectors to `out`, or write ``binary.T @ values`` to it.

    `out` holds the rows from `first_row` of a matrix. If `is_upper`, only the elements above that
    matrix's diagonal are computed, and the others must already be zero.
    """
    if binary.ndim == 1:
        for i in range(len(out)):
            add_scaled(out[i], binary[i], values, first_row + i + 1 if is_upper else 0)
    elif len(out):
        column_count = out.shape[1]
        indices, spans = _find_ones_by_column(binary)
        zeros = np.empty((1, column_count), np.float32)
        _clear(zeros[0], FIRST_INDEX, column_count)
        block_width = _TRIANGLE_BLOCK_WIDTH if is_upper else column_count
        for start in range(0, column_count, block_width):
            stop = min(start + block_width, column_count)
            row_count = stop - first_row if is_upper else len(out)
            if row_count > 0:
                multiply_binary(indices, spans[:row_count], values, zeros, out, start, stop)
        if is_upper:  # clear the part of each diagonal block that is not above the diagonal
            for i in range(len(out)):
                diagonal = first_row + i
                _clear(out[i], diagonal - diagonal % block_width, diagonal + 1)


@kernel(**INLINE_OPTIONS)
def sum_columns(values: Array, out: Array) -> None:
    """Add the vector `values` to `out`, or write the sum of each column of a matrix to it."""
    if values.ndim == 1:
        add_scaled(out, ONE, values, FIRST_INDEX)
    else:
        _clear(out, FIRST_INDEX, len(out))
        for row in range(len(values)):
            add_scaled(out, ONE, values[row], FIRST_INDEX)


@kernel(**INLINE_OPTIONS)
def _clear(vector: Array, start: int, stop: int) -> None:
    """Compute ``vector[start:stop] = 0``, which takes Numba much longer to compile."""
    for j in range(np.uint64(start), np.uint64(stop)):
        vector[j] = 0


@kernel(inline="always")
def _find_ones_by_column(binary: Array) -> tuple[Array, Array]:
    """Return the `indices` and `spans` of ``binary.T``."""
    row_count, column_count = binary.shape
    columns, row_spans = find_matches(binary, ONE, FIRST_INDEX, column_count, row_count)
    indices, spans = np.empty(binary.size, np.uint32), np.empty((column_count, 2), np.int64)
    for column in range(column_count):
        spans[column, 0] = spans[column, 1] = column * row_count
    for row in range(row_count):
        for k in range(np.uint64(row_spans[row, 0]), np.uint64(row_spans[row, 1])):
            indices[np.uint64(spans[columns[k], 1])] = row
            spans[columns[k], 1] += 1
    return indices, spans


@kernel(**CALL_OPTIONS)
def find_matches(
    values: Array, value: np.float32, start: int, stop: int, row_count: int
) -> tuple[Array, Array]:
    """Return the `indices` and `spans` of ``values[:, start:stop] == value``.

    `values` is float32. Each of its rows is repeated equally, to make `row_count` rows.
    """
    indices = np.empty(len(values) * (stop - start) + SCAN_WIDTH, np.uint32)
    spans, count = np.empty((row_count, 2), np.int64), 0
    group_size, scan_stop = row_count // max(len(values), 1), stop - (stop - start) % SCAN_WIDTH
    for row in range(len(values)):
        first_count = count
        for i in range(start, scan_stop, SCAN_WIDTH):
            offset = row * values.shape[1] + i
            count = append_matches(
                values, offset, value, SET_BIT_INDICES, i - start, indices, count
            )
        for i in range(scan_stop, stop):
            indices[count] = i - start
            count += values[row, i] == value  # branch-free, because states are unpredictable
        for copy in range(row * group_size, (row + 1) * group_size):
            spans[copy, 0], spans[copy, 1] = first_count, count
    return indices, spans


@kernel(**CALL_OPTIONS)
def multiply_binary(
    indices: Array, spans: Array, matrix: Array, addend: Array, out: Array, start: int, stop: int
) -> None:
    """Write columns `start` to `stop` of ``binary @ matrix + addend`` into those of `out`.

    Args:
        indices: The column indices of the binary matrix: uint32.
        spans: A range of `indices` for each of its n rows.
        matrix: float32 (k, m).
        addend: float32 (groups, m): a row for each equal group of consecutive output rows.
        out: float32 (at least n, m).
        start: The first column.
        stop: The column after the last.
    """
    (input_count, column_count), row_count = matrix.shape, len(spans)
    if addend.shape[1] != column_count or out.shape[1] != column_count or len(out) < row_count:
        raise ValueError("Expected spans (n, 2), matrix (k, m), addend (groups, m) and out (n, m).")
    read_count, group_size = 0, row_count // len(addend)
    for row in range(row_count):
        read_count += spans[row, 1] - spans[row, 0]
    buffer = np.empty((input_count + 1, MAX_SUM_WIDTH), np.float32)
    aligned_offset: Any = np.int64(64 - buffer.ctypes.data % 64) // 4
    first_column = start
    is_reused = read_count > _MIN_READS_TO_COPY * input_count
    is_large = is_reused and input_count * _TILE_WIDTH > _MAX_TILE_SIZE
    tile_width = _TILE_WIDTH // 2 if is_large else _TILE_WIDTH
    while start < stop:
        width = stop - start if stop - start <= tile_width * 3 // 2 else tile_width
        padded_width = width + -width % VECTOR_WIDTH
        if start + padded_width > stop and stop - padded_width >= first_column:
            start, width = stop - padded_width, padded_width  # overlapping is faster than masking
        tile, layout, prefetch_count = matrix, (start, column_count, width), 0
        if is_reused or padded_width > width:
            # A copy of the tile is contiguous, aligned to cache lines, and padded to whole vectors.
            tile, layout = buffer, (aligned_offset, padded_width, width)
            for i in range(input_count):
                source, target = i * column_count + start, aligned_offset + i * padded_width
                for j in range(0, width, VECTOR_WIDTH):
                    copy_vector(matrix, source + j, width - j, buffer, target + j)
            if start + width < stop:  # each sum prefetches its share of the next tile's rows
                prefetch_count = (input_count + row_count - 1) // row_count
        for group in range(len(addend)):
            for row in range(group * group_size, (group + 1) * group_size):
                for i in range(row * prefetch_count, min((row + 1) * prefetch_count, input_count)):
                    for j in range(VECTOR_WIDTH, tile_width + 1, VECTOR_WIDTH):
                        prefetch_vector(matrix, i * column_count + start + width + j - 1)
                out_offset = row * column_count + start
                # If a tile is whole rows, a row may overflow into those that are written later.
                out_end = row_count * width if width == column_count else out_offset + width
                offsets = group * column_count + start, out_offset, out_end
                sum_rows(
                    tile, layout, indices, (spans[row, 0], spans[row, 1]), addend, out, offsets
                )
        start += width
