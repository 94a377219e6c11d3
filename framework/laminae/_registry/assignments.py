"""Assignments: single changes to a config, from a file, an override or a Python call."""

import copy
import dataclasses
import enum
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from laminae._components.config import MISSING
from laminae._components.errors import UserError

type Address = tuple[str, ...]
"""A dotted key, split into its parts."""


class Operation(enum.Enum):
    """What an assignment does to the value at its address."""

    MERGE = enum.auto()  # merges a dict into a dict, and replaces anything else
    REPLACE = enum.auto()
    EXTEND = enum.auto()
    DELETE = enum.auto()  # only if the current value matches, unless the given one is None


@dataclass(frozen=True, eq=False)
class Assignment:
    """A value for one address.

    Attributes:
        address: The whole address, as the user wrote it.
        value: Plain data.
        operation: What to do with the value.
        is_override: Whether it comes from an override, and not from a config file.
        position: How many parts of the address have been matched with slots.
        specificity: Assignments with a higher one take precedence.
    """

    address: Address
    value: Any
    operation: Operation = Operation.MERGE
    is_override: bool = False
    position: int = 0
    specificity: int = 0

    @property
    def head(self) -> str | None:
        """The next part of the address to be matched, if there is one."""
        return self.address[self.position] if self.position < len(self.address) else None

    def replaces(self, other: Assignment) -> bool:
        """Return whether this sets the same field as `other`, entirely, through a longer path."""
        return (
            self.specificity > other.specificity
            and self.address[self.position :] == other.address[other.position :]
            and self.operation is Operation.MERGE
            and not isinstance(self.value, Mapping)
        )

    def advance(self, specificity: int = 1) -> Iterator[Assignment]:
        """Yield this assignment with `head` consumed, or one for each entry of a slot's dict."""
        position, total = self.position + 1, self.specificity + specificity
        if position == len(self.address) and isinstance(self.value, Mapping):
            for name, value in self.value.items():
                address = (*self.address, *str(name).split("."))
                yield Assignment(address, value, self.operation, self.is_override, position, total)
        else:
            yield dataclasses.replace(self, position=position, specificity=total)


def iter_unapplied(address: Address, value: Any, applied: Collection[Address]) -> Iterator[Address]:
    """Yield the addresses in an assignment, or in the dict that it assigns, that had no effect."""
    if address in applied:
        return
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from iter_unapplied((*address, *str(name).split(".")), item, applied)
    else:
        yield address


class ValueEditor:
    """Applies assignments to a dict of plain data, as Hydra applies overrides.

    Args:
        defaults: The initial values. They are not modified.
        get_discriminators: Returns the tag fields of the unions in a top-level value.

    Attributes:
        values: The current values.
    """

    def __init__(
        self,
        defaults: Mapping[str, Any],
        get_discriminators: Callable[[str], Collection[str]] = lambda name: (),
    ) -> None:
        self.values, self._defaults = dict(defaults), defaults
        self._get_discriminators = get_discriminators
        self._overridden: set[Address] = set()

    def apply(self, assignment: Assignment) -> None:
        """Apply the unmatched rest of an assignment's address.

        Raises:
            UserError: The address or the operation does not fit the current value.
        """
        path = assignment.address[assignment.position :]
        if isinstance(self.values.get(path[0]), list | dict):
            self.values[path[0]] = copy.deepcopy(self.values[path[0]])
        try:
            self._apply(path, assignment)
        except UserError as error:
            raise UserError(f"{'.'.join(assignment.address)}: {error}") from None

    def _apply(self, path: Address, assignment: Assignment) -> None:
        """Delete, extend, replace or merge the value at `path`, as `assignment` specifies."""
        container: Any = self.values
        for part in path[:-1]:
            key = _convert_key(container, part)
            if _get_item(container, key) in (None, MISSING):
                container[key] = {}
            container = container[key]
        key = _convert_key(container, path[-1])
        current, value = _get_item(container, key), assignment.value
        match assignment.operation:
            case Operation.DELETE:
                if value is not None and value != current:
                    raise UserError(f"cannot delete the value {value}; it is {current}.")
                if len(path) == 1:
                    container[key] = self._defaults.get(path[0], MISSING)
                elif isinstance(container, dict) and key not in container:
                    raise UserError("there is no such key to delete.")
                else:
                    del container[key]
            case Operation.EXTEND:
                if not isinstance(current, list):
                    raise UserError(f"extend_list needs a list, and the value is {current}.")
                container[key] = [*current, *value]
            case Operation.REPLACE:
                container[key] = value
            case Operation.MERGE:
                self._merge(container, key, value, path, assignment.is_override)

    def _merge(
        self, container: Any, key: Any, value: Any, path: Address, is_override: bool
    ) -> None:
        """Merge `value` into ``container[key]``. A new union tag drops the old member's fields."""
        current = _get_item(container, key)
        if isinstance(value, Mapping) and isinstance(current, dict):
            tags = self._get_discriminators(path[0])
            for name in sorted(value, key=lambda name: name not in tags):  # the tag first
                item_key = _convert_key(current, str(name)) if str(name) in current else name
                self._merge(current, item_key, value[name], (*path, str(name)), is_override)
            return
        if len(path) > 1 and value != current and key in self._get_discriminators(path[0]):
            # Another member of the union has other fields and defaults.
            for name in list(container):
                if (*path[:-1], name) not in self._overridden:
                    del container[name]
        container[key] = value
        if is_override:
            self._overridden.add(path)


def _convert_key(container: Any, part: str) -> str | int:
    """Return the key or index in `container` that one part of an address stands for."""
    if isinstance(container, dict):
        return next((key for key in container if str(key) == part), part)
    if not isinstance(container, list):
        raise UserError(f"the value {container} has no item {part}.")
    if not part.removeprefix("-").isdecimal() or not -len(container) <= int(part) < len(container):
        raise UserError(f"the index {part} is invalid for the list {container}.")
    return int(part)


def _get_item(container: Any, key: str | int) -> Any:
    return container.get(key) if isinstance(container, dict) else container[key]
