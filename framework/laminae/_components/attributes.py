"""Access to all instance attributes of an object, wherever its class stores them."""

from collections.abc import Mapping
from typing import Any


def is_jitclass_instance(value: object) -> bool:
    """Return whether `value` is an instance of a Numba jitclass, which has no `__dict__`."""
    return hasattr(getattr(type(value), "_numba_type_", None), "struct")


def get_attributes(value: Any) -> dict[str, Any]:
    """Return a new dict of the attributes in `__dict__`, in `__slots__` or in a jitclass."""
    if is_jitclass_instance(value):
        return {name: getattr(value, name) for name in value._numba_type_.struct}
    state: Any = object.__getstate__(value)  # None, a dict, or (None or a dict, slot values)
    instance_dict, slot_values = state if isinstance(state, tuple) else (state, {})
    return {**(instance_dict or {}), **slot_values}


def set_attributes(value: object, attributes: Mapping[str, Any]) -> None:
    """Invert `get_attributes`. This bypasses `__setattr__`, so it suits frozen classes too."""
    for name, item in attributes.items():
        object.__setattr__(value, name, item)
