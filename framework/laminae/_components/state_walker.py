"""Finding the mutable objects that a plugin's code can reach, and a kind of snapshot for each."""

import collections
import contextlib
import copy
import ctypes
import dataclasses
import enum
import functools
import gc
import importlib
import importlib.util
import io
import operator
import random
import sys
import threading
import types
from collections.abc import (
    Buffer,
    Callable,
    Collection,
    Iterable,
    Iterator,
    MappingView,
    MutableMapping,
)
from contextvars import ContextVar
from typing import Any

import numpy as np

from laminae._components.attributes import is_jitclass_instance
from laminae._components.component import Component
from laminae._components.context import Context
from laminae._components.function_caches import CacheSnapshot
from laminae._components.global_generators import get_global_generators
from laminae._components.name_usage import APPENDING_METHODS, NameUsage, find_name_usage
from laminae._components.object_graph import reduce_value
from laminae._components.packages import get_top_level_name, is_library
from laminae._components.snapshots import (
    MUTABLE_CONTAINERS,
    SCALAR_TYPES,
    ContentSnapshot,
    IteratorSnapshot,
    NamespaceSnapshot,
    OpaqueSnapshot,
    PickleSnapshot,
    Snapshot,
    is_hashed_by_value,
)
from laminae._jit.kernel import Kernel

_IMMUTABLE_CONTAINERS = (
    tuple,
    frozenset,
    frozendict,
    types.MappingProxyType,
    MappingView,
    operator.itemgetter,
)
_CONSTANT_TYPES = (enum.Enum, np.generic, np.dtype, random.SystemRandom, Context)
_WRAPPED_FUNCTIONS = frozenset({"__wrapped__", "__func__", "func", "fget", "fset"})
# The objects of these packages serve the process or access external data. They hold no results.
_RESOURCE_PACKAGES = frozenset(
    {"_abc", "_socket", "_struct", "_thread", "asyncio", "concurrent", "logging", "loky"}
    | {"mmap", "multiprocessing", "os", "socket", "sqlite3", "ssl", "threading", "weakref"}
)


class StateWalker:
    """Walks from values to everything that plugin code can reach through them.

    Args:
        classes: The component classes. Their packages count as plugins even in site-packages.
        stateless_packages: The top-level packages that are known to keep no static state.
        known_usages: The names to follow.

    Attributes:
        usages: The names that the functions found so far use.
        visited: The objects found so far, by id.
    """

    def __init__(
        self,
        classes: Collection[type],
        stateless_packages: Collection[str],
        known_usages: Collection[NameUsage],
    ) -> None:
        self.usages: set[NameUsage] = set()
        self.visited: MutableMapping[int, object] = {}
        self._stateless_packages = stateless_packages
        bases = (base for cls in classes for base in cls.__mro__ if issubclass(base, Component))
        self._is_plugin_package = {get_top_level_name(base.__module__): True for base in bases}
        self._read_names = {name for usage in known_usages for name in usage.read}
        written_names = {name for usage in known_usages for name in usage.written}
        self._write_only_names = written_names - self._read_names
        self._start_walk()

    def _start_walk(self) -> None:
        self._pending: collections.deque[tuple[str, Any]] = collections.deque()
        self._library_objects: collections.deque[tuple[str, Any]] = collections.deque()
        self._snapshots: list[Snapshot] = []
        self._pickle_snapshots: list[PickleSnapshot] = []
        self._write_only_values: list[object] = []
        self._deferred: list[Callable[[], Snapshot]] = []  # these copy data, so they come last

    def find_objects(self, values: Iterable[tuple[str, Any]]) -> None:
        """Visit everything that the labelled `values` refer to."""
        self._pending.extend(values)
        while self._pending or self._library_objects:
            if not self._pending:  # last, so that it keeps what else was found by reference
                self._visit_library_object(*self._library_objects.popleft())
                continue
            label, value = self._pending.popleft()
            if type(value) not in SCALAR_TYPES and id(value) not in self.visited:
                self.visited[id(value)] = value
                self._visit_value(label, value)

    def take_snapshots(self) -> list[Snapshot]:
        """Return a snapshot of each mutable object that was found, in the order of restoring."""
        pickled = self._pickle_snapshots
        counts = collections.Counter(key for item in pickled for key in item.copied_objects)
        for value in self._write_only_values if counts else ():  # each may be an alias too
            with contextlib.suppress(Exception):
                members = PickleSnapshot("", value, self._is_kept_by_reference).copied_objects
                counts.update([id(value), *members])
        for item in pickled:
            keys = item.copied_objects
            item.complete(is_aliased=any(counts[key] > 1 or key in self.visited for key in keys))
        snapshots = [*self._snapshots, *(create() for create in self._deferred), *pickled]
        self._start_walk()
        return snapshots

    def list_plugin_kernels(self) -> list[Kernel]:
        """Return the kernels that were found, other than the built-in ones."""
        kernels = (value for value in self.visited.values() if type(value) is Kernel)
        return [kernel for kernel in kernels if self._is_plugin_code(kernel.function.__module__)]

    def _snapshot_cached_result(self, label: str, result: object) -> list[Snapshot]:
        """Return the snapshots of what `result` refers to, apart from what was found before."""
        walker = copy.copy(self)
        walker.visited = collections.ChainMap({}, self.visited)
        walker._start_walk()
        walker.find_objects([(label, result)])
        return walker.take_snapshots()

    def _is_plugin_code(self, module_name: object) -> bool:
        package = get_top_level_name(str(module_name))
        if package in self._stateless_packages or package in sys.stdlib_module_names:
            return False
        if package not in self._is_plugin_package:
            self._is_plugin_package[package] = not is_library(package)
        return self._is_plugin_package[package]

    def _add_children(self, label: str, children: Iterable[Any]) -> None:
        self._pending += [(label, child) for child in children if type(child) not in SCALAR_TYPES]

    def _add_content_snapshot(self, label: str, value: object) -> None:
        self._deferred.append(functools.partial(ContentSnapshot, label, value))

    def _visit_value(self, label: str, value: Any) -> None:
        cls = type(value)
        if issubclass(cls, type):
            self._visit_class(value)
        elif cls is types.FunctionType:
            self._visit_function(value)
        elif cls is types.MethodType:
            self._add_children(label, [value.__func__, value.__self__])
        elif issubclass(cls, types.BuiltinMethodType | types.MethodWrapperType):
            if value.__name__ not in APPENDING_METHODS:  # which only add to a log
                self._add_children(label, [value.__self__])
        elif cls is functools.partial:
            self._add_children(label, [value.func, value.args, value.keywords])
        elif issubclass(cls, types.ModuleType):
            if self._is_plugin_code(value.__name__):
                self._visit_globals(vars(value))
        elif cls is types.LazyImportType:  # only its repr tells the module
            if self._is_plugin_code(repr(value).split("'")[1]):
                with contextlib.suppress(Exception):
                    self._add_children(label, [value.resolve()])
        elif cls is np.random.Generator:
            self._add_children(label, [value.bit_generator])
        elif cls is threading.local:
            self._add_children(label, [vars(value)])
        elif not _is_constant(value):
            self._visit_instance(label, value)

    def _visit_class(self, cls: type) -> None:
        self._add_children("", cls.__bases__)
        if self._is_plugin_code(cls.__module__) and not issubclass(cls, enum.Enum):
            self._visit_namespace(f"{cls.__name__}.{{}}".format, cls, self._is_tracked_attribute)

    def _visit_function(self, function: types.FunctionType) -> None:
        label, namespace = function.__qualname__, function.__globals__
        is_plugin_code = self._is_plugin_code(namespace.get("__name__"))
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            if name == "__classdict__":  # of an annotation function. `_visit_class` covers it
                continue
            if is_plugin_code and name not in self._write_only_names:
                self._visit_cell(f"{label}.{name}", cell)
                continue
            with contextlib.suppress(ValueError):  # the cell is empty
                if is_plugin_code or self._has_code(cell.cell_contents):
                    self._visit_write_only_value(f"{label}.{name}", cell.cell_contents)
        if not is_plugin_code:
            return
        usage = find_name_usage(function.__code__)
        self.usages.add(usage)
        self._visit_globals(namespace)
        self._visit_namespace(f"{label}.{{}}".format, vars(function), self._is_tracked_attribute)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._add_children(f"a default argument of {label}", defaults)
        for name in usage.imported:
            # A module that a job imports first would have no snapshot from before that job.
            with contextlib.suppress(Exception):
                module_name = importlib.util.resolve_name(name, namespace.get("__package__"))
                if self._is_plugin_code(module_name):
                    self._add_children(label, [importlib.import_module(module_name)])

    def _visit_cell(self, label: str, cell: types.CellType) -> None:
        if id(cell) not in self.visited:
            self.visited[id(cell)] = cell
            self._visit_namespace(lambda _: label, cell, self._is_tracked_attribute)

    def _visit_globals(self, namespace: dict[str, Any]) -> None:
        if id(namespace) not in self.visited:
            self.visited[id(namespace)] = namespace
            format_label = f"{namespace.get('__name__')}.{{}}".format
            self._visit_namespace(format_label, namespace, self._is_tracked_global)

    def _visit_instance(self, label: str, value: Any) -> None:
        """Choose the snapshots for an object that is not a class, function or module."""
        cls = type(value)
        if _is_framework_dataclass(cls):  # laminae reads even the fields that a plugin only writes
            snapshot = NamespaceSnapshot(lambda _: label, value, is_tracked=lambda _: True)
            self._snapshots.append(snapshot)
            self._add_children(label, snapshot.bindings.values())
            return
        if self._is_walkable(value):
            self._add_children(label, [cls])
            with contextlib.suppress(TypeError):  # an extension type hides its attributes
                self._visit_namespace(lambda _: label, value, self._is_tracked_attribute)
            if not _has_base_class_state(cls):
                return
        if issubclass(cls, MUTABLE_CONTAINERS):
            self._add_content_snapshot(label, value)
            self._add_children(label, value.values() if isinstance(value, dict) else value)
        elif issubclass(cls, _IMMUTABLE_CONTAINERS):
            self._add_children(label, gc.get_referents(value))
        elif cls in (np.ndarray, np.memmap):
            if value.flags.writeable and value.size and getattr(value, "mode", "c") == "c":
                self._add_content_snapshot(label, value)
            if value.dtype == object:
                self._add_children(label, value.flat)
        elif issubclass(cls, io.IOBase) and not issubclass(cls, io.BytesIO | io.StringIO):
            if not value.closed and value.readable() and value.seekable() and not value.writable():
                self._add_content_snapshot(label, value)
        elif issubclass(cls, Buffer) and not hasattr(cls, "__array__"):
            if not memoryview(value).readonly:
                self._add_content_snapshot(label, value)
        elif functions := _find_wrapped_functions(value):
            self._add_children(label, functions)
            if cls is functools._lru_cache_wrapper and not self._is_library_function(value):
                self._deferred.append(lambda: CacheSnapshot(value, self._snapshot_cached_result))
        else:
            self._library_objects.append((label, value))

    def _visit_library_object(self, label: str, value: Any) -> None:
        """Take a snapshot by pickling, or else by what can be observed of `value`."""
        if reduce_value(value) is not None:
            with contextlib.suppress(Exception):
                snapshot = PickleSnapshot(label, value, self._is_kept_by_reference)
                self._pickle_snapshots.append(snapshot)
                self._add_library_members(label, value, snapshot.external_objects)
                return
        if isinstance(value, Iterator):
            self._snapshots.append(iterator := IteratorSnapshot(label, value))
            self._add_children(label, iterator.referents)
        elif not (callable(value) or hasattr(type(value), "__get__")):
            self._snapshots.append(OpaqueSnapshot(label, value))

    def _add_library_members(self, label: str, owner: object, members: Iterable[Any]) -> None:
        """Queue iterators and code in `members`. An iterator `owner` with a handle is opaque."""
        for member in members:
            is_iterator = isinstance(member, Iterator) and not isinstance(member, io.IOBase)
            if is_iterator or self._has_code(member):
                self._add_children(label, [member])
            elif isinstance(owner, Iterator) and not (_is_resource(member) or reduce_value(member)):
                self._snapshots.append(OpaqueSnapshot(label, owner))  # a handle has its position

    def _visit_namespace(
        self, format_label: Callable[[str], str], owner: Any, is_tracked: Callable[[str], bool]
    ) -> None:
        """Take a snapshot of the bindings of `owner`, and follow those that code may read."""
        snapshot = NamespaceSnapshot(format_label, owner, is_tracked)
        self._snapshots.append(snapshot)
        for name, value in snapshot.bindings.items():
            is_method = isinstance(owner, type) and type(value) is types.FunctionType
            if name in self._write_only_names:
                self._visit_write_only_value(format_label(name), value)
            elif is_tracked(name) or is_method:
                self._add_children(format_label(name), [value])

    def _visit_write_only_value(self, label: str, value: object) -> None:
        """Queue `value` if it has code; otherwise record it as write-only, unless scalar."""
        if self._has_code(value):  # whose `append` may use any state
            self._add_children(label, [value])
        elif type(value) not in SCALAR_TYPES:
            self._write_only_values.append(value)

    def _is_walkable(self, value: Any) -> bool:
        """Return whether the attributes of `value` are restored one by one, and not by pickle."""
        cls = type(value)
        if issubclass(cls, Component | types.SimpleNamespace) or is_jitclass_instance(value):
            return True
        return _is_framework_dataclass(cls) or self._is_plugin_code(cls.__module__)

    def _has_code(self, value: Any) -> bool:
        """Return whether using `value` may run a plugin's code."""
        return callable(value) or type(value) is types.ModuleType or self._is_walkable(value)

    def _is_kept_by_reference(self, value: Any) -> bool:
        return id(value) in self.visited or self._is_walkable(value) or _is_resource(value)

    def _is_library_function(self, function: Any) -> bool:
        """Return whether a library defines `function`. Its cache may hold what must stay unique."""
        module = sys.modules.get(function.__module__)
        is_defined_there = getattr(module, getattr(function, "__name__", ""), None) is function
        return is_defined_there and not self._is_plugin_code(function.__module__)

    def _is_tracked_attribute(self, name: str) -> bool:
        return name not in self._write_only_names and not name.startswith("__")

    def _is_tracked_global(self, name: str) -> bool:
        return name in self._read_names and not name.endswith("__")


def _is_framework_dataclass(cls: type) -> bool:
    """Return whether `cls` is a dataclass of laminae, such as `Metric` or `Result`."""
    return dataclasses.is_dataclass(cls) and get_top_level_name(cls.__module__) == "laminae"


def _is_resource(value: object) -> bool:
    """Return whether `value` is a global generator, or a lock, logger, pool or connection."""
    if any(value is generator for generator in get_global_generators()):
        return True
    package = get_top_level_name(type(value).__module__)
    return package in _RESOURCE_PACKAGES or isinstance(value, ctypes.CDLL)


def _is_constant(value: object) -> bool:
    """Return whether `value` needs no snapshot, as a resource or an immutable value."""
    cls = type(value)
    is_standard = get_top_level_name(cls.__module__) in sys.stdlib_module_names
    if is_hashed_by_value(cls) and is_standard and not issubclass(cls, _IMMUTABLE_CONTAINERS):
        return not issubclass(cls, Buffer | ContextVar)
    return issubclass(cls, _CONSTANT_TYPES) or _is_resource(value)


def _has_base_class_state(cls: type) -> bool:
    """Return whether a plugin's class inherits state that is not in attributes, as from `list`."""
    if issubclass(cls, (*MUTABLE_CONTAINERS, *_IMMUTABLE_CONTAINERS)):
        return True
    return issubclass(cls, random.Random | np.random.RandomState | Buffer)


def _find_wrapped_functions(value: object) -> list[Any]:
    """Return the functions that a decorator's or descriptor's object calls."""
    if not (callable(value) or hasattr(type(value), "__get__")):
        return []
    names = {*dir(type(value)), *getattr(value, "__dict__", ())} & _WRAPPED_FUNCTIONS
    return list(filter(callable, (getattr(value, name, None) for name in names)))
