"""Vector operations on blocks of 64 counts, for kernels. Import lazily: this loads Numba.

Numba cannot express vector types and masks, so these intrinsics emit portable LLVM IR.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from laminae._sparse.source_index import BLOCK_SIZE

RANGE_SIZE = 8

_WORD, _INDEX = ir.IntType(BLOCK_SIZE), ir.IntType(32)
_FLAGS = ir.VectorType(ir.IntType(1), BLOCK_SIZE)
_INDICES = ir.VectorType(_INDEX, RANGE_SIZE)


def _get_block_type(counts: Any) -> Any:
    """Return the vector type of one block of an array, given the array's Numba type."""
    return ir.VectorType(ir.IntType(counts.dtype.bitwidth), BLOCK_SIZE)


def _emit_vector_pointer(
    context: Any, builder: Any, signature: Any, array: Any, offset: Any, vector_type: Any
) -> Any:
    """Emit the address of a vector at ``array[offset]``. `array` is the call's first argument."""
    data = context.make_array(signature.args[0])(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector_type.as_pointer())


def _emit_broadcast(builder: Any, vector_type: Any, value: Any) -> Any:
    """Emit a vector that has `value` in every lane."""
    vector = builder.insert_element(vector_type(None), value, _INDEX(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, vector_type.count)(None))


@intrinsic  # type: ignore[untyped-decorator]
def add_bits(_: Any, counts: Any, offset: Any, bits: Any) -> Any:
    """Compute ``counts[offset + i] += bits >> i & 1`` for each i in a block."""
    block_type = _get_block_type(counts)

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        counts, offset, bits = arguments
        block = _emit_vector_pointer(context, builder, signature, counts, offset, block_type)
        increments = builder.zext(builder.bitcast(bits, _FLAGS), block_type)
        builder.store(builder.add(builder.load(block, align=1), increments), block, align=1)

    return types.void(counts, types.int64, types.uint64), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def compare_block(_: Any, counts: Any, offset: Any, threshold: Any) -> Any:
    """Return the word whose bit i is ``counts[offset + i] >= threshold``."""
    block_type = _get_block_type(counts)

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counts, offset, threshold = arguments
        block = _emit_vector_pointer(context, builder, signature, counts, offset, block_type)
        thresholds = _emit_broadcast(builder, block_type, threshold)
        flags = builder.icmp_unsigned(">=", builder.load(block, align=1), thresholds)
        return builder.bitcast(flags, _WORD)

    return types.uint64(counts, types.int64, counts.dtype), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def write_range(_: Any, out: Any, offset: Any, start: Any) -> Any:
    """Compute ``out[offset : offset + RANGE_SIZE] = range(start, start + RANGE_SIZE)``."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, offset, start = arguments
        increments = _INDICES(list(range(RANGE_SIZE)))
        values = builder.add(_emit_broadcast(builder, _INDICES, start), increments)
        pointer = _emit_vector_pointer(context, builder, signature, out, offset, _INDICES)
        builder.store(values, pointer, align=4)

    return types.void(types.uint32[::1], types.int64, types.uint32), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def find_lowest_bit(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of `word`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), emit_ir
