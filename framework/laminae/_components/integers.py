"""Validation of integer arguments, without the silent casts of NumPy."""

import operator
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from laminae._components.errors import UserError
from laminae._jit.kernel import Array

_INT64 = np.dtype(np.int64)
MAX_INT32 = 2**31 - 1


def validate_integer(name: str, value: Any, minimum: int, maximum: int = MAX_INT32) -> int:
    """Return `value` as a Python integer.

    Args:
        name: The parameter's name, for the error message.
        value: A Python or NumPy integer.
        minimum: The smallest valid value.
        maximum: The largest valid value.

    Raises:
        UserError: `value` is a boolean, is not an integer, or is out of range.
    """
    if type(value) is int and minimum <= value <= maximum:
        return value
    is_integer = isinstance(value, (int, np.integer)) and not isinstance(value, bool)
    if not is_integer or not minimum <= value <= maximum:
        raise UserError(
            f"{name}={value!r} is invalid; expected an integer from {minimum} to {maximum}."
        )
    return operator.index(value)


def to_array(name: str, values: Any) -> Array:
    """Convert an array, sparse array, series, data frame, iterable or scalar, keeping its dtype.

    Args:
        name: The parameter's name, for the error message.
        values: What to convert. A NumPy array is not copied.

    Raises:
        UserError: `values` has masked entries, or rows of different lengths.
    """
    if type(values) is np.ndarray:
        return values
    if type(values) is not list:
        if hasattr(values, "toarray"):
            values = values.toarray()
        elif isinstance(values, Iterable) and not hasattr(values, "__array__"):
            values = list(values)
    is_flat_list = type(values) is list and (not values or type(values[0]) is int)
    try:
        return np.asarray(values) if is_flat_list else to_unmasked_array(values)
    except ValueError as error:
        expected = "rows of equal length, with a value in every entry"
        raise create_array_error(name, values, error, expected) from None


def to_unmasked_array(values: Any) -> Array:
    """Return `np.asarray(values)`, but raise ValueError where that would drop a mask."""
    array = np.asarray(values)
    if array is not values:
        rows = values if array.ndim > 1 and isinstance(values, (list, tuple)) else (values,)
        for row in rows:
            if isinstance(row, np.ndarray) and type(row) is not np.ndarray and np.ma.is_masked(row):
                raise ValueError("it has masked entries")
    return array


def create_array_error(name: str, values: object, reason: object, expected: str) -> UserError:
    """Return the error for the argument `name`, which is invalid for `reason`."""
    received = " ".join(reprlib.repr(values).split())
    return UserError(
        f"{name}={received} is invalid: {str(reason).rstrip('.')}; expected {expected}."
    )


def to_int64_vector(name: str, values: Any) -> Array:
    """Convert integers to an int64 array (n,), which may be `values` itself.

    Args:
        name: The parameter's name, for the error message.
        values: One integer, or a flat collection of integers.

    Raises:
        UserError: `values` is nested, or has floats, booleans or integers outside int64.
    """
    array = to_array(name, values)
    if array.dtype is _INT64 and array.ndim == 1:
        return array
    if array.ndim > 1 or (array.size and not _has_int64_values(array)):
        reason = f"it has shape {array.shape} and dtype {array.dtype}"
        expected = "a flat collection of integers from -2**63 to 2**63 - 1"
        raise create_array_error(name, array.tolist(), reason, expected)
    return array.astype(np.int64).reshape(-1)


def to_int64_array(name: str, values: ArrayLike, dimensions: int) -> Array:
    """Convert `values` to int64 without changing any value.

    Args:
        name: The parameter name to use in error messages.
        values: Integers, or floats that represent integers exactly, in any array-like container.
        dimensions: The required number of dimensions.

    Returns:
        An int64 array, which is `values` itself if that already is one.

    Raises:
        UserError: `values` has another number of dimensions, or contains a value that is masked,
            missing, fractional, not a number or outside the range of int64.
    """
    try:
        array = values if type(values) is np.ndarray else to_unmasked_array(values)
        if array.dtype.kind == "O":
            array = np.array(array.tolist())
        if array.ndim != dimensions:
            raise ValueError(f"it has shape {array.shape}")
        if array.dtype != np.int64 and not _is_exactly_int64(array):
            raise ValueError(f"it has {array.dtype} values that int64 does not represent exactly")
    except (TypeError, ValueError) as error:
        expected = f"a {dimensions}-dimensional array of 64-bit integers"
        raise create_array_error(name, values, error, expected) from None
    return array.astype(np.int64, copy=False)


def _has_int64_values(array: Array) -> bool:
    """Return whether `array` has an integer dtype, and only values in the range of int64."""
    return array.dtype.kind == "i" or (array.dtype.kind == "u" and array.max(initial=0) < 2**63)


def _is_exactly_int64(array: Array) -> bool:
    if array.dtype.kind == "f":
        # From this magnitude on, distinct integers may have been rounded to the same float.
        limit = 2.0 ** min(np.finfo(array.dtype).nmant + 1, 63)
        return bool(((np.abs(array) < limit) & (array == np.trunc(array))).all())
    return _has_int64_values(array)
