"""Arbitrary attribute values as JSON data and arrays, without pickle."""

import collections
import dataclasses
import functools
import sys
import types
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from laminae._components.attributes import get_attributes, set_attributes
from laminae._jit.kernel import Array

type State = Mapping[str, Array]
"""What a component has learned, as named arrays."""

_COLLECTION_TYPES = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}


@runtime_checkable
class Stateful(Protocol):
    """An object that serializes itself, such as `Segments`."""

    def export(self) -> State: ...

    def restore(self, state: State) -> None: ...


def assign_array(target: Any, array: Array) -> Array:
    """Write into `target` if it fits, since views of it may exist. Otherwise return a copy."""
    if (
        isinstance(target, np.ndarray)
        and target.flags.writeable
        and (target.shape, target.dtype) == (array.shape, array.dtype)
    ):
        target[...] = array
        return target
    return array.copy()


def encode_value(value: Any, arrays: dict[str, Array]) -> Any:
    """Convert a value to JSON data, and move its arrays to `arrays`. Raises TypeError."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is np.ndarray or isinstance(value, np.generic):
        if value.dtype.hasobject:
            raise TypeError("object array")
        arrays[name := str(len(arrays))] = np.asarray(value)
        return ["scalar" if isinstance(value, np.generic) else "array", name]
    if type(value) in _COLLECTION_TYPES.values():
        return [type(value).__name__, [encode_value(item, arrays) for item in value]]
    if isinstance(value, dict):
        return [
            "dict",
            [[encode_value(key, arrays), encode_value(value[key], arrays)] for key in value],
        ]
    if isinstance(value, np.random.Generator):
        return ["generator", encode_value(value.bit_generator.state, arrays)]
    if isinstance(value, Stateful) and not hasattr(value, "parts"):
        return ["stateful", encode_value(dict(value.export()), arrays)]
    if callable(value) or hasattr(value, "parts"):
        raise TypeError("function or component")
    if isinstance(value, collections.deque):
        return ["deque", encode_value(list(value), arrays), value.maxlen]
    cls = type(value)
    return ["object", encode_value(get_attributes(value), arrays), cls.__module__, cls.__qualname__]


def decode_value(node: Any, initial_value: Any, arrays: State) -> Any:
    """Invert `encode_value`. An instance of a class is restored into `initial_value`.

    This imports no module and calls no constructor that the data names. So without a suitable
    `initial_value`, only a dataclass or a namespace is restored. Any other result differs from
    what was encoded, and `export_complete_state` refuses to save it.
    """
    if not isinstance(node, list):
        return node
    match node:
        case ["array", name]:
            return assign_array(initial_value, arrays[name])
        case ["scalar", name]:
            return arrays[name][()]
        case ["dict", pairs]:
            result = initial_value if isinstance(initial_value, dict) else {}
            keys = [decode_value(key, None, arrays) for key, _ in pairs]
            values = [
                decode_value(item, result.get(k), arrays)
                for k, (_, item) in zip(keys, pairs, strict=True)
            ]
            result.clear()
            for key, value in zip(keys, values, strict=True):
                result[key] = value
            return result
        case ["generator", content]:
            generator_state = decode_value(content, None, arrays)
            if not isinstance(initial_value, np.random.Generator):
                initial_value = np.random.default_rng()
            if (
                initial_value.bit_generator.state["bit_generator"]
                == generator_state["bit_generator"]
            ):
                initial_value.bit_generator.state = generator_state
        case ["stateful", content]:
            if isinstance(initial_value, Stateful):
                initial_value.restore(decode_value(content, None, arrays))
        case ["deque", content, max_length]:
            return collections.deque(decode_value(content, None, arrays), max_length)
        case ["object", content, module_name, class_name]:
            if type(initial_value).__qualname__ != class_name:
                initial_value = _create_record(module_name, class_name)
            if initial_value is not None:
                attributes = decode_value(content, get_attributes(initial_value), arrays)
                set_attributes(initial_value, attributes)
        case [type_name, items]:
            initial_items = list(initial_value) if isinstance(initial_value, list | tuple) else []
            initial_items += [None] * (len(items) - len(initial_items))
            decoded = (decode_value(item, initial_items[i], arrays) for i, item in enumerate(items))
            return _COLLECTION_TYPES[type_name](decoded)
    return initial_value


def _create_record(module_name: str, class_name: str) -> Any:
    """Return an empty namespace, or an empty instance of an imported dataclass, or else None."""
    cls: Any = functools.reduce(
        lambda owner, name: getattr(owner, "__dict__", {}).get(name),
        class_name.split("."),
        sys.modules.get(module_name),
    )
    if cls is types.SimpleNamespace:
        return cls()
    is_dataclass = isinstance(cls, type) and dataclasses.is_dataclass(cls)
    return object.__new__(cls) if is_dataclass and not hasattr(cls, "__del__") else None
