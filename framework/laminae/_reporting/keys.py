"""The config keys of result rows: which were swept, which depend on others, and what they set."""

from collections.abc import Collection, Hashable, Sequence

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from laminae._interfaces.fault import Fault
from laminae._interfaces.rows import Row, to_hashable
from laminae._interfaces.world import World
from laminae._registry.registry import get_registry
from laminae._reporting.markers import CONDITION
from laminae._reporting.statistics import is_finite_number

_ABSENT = object()


def get_column(rows: Sequence[Row], key: str) -> list[Hashable]:
    """Return the value of `key` in each row, with a sentinel where the row lacks the key."""
    values = [row.get(key, _ABSENT) for row in rows]
    is_hashable = all(issubclass(cls, Hashable) for cls in set(map(type, values)))
    return values if is_hashable else list(map(to_hashable, values))


def count_settings(rows: Sequence[Row], keys: Sequence[str]) -> int:
    """Return the number of distinct combinations of the values of `keys` in `rows`."""
    return len(set(zip(*(get_column(rows, key) for key in keys), strict=True))) or 1


def is_determined_by(rows: Sequence[Row], key: str, other_keys: Sequence[str]) -> bool:
    """Return whether rows that agree on `other_keys` always agree on `key`."""
    return count_settings(rows, [*other_keys, key]) == count_settings(rows, other_keys)


def is_numeric_key(rows: Sequence[Row], key: str) -> bool:
    """Return whether `key` is a finite number in every row that has it."""
    return all(is_finite_number(row[key]) for row in rows if key in row)


def find_owner_key(key: str, keys: Collection[str]) -> str | None:
    """Return the longest dotted prefix of `key` that is in `keys`: the slot that owns it."""
    while key := key.rpartition(".")[0]:
        if key in keys:
            return key
    return None


def find_swept_keys(rows: Sequence[Row], keys: Sequence[str]) -> list[str]:
    """Return those of `keys`, but the seed, that the command varied in `rows`.

    A field is not swept if it varies only because the options of its slot lack it, or have
    different defaults for it. Rows that agree on the swept keys differ only in their seed.
    """
    swept_keys, unresolved_keys = [], []
    for key in keys:
        values = [row.get(key, _ABSENT) for row in rows]
        if key == "seed" or values.count(values[0]) == len(values):
            continue
        if len(set(get_column(rows, key)) - {_ABSENT}) == 1 or _has_only_defaults(rows, key):
            unresolved_keys.append(key)
        else:
            swept_keys.append(key)
    for key in unresolved_keys:
        if not is_determined_by(rows, key, swept_keys):
            swept_keys.append(key)
    return [key for key in keys if key in swept_keys]


def drop_dependent_keys(
    rows: Sequence[Row], keys: Sequence[str], kept_keys: Sequence[str] = ()
) -> list[str]:
    """Return `keys` without those that add no dimension to the sweep in `rows`.

    Those are the keys that are constant, that their own slot's option determines, or that always
    change together with one of `kept_keys` or with an earlier key.
    """
    partitions = {_get_partition(rows, key) for key in kept_keys} | {(0,) * len(rows)}
    independent_keys = []
    for key in keys:
        owner_key = find_owner_key(key, [*keys, *kept_keys])
        if owner_key is not None and is_determined_by(rows, key, [owner_key]):
            continue
        if (partition := _get_partition(rows, key)) not in partitions:
            partitions.add(partition)
            independent_keys.append(key)
    return independent_keys


def _get_partition(rows: Sequence[Row], key: str) -> tuple[int, ...]:
    """Number the distinct values of `key` in order of appearance, and return each row's number."""
    numbers: dict[Hashable, int] = {}
    return tuple(numbers.setdefault(value, len(numbers)) for value in get_column(rows, key))


def is_condition_key(rows: Sequence[Row], key: str) -> bool:
    """Return whether `key` sets the problem, and not the model.

    It does if it sets a world or a fault, or a field that is marked `CONDITION` in any of `rows`.
    """
    slot_kinds = get_registry().get_slot_kinds()
    if any(slot_kinds.get(name, set()) & {World.kind, Fault.kind} for name in key.split(".")):
        return True
    rows = [row for row in rows if key in row]
    if not rows or (owner_key := find_owner_key(key, rows[0])) is None:
        return False
    option_rows = dict(zip(get_column(rows, owner_key), rows, strict=True)).values()
    fields = (find_field(row, key) for row in option_rows)
    return any(field is not None and CONDITION in field.metadata for field in fields)


def find_field(row: Row, key: str) -> FieldInfo | None:
    """Return the config field behind `key`, or None if no installed component has it."""
    if (owner_key := find_owner_key(key, row)) is None or not isinstance(row[owner_key], str):
        return None
    registry = get_registry()
    slot_kinds = registry.get_slot_kinds()
    # In `selector.1` and `fault.false_positive`, the slot's name is not the last part.
    for slot_name in reversed(owner_key.split(".")):
        for kind in sorted(slot_kinds.get(slot_name, ())):
            if entry := registry.options(kind).get(row[owner_key]):
                fields: dict[str, FieldInfo] = entry.cls.config_type.model_fields
                return fields.get(key.removeprefix(f"{owner_key}."))
    return None


def _has_only_defaults(rows: Sequence[Row], key: str) -> bool:
    """Return whether `key` is a field that has its option's default in every row that has it."""
    rows = [row for row in rows if key in row]
    if (owner_key := find_owner_key(key, rows[0])) is None:
        return False
    if not is_determined_by(rows, key, [owner_key]):
        return False
    for row in dict(zip(get_column(rows, owner_key), rows, strict=True)).values():
        field = find_field(row, key)
        if field is not None:
            default = field.get_default(call_default_factory=True, validated_data={})
            if to_jsonable_python(default, serialize_unknown=True) != row[key]:
                return False
    return True
