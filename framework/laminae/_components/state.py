"""Serialization of trained state: from a tree of components to named arrays, and back.

A component's state is what `export` returns, stored under ``PATH:state/``. Any other attribute
that differs from a new instance's is stored under ``PATH:undeclared/``, so that an incomplete
`learned` loses nothing. docs/formats.md describes both.
"""

import collections
import json
import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from laminae._components.attributes import get_attributes
from laminae._components.errors import UserError
from laminae._components.value_encoding import State as State
from laminae._components.value_encoding import Stateful as Stateful
from laminae._components.value_encoding import assign_array, decode_value, encode_value
from laminae._jit.kernel import Array
lazy from laminae._components.object_graph import copy_graph, find_different_attributes

if TYPE_CHECKING:
    from laminae._components.component import Component

_MANIFEST = "manifest"


def add_prefix(prefix: str, state: State) -> State:
    """Return `state` with ``prefix/`` before each name."""
    return {f"{prefix}/{name}": array for name, array in state.items()}


def select_prefix(prefix: str, state: State) -> State:
    """Return the arrays whose names start with ``prefix/``, under the rest of their names."""
    start = f"{prefix}/"
    return {name.removeprefix(start): state[name] for name in state if name.startswith(start)}


def find_stateful(value: Any) -> list[Stateful]:
    """Return the `Stateful` objects in a value, however its lists nest."""
    if isinstance(value, list | tuple):
        return [stateful for item in value for stateful in find_stateful(item)]
    return [value] if isinstance(value, Stateful) else []


def serialize_value(name: str, value: Any) -> State:
    """Convert the `learned` attribute `name` to arrays."""
    if isinstance(value, Stateful):
        return add_prefix(name, value.export())
    if isinstance(value, list | tuple):
        state: dict[str, Array] = {}
        for index, item in enumerate(value):
            state |= serialize_value(f"{name}.{index}", item)
        return state or {f"{name}.empty": np.empty(0)}
    return {name: np.array(value)}


def deserialize_value(name: str, initial_value: Any, state: State) -> Any:
    """Invert `serialize_value`. `initial_value` is the attribute of a new instance."""
    if isinstance(initial_value, Stateful):
        initial_value.restore(select_prefix(name, state))
        return initial_value
    if name not in state:
        return _deserialize_list(name, initial_value, state)
    array = state[name]
    if not isinstance(initial_value, np.ndarray) or initial_value.size == 0:
        return array.copy() if array.ndim else array.item()
    if initial_value.shape != array.shape:
        raise UserError(
            f"{name} has shape {array.shape}; expected {initial_value.shape}. An array that "
            "changes shape in training starts empty."
        )
    return assign_array(initial_value, array)


def _deserialize_list(name: str, initial_value: Any, state: State) -> Any:
    """Restore a list, which training may have resized, or put where there was none."""
    item_states: dict[int, dict[str, Array]] = collections.defaultdict(dict)
    for array_name, array in state.items():
        if match := re.match(rf"{re.escape(name)}\.(\d+)", array_name):
            item_states[int(match[1])][array_name] = array
    is_list = isinstance(initial_value, list | tuple)
    if not (item_states or is_list or f"{name}.empty" in state):
        if select_prefix(name, state):
            raise UserError(f"{name} holds Segments that training created. Create them in setup.")
        raise UserError(f"{name} is not among the stored arrays.")
    initial_items, length = list(initial_value) if is_list else [], len(item_states)
    if find_stateful(initial_items[length:]):
        raise UserError(f"{name} has {length} stored items; expected {len(initial_items)}.")
    initial_items += [None] * (length - len(initial_items))
    items = [
        deserialize_value(f"{name}.{index}", initial_items[index], item_states[index])
        for index in range(length)
    ]
    return tuple(items) if isinstance(initial_value, tuple) else items


def export_state(component: Component[Any]) -> State:
    """Return what `export` gives for a component and each of its parts."""
    state: dict[str, Array] = {}
    for path, part in component.iter_parts():
        state |= add_prefix(f"{path}state", part.export())
    return state


def restore_state(component: Component[Any], state: State) -> None:
    """Load the result of `export_state` or `export_complete_state` into a new component."""
    for path, part in component.iter_parts():
        part.restore(select_prefix(f"{path}state", state))
        if arrays := select_prefix(f"{path}undeclared", state):
            for name, node in json.loads(str(arrays[_MANIFEST])).items():
                setattr(part, name, decode_value(node, get_attributes(part).get(name), arrays))
    component.reset((0,))  # episode state may be sized by what was learned


def export_complete_state(
    component: Component[Any], create_instance: Callable[[], Component[Any]]
) -> State:
    """Return arrays from which `restore_state` is verified to reproduce `component`.

    Args:
        component: The trained component.
        create_instance: Builds a new component with the same specs, seed and arguments.

    Raises:
        UserError: An attribute that training changed cannot be stored or restored.
    """
    state = dict(export_state(component))
    for name, array in state.items():
        if not isinstance(array, np.ndarray | np.generic) or array.dtype.hasobject:
            raise UserError(
                f"The attribute {name.rpartition('state/')[2]} is not an array, a number, Segments "
                "or a list of these. Remove it from `learned`, or override export and restore."
            )
    originals, expected = dict(component.iter_parts()), copy_after_reset(component)
    differences = _find_unrestored_attributes(expected, create_instance(), state)
    if not differences:
        return state

    untrained = dict(create_instance().iter_parts())
    for path, names in differences.items():
        state |= add_prefix(f"{path}undeclared", _encode_attributes(originals[path], names))
    restored = create_instance()
    for path, names in _find_unrestored_attributes(expected, restored, state).items():
        # A custom `restore` may rebuild an attribute in an equivalent but different form.
        part = dict(restored.iter_parts())[path]
        rebuilt = find_different_attributes(part, untrained[path])
        has_custom_restore = "restore" in _get_overridden_methods(type(part))
        lost = [name for name in names if not (has_custom_restore and name in rebuilt)]
        if lost:
            value_type = type(get_attributes(originals[path]).get(lost[0])).__name__
            raise UserError(
                f"The attribute {lost[0]} of {part.label} differs from a new instance's, and its "
                f"value, of type {value_type}, cannot be stored. Override export and restore, "
                "or clear it in forget if it is a cache."
            )
    return state


def _get_overridden_methods(cls: type) -> frozenset[str]:
    """Return which of `export` and `restore` a class below `Component` defines."""
    return frozenset(
        name
        for name in ("export", "restore")
        if sum(name in vars(base) for base in cls.__mro__) > 1
    )


def copy_after_reset(component: Component[Any]) -> Component[Any]:
    """Return a copy without episode state. It shares the `learned` values, which may be large."""
    parts = [part for _, part in component.iter_parts()]
    learned_values = [getattr(part, name) for part in parts for name in part.learned]
    replacements = {id(value): value for value in learned_values + find_stateful(learned_values)}
    duplicate = copy_graph(component, replacements, share_uncopyable=True)
    duplicate.reset((0,))
    return duplicate


def _find_unrestored_attributes(
    expected: Component[Any], instance: Component[Any], state: State
) -> dict[str, list[str]]:
    """Restore `state` into `instance`, and list by path the attributes that still differ."""
    restore_state(instance, state)
    parts, differences = dict(instance.iter_parts()), {}
    for path, part in expected.iter_parts():
        if path not in parts:
            raise UserError(
                f"The part {path.rstrip(':')} was built in training. Build it in setup."
            )
        declared = () if _get_overridden_methods(type(part)) else part.learned
        declared = tuple(name for name in declared if not _has_metadata(getattr(part, name)))
        if names := find_different_attributes(part, parts[path], ignored=declared):
            differences[path] = names
    return differences


def _has_metadata(value: Any) -> bool:
    """Return whether a `learned` value has a mask or pandas labels, which an array would lose."""
    if isinstance(value, list | tuple):
        return any(map(_has_metadata, value))
    return isinstance(value, np.ma.MaskedArray) or hasattr(value, "iloc")


def _encode_attributes(component: Component[Any], names: Collection[str]) -> State:
    """Store those of the named attributes that have a supported type."""
    arrays: dict[str, Array] = {}
    manifest = {}
    for name in names:
        candidate_arrays = dict(arrays)
        try:
            manifest[name] = encode_value(getattr(component, name), candidate_arrays)
        except AttributeError, TypeError, RecursionError:
            continue  # the caller's verification reports it
        arrays = candidate_arrays
    return {**arrays, _MANIFEST: np.array(json.dumps(manifest))}
