"""Copying and comparing everything that a component references, whatever it declares."""

import copy
import enum
import functools
import io
import pickle
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from laminae._components.attributes import get_attributes, is_jitclass_instance, set_attributes
from laminae._components.component import Component
from laminae._components.seeds import Seed
from laminae._components.state import Stateful
from laminae._jit.kernel import Array

_SCALAR_TYPES = frozenset({types.NoneType, bool, int, float, complex, str, bytes})
_VALUE_TYPES = _SCALAR_TYPES | {Seed}  # immutable, and compared by ==
# These hold the structure of the job, and nothing that a component computes.
_FRAMEWORK_ATTRIBUTES = frozenset({"config", "context", "parts"})
# Objects of these modules' types that cannot be pickled are resources, and hold no trained state.
_RESOURCE_MODULES = frozenset({"_io", "_queue", "_thread", "_contextvars", "weakref"})
_ABSENT = object()


class UncopyableError(Exception):
    """An object cannot be copied so that the copy is independent of the original."""


def copy_graph[T](root: T, replacements: Mapping[int, Any], *, share_uncopyable: bool = False) -> T:
    """Copy an object and everything that it references.

    Unlike `copy.deepcopy`, this keeps an array a view of its base, and does not silently share a
    closure that refers to the original. Read-only arrays are shared.

    Args:
        root: The object to copy.
        replacements: By the id of an object in the graph, what to put in its place.
        share_uncopyable: Whether closures, locks and open files are shared, and not refused.

    Raises:
        UncopyableError: The graph holds such an object.
    """
    buffer = io.BytesIO()
    pickler = _GraphPickler(buffer, replacements, share_uncopyable)
    try:
        pickler.dump(root)
        memo = {**pickler.shared, **replacements}
        external_objects = [copy.deepcopy(item, memo) for item in pickler.external_objects]
    except (TypeError, pickle.PicklingError, RecursionError) as error:
        raise UncopyableError(str(error)) from error
    if not share_uncopyable and not pickler.component_ids.isdisjoint(memo):
        raise UncopyableError("an object with its own __deepcopy__ refers to a component")
    result: T = ExternalObjectUnpickler(buffer.getvalue(), external_objects).load()
    return result


def _get_external_object(index: int) -> Any:
    """Stand for an object that is not in the pickle. `ExternalObjectUnpickler` substitutes this."""
    raise NotImplementedError


def _create_view(base: Array, layout: tuple[Any, ...], is_writeable: bool) -> Array:
    """Rebuild a view of `base` from its `layout`: shape, dtype, byte offset and strides."""
    shape, dtype, offset, strides = layout
    view: Array = np.ndarray(shape, dtype, base, offset, strides)
    view.flags.writeable = is_writeable
    return view


def _has_custom_getstate(cls: Any) -> bool:
    """Return whether a plain class defines `__getstate__`, which may omit trained attributes."""
    return (
        cls.__getstate__ is not object.__getstate__
        and not hasattr(cls, "__deepcopy__")
        and all(getattr(cls, name) is getattr(object, name) for name in _PICKLING_METHODS)
    )


_PICKLING_METHODS = ("__new__", "__reduce__", "__reduce_ex__")
_RECONSTRUCTORS = (_get_external_object, _create_view, set_attributes)


def _reduce_to_attributes(value: object) -> tuple[Any, ...]:
    """Pickle every attribute, even if the class's own copy methods would omit some."""
    return object.__new__, (type(value),), get_attributes(value), None, None, set_attributes


class ExternalObjectPickler(pickle.Pickler):
    """A pickler whose subclass can keep objects out of the pickle, in `external_objects`."""

    def __init__(
        self, file: io.BytesIO, buffer_callback: Callable[[pickle.PickleBuffer], None] | None = None
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL, buffer_callback=buffer_callback)
        self.external_objects: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) is types.FunctionType and value in _RECONSTRUCTORS:
            return NotImplemented
        return self.reduce_object(value)

    def reduce_object(self, value: Any) -> Any:
        """Return how to pickle `value`, in the format of `reducer_override`."""
        raise NotImplementedError

    def externalize(self, value: Any) -> tuple[Any, ...]:
        """Add `value` to `external_objects`, and return the reduction that refers to it."""
        self.external_objects.append(value)
        return _get_external_object, (len(self.external_objects) - 1,)


class _GraphPickler(ExternalObjectPickler):
    """Pickles the structure of a graph. Objects that are shared or copy themselves stay outside."""

    def __init__(
        self, file: io.BytesIO, replacements: Mapping[int, Any], share_uncopyable: bool
    ) -> None:
        super().__init__(file)
        self._replacements, self._share_uncopyable = replacements, share_uncopyable
        self.shared: dict[int, Any] = {}
        self.component_ids: set[int] = set()

    def reduce_object(self, value: Any) -> Any:
        if id(value) in self._replacements:
            return self.externalize(value)
        if isinstance(value, Component):
            self.component_ids.add(id(value))
            return _reduce_to_attributes(value)
        if type(value) is np.ndarray:
            return self._reduce_array(value)
        if isinstance(value, type | types.ModuleType | enum.Enum):
            return self._share_object(value)
        if isinstance(value, types.FunctionType) or hasattr(value, "__wrapped__"):
            if not (self._share_uncopyable or _is_self_contained(value)):
                raise UncopyableError(f"{value!r} is a closure")
            return self._share_object(value)
        if isinstance(value, types.MethodType):
            return types.MethodType, (value.__func__, value.__self__)
        if hasattr(type(value), "__deepcopy__"):
            return self.externalize(value)
        if _has_custom_getstate(type(value)):
            return _reduce_to_attributes(value)
        if self._share_uncopyable and reduce_value(value) is None:
            return self._share_object(value)
        return NotImplemented

    def _reduce_array(self, array: Array) -> tuple[Any, ...]:
        """Return the pickle reduction of `array`: shared, external, or a view of its base."""
        base = array.base
        if not isinstance(base, np.ndarray):
            return self.externalize(array) if array.flags.writeable else self._share_object(array)
        if not (array.flags.writeable or base.flags.writeable):
            return self._share_object(array)
        if not (base.flags.forc and base.flags.writeable and array.size) or array.dtype.hasobject:
            return self.externalize(array)
        layout = array.shape, array.dtype, array.ctypes.data - base.ctypes.data, array.strides
        return _create_view, (base, layout, array.flags.writeable)

    def _share_object(self, value: Any) -> tuple[Any, ...]:
        """Record that `value` is shared and not copied, and return its external reference."""
        self.shared[id(value)] = value
        return self.externalize(value)


class ExternalObjectUnpickler(pickle.Unpickler):
    """Loads the `data` of an `ExternalObjectPickler`, with its out-of-band `buffers`."""

    def __init__(self, data: bytes, external_objects: list[Any], buffers: Iterable[Any] = ()):
        super().__init__(io.BytesIO(data), buffers=buffers)
        self._external_objects = external_objects

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _get_external_object.__name__):
            return self._external_objects.__getitem__
        return super().find_class(module, name)


def _is_self_contained(function: Any) -> bool:
    """Return whether a function, or the one that a decorator wraps, captures no object."""
    if not isinstance(function, types.FunctionType):
        return hasattr(function, "__wrapped__") and _is_self_contained(function.__wrapped__)
    if "<locals>" not in function.__code__.co_qualname:
        return True
    return all(type(value) in _SCALAR_TYPES for value in _get_captured_values(function))


def _get_captured_values(function: types.FunctionType) -> list[Any]:
    """Return the closure values and the default arguments of `function`."""
    return [
        *(cell.cell_contents for cell in function.__closure__ or ()),
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
    ]


def reduce_value(value: Any) -> Any:
    """Return the parts that pickle would store of `value`, or None if it cannot be pickled."""
    try:
        parts = value.__reduce_ex__(4)
    except Exception:  # libraries refuse with various types
        return None
    if isinstance(parts, str):
        return parts
    return [*parts[:3], *(list(part) if isinstance(part, Iterator) else part for part in parts[3:])]


def find_different_attributes(
    first: Component[Any],
    second: Component[Any],
    *,
    ignored: Collection[str] = (),
    comparer: GraphComparer | None = None,
) -> list[str]:
    """Return the names of the attributes in which two instances of one component differ.

    Args:
        first: One instance.
        second: The other. A cached property that only one of them has computed is computed.
        ignored: Attributes to skip.
        comparer: What decides equivalence. By default, one for trained state.
    """
    comparer = comparer or GraphComparer(is_strict=False)
    comparer.pair_objects(first.config, second.config)
    first_values, second_values, names = get_attributes(first), get_attributes(second), []
    for name in first_values | second_values:
        if name in _FRAMEWORK_ATTRIBUTES or name in ignored:
            continue
        if name in first_values and name in second_values:
            values = first_values[name], second_values[name]
        else:
            values = _get_attribute(first, name), _get_attribute(second, name)
        if not comparer.are_equivalent(*values):
            names.append(name)
    return names


def _get_attribute(component: Component[Any], name: str) -> Any:
    """Return the attribute `name` of `component`, or `_ABSENT` if reading it raises."""
    try:
        return getattr(component, name)
    except Exception:  # such as a cached property that needs a trained component
        return _ABSENT


class GraphComparer:
    """Decides whether two object graphs hold the same data.

    Args:
        is_strict: If False, resources such as locks and open files are equivalent, and
            `Segments` are compared by what they export.
    """

    def __init__(self, *, is_strict: bool) -> None:
        self._is_strict = is_strict
        self._assumed: dict[tuple[int, int], object] = {}

    def pair_objects(self, first: object, second: object) -> None:
        """Treat two objects as equivalent, whatever they hold."""
        self._assumed[id(first), id(second)] = first, second  # the references keep the ids unique

    def are_equivalent(self, first: Any, second: Any) -> bool:
        """Return whether the values have the same type and, recursively, the same content."""
        if first is second:
            return True
        if type(first) in _VALUE_TYPES and type(first) is type(second):
            return bool(first == second or (first != first and second != second))
        if (ids := (id(first), id(second))) in self._assumed:
            return True
        if type(first) is not type(second):
            return False
        self._assumed[ids] = first, second  # which ends the recursion at a cycle
        if self._has_equal_content(first, second):
            return True
        del self._assumed[ids]
        return False

    def _has_equal_content(self, first: Any, second: Any) -> bool:
        if type(first) in (list, tuple):
            return len(first) == len(second) and all(map(self.are_equivalent, first, second))
        if type(first) is dict:
            return (
                len(first) == len(second)
                and all(map(self.are_equivalent, first, second))
                and all(map(self.are_equivalent, first.values(), second.values()))
            )
        if type(first) is np.ndarray and not first.dtype.hasobject:
            if (first.shape, first.dtype) != (second.shape, second.dtype):
                return False
            return first.tobytes() == second.tobytes() or np.array_equal(first, second)
        if isinstance(first, types.MappingProxyType):
            return self.are_equivalent(dict(first), dict(second))
        if isinstance(first, set | frozenset):
            return bool(first == second)
        if isinstance(first, type | types.ModuleType):
            return False
        if isinstance(first, Component) and first.context.key:
            return self._are_counterparts(first, second)
        if isinstance(first, types.FunctionType):
            return first.__code__ == second.__code__ and self.are_equivalent(
                _get_captured_values(first), _get_captured_values(second)
            )
        if isinstance(first, functools._lru_cache_wrapper):
            return self.are_equivalent(first.__wrapped__, second.__wrapped__)
        if not self._is_strict and isinstance(first, Stateful):
            return self.are_equivalent(dict(first.export()), dict(second.export()))
        if is_jitclass_instance(first) or _has_custom_getstate(type(first)):
            return self.are_equivalent(get_attributes(first), get_attributes(second))
        if (parts := reduce_value(first)) is None:
            return not self._is_strict and type(first).__module__ in _RESOURCE_MODULES
        return self.are_equivalent(parts, reduce_value(second))

    def _are_counterparts(self, first: Component[Any], second: Component[Any]) -> bool:
        """Compare components that an attribute refers to. The caller compares a tree's parts."""
        if first.context.seed_path != second.context.seed_path:
            return False
        if not self._is_strict and first.context.components is second.context.components:
            return True
        return first.config == second.config and not find_different_attributes(
            first, second, comparer=self
        )
