"""Snapshots of single objects, each of which detects a change to its object and undoes it."""

import collections
import contextlib
import ctypes
import functools
import gc
import io
import operator
import pickle
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from laminae._components.attributes import get_attributes, set_attributes
from laminae._components.object_graph import (
    ExternalObjectPickler,
    ExternalObjectUnpickler,
    GraphComparer,
    reduce_value,
)

MUTABLE_CONTAINERS = (dict, list, set, collections.deque)
SCALAR_TYPES = frozenset({types.NoneType, bool, int, float, complex, str, bytes})
_ABSENT = object()
# The attributes in which pandas and SciPy's sparse arrays cache what they derive from their data.
_CACHE_ATTRIBUTES = ("_cache", "_has_canonical_format", "_has_sorted_indices")


class Snapshot(Protocol):
    """The state of the object `target` at one time, and a `label` for messages."""

    label: str
    target: Any

    def find_changes(self) -> list[str]:
        """Return the qualified name of each variable whose value differs from the snapshot."""

    def restore(self) -> bool:
        """Undo the changes in place, and return whether that was possible."""


def restore_snapshots(snapshots: Iterable[Snapshot]) -> tuple[list[str], list[Snapshot]]:
    """Undo all changes. Return the changed names, and the snapshots that could not be restored."""
    changes, failures = [], []
    for snapshot in snapshots:
        if names := snapshot.find_changes():
            changes += names
            with contextlib.suppress(Exception):  # as for a closed file, or a resized array
                if snapshot.restore():
                    continue
            failures.append(snapshot)
    return changes, failures


class ContentSnapshot:
    """The content of a container, array or buffer, or the position in a file.

    Args:
        label: The qualified name of the variable that refers to `target`.
        target: The object.
    """

    def __init__(self, label: str, target: Any) -> None:
        self.label, self.target = label, target
        self._content = self._read_content()

    def _read_content(self) -> Any:
        """Return the target's items or bytes, or for a file its position, if that is readable."""
        target = self.target
        if isinstance(target, dict):
            return [*target, *target.values()]
        if isinstance(target, MUTABLE_CONTAINERS):
            return list(target)
        if isinstance(target, np.ndarray):
            return list(target.flat) if target.dtype.hasobject else target.tobytes()
        if not isinstance(target, io.IOBase):
            return bytes(target)
        with contextlib.suppress(OSError, ValueError):  # it is closed, or is being iterated over
            return target.tell()
        return None

    def find_changes(self) -> list[str]:
        target, old = self.target, self._content
        if isinstance(old, list):
            is_unchanged = _are_identical(old, self._read_content())
        elif isinstance(target, np.ndarray):  # `ravel` does not copy a C-contiguous array
            is_unchanged = _are_equal_bytes(old, target.ravel().view(np.uint8).data)
        else:
            is_unchanged = old == self._read_content()
        return [] if is_unchanged else [self.label]

    def has_only_new_constants(self) -> bool:
        """Return whether the only change is that a dict has gained keys with immutable values."""
        if not isinstance(self.target, dict):
            return False
        keys, values, count = list(self.target), list(self.target.values()), len(self._content) // 2
        return _are_identical(self._content, keys[:count] + values[:count]) and all(
            map(_is_immutable, values[count:])
        )

    def restore(self) -> bool:
        target, content = self.target, self._content
        if isinstance(target, dict):
            target.clear()
            for key, value in zip(content, content[len(content) // 2 :], strict=False):
                target[key] = value
        elif isinstance(target, set):
            target.clear()
            target.update(content)
            self._content = list(target)  # the order may differ
        elif isinstance(target, list | collections.deque | bytearray):
            target.clear()
            target.extend(content)
        elif isinstance(target, np.ndarray):
            target.flags.writeable = True
            if target.dtype.hasobject:
                target.flat = np.fromiter(content, target.dtype)
            else:
                target[...] = np.frombuffer(content, target.dtype).reshape(target.shape)
        elif isinstance(target, io.IOBase):
            target.seek(content)
        else:
            memoryview(target).cast("B")[:] = content
        return True


class NamespaceSnapshot:
    """The objects that the names in a class, an instance or a dict of globals are bound to.

    Args:
        format_label: Returns the qualified name for a name.
        owner: The class, instance or dict, or the cell of a closure variable.
        is_tracked: Returns whether a change to a name counts.
    """

    def __init__(
        self, format_label: Callable[[str], str], owner: Any, is_tracked: Callable[[str], bool]
    ) -> None:
        self._format_label, self.target, self._is_tracked = format_label, owner, is_tracked
        self.label = format_label("*")
        self.bindings = dict(self._read_bindings())

    def _read_bindings(self) -> Mapping[str, Any]:
        """Return the names that the target binds, with their values: its items or attributes."""
        if type(self.target) is dict:
            return self.target
        if type(self.target) is types.CellType:
            with contextlib.suppress(ValueError):  # the cell is empty
                return {"cell_contents": self.target.cell_contents}
            return {}
        return vars(self.target) if isinstance(self.target, type) else get_attributes(self.target)

    def _find_rebound_names(self) -> list[str]:
        old, new = self.bindings, self._read_bindings()
        if _are_identical(old.values(), new.values()):
            return []
        return [
            name
            for name in {**old, **new}
            if old.get(name, _ABSENT) is not new.get(name, _ABSENT)
            and self._is_tracked(name)
            and not isinstance(old.get(name), types.LazyImportType)
            and not isinstance(new.get(name), types.ModuleType)
        ]

    def find_changes(self) -> list[str]:
        return list(map(self._format_label, self._find_rebound_names()))

    def restore(self) -> bool:
        base: Any = type if isinstance(self.target, type) else object  # as for a frozen dataclass
        assign, delete = base.__setattr__, base.__delattr__
        if type(self.target) is dict:
            assign, delete = operator.setitem, operator.delitem
        for name in self._find_rebound_names():
            if name in self.bindings:
                assign(self.target, name, self.bindings[name])
            else:
                delete(self.target, name)
        return True


class PickleSnapshot:
    """What pickle stores of a library's object, such as a data frame, model or random generator.

    Args:
        label: The qualified name of the variable that refers to `target`.
        target: The object.
        is_external: Returns whether an object in `target` is to be kept by reference.

    Attributes:
        external_objects: Those objects, and any that cannot be pickled.
        copied_objects: The mutable objects in `target` that `restore` replaces by copies, by id.
    """

    def __init__(self, label: str, target: Any, is_external: Callable[[Any], bool]) -> None:
        self.label, self.target, self._is_external = label, target, is_external
        self._attribute_names = set(getattr(target, "__dict__", ()))
        pickler, self._data, self._views = self._serialize()
        self.external_objects = pickler.external_objects
        external_ids = set(map(id, self.external_objects))
        self.copied_objects = {
            key: value
            for key, (_, value) in pickler.memo.copy().items()
            if not is_hashed_by_value(type(value))
            and not isinstance(value, pickle.PickleBuffer | types.FunctionType)
            and key not in external_ids
        }
        self._is_external = lambda value: id(value) in external_ids

    def complete(self, *, is_aliased: bool) -> None:
        """Copy the arrays, which is required before any other method is called.

        Args:
            is_aliased: Whether anything else refers to one of `copied_objects`. Restoring would
                break that link, and is then refused.
        """
        self._is_aliased, self._buffers = is_aliased, list(map(bytes, self._views))
        self._views, self.copied_objects = [], {}

    def _serialize(self) -> tuple[_SnapshotPickler, bytes, list[memoryview]]:
        """Return the pickler, the current pickle, and a view of each array outside it."""
        file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        pickler = _SnapshotPickler(file, buffers.append, self.target, self._is_external)
        pickler.dump(reduce_value(self.target))
        return pickler, file.getvalue(), [buffer.raw() for buffer in buffers]

    def _load_parts(self) -> Any:
        """Return a new copy of what `reduce_value` gave at the time of the snapshot."""
        buffers = map(bytearray, self._buffers)
        return ExternalObjectUnpickler(self._data, self.external_objects, buffers).load()

    def find_changes(self) -> list[str]:
        with contextlib.suppress(Exception):
            pickler, data, buffers = self._serialize()
            if (
                data == self._data
                and _are_identical(pickler.external_objects, self.external_objects)
                and all(map(_are_equal_bytes, self._buffers, buffers))
            ):
                return []
            # Reading an object may fill its caches, or change which of its strings are shared.
            comparer = _CacheIgnoringComparer(type(self.target))
            parts = ExternalObjectUnpickler(data, pickler.external_objects, buffers).load()
            if comparer.are_equivalent(self._load_parts(), parts):
                self._data, self._buffers = data, list(map(bytes, buffers))
                self.external_objects = pickler.external_objects
                return []
        return [self.label]

    def restore(self) -> bool:
        if self._is_aliased:
            return False
        target, state = self.target, self._load_parts()[2]
        for name in set(getattr(target, "__dict__", ())) - self._attribute_names:
            del vars(target)[name]
        if hasattr(target, "__setstate__"):
            target.__setstate__(state)
        else:
            for attributes in state if isinstance(state, tuple) else [state]:
                set_attributes(target, attributes or {})
        return not self.find_changes()


class _SnapshotPickler(ExternalObjectPickler):
    """Keeps by reference `root`, what `is_external` selects, and what cannot be pickled."""

    def __init__(
        self,
        file: io.BytesIO,
        buffer_callback: Callable[[pickle.PickleBuffer], None],
        root: object,
        is_external: Callable[[Any], bool],
    ) -> None:
        super().__init__(file, buffer_callback)
        self._root, self._is_external = root, is_external

    def reduce_object(self, value: Any) -> Any:
        is_definition = isinstance(value, type | types.FunctionType | types.ModuleType)
        if not (is_definition or value is self._root or self._is_external(value)):
            with contextlib.suppress(Exception):
                if not isinstance(parts := value.__reduce_ex__(5), str):
                    return parts
        return self.externalize(value)


class _CacheIgnoringComparer(GraphComparer):
    """Ignores cached properties and `_CACHE_ATTRIBUTES`."""

    def __init__(self, root_type: type) -> None:
        super().__init__(is_strict=True)
        self._ignored_names = {*_CACHE_ATTRIBUTES, *_list_cached_properties(root_type)}

    def _has_equal_content(self, first: Any, second: Any) -> bool:
        self._ignored_names.update(_list_cached_properties(first.__class__))
        return super()._has_equal_content(self._remove_caches(first), self._remove_caches(second))

    def _remove_caches(self, value: Any) -> Any:
        """Return the pickle state `value` without the attributes in `_ignored_names`."""
        if type(value) is dict:
            return {key: item for key, item in value.items() if key not in self._ignored_names}
        if type(value) is tuple and value and type(value[-1]) is dict:
            return value if self._remove_caches(value[-1]) else value[:-1]  # an optional state
        return value


@functools.lru_cache(256)
def _list_cached_properties(cls: Any) -> list[str]:
    members = (member for base in cls.__mro__ for member in vars(base).items())
    return [name for name, value in members if type(value) is functools.cached_property]


class IteratorSnapshot:
    """The memory of a generator or another iterator that cannot be pickled, and so not restored.

    Args:
        label: The qualified name of the variable that refers to `target`.
        target: The iterator.

    Attributes:
        referents: The objects that it refers to. They are kept, so that no address is reused.
    """

    def __init__(self, label: str, target: Iterator[Any]) -> None:
        self.label, self.target, self.referents = label, target, gc.get_referents(target)
        self._memory = self._read_memory()

    def _read_memory(self) -> bytes:
        """Return the C struct without its reference count. Nothing else exposes the position."""
        target, start = self.target, object.__basicsize__
        is_generator = type(target) is types.GeneratorType  # whose struct ends with its variables
        end = target.__sizeof__() if is_generator else type(target).__basicsize__
        return ctypes.string_at(id(target) + start, end - start)

    def find_changes(self) -> list[str]:
        return [] if self._read_memory() == self._memory else [self.label]

    def restore(self) -> bool:
        return False


class OpaqueSnapshot:
    """Stands for an object whose state cannot be read, and which therefore counts as changed."""

    def __init__(self, label: str, target: object) -> None:
        self.label, self.target = label, target

    def find_changes(self) -> list[str]:
        return [self.label]

    def restore(self) -> bool:
        return False


def is_hashed_by_value(cls: Any) -> bool:
    """Return whether `cls` defines a hash, which by convention makes its instances immutable."""
    return cls.__hash__ not in (None, object.__hash__)


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    return type(value) in SCALAR_TYPES or isinstance(value, np.generic)


def _are_identical(first: Any, second: Any) -> bool:
    """Return whether two sized iterables hold the same objects in the same order."""
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _are_equal_bytes(first: bytes, second: memoryview) -> bool:
    return len(first) == len(second) and first.startswith(second)  # faster than ==, and no copy
