"""Giving a worker the module and class attributes that a script has reassigned or mutated.

A worker imports modules from disk. It compares each attribute with the value in the main process,
and uses that value where they differ. After an edit to a module or its data, they also differ in
values that nobody assigned. So the main process remembers which values came from an import.
"""

import contextlib
import copy
import enum
import hashlib
import importlib
import inspect
import pickle
import pkgutil
import sys
import time
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import laminae
from laminae._components.errors import UserError
from laminae._components.object_graph import GraphComparer
from laminae._components.packages import find_library_name, get_top_level_name
from laminae._components.snapshots import SCALAR_TYPES
from laminae._execution.access_log import get_access_log
from laminae._execution.dependencies import ResourceKind
from laminae._execution.module_attributes import (
    Attribute,
    find_reference,
    is_definition,
    is_literal_reassigned,
    is_script_function,
    iter_attributes,
    iter_wrapped_functions,
    unwrap_method,
)
from laminae._execution.pickling import GeneratorAwarePickler
from laminae._registry.registry import find_builtin_packages

_CONTAINER_TYPES = (dict, list, set, np.ndarray)
_ABSENT = object()
# For a value that came from an import: the module's spec, which a reload replaces, and a digest.
_imported_values: dict[Attribute, tuple[object, bytes]] = {}


class Assignment(NamedTuple):
    """A `value` from the main process for the attribute `name` of `owner`.

    If `name` is None, `value` replaces the content of `owner` in place.
    """

    owner: object
    name: str | None
    value: object


class _Encoding(enum.Enum):
    """How a value is sent to a worker."""

    REFERENCE = enum.auto()  # by its importable name
    PICKLE = enum.auto()
    UNPICKLABLE = enum.auto()  # the worker may keep its own value of the same type
    SCRIPT_WRAPPER = enum.auto()  # `functools.wraps` gave it a name that imports another function


class _SerializedValue(NamedTuple):
    """A value of the type `type_name`. `payload` is empty if it cannot be sent.

    `is_assigned` tells whether it has changed since the import, and is None if that is unknown.
    """

    type_name: str
    encoding: _Encoding
    payload: bytes = b""
    is_assigned: bool | None = None


@contextlib.contextmanager
def export_attributes(packages: Collection[str], path: Path) -> Iterator[Path | None]:
    """Write the attributes of `packages` to `path` for the block. Yield None if there are none."""
    values, captured = _serialize_attributes(packages)
    if not values:
        yield None
        record_new_imports()  # those of jobs in this process
        return
    log, report_path = get_access_log(), _get_report_path(path)
    outdated_packages = {
        name
        for name in packages
        if any(kind is not ResourceKind.UNTRACKED for kind, _ in log.find_changed_resources({name}))
    }
    try:
        path.touch(0o600)  # an attribute may be a secret
        path.write_bytes(pickle.dumps((values, captured, laminae._IMPORTED, outdated_packages)))
        yield path
    finally:
        path.unlink(missing_ok=True)
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            serialized = values | captured
            for attribute in serialized.keys() & pickle.loads(report_path.read_bytes()):
                _imported_values[attribute] = _identify_value(attribute, serialized[attribute])
        report_path.unlink(missing_ok=True)


def record_new_imports() -> None:
    """Remember the values of the local modules that were imported since the last call."""
    new_imports = get_access_log().new_imports
    filenames = {name for name in new_imports if find_library_name(name) is None}
    new_imports.clear()
    modules = sys.modules.copy().items() if filenames else ()
    names = {name for name, module in modules if _get_filename(module) in filenames}
    if packages := set(map(get_top_level_name, names)) - {"laminae"}:
        values, captured = _serialize_attributes(packages - find_builtin_packages())
        for attribute, serialized in (values | captured).items():
            if attribute.module_name in names:
                _imported_values[attribute] = _identify_value(attribute, serialized)


def _get_filename(module: object) -> str:
    return getattr(module, "__dict__", {}).get("__file__") or ""


def _get_report_path(path: Path) -> Path:
    """Return the file in which workers list the attributes that equal those of a new import."""
    return path.with_stem(f"unchanged_{path.stem}")


def _identify_value(attribute: Attribute, serialized: _SerializedValue) -> tuple[object, bytes]:
    """Return the entry of `_imported_values` for the current value of `attribute`."""
    spec = getattr(sys.modules.get(attribute.module_name), "__spec__", None)
    return spec, hashlib.blake2b(serialized.type_name.encode() + serialized.payload).digest()


def _serialize_attributes(packages: Collection[str]) -> list[dict[Attribute, _SerializedValue]]:
    """Return the attributes of `packages`, and then the values that their functions capture."""

    def serialize(attribute: Attribute, value: object) -> _SerializedValue:
        serialized = _serialize_value(value)
        spec, digest = _identify_value(attribute, serialized)
        imported_spec, imported_digest = _imported_values.get(attribute, (None, b""))
        if is_definition(attribute, value) or (imported_spec is spec and imported_digest == digest):
            return serialized._replace(is_assigned=False)
        if imported_digest and imported_spec is spec and type(value) in SCALAR_TYPES:
            return serialized._replace(is_assigned=True)  # other equal values may pickle unequally
        return serialized._replace(is_assigned=is_literal_reassigned(attribute, value))

    attributes = (
        (attribute, value)
        for attribute, value in iter_attributes(packages)
        # A property or class method has no importable name, and a worker has its definition.
        if unwrap_method(value) is value or not is_definition(attribute, value)
    )
    return [
        {attribute: serialize(attribute, value) for attribute, value in items}
        for items in (attributes, _iter_captured_values(packages))
    ]


def find_assignments(path: Path) -> list[Assignment]:
    """Return what gives this process the attributes that `export_attributes` wrote to `path`.

    Raises:
        UserError: An attribute differs, and its value cannot be sent or may be outdated.
    """
    values, captured, import_time, outdated_packages = pickle.loads(path.read_bytes())
    modules = {}
    for module_name in dict.fromkeys(attribute.module_name for attribute in values):
        with contextlib.suppress(ImportError):  # then no job here can use it
            modules[module_name] = importlib.import_module(module_name)
    outdated_modules = _find_outdated_modules(modules.values(), import_time, outdated_packages)
    updates, assignments, unchanged = [], [], []
    for attribute, own_value in _iter_captured_values(set(map(get_top_level_name, modules))):
        if attribute in captured and captured[attribute].type_name == type(own_value).__qualname__:
            value = _find_new_value(attribute, captured[attribute], own_value, outdated_modules)
            if value is not _ABSENT:
                updates.append(Assignment(own_value, None, value))
            elif captured[attribute].is_assigned is None:
                unchanged.append(attribute)
    with apply_assignments(updates):  # an attribute that aliases a captured value stays an alias
        for attribute, serialized in values.items():
            if (owner := _find_owner(attribute, modules)) is None:
                continue
            get_value: Any = inspect.getattr_static if attribute.owner_name else getattr
            own_value = get_value(owner, attribute.name, _ABSENT)
            value = _find_new_value(attribute, serialized, own_value, outdated_modules)
            if value is not _ABSENT:
                assignments.append(Assignment(owner, attribute.name, value))
            elif serialized.is_assigned is None:
                unchanged.append(attribute)
    if unchanged:
        with contextlib.suppress(OSError):  # every worker writes the same bytes
            _get_report_path(path).write_bytes(pickle.dumps(unchanged))
    return updates + assignments


@contextlib.contextmanager
def apply_assignments(assignments: Iterable[Assignment]) -> Iterator[None]:
    """Make `assignments` for the duration of the block."""
    with contextlib.ExitStack() as stack:
        for owner, name, value in assignments:
            if name is None:
                content = _get_content(owner)
                stack.callback(_replace_content, content, copy.copy(content))
                _replace_content(content, _get_content(value))
                continue
            if name in vars(owner):
                stack.callback(setattr, owner, name, vars(owner)[name])
            else:
                stack.callback(delattr, owner, name)
            setattr(owner, name, value)
        yield


def _iter_captured_values(packages: Collection[str]) -> Iterator[tuple[Attribute, object]]:
    """Yield the mutable default arguments and closure variables of the functions of `packages`.

    Assigning a module attribute would not reach these, although it may be the same object.
    """
    for attribute, member in iter_attributes(packages):
        for function in iter_wrapped_functions(member):
            if type(function) is not types.FunctionType:
                continue
            if get_top_level_name(str(function.__globals__.get("__name__"))) not in packages:
                continue
            code = function.__code__
            parameters = reversed(code.co_varnames[: code.co_argcount])
            values = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
            values |= function.__kwdefaults__ or {}
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # the cell is empty
                    values[name] = cell.cell_contents
            for name, value in values.items():
                is_instance = hasattr(value, "__dict__") and not inspect.ismodule(value)
                if isinstance(value, _CONTAINER_TYPES) or (is_instance and not callable(value)):
                    label = f"{attribute.name} ({name} in {code.co_qualname})"
                    yield attribute._replace(name=label), value


def _get_content(value: object) -> Any:
    """Return `value` if it is a container, and otherwise the dict of its attributes."""
    return value if isinstance(value, _CONTAINER_TYPES) else vars(value)


def _replace_content(target: Any, source: Any) -> None:
    if isinstance(target, np.ndarray):
        target[...] = source
    elif isinstance(target, list):
        target[:] = source
    else:
        target.clear()
        target.update(source)


def _find_owner(attribute: Attribute, modules: Mapping[str, types.ModuleType]) -> object:
    """Return the module, class or function that has `attribute` in this process, or None."""
    owner: object = modules.get(attribute.module_name)
    for name in filter(None, attribute.owner_name.split(".")):
        owner = getattr(owner, name, None)
    return owner


def _find_new_value(
    attribute: Attribute,
    serialized: _SerializedValue,
    own_value: object,
    outdated_modules: Collection[str],
) -> object:
    """Return the value from the main process, or `_ABSENT` if this one keeps `own_value`."""
    value = _deserialize_value(serialized)
    has_same_type = type(own_value).__qualname__ == serialized.type_name
    if value is _ABSENT:
        if has_same_type and serialized.encoding is not _Encoding.SCRIPT_WRAPPER:
            return _ABSENT  # a resource of each process, such as a lock
    elif has_same_type and GraphComparer(is_strict=False).are_equivalent(
        unwrap_method(value), unwrap_method(own_value)
    ):
        return _ABSENT
    if outdated_modules and serialized.is_assigned is False:
        return _ABSENT
    is_new_name = own_value is _ABSENT and value is not _ABSENT
    if outdated_modules and not (serialized.is_assigned or is_new_name):
        raise UserError(
            f"{attribute} differs between the main process and a new import, because it was "
            f"assigned or because {min(outdated_modules)} has changed. Restart Python."
        )
    if value is _ABSENT:
        raise UserError(
            f"{attribute} was assigned a {serialized.type_name}, which cannot be sent to a worker. "
            "Assign it in its module, or run with workers=0."
        )
    return value


def _serialize_value(value: object) -> _SerializedValue:
    type_name, function = type(value).__qualname__, unwrap_method(value)
    if is_script_function(function) and find_reference(function):
        return _SerializedValue(type_name, _Encoding.SCRIPT_WRAPPER)
    if reference := find_reference(value):
        return _SerializedValue(type_name, _Encoding.REFERENCE, reference.encode())
    try:
        return _SerializedValue(type_name, _Encoding.PICKLE, GeneratorAwarePickler.serialize(value))
    except Exception:
        return _SerializedValue(type_name, _Encoding.UNPICKLABLE)


def _deserialize_value(serialized: _SerializedValue) -> object:
    """Return the value, or `_ABSENT` if it was not sent or cannot be loaded."""
    with contextlib.suppress(Exception):
        if serialized.encoding is _Encoding.REFERENCE:
            return pkgutil.resolve_name(serialized.payload.decode())
        if serialized.encoding is _Encoding.PICKLE:
            return pickle.loads(serialized.payload)
    return _ABSENT


def _find_outdated_modules(
    modules: Iterable[types.ModuleType], import_time: float, outdated_packages: set[str]
) -> set[str]:
    """Return the `modules` that the main process may have imported from other source or data."""

    def is_modified(filename: str) -> bool:
        path = Path(filename)
        return path.is_file() and import_time < path.stat().st_mtime <= time.time()

    names = set()
    for module in modules:
        package = get_top_level_name(module.__name__)
        data_files = get_access_log().list_opened_files(package)
        filenames = [_get_filename(module), *data_files]
        if package in outdated_packages or any(map(is_modified, filenames)):
            names.add(module.__name__)
    return names
