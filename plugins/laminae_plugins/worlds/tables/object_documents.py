"""Reading the points of objects from nested YAML and JSON."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from laminae import UserError
from laminae_plugins.worlds.tables.cells import parse_number
from laminae_plugins.worlds.tables.point_record import (
    MISSING_LABELS,
    POINT_COLUMNS,
    PointRecord,
    normalize_column_name,
)

_SURROGATE_PAIR = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)


class _MergeResolver(yaml.constructor.SafeConstructor):
    """Resolves merge keys (<<) in place. PyYAML leaves an overridden key in the node."""

    def flatten_mapping(self, node: Any) -> None:
        if any(key.tag.endswith(":merge") for key, _ in node.value):
            super().flatten_mapping(node)
            items = {k.value if k.id == "scalar" else k: (k, value) for k, value in node.value}
            node.value = list(items.values())


class DocumentReader:
    """Reads YAML or JSON as nodes, which keep line numbers and the spelling of `no` or `010`.

    The document is a list of records with the three keys, or maps each object's name to its
    points. Points are a mapping from location to feature, one record, or a list of pairs or of
    records.

    Args:
        path: The file, for messages.
        text: Its content.
        is_json: Whether it is JSON.
        extra_columns: The lower-case names of optional numeric keys of a point's record.

    Raises:
        UserError: The syntax is invalid.
    """

    def __init__(self, path: Path, text: str, is_json: bool, extra_columns: Sequence[str]) -> None:
        self._path, self._is_json, self._extra_columns = path, is_json, extra_columns
        if is_json:  # YAML parses all JSON, except for tab indentation and escaped surrogate pairs
            text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)
            text = text.replace("\t", " ")
        try:
            self._root: Any = yaml.compose(text, yaml.CSafeLoader)
        except yaml.MarkedYAMLError as error:
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            raise UserError(f"{path}, line {line_number}: {error.problem}.") from None
        except yaml.YAMLError as error:
            raise UserError(f"{path}: {' '.join(str(error).split())}") from None

    def is_json_table(self) -> bool:
        """Return whether the document is JSON in a layout of the table reader, such as columns."""
        root = self._root
        if not self._is_json:
            return False
        if isinstance(root, yaml.SequenceNode):
            return bool(root.value) and isinstance(root.value[0], yaml.SequenceNode)
        keys = self._get_keys(root)
        is_wrapped = "data" in keys and keys <= {"column", "index", "data", "schema"}
        return (is_wrapped and len(keys) > 1) or keys.issuperset(POINT_COLUMNS)

    def iter_points(self) -> Iterator[PointRecord]:
        """Yield every point in the document."""
        root = self._root
        keys = self._get_keys(root)
        if keys == {"object"} and len(root.value) == 1:  # the content is nested under "objects:"
            root = root.value[0][1]
        if keys.issuperset(POINT_COLUMNS):
            yield from self._parse_columns(root)
        elif isinstance(root, yaml.MappingNode):
            yield from self._parse_named_objects(root)
        elif root is not None:
            for item in self._parse_sequence(root):
                yield from self._parse_object_record(item)

    def _parse_columns(self, node: Any) -> Iterator[PointRecord]:
        """Yield the points of a mapping from column names to lists, or of a single record."""
        columns = [value for _, value in node.value]
        if all(isinstance(column, yaml.ScalarNode) for column in columns):
            yield from self._parse_object_record(node)
            return
        are_lists = all(isinstance(column, yaml.SequenceNode) for column in columns)
        if not are_lists or len({len(column.value) for column in columns}) > 1:
            raise self._create_error(node, "expected the columns to be lists of one length")
        keys = [key for key, _ in node.value]
        for cells in zip(*(column.value for column in columns), strict=True):
            items = list(zip(keys, cells, strict=True))
            yield from self._parse_object_record(yaml.MappingNode("", items, cells[0].start_mark))

    def _parse_named_objects(self, node: Any) -> Iterator[PointRecord]:
        """Yield the points of a mapping from names to points, or from row numbers to records."""
        names = set()
        for key, points in self._get_items(node):
            if (name := self._parse_scalar(key)).casefold() in names:
                raise self._create_error(key, f"the object {name} is listed twice")
            names.add(name.casefold())
            if name.isdecimal() and self._get_keys(points).issuperset(POINT_COLUMNS):
                yield from self._parse_object_record(points)  # the key is a row number
            else:
                yield from self._parse_points(name, points)

    def _parse_object_record(self, node: Any) -> Iterator[PointRecord]:
        """Yield the points of a record with an object's name, and one point or a key "points"."""
        record = self._parse_record(node)
        name = self._parse_scalar(self._get_field(node, record, "object"))
        if "point" in record:
            yield from self._parse_points(name, record["point"])
        else:
            yield self._parse_point(name, node, record)

    def _parse_points(self, name: str, node: Any) -> Iterator[PointRecord]:
        """Yield the points of the object `name`, from any of the forms in the class's docstring."""
        if not node.value:
            raise self._create_error(node, f"the object {name} has no points")
        if not isinstance(node, yaml.MappingNode):
            for item in self._parse_sequence(node):
                if isinstance(item, yaml.SequenceNode) and len(item.value) == 2:
                    location, feature = item.value
                    yield name, self._parse_scalar(location), self._parse_scalar(feature), {}
                else:
                    yield self._parse_point(name, item, self._parse_record(item))
        elif self._get_keys(node).issuperset(POINT_COLUMNS[1:]):
            yield self._parse_point(name, node, self._parse_record(node))
        else:
            for location, feature in self._get_items(node):
                yield name, self._parse_scalar(location), self._parse_scalar(feature), {}

    def _parse_point(self, name: str, node: Any, record: dict[str, Any]) -> PointRecord:
        """Return the point in `record`, which is the result of `_parse_record` for `node`."""
        location = self._parse_scalar(self._get_field(node, record, "location"))
        feature = self._parse_scalar(self._get_field(node, record, "feature"))
        extras = {}
        for column in self._extra_columns:
            if (value := record.get(normalize_column_name(column))) is not None:
                extras[column] = parse_number(text := self._parse_scalar(value))
                if not math.isfinite(extras[column]):
                    raise self._create_error(value, f"{column} is {text!r}; expected a number")
        return name, location, feature, extras

    def _parse_sequence(self, node: Any) -> list[Any]:
        if not isinstance(node, yaml.SequenceNode):
            raise self._create_error(node, "expected a list or a mapping")
        return list(node.value)

    def _parse_record(self, node: Any) -> dict[str, Any]:
        """Return the value nodes of the mapping `node`, by normalized key."""
        if not isinstance(node, yaml.MappingNode):
            problem = "expected [location, feature], or a mapping with those keys"
            raise self._create_error(node, problem)
        record: dict[str, Any] = {}
        for key, value in self._get_items(node):
            text = self._parse_key(key)
            # Beside a key called "object", one called "name" is a further column.
            if text.casefold() != "name" or "object" not in record:
                record[normalize_column_name(text)] = value
        return record

    def _get_keys(self, node: Any) -> set[str]:
        """Return the normalized keys of a mapping. Any other node has none."""
        items = self._get_items(node) if isinstance(node, yaml.MappingNode) else []
        return {normalize_column_name(self._parse_key(key)) for key, _ in items}

    def _get_items(self, node: Any) -> list[tuple[Any, Any]]:
        """Return the key and value nodes of a mapping, with merge keys (<<) resolved."""
        try:
            _MergeResolver().flatten_mapping(node)
        except yaml.YAMLError, RecursionError:
            raise self._create_error(node, "expected << to merge other mappings") from None
        return list(node.value)

    def _get_field(self, node: Any, record: dict[str, Any], key: str) -> Any:
        """Return ``record[key]``, or raise `UserError` with the line of `node`."""
        if key not in record:
            raise self._create_error(node, f"the {key} is missing")
        return record[key]

    def _parse_key(self, node: Any) -> str:
        """Return the stripped text of a scalar node, which may be empty or null."""
        if not isinstance(node, yaml.ScalarNode):
            raise self._create_error(node, "expected a name or a number")
        return str(node.value).strip()

    def _parse_scalar(self, node: Any) -> str:
        """Return the stripped text of a scalar node. Raise `UserError` if it is a missing value."""
        text = self._parse_key(node)
        if node.tag.endswith(":null") or text in MISSING_LABELS:
            raise self._create_error(node, "a value is missing")
        return text

    def _create_error(self, node: Any, problem: str) -> UserError:
        return UserError(f"{self._path}, line {node.start_mark.line + 1}: {problem}.")
