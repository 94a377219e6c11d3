"""Stages as records, for the kernels that pass one row through all the stages of a network."""

from typing import Any

import numpy as np

from laminae import Array, kernel
from laminae_plugins.helmholtz.units import NRT_INLINE_OPTIONS
lazy from laminae_plugins.helmholtz.simd import create_view

STAGE_DTYPE = np.dtype(
    [
        ("source_start", np.int64),  # the first unit of each layer, among the units of all layers
        ("target_start", np.int64),
        ("input_count", np.int64),
        ("unit_count", np.int64),
        ("lateral_count", np.int64),  # the rows of L: unit_count or 0
        ("weights_start", np.int64),  # the start indices of W, b and L in the parameter vector
        ("bias_start", np.int64),
        ("lateral_start", np.int64),
    ]
)
"""The record that describes a `Stage` to kernels."""


@kernel(**NRT_INLINE_OPTIONS)
def get_weights(parameters: Array, stage: Any) -> tuple[Array, Array, Array]:
    """Return W, b and L of the record `stage`, as views of `parameters`."""
    return (
        create_view(parameters, stage.weights_start, (stage.input_count, stage.unit_count)),
        create_view(parameters, stage.bias_start, (stage.unit_count,)),
        create_view(parameters, stage.lateral_start, (stage.lateral_count, stage.unit_count)),
    )


@kernel(**NRT_INLINE_OPTIONS)
def get_source(values: Array, stage: Any) -> Array:
    """Return the view of the input layer of `stage` in `values`, a vector over all units."""
    view: Array = create_view(values, stage.source_start, (stage.input_count,))
    return view


@kernel(**NRT_INLINE_OPTIONS)
def get_target(values: Array, stage: Any) -> Array:
    """Return the view of the output layer of `stage` in `values`, a vector over all units."""
    view: Array = create_view(values, stage.target_start, (stage.unit_count,))
    return view


@kernel(**NRT_INLINE_OPTIONS)
def get_row_matrix(vector: Array) -> Array:
    """Return the view of `vector` as a matrix of one row."""
    view: Array = create_view(vector, 0, (1, len(vector)))
    return view
