"""The grids of .npy and .npz files."""

import io
import math
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from laminae import Array, UserError
from laminae_plugins.worlds.tables.content import convert_parser_errors, open_archive
from laminae_plugins.worlds.tables.grid import MAX_BYTES, Grid

NUMPY_SUFFIXES = (".npy", ".npz")
_SPLIT_TOKENS = {"train": "train", "test": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "valid"
)
_DATA_TOKENS = {"x", "data", "images", "patterns"}
_LABEL_TOKENS = {"y", "label", "labels", "target", "targets"}


def parse_arrays(path: Path, content: bytes) -> dict[str, Grid]:
    """Return the grid of each split in a NumPy file. A single array is the split "train".

    Raises:
        UserError: The file is corrupt or too large, or an array has an unknown name.
    """
    if not content:
        raise UserError(f"{path} is empty: it contains no rows of numbers.")
    with convert_parser_errors(path, "a NumPy file of numbers"):
        if content.startswith(b"PK"):
            open_archive(path, content, MAX_BYTES).close()
        loaded = np.load(io.BytesIO(content))
        if isinstance(loaded, np.ndarray):
            return {"train": _create_grid(str(path), loaded)}
        with loaded:
            arrays = {name: np.asarray(array) for name, array in loaded.items()}
    data_names, label_names = _map_splits_to_arrays(path, arrays)
    grids = {}
    for split, name in data_names.items():
        grids[split] = _create_grid(f"{path}[{name}]", arrays[name])
        if split in label_names:
            label_name = label_names[split]
            labels = arrays[label_name]
            grids[split].labels = _to_labels(f"{path}[{label_name}]", labels, len(arrays[name]))
    return grids


def _map_splits_to_arrays(
    path: Path, arrays: Mapping[str, Array]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return, by split, the name of the array of data and the name of the array of labels."""
    if len(arrays) == 1:
        return {"train": next(iter(arrays))}, {}
    data_names, label_names, unknown_names = dict[str, str](), dict[str, str](), list[str]()
    for name in arrays:
        tokens = re.split(r"[_ -]", name.lower())
        splits = [_SPLIT_TOKENS[token] for token in tokens if token in _SPLIT_TOKENS] or ["train"]
        other_tokens = set(tokens) - _SPLIT_TOKENS.keys()
        names = label_names if other_tokens & _LABEL_TOKENS else data_names
        if other_tokens - _DATA_TOKENS - _LABEL_TOKENS or len(splits) > 1 or splits[0] in names:
            unknown_names.append(name)
        else:
            names[splits[0]] = name
    unknown_names += [name for split, name in label_names.items() if split not in data_names]
    if unknown_names or "train" not in data_names:
        raise UserError(
            f"{path} contains the arrays {', '.join(unknown_names or arrays)}; expected a single "
            "array, or arrays named train, valid and test, with labels in y_train and so on."
        )
    return data_names, label_names


def _create_grid(name: str, values: Array) -> Grid:
    """Flatten `values`, of shape (rows, ...), to a grid."""
    if values.dtype.kind not in "biuf" or values.ndim < 2:
        raise UserError(
            f"{name} is {values.dtype} of shape {values.shape}; expected numbers with a row for "
            "each pattern."
        )
    if not values.size:
        raise UserError(f"{name} is empty: it contains no rows of numbers.")
    sizes = [size for size in values.shape[1:] if size != 1]
    rows = np.ascontiguousarray(values).reshape(len(values), math.prod(sizes))
    if rows.dtype == bool:
        rows = rows.astype(np.uint8)
    return Grid(name, rows, image_shape=(sizes[0], sizes[1]) if len(sizes) == 2 else None)


def _to_labels(name: str, labels: Array, row_count: int) -> Array:
    """Convert a vector, a column or one-hot rows to labels of shape (`row_count`,)."""
    if labels.shape in ((row_count,), (row_count, 1)):
        return labels.reshape(row_count)
    is_table = labels.ndim == 2 and len(labels) == row_count and labels.dtype.kind in "biuf"
    if is_table and (np.count_nonzero(labels, axis=1) == 1).all():
        return np.asarray(labels.argmax(axis=1))
    raise UserError(f"{name} has shape {labels.shape}; expected {row_count} labels.")
