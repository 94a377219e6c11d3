"""The `World` interface: a source of training, validation and test examples."""

import math
import numbers
from abc import ABC
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from laminae._components.component import Component
from laminae._components.config import Config
from laminae._components.errors import UserError
from laminae._jit.kernel import Array

type SplitName = Literal["train", "valid", "test"]
"""The name of one of a world's three sets of examples."""

SPLIT_NAMES: tuple[SplitName, ...] = ("train", "valid", "test")
ROW_TYPES = ("binary", "real")
"""The values of `ExampleSpec.type` whose examples are rows of an array."""

MISSING_BIT = 2
"""The value of a missing cell in uint8 patterns. Users mark one with NaN or a mask instead."""


class ExampleSpec(NamedTuple):
    """The declaration of what one example of a world is.

    Attributes:
        type: "binary" for a row of zeros and ones, "real" for a row of floats, "object" for an
            `Object` whose points are in the order of touching, or a name of your own.
        shape: For "binary" and "real", the shape of an example. An array of examples is flat:
            (examples, product of `shape`).
    """

    type: str
    shape: tuple[int, ...] = ()

    def validate_rows(self, rows: Any, name: str = "examples") -> Array:
        """Convert "binary" or "real" examples to a C-contiguous array (examples, width).

        Args:
            rows: An array, nested sequence, data frame or SciPy sparse matrix. Its shape is
                (examples, ...) with `width` values in each example, or that of one example.
            name: The parameter name that error messages use.

        Returns:
            uint8 for "binary", and finite numbers for "real". It may share memory with `rows`.

        Raises:
            UserError: `rows` has another shape, or a value that is masked, is not a finite
                number, or, for "binary", is not 0 or 1.
        """
        array = self._reshape_rows(_to_numeric_array(rows, name), name)
        if self.type != "binary":
            _require_all(np.isfinite(array), array, name, "a finite number")
            return np.ascontiguousarray(array)
        if array.dtype.kind not in "bu" or array.max(initial=0) > 1:
            _require_all((array == 0) | (array == 1), array, name, "0 or 1")
        return np.ascontiguousarray(array, np.uint8)

    def validate_incomplete_rows(self, rows: Any, name: str = "examples") -> Array:
        """Convert "binary" examples as `validate_rows` does, but allow missing cells.

        Args:
            rows: As for `validate_rows`. A missing cell is NaN, None, `pandas.NA` or masked.
            name: The parameter name that error messages use.

        Returns:
            uint8 (examples, width), with `MISSING_BIT` in the missing cells.

        Raises:
            UserError: `rows` has another shape, or a value that is not 0, 1 or missing.
        """
        array = self._reshape_rows(_to_numeric_array(_replace_missing_by_nan(rows), name), name)
        if array.dtype.kind != "f":
            return self.validate_rows(array, name)
        is_missing = np.isnan(array)
        patterns = self.validate_rows(np.where(is_missing, 0, array), name)
        patterns[is_missing] = MISSING_BIT
        return patterns

    def _reshape_rows(self, array: Array, name: str) -> Array:
        """Return `array` with the shape (examples, width), or raise `UserError`."""
        width = math.prod(self.shape)
        is_batch = array.ndim >= 2 and math.prod(array.shape[1:]) == width
        if not is_batch and array.shape not in ((width,), tuple(self.shape), (0,)):
            raise UserError(
                f"{name} has shape {array.shape}; expected width={width} values in each row: "
                f"(rows, {width}), ({width},), or images (rows, height, columns)."
            )
        return array.reshape(-1, width)


class Dataset(NamedTuple):
    """The examples of one split.

    Attributes:
        examples: An array (examples, width), or a sequence for examples that are not rows.
        labels: The class of each example, shape (examples,), or None if the world has no labels.
    """

    examples: Array | Sequence[Any]
    labels: Array | None = None


class World[C: Config](Component[C], ABC):
    """A source of examples. Write `example_spec` and `create_dataset`. Callers use `get_dataset`.

    `PatternWorld` and `ObjectWorld` implement both, and add capabilities.

    Contract: the content depends on the config and the seed alone.
    """

    kind = "world"

    @property
    def example_spec(self) -> ExampleSpec:
        """What one example is. A layer that does not accept its type is refused."""
        raise self.create_contract_error("a world defines example_spec", "It does not.")

    def create_dataset(self, split: SplitName) -> Dataset:
        """Return the examples and labels of one split, the same at each call.

        Args:
            split: "train", "valid" or "test".

        Raises:
            ContractError: The world does not override this method.
        """
        raise self.create_contract_error("a world defines create_dataset", "It does not.")

    def get_input_schema(self) -> Mapping[str, Any] | None:
        """Return how raw data becomes this world's examples, as JSON data, or None.

        A run stores it in the saved layer, where it is `Layer.input_schema`. Put the content
        under a key that names its format, so that its readers can recognize it.
        """
        return None

    def get_dataset(self, split: SplitName, *, allow_missing: bool = False) -> Dataset:
        """Return the validated result of `create_dataset`.

        Args:
            split: "train", "valid" or "test".
            allow_missing: Whether the caller handles `MISSING_BIT` in binary examples.

        Returns:
            The examples of the split, with labels if the world has any. The arrays and the list
            are copies, so changing them does not change the world.

        Raises:
            UserError: `split` is not the name of a split, or has missing cells that are not
                allowed.
            ContractError: The dataset does not match `example_spec`.
        """
        if split not in SPLIT_NAMES:
            raise UserError(f"split={split!r} is invalid; expected one of {SPLIT_NAMES}.")
        dataset: object = self.create_dataset(split)
        if not isinstance(dataset, Dataset):
            raise self.create_contract_error(
                "create_dataset returns a Dataset", f"It returned {type(dataset).__name__}."
            )
        examples, labels = dataset
        try:
            examples = validate_examples(examples, self.example_spec)
        except UserError as error:
            raise self.create_contract_error("examples match example_spec", error) from None
        if isinstance(examples, np.ndarray):
            examples = examples.copy()
            if self.example_spec.type == "binary" and not allow_missing:
                self._require_complete(examples, split)
        if labels is None:
            return Dataset(examples)
        contract = "there is one label for each example"
        if np.shape(labels) != (len(examples),):
            raise self.create_contract_error(
                contract, f"labels has shape {np.shape(labels)}; expected ({len(examples)},)."
            )
        if _is_masked(labels) or any(
            label is None or (isinstance(label, float) and math.isnan(label))
            for label in np.asarray(labels).tolist()
        ):
            raise self.create_contract_error(contract, f"The {split} split has a missing label.")
        return Dataset(examples, np.array(labels))

    def _require_complete(self, patterns: Array, split: str) -> None:
        """Raise `UserError` if the `patterns` of `split` contain `MISSING_BIT`."""
        if has_missing_bits(patterns):
            raise UserError(
                f"The {split} split of {self.label} has {np.sum(patterns == MISSING_BIT):,} "
                "missing cells, and this task or layer expects 0 or 1 in every cell. Use "
                "experiment=density, or fill them with `laminae impute`."
            )


def has_missing_bits(patterns: Array) -> bool:
    """Return whether `patterns` is uint8, and its largest value is `MISSING_BIT`."""
    return patterns.dtype == np.uint8 and bool(patterns.max(initial=0) == MISSING_BIT)


def validate_examples(
    examples: Any, spec: ExampleSpec, name: str = "examples"
) -> Array | Sequence[Any]:
    """Check `examples` against `spec`. Return an array (examples, width) for rows, else a list.

    Binary examples may contain `MISSING_BIT` if they are a uint8 array.
    """
    if spec.type == "binary" and type(examples) is np.ndarray and has_missing_bits(examples):
        return np.ascontiguousarray(spec._reshape_rows(examples, name))
    if spec.type in ROW_TYPES:
        return spec.validate_rows(examples, name)
    if not isinstance(examples, Iterable):
        raise UserError(f"examples={examples!r:.60} is invalid; expected a sequence.")
    return list(examples)


def _is_masked(values: Any) -> bool:
    """Return whether `values`, or an array nested in it, has a masked element."""
    if isinstance(values, list | tuple):
        return any(_is_masked(item) for item in values if not isinstance(item, int | float))
    # The first test avoids importing numpy.ma for a plain array.
    return type(values) is not np.ndarray and bool(np.ma.is_masked(values))


def _replace_missing_by_nan(values: Any) -> Any:
    """Return `values` with NaN in place of masked elements, None and `pandas.NA`."""
    if isinstance(values, list | tuple):
        return [_replace_missing_by_nan(item) for item in values]
    if isinstance(values, int | float):
        return values
    if hasattr(values, "isna"):  # a data frame or series
        is_missing = np.asarray(values.isna())
        return np.where(is_missing, np.nan, values) if is_missing.any() else values
    if _is_masked(values):
        return np.where(values.mask, np.nan, values.data)
    if isinstance(values, np.ndarray) and values.dtype == object:
        return _replace_missing_by_nan(values.tolist())
    return np.nan if values is None or type(values).__name__ == "NAType" else values


def _to_numeric_array(values: Any, name: str) -> Array:
    """Convert `values` to a dense boolean, integer or float array, or raise `UserError`."""
    if _is_masked(values):
        raise UserError(f"{name} has masked values; expected a number in every position.")
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    except ValueError:
        raise UserError(f"{name} has rows of different lengths; expected one width.") from None
    if array.dtype.kind in "biuf":
        return array
    # A data frame with mixed or nullable column types converts to an array of objects.
    for value in array.flat:
        if array.dtype != object or not isinstance(value, numbers.Real | np.bool_):
            raise UserError(f"{name} contains {value!r:.60}; expected only real numbers.")
    return array.astype(np.float64)


def _require_all(is_valid: Array, rows: Array, name: str, expected: str) -> None:
    """Raise a `UserError` that names the first element of `rows` where `is_valid` is false."""
    if not is_valid.all():
        row, column = np.unravel_index(is_valid.argmin(), is_valid.shape)
        raise UserError(f"{name}[{row}, {column}] is {rows[row, column]}; expected {expected}.")
