"""The innermost loops of the binary matrix products as LLVM vector code, and unchecked views.

Numba keeps an array in memory, so a sum over rows would store after every addition. LLVM vectors
stay in registers, on any processor. An offset is an index into the flattened array. Import this
module lazily, because it imports Numba.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

VECTOR_WIDTH = 16
"""The floats in a vector: one AVX-512 register, or two AVX2 registers."""

MAX_SUM_WIDTH = 6 * VECTOR_WIDTH
"""The most columns that `sum_rows` accepts: 12 of the 16 AVX2 registers."""

SCAN_WIDTH = 8
"""The elements that one call of `append_matches` compares."""

SET_BIT_INDICES = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, stable=True).astype("u1")
"""For each byte, the indices of its set bits in ascending order, then those of the others."""

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
_ELEMENT_TYPES = (types.float32, types.uint32, types.uint8)


@intrinsic  # type: ignore[untyped-decorator]
def create_view(_: Any, array: Any, offset: Any, shape: Any) -> Any:
    """Return the elements of `array` from `offset` as an array of `shape`, a tuple of int64.

    Unlike a slice and `reshape`, this checks no bounds and counts no references, which would
    dominate an online step of a small network. The view must not outlive `array`.
    """
    view_type = types.Array(array.dtype, len(shape), "C")

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        item_size = _INT64(array.dtype.bitwidth // 8)
        lengths, strides = cgutils.unpack_tuple(builder, arguments[2]), [item_size]
        for length in reversed(lengths[1:]):
            strides.insert(0, builder.mul(strides[0], length))
        view = context.make_array(view_type)(context, builder)
        data = _get_pointer(context, builder, signature, arguments, 0, arguments[1])
        populate_array(view, data, lengths, strides, item_size, meminfo=None)
        return view._getvalue()

    return view_type(array, types.int64, types.UniTuple(types.int64, len(shape))), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def append_matches(
    _: Any, values: Any, offset: Any, value: Any, table: Any, first: Any, out: Any, count: Any
) -> Any:
    """Append ``first + i`` to ``out[:count]`` for each i with ``values[offset + i] == value``.

    `table` is `SET_BIT_INDICES`. All `SCAN_WIDTH` elements after ``out[:count]`` are overwritten,
    which avoids an unpredictable branch. Returns the new count.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def get_pointer(argument: int, offset: Any, element: Any) -> Any:
            pointer = _get_pointer(context, builder, signature, arguments, argument, offset)
            return builder.bitcast(pointer, ir.VectorType(element, SCAN_WIDTH).as_pointer())

        _, offset, value, _, first, _, count = arguments
        vector = builder.load(get_pointer(0, offset, ir.FloatType()), align=4)
        matches = builder.fcmp_ordered("==", vector, _broadcast(builder, value, SCAN_WIDTH))
        mask = builder.zext(builder.bitcast(matches, ir.IntType(SCAN_WIDTH)), _INT64)
        table_offset = builder.mul(mask, _INT64(SCAN_WIDTH))
        lanes = builder.load(get_pointer(3, table_offset, ir.IntType(8)), align=1)
        firsts = _broadcast(builder, builder.trunc(first, _INT32), SCAN_WIDTH)
        indices = builder.add(builder.zext(lanes, firsts.type), firsts)
        builder.store(indices, get_pointer(5, count, _INT32), align=4)
        return builder.add(count, builder.ctpop(mask))

    integer = types.int64
    return integer(values, integer, types.float32, table, integer, out, integer), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def copy_vector(
    _: Any, source: Any, source_offset: Any, count: Any, target: Any, target_offset: Any
) -> Any:
    """Write one vector to `target`: at most `count` elements of `source`, padded with zeros."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source = _get_pointer(context, builder, signature, arguments, 0, arguments[1])
        target = _get_pointer(context, builder, signature, arguments, 3, arguments[4])
        vector = _load_partial(builder, _get_vector_pointer(builder, source, 0), arguments[2])
        builder.store(vector, _get_vector_pointer(builder, target, 0), align=4)

    return types.void(source, types.int64, types.int64, target, types.int64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_vector(_: Any, array: Any, offset: Any) -> Any:
    """Start to load the cache line at `offset` into the level 2 cache. It may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, signature, arguments, 0, arguments[1])
        is_write, locality, is_data = _INT32(0), _INT32(2), _INT32(1)
        _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, is_write, locality, is_data)

    return types.void(array, types.int64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def sum_rows(
    _: Any, matrix: Any, layout: Any, indices: Any, span: Any, addend: Any, out: Any, offsets: Any
) -> Any:
    """Write the sum of some rows of `matrix`, plus a row of `addend`, into a row of `out`.

    Args:
        matrix: float32. Its rows are read in whole vectors, so they may need padding.
        layout: The offset of the first row of `matrix`, the stride of its rows, and their width.
        indices: uint32 row indices.
        span: The start and the stop of the range of `indices` to sum.
        addend: float32.
        out: float32.
        offsets: The offsets of the rows in `addend` and in `out`, and the end of the part of `out`
            that may be overwritten. A whole last vector is stored if it fits, which is faster.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_pointer(argument: int, offset: Any) -> Any:
            return _get_pointer(context, builder, signature, arguments, argument, offset)

        (matrix_offset, stride, width), (start, stop), (addend_offset, out_offset, out_end) = (
            cgutils.unpack_tuple(builder, arguments[i]) for i in (1, 3, 6)
        )
        first_row = get_pointer(0, matrix_offset)
        addend_row, out_row = get_pointer(4, addend_offset), get_pointer(5, out_offset)

        def generate_sum(vector_count: int) -> None:
            """Emit the loop that sums the selected rows, `vector_count` vectors wide."""
            totals = [
                cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(vector_count)
            ]
            with cgutils.for_range_slice(builder, start, stop, _INT64(1)) as (k, _):
                index = builder.zext(builder.load(get_pointer(2, k)), _INT64)
                row = builder.gep(first_row, [builder.mul(index, stride)])
                for i, total in enumerate(totals):
                    vector = builder.load(_get_vector_pointer(builder, row, i), align=4)
                    builder.store(builder.fadd(builder.load(total), vector), total)
            limits = width, builder.sub(out_end, out_offset)
            for i, total in enumerate(totals):
                load_count, store_count = (
                    builder.sub(limit, _INT64(i * VECTOR_WIDTH))
                    if total is totals[-1]
                    else full_count
                    for limit in limits
                )
                pointer = _get_vector_pointer(builder, addend_row, i)
                vector = builder.fadd(
                    builder.load(total), _load_partial(builder, pointer, load_count)
                )
                _store_partial(
                    builder, vector, _get_vector_pointer(builder, out_row, i), store_count
                )

        # Registers cannot be indexed, so each number of vectors has its own loop.
        full_count, end = _INT64(VECTOR_WIDTH), builder.append_basic_block()
        switch = builder.switch(builder.udiv(builder.sub(width, _INT64(1)), full_count), end)
        for last_vector in range(MAX_SUM_WIDTH // VECTOR_WIDTH):
            switch.add_case(_INT64(last_vector), block := builder.append_basic_block())
            builder.position_at_end(block)
            generate_sum(last_vector + 1)
            builder.branch(end)
        builder.position_at_end(end)

    pair, triple = types.UniTuple(types.int64, 2), types.UniTuple(types.int64, 3)
    return types.void(matrix, triple, indices, pair, addend, out, triple), generate_code


def _get_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, index: int, offset: Any
) -> Any:
    """Emit the address of ``arguments[index].flat[offset]``."""
    array_type = signature.args[index]
    if array_type.layout != "C" or array_type.dtype not in _ELEMENT_TYPES:
        raise TypeError(f"A binary product got {array_type}; expected contiguous float32 arrays.")
    array = context.make_array(array_type)(context, builder, arguments[index])
    return builder.gep(array.data, [offset])


def _get_vector_pointer(builder: Any, pointer: Any, vector_index: int) -> Any:
    """Emit the address of vector `vector_index` of the floats at `pointer`."""
    return builder.gep(builder.bitcast(pointer, _VECTOR.as_pointer()), [_INT64(vector_index)])


def _broadcast(builder: Any, value: Any, width: int) -> Any:
    """Emit a vector of `width` copies of `value`."""
    vector = builder.insert_element(ir.VectorType(value.type, width)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, width)(None))


def _create_mask(builder: Any, count: Any) -> Any:
    """Emit a vector of booleans, of which the first `count` are true."""
    lanes = ir.VectorType(_INT32, VECTOR_WIDTH)(list(range(VECTOR_WIDTH)))
    counts = _broadcast(builder, builder.trunc(count, _INT32), VECTOR_WIDTH)
    return builder.icmp_signed("<", lanes, counts)


def _call_llvm(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def _load_partial(builder: Any, pointer: Any, count: Any) -> Any:
    """Emit a load of the first `count` elements of a vector. The others are zero."""
    result = cgutils.alloca_once(builder, _VECTOR)
    with builder.if_else(builder.icmp_signed(">=", count, _INT64(VECTOR_WIDTH))) as (full, partial):
        with full:  # a masked access is slow on some processors
            builder.store(builder.load(pointer, align=4), result)
        with partial:
            operands = pointer, _INT32(4), _create_mask(builder, count), _VECTOR(None)
            name = f"llvm.masked.load.v{VECTOR_WIDTH}f32.p0"
            builder.store(_call_llvm(builder, name, _VECTOR, *operands), result)
    return builder.load(result)


def _store_partial(builder: Any, vector: Any, pointer: Any, count: Any) -> None:
    """Emit a store of the first `count` elements of `vector`."""
    with builder.if_else(builder.icmp_signed(">=", count, _INT64(VECTOR_WIDTH))) as (full, partial):
        with full:
            builder.store(vector, pointer, align=4)
        with partial:
            operands = vector, pointer, _INT32(4), _create_mask(builder, count)
            _call_llvm(
                builder, f"llvm.masked.store.v{VECTOR_WIDTH}f32.p0", ir.VoidType(), *operands
            )
