"""Conversion of the features, coordinates and displacements of objects and touches."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from laminae._components.errors import UserError
from laminae._components.integers import create_array_error, to_int64_array, to_unmasked_array
from laminae._jit.kernel import Array


def has_more_dimensions(values: ArrayLike, dimensions: int) -> bool:
    """Return whether `values` is a rectangular array of more than `dimensions` dimensions."""
    try:
        return (values.ndim if type(values) is np.ndarray else np.ndim(values)) > dimensions
    except ValueError:  # rows of different lengths
        return False


def to_feature_array(name: str, values: ArrayLike, dimensions: int) -> Array:
    """Convert features to int64 labels, or to float32 if they have more than `dimensions` axes.

    Raises:
        UserError: A label is not a 64-bit integer, or an array is empty or not finite.
    """
    if has_more_dimensions(values, dimensions):
        return to_real_array(name, values, np.shape(values)[:dimensions], np.float32)
    return to_int64_array(name, values, dimensions)


def to_vector_array(
    name: str, values: ArrayLike, leading_shape: tuple[int, ...], *, allow_nan: bool = False
) -> Array:
    """Convert coordinates or displacements to float64 (*leading_shape, dimensions).

    Raises:
        UserError: `values` has another shape, or a value that is not a finite number.
    """
    vectors = to_real_array(name, values, leading_shape, np.float64, allow_nan=allow_nan)
    if vectors.ndim != len(leading_shape) + 1:
        raise UserError(
            f"{name} has shape {vectors.shape}; expected {leading_shape} and one more axis."
        )
    return vectors


def to_real_array(
    name: str,
    values: ArrayLike,
    leading_shape: tuple[int, ...],
    dtype: DTypeLike,
    *,
    allow_nan: bool = False,
) -> Array:
    """Convert `values` to `dtype`, without a copy if it has that type.

    Args:
        name: The parameter name to use in error messages.
        values: Real numbers of shape `leading_shape`, followed by one or more non-empty axes.
        leading_shape: The required lengths of the first axes.
        dtype: A floating-point type.
        allow_nan: Whether NaN is valid. Infinity never is.

    Raises:
        UserError: `values` has another shape, or a value that is masked or not a finite number.
    """
    try:
        array = values if type(values) is np.ndarray else to_unmasked_array(values)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"it has dtype {array.dtype}")
        item_shape = array.shape[len(leading_shape) :]
        if array.shape[: len(leading_shape)] != leading_shape or min(item_shape, default=0) == 0:
            raise ValueError(f"it has shape {array.shape}")
        if array.dtype != dtype:
            with np.errstate(over="ignore"):
                array = array.astype(dtype)
        if np.isinf(array).any() if allow_nan else not np.isfinite(array).all():
            raise ValueError(f"it has values that are not finite in {array.dtype}")
    except (TypeError, ValueError) as error:
        expected = f"finite numbers of shape ({', '.join(map(str, leading_shape))}, ...)"
        raise create_array_error(name, values, error, expected) from None
    return array


def compute_displacements(coordinates: Array) -> Array:
    """Return the differences of `coordinates` along axis 0, with NaN in the first row."""
    return np.diff(coordinates, axis=0, prepend=np.nan)
