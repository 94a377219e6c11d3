"""A world of objects that are read from a user's file."""

import collections
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import Field

from laminae import (
    Array,
    Config,
    InputFile,
    Object,
    ObjectWorld,
    Seed,
    UserError,
    cache_by_file_stat,
)
from laminae_plugins.worlds.synthetic_objects import MAX_OBJECTS, MAX_POINTS
from laminae_plugins.worlds.tables.columns import normalize_name
lazy from laminae_plugins.worlds.tables.points import read_points

type ObjectsWithColumns = tuple[tuple[Object, ...], Mapping[str, tuple[Array, ...]]]

COORDINATE_COLUMNS = ("x", "y", "z")

_WHOLE_NUMBER = re.compile(r"-?\d{1,15}([.,]0+|([.,]\d+)?e\+\d\d?)")


class ObjectFileConfig(Config):
    """Settings of `ObjectFile`."""

    path: InputFile = Field(
        description="A table with the columns object, location, feature and optionally x and y; "
        "or YAML or JSON."
    )


class ObjectFile(ObjectWorld[ObjectFileConfig]):
    """Objects from a table, YAML or JSON. Each row is one point, repeats included."""

    @classmethod
    def example_config(cls, directory: Path) -> dict[str, object]:
        path = directory / "objects.yaml"
        path.write_text("cup: {rim: edge}\ncan: {rim: flat}", "utf-8")
        return {"path": path}

    def objects(self) -> Sequence[Object]:
        return list(_read_objects_with_coordinates(self.config.path))


@cache_by_file_stat
def _read_objects_with_coordinates(path: Path) -> tuple[Object, ...]:
    """Read the objects, with coordinates if the file has x and y, and optionally z."""
    objects, columns = read_objects(path, COORDINATE_COLUMNS)
    if "x" not in columns or "y" not in columns:
        return objects
    axes = [columns[name] for name in COORDINATE_COLUMNS if name in columns]
    return tuple(
        Object(item.name, item.locations, item.features, coordinates=np.transpose(values))
        for item, *values in zip(objects, *axes, strict=True)
    )


def read_objects(path: Path, extra_columns: Sequence[str] = ()) -> ObjectsWithColumns:
    """Read an object file. The result is cached until the file changes.

    Args:
        path: The file.
        extra_columns: The lower-case names of optional numeric columns, such as "x".

    Returns:
        The objects in order of appearance, each under its first spelling; and for each of
        `extra_columns` that the file has, one read-only float64 array (points,) for each object.

    Raises:
        UserError: The file is malformed or too large, or only some points have an extra column.
    """
    return _get_cached_reader(path)(tuple(extra_columns))


@cache_by_file_stat
def _get_cached_reader(path: Path) -> Callable[[tuple[str, ...]], ObjectsWithColumns]:
    """Return `_read_objects` for the current version of `path`, with a cache of its own."""
    return functools.cache(functools.partial(_read_objects, path))


def _read_objects(path: Path, extra_columns: tuple[str, ...]) -> ObjectsWithColumns:
    """Read the points of `path` and group them by object, as `read_objects` describes."""
    names, locations, features = list[str](), list[str](), list[str]()
    extra_values = collections.defaultdict[str, list[float]](list)
    for name, location, feature, extras in read_points(path, extra_columns):
        names.append(name)
        locations.append(location)
        features.append(feature)
        for column, value in extras.items():
            extra_values[column].append(value)
        if len(names) > MAX_POINTS:
            raise UserError(f"{path} exceeds the limit of {MAX_POINTS:,} points.")
    if not names:
        raise UserError(f"{path} contains no points.")

    normalized_names = _normalize_labels(names)
    rows_by_object = collections.defaultdict[str, list[int]](list)
    for row, name in enumerate(names):
        rows_by_object[normalized_names[name]].append(row)
    if len(rows_by_object) > MAX_OBJECTS:
        raise UserError(f"{path} exceeds the limit of {MAX_OBJECTS:,} objects.")
    object_rows = [np.array(rows) for rows in rows_by_object.values()]
    location_hashes, feature_hashes = _hash_labels(locations), _hash_labels(features)
    objects = tuple(
        Object(names[rows[0]], location_hashes[rows], feature_hashes[rows]) for rows in object_rows
    )
    columns = {}
    for column, values in extra_values.items():
        if len(values) != len(names):
            raise UserError(
                f"{path} gives {column} for {len(values)} of {len(names)} points; expected all."
            )
        all_values = np.array(values)
        columns[column] = tuple(all_values[rows] for rows in object_rows)
        for array in columns[column]:
            array.setflags(write=False)
    return objects, frozendict(columns)


def _normalize_labels(labels: Sequence[str]) -> dict[str, str]:
    """Map each of one column's `labels` to its normalized case, whitespace and number format.

    10.0, 1e+1 and 10,0 become 10. A comma may also separate coordinates or thousands, so a label
    with one keeps its spelling if the column has another label of the same value.
    """
    texts = {label: normalize_name(label) for label in dict.fromkeys(labels)}
    numbers = {
        text: f"{float(text.replace(',', '.')):.15g}" if _WHOLE_NUMBER.fullmatch(text) else text
        for text in texts.values()
    }
    spelling_counts = collections.Counter(numbers.values())
    return {
        label: text if "," in text and spelling_counts[numbers[text]] > 1 else numbers[text]
        for label, text in texts.items()
    }


def _hash_labels(labels: Sequence[str]) -> Array:
    """Return a 62-bit hash of each normalized label. Saved layers depend on these values."""
    hashes = {
        label: Seed(0).child(text).key >> 2 for label, text in _normalize_labels(labels).items()
    }
    return np.array([hashes[label] for label in labels], np.int64)
