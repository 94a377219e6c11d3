"""Overrides in Hydra's grammar, each parsed as one axis of a grid."""

import functools
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    ChoiceSweep,
    Glob,
    IntervalSweep,
    Override,
    Quote,
    QuotedString,
    RangeSweep,
)
from hydra.errors import HydraException

from laminae._components.errors import UserError
from laminae._registry.assignments import Address, Assignment, Operation

_KEY_PATTERN = re.compile(r"[+~]{0,2}[\w$@./\[\]-]+", re.ASCII)


def split_key(key: str) -> Address:
    """Split a key such as ``layer.hidden[0]`` into its parts."""
    return tuple(re.findall(r"[^.\[\]]+", key))


@dataclass(frozen=True, eq=False)
class Axis:
    """One override: a key, and the value or values that it takes.

    Attributes:
        override: Hydra's parse of it.
        is_group: Whether it chooses an option of a config group, so that Hydra must compose it.
    """

    override: Override
    is_group: bool

    @functools.cached_property
    def key(self) -> str:
        """The key or group, without a + or ~ prefix."""
        return self.override.get_key_element().lstrip("+~")

    @functools.cached_property
    def address(self) -> Address:
        """The parts of the key, or of the package in ``group@package``."""
        return split_key(self.key.rpartition("@")[2])

    @property
    def root(self) -> str:
        """The top-level key that it lies under."""
        return self.address[0] if self.address else ""

    @property
    def line(self) -> str:
        """The override in a form that Hydra parses."""
        return str(self.override.input_line)

    @property
    def swept(self) -> bool:
        """Whether this axis's override is a sweep."""
        return self.override.is_sweep_override()

    @property
    def has_mapping(self) -> bool:
        """Whether any of its values is a dict, which is merged and does not replace."""
        return any(isinstance(value, dict) for value in _get_listed_values(self.override))

    @functools.cached_property
    def size(self) -> int:
        """The number of values. A range is not expanded to count them."""
        sweep = self.override.value()
        if not isinstance(sweep, RangeSweep):
            return len(self.values)
        start, stop, step = (Decimal(str(end)) for end in (sweep.start, sweep.stop, sweep.step))
        if not step or not all(number.is_finite() for number in (start, stop, step)):
            raise UserError(f"{self.line} is an infinite range.")
        return max(0, math.ceil((stop - start) / step))

    @functools.cached_property
    def values(self) -> list[Any]:
        """Each value, as plain data."""
        if not self.swept:
            return [self.override.value()]
        if isinstance(self.override.value(), IntervalSweep):
            raise UserError(f"{self.line} needs hydra/sweeper=optuna. For a grid, use range().")
        try:
            return [_unquote(value) for value in self.override.sweep_iterator()]
        except (HydraException, OSError) as error:
            raise UserError(f"{self.line}: {error}") from None

    def format_override(self, value: Any) -> str:
        """Return the override that sets this key to one of its values."""
        if not self.swept:
            return self.line
        return f"{self.override.get_key_element()}={format_value(value, quote=not self.is_group)}"

    @functools.cached_property
    def choices(self) -> list[str]:
        """For each of `values`, the override that sets it."""
        return list(map(self.format_override, self.values))

    def create_assignment(self, index: int) -> Assignment:
        """Return the assignment of the value at `index`."""
        operation = Operation.MERGE
        if self.override.is_delete():
            operation = Operation.DELETE
        elif self.override.is_list_extend():
            operation = Operation.EXTEND
        return Assignment(self.address, self.values[index], operation, is_override=True)


def merge_axes(axes: Iterable[Axis]) -> list[Axis]:
    """Drop each axis that a later one with the same key replaces, as in Hydra.

    A dict, an `extend_list` or a conditional deletion acts on the earlier value, so both stay.
    """
    merged: list[Axis] = []
    for axis in axes:
        override = axis.override
        is_conditional = override.is_delete() and override.value() is not None
        if not (axis.has_mapping or override.is_list_extend() or is_conditional):
            merged = [
                earlier for earlier in merged if earlier.key != axis.key or earlier.has_mapping
            ]
        merged.append(axis)
    return merged


def _get_listed_values(override: Override) -> list[Any]:
    """Return the values that an override lists. A range or a glob is not expanded."""
    value = override.value()
    return list(value.list) if isinstance(value, ChoiceSweep) else [value]


def _unquote(value: Any) -> Any:
    if isinstance(value, list):
        return [_unquote(item) for item in value]
    if isinstance(value, dict):
        return {key: _unquote(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def quote_value(text: object) -> str:
    """Return `text` as the value of an override, whatever characters it holds."""
    return QuotedString(str(text), Quote.single).with_quotes()


def format_value(value: Any, *, quote: bool = True) -> str:
    """Write plain data in the override grammar. Without `quote`, strings are parsed again."""
    if isinstance(value, list):
        return f"[{','.join(format_value(item, quote=quote) for item in value)}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{format_value(item)}' for key, item in value.items())}}}"
    if value is None:
        return "null"
    return quote_value(value) if quote and isinstance(value, str) else str(value)


def format_grid(grid: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Return the overrides for a YAML mapping from keys to lists of values, or to sweep text."""
    lines = []
    for key, values in grid.items():
        if isinstance(values, dict):
            lines += format_grid(values, f"{prefix}{key}.")
        elif isinstance(values, list):
            lines.append(f"{prefix}{key}=choice({','.join(map(format_value, values))})")
        else:
            lines.append(f"{prefix}{key}={format_value(values, quote=False)}")
    return lines


class Grammar:
    """Parses overrides, given which keys are groups, slots and paths.

    Args:
        loader: Lists Hydra's config groups and their options.
        slot_names: The name of every slot.
        path_fields: The (slot name, field) of every field that holds a path. A top-level key has
            the slot name "".
    """

    def __init__(
        self,
        loader: ConfigLoader,
        slot_names: Collection[str],
        path_fields: Collection[tuple[str, str]],
    ) -> None:
        self._loader, self._parser = loader, OverridesParser.create(loader)
        self._groups = set(loader.list_groups(""))
        self._slot_names, self._path_fields = slot_names, path_fields

    def read(self, lines: Iterable[str], *, multirun: bool = True) -> list[Axis]:
        """Parse overrides.

        Args:
            lines: The overrides, in order.
            multirun: Whether a comma in a path separates values.

        Returns:
            Their axes, without those that a later one replaces.

        Raises:
            UserError: An override is malformed, or sweeps one of Hydra's own settings.
        """
        axes = [self._parse(line, multirun) for line in lines]
        for axis in axes:
            if axis.swept and axis.override.is_hydra_override():
                raise UserError(f"{axis.line}: Hydra's own settings cannot be swept.")
        return merge_axes(axes)

    def _parse(self, line: str, multirun: bool) -> Axis:
        """Parse one override. A value that Hydra's grammar refuses is retried as quoted text."""
        key, equals, text = line.partition("=")
        if not _KEY_PATTERN.fullmatch(key) or not (equals or key.startswith("~")):
            raise UserError(f"Cannot read {line!r}. An override looks like key=value.")
        bare_key = key.lstrip("+")
        if bare_key == "experiment" or bare_key in self._slot_names:
            key = bare_key  # it is always in the defaults list, where Hydra would refuse a +
        if self._is_path(bare_key) and text[:1] not in "'\"" and text != "null":
            text = _quote_paths(text, is_sweepable=multirun and bare_key != "output")
        try:
            [override] = self._parser.parse_overrides([f"{key}{equals}{text}"])
        except HydraException as error:
            if re.match(r"\w+\(.*|[\[{'\"].*", text) or not equals:
                reason = str(error).splitlines()[1:-1][-1].strip(" ^") or "check its characters"
                raise UserError(f"Cannot read {line!r}: {reason}") from None
            parts = text.split(",") if multirun else [text]
            return self._parse(f"{key}={','.join(map(quote_value, parts))}", multirun)

        group, values = override.key_or_group, _get_listed_values(override)
        is_group = "/" in key or group in self._groups
        if not is_group and isinstance(glob := override.value(), Glob):
            return self._expand_nested_glob(key, glob)
        # Hydra would merge the options in a list. A slot gives each a config of its own.
        value_types = dict | list if group in self._slot_names else dict
        return Axis(override, is_group and not any(isinstance(v, value_types) for v in values))

    def _is_path(self, key: str) -> bool:
        """Return whether `key` addresses a field that holds a file system path."""
        *owners, field = split_key(key) or ("",)
        return any((owner, field) in self._path_fields for owner in owners or ("",))

    def _expand_nested_glob(self, key: str, glob: Glob) -> Axis:
        """Expand ``teacher.rule=glob(*)``, for which Hydra knows no group."""
        slot_names = [part for part in split_key(key.lstrip("+")) if part in self._slot_names]
        options = glob.filter(self._loader.get_group_options(slot_names[-1])) if slot_names else []
        if not options:
            raise UserError(f"{key}: the glob matches no option.")
        return self._parse(f"{key}=choice({','.join(options)})", True)


def _quote_paths(text: str, *, is_sweepable: bool) -> str:
    """Quote a path, or each path of a sweep, so that any character in it is taken literally."""
    if is_sweepable and re.fullmatch(r"(choice|sort|shuffle)\(.*\)", text):
        return text
    paths = text.split(",") if is_sweepable and "${" not in text else [text]
    return ",".join(map(quote_value, paths))
