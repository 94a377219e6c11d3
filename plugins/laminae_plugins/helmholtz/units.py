"""The probability and the random state of one binary stochastic unit, and kernel options."""

import math
from typing import Any

import numpy as np

from laminae import kernel, splitmix64

FAST_MATH_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz"}}
"""Kernel options that allow vectorization, and preserve NaN and infinity."""

CALL_OPTIONS = {**FAST_MATH_OPTIONS, "forceinline": False}
"""Kernel options of a long kernel, which would otherwise inherit `forceinline` from its caller."""

INTERNAL_OPTIONS = {**CALL_OPTIONS, "no_cpython_wrapper": True}
"""Kernel options that omit the entry point for Python: only kernels may call the kernel."""

INLINE_OPTIONS = {**INTERNAL_OPTIONS, "forceinline": True, "allocates": False}
"""Kernel options of a short kernel. It counts no references, so it must not allocate."""

NRT_INLINE_OPTIONS = {**INLINE_OPTIONS, "allocates": True}
"""`INLINE_OPTIONS` with Numba's runtime (NRT), for a kernel that allocates or returns an array."""

ZERO, ONE = np.float32(0), np.float32(1)

_FLOAT64_ONE_BITS = np.float64(1).view(np.uint64)

# The Taylor coefficients of 2**f. Six terms reach float32 precision on [-1/2, 1/2].
_C1, _C2, _C3, _C4, _C5, _C6 = (
    np.float32(math.log(2) ** n / math.factorial(n)) for n in range(1, 7)
)


@kernel(**INLINE_OPTIONS)
def exp_negative_abs(z: np.float32) -> np.float32:
    """Return exp(-|z|) by a polynomial, because Numba cannot vectorize a call of `math.exp`."""
    exponent = -min(abs(z), np.float32(40)) * np.float32(1 / math.log(2))
    integer_part = np.rint(exponent)
    f = exponent - integer_part
    scale = np.int32((np.int32(integer_part) + 127) << 23).view(np.float32)
    return scale * (ONE + f * (_C1 + f * (_C2 + f * (_C3 + f * (_C4 + f * (_C5 + f * _C6))))))  # type: ignore[no-any-return]


@kernel(**INLINE_OPTIONS)
def sigmoid(z: np.float32) -> np.float32:
    """Return 1 / (1 + exp(-z)): the probability that a unit with input `z` is on."""
    exponential = exp_negative_abs(z)
    return (ONE if z >= 0 else exponential) / (ONE + exponential)


@kernel(**INLINE_OPTIONS)
def draw_bernoulli(probability: np.float32, key: np.uint64, draw_index: int) -> bool:
    """Return whether draw `draw_index` of the stream `key` is below `probability`."""
    # The bits become the mantissa of a number in [1, 2): AVX2 cannot convert 64-bit integers.
    bits = np.uint64(splitmix64(key, draw_index) >> np.uint64(12) | _FLOAT64_ONE_BITS)
    return bits.view(np.float64) - 1 < probability  # type: ignore[return-value]
