"""Digests of the source code and declared input files of a job, computed before it runs.

What only shows while the job runs is recorded by `laminae._execution.dependency_tracker`.
"""

import annotationlib
import dis
import functools
import hashlib
import io
import logging
import os
import re
import sys
import threading
import time
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import cloudpickle
from pydantic import BaseModel

import laminae
from laminae._components.errors import UserError
from laminae._components.name_usage import find_name_usage
from laminae._components.packages import (
    find_library_version,
    find_package_paths,
    get_top_level_name,
    is_library,
)
from laminae._components.slots import ComponentSpec
from laminae._config.jobs import JobSpec, compute_digest
from laminae._execution.module_attributes import (
    find_reference,
    is_script_function,
    iter_runtime_attributes,
)
from laminae._execution.pickling import GeneratorAwarePickler
from laminae._registry.registry import find_builtin_packages
from laminae._storage.file_cache import compute_file_digest

FRAMEWORK_PACKAGE = "laminae"
SOURCE_PREFIX = "source:"
# Faster than parsing. A false match only adds a name that is not a package.
_IMPORT_PATTERN = re.compile(
    r"(?m)(?:^|[;:])[ \t]*(?:lazy +)?(?:from +(\w+)|import +([\w., ]+))|import_module\(.(\w+)"
)
_IMPLICIT_IMPORTS = frozenset({"numba", "numpy"})
_ANNOTATION_FUNCTIONS = ("__annotate__", "__annotate_func__")
_ADDRESS_PATTERN = re.compile(r" at 0x[0-9a-f]+")
_STRING_LITERAL_PATTERN = re.compile(r"""["']([^"'\n]+)(?=["'])""")
_MAX_PATH_LENGTH = 1024
_LOCK_TYPES = (threading.Lock, type(threading.RLock()))
_FILE_TYPES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter)
# Their instances hold no data of a job. They are given by name, so that none has to be imported.
_SERVICE_CLASSES = frozenset(
    {"concurrent.futures.thread.ThreadPoolExecutor", "logging.Handler", "rich.console.Console"}
)


@dataclass(frozen=True)
class Package:
    """A top-level package: a library that counts by its version, or source code.

    Attributes:
        digest: The version, or a digest of the source.
        source_files: Empty for a library.
        imports: The top-level names that the source imports.
    """

    digest: str
    source_files: Sequence[Path] = ()
    imports: frozenset[str] = frozenset()


class CodeFingerprint(NamedTuple):
    """The digest of some code, and the packages whose reads count as dependencies of it."""

    digest: str
    tracked_packages: frozenset[str]


class Fingerprints:
    """The state of the source code at the start of one run.

    Attributes:
        packages: Each top-level package that some job uses, by name.
        has_parallel_kernels: Whether any of that code may use Numba's ``parallel`` option.
    """

    def __init__(self) -> None:
        self.packages: dict[str, Package] = {}
        self.has_parallel_kernels = False
        self._by_value_packages: set[str] = set()
        self._has_by_value_cache = False
        self._fingerprint_class: Callable[[type], CodeFingerprint] = functools.cache(
            self._compute_class_fingerprint
        )
        self._digest_attributes: Callable[[str], str] = functools.cache(_compute_attribute_digest)
        self._combine: Callable[..., CodeFingerprint] = functools.cache(self._combine_classes)

    def compute_code_fingerprint(self, spec: JobSpec) -> CodeFingerprint:
        """Return the fingerprint of the code of all components in `spec`."""
        return self._combine(*(component.cls for component in spec.components.values()))

    def get_package_digests(self) -> dict[str, str]:
        """Return the digest of each package, by name."""
        return {name: package.digest for name, package in self.packages.items()}

    def get_plugin_packages(self) -> set[str]:
        """Return the packages that count by their source, other than the built-in ones."""
        names = {name for name, package in self.packages.items() if package.source_files}
        return names - find_builtin_packages()

    def get_attribute_digests(self) -> dict[str, str]:
        """Return the digest of the module attributes of each plugin package, by name."""
        return {name: self._digest_attributes(name) for name in self.get_plugin_packages()}

    def get_stateless_packages(self) -> frozenset[str]:
        """Return the packages that cannot hide data from an earlier run in a cache.

        The globals of a script or notebook are part of its fingerprint, except for the contents
        of a `functools.cache`.
        """
        if self._has_by_value_cache:
            return frozenset()
        source_packages = (name for name, package in self.packages.items() if package.source_files)
        return frozenset(self._by_value_packages.difference(source_packages))

    def find_edited_file(self) -> Path | None:
        """Return a source file that was edited after this process imported laminae, if any."""
        paths = (path for package in self.packages.values() for path in package.source_files)
        now = time.time()
        return next((p for p in paths if laminae._IMPORTED < p.stat().st_mtime <= now), None)

    def _combine_classes(self, *classes: type) -> CodeFingerprint:
        """Return one fingerprint of the code of all `classes`."""
        fingerprints = list(map(self._fingerprint_class, classes))
        return CodeFingerprint(
            compute_digest(*(fingerprint.digest for fingerprint in fingerprints)),
            frozenset().union(*(fingerprint.tracked_packages for fingerprint in fingerprints)),
        )

    def _compute_class_fingerprint(self, cls: type) -> CodeFingerprint:
        pickler = _CodePickler(buffer := io.BytesIO())
        try:
            pickler.dump(cls)
        except Exception as error:
            raise UserError(
                f"{_find_unpicklable_name(cls)} cannot be pickled ({error}), so a job can neither "
                "be sent to a worker nor be reused. Create the value in `setup`, on self."
            ) from error
        self._by_value_packages |= pickler.by_value_packages
        self._has_by_value_cache |= pickler.has_cache
        self.has_parallel_kernels |= b"parallel" in buffer.getvalue()
        # A plugin counts by its source even if it is installed in site-packages.
        plugins = {
            get_top_level_name(base.__module__)
            for base in cls.__mro__
            if hasattr(base, "config_type")
        }
        names = sorted(pickler.referenced_packages)
        for name in names:
            package = self._read_package(name, is_plugin=name in plugins)
            names += sorted(package.imports.difference(names))
        digests = (self.packages[name].digest for name in sorted(names))
        source_packages = {name for name in names if self.packages[name].source_files}
        attribute_digests = map(self._digest_attributes, sorted(source_packages))
        return CodeFingerprint(
            compute_digest(buffer.getvalue().hex(), *digests, *attribute_digests),
            frozenset((source_packages | pickler.by_value_packages) - {FRAMEWORK_PACKAGE}),
        )

    def _read_package(self, name: str, *, is_plugin: bool) -> Package:
        """Return the version of a library, or the source digest and imports of other code."""
        package = self.packages.get(name)
        if package is None or (is_plugin and not package.source_files):
            if not is_plugin and is_library(name):
                package = Package(find_library_version(name))
            else:
                files = _list_source_files(find_package_paths(name))
                source, imports = _read_source(files), _IMPLICIT_IMPORTS
                if name != FRAMEWORK_PACKAGE:  # whose imports compute nothing
                    self.has_parallel_kernels |= b"parallel=True" in source
                    imports |= _scan_imports(source)
                package = Package(_compute_source_digest(source), files, imports)
            self.packages[name] = package
        return package


def find_changed_package(package_digests: Mapping[str, str]) -> str | None:
    """Return a package whose source no longer has its digest in `package_digests`, if any."""
    for name, digest in package_digests.items():
        if digest.startswith(SOURCE_PREFIX):
            files = _list_source_files(find_package_paths(name))
            if digest != _compute_source_digest(_read_source(files)):
                return name
    return None


def find_script_path_literals(cls: type) -> set[str]:
    """Return the possible paths among the constants and globals of a script's class."""
    pickler = _CodePickler(io.BytesIO())
    pickler.dump(cls)
    return pickler.path_literals


@functools.lru_cache(64)
def find_package_path_literals(package: str, source_digest: str) -> frozenset[str]:
    """Return the possible paths among the string literals of `package`.

    Each occurs as it is written, and relative to its module. `source_digest` keys the cache.
    """
    literals = set()
    for file in _list_source_files(find_package_paths(package)):
        strings = _STRING_LITERAL_PATTERN.findall(file.read_text("utf-8", "replace"))
        for literal in filter(_may_be_path, strings):
            literals |= {literal, f"{file.parent}/{literal}"}
    return frozenset(literals)


def _may_be_path(text: str) -> bool:
    """Return whether `text` has a suffix or a directory, and does not name Python source."""
    if len(text) > _MAX_PATH_LENGTH or text.endswith(".py"):
        return False
    stem, _, suffix = text.rpartition(".")
    return "/" in text or (bool(stem) and suffix.isalnum())


def list_input_files(spec: JobSpec) -> list[Path]:
    """Return the existing files that the `Path` fields of `spec` name."""
    values = [spec.load, *(v for c in spec.components.values() for v in list_path_values(c))]
    return [value for value in values if isinstance(value, Path) and value.is_file()]


def compute_input_digest(input_files: Sequence[Path]) -> str:
    """Return a digest of the current contents of `input_files`."""
    return compute_digest(*(compute_file_digest(path) for path in input_files if path.is_file()))


@functools.lru_cache(1024)
def list_path_values(component: ComponentSpec) -> list[Path | str]:
    """Return every path and string in the config of `component`, at any depth."""
    return list(_iter_path_values(component.config))


def _iter_path_values(value: object) -> Iterator[Path | str]:
    """Yield every `Path` and string nested in `value`, since any of them may name a file."""
    if isinstance(value, Path | str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_path_values(item)
    elif isinstance(value, set | frozenset):
        yield from _iter_path_values(sorted(value, key=repr))
    elif isinstance(value, BaseModel):
        yield from _iter_path_values([item for _, item in value])
    elif isinstance(value, Mapping):
        yield from _iter_path_values(list(value.items()))
    elif hasattr(value, "__dataclass_fields__"):
        yield from _iter_path_values([getattr(value, name) for name in value.__dataclass_fields__])


def _list_source_files(package_paths: Sequence[Path]) -> list[Path]:
    names = [str(path) for path in package_paths]
    for path in package_paths:
        for directory, subdirectories, filenames in os.walk(path):
            subdirectories[:] = set(subdirectories) - {"__pycache__"}
            names += (directory + os.sep + name for name in filenames if name.endswith(".py"))
    return list(map(Path, sorted(filter(os.path.isfile, names))))


def _read_source(files: Sequence[Path]) -> bytes:
    """Return the contents of `files`, separated by null bytes."""
    return b"\0".join(map(Path.read_bytes, files))


def _compute_source_digest(source: bytes) -> str:
    return SOURCE_PREFIX + hashlib.blake2b(source, digest_size=12).hexdigest()


def _compute_attribute_digest(package: str) -> str:
    """Return a digest of the data that the modules of `package` hold beyond their source."""
    if package in find_builtin_packages():  # which of their modules are imported varies
        return ""
    digest = hashlib.blake2b(digest_size=12)
    for name, value in iter_runtime_attributes(package):
        try:
            digest.update(_AttributePickler.serialize((name, value)))
        except Exception as error:
            logging.getLogger("laminae").warning(
                "%s cannot be pickled (%s), so results that may depend on it are not reused. "
                "Create it in a function with functools.cache.",
                name,
                error,
            )
            digest.update(os.urandom(12))
    return digest.hexdigest()


def _find_unpicklable_name(cls: type) -> str:
    """Return the name of the attribute or global for which `cls` cannot be pickled."""
    members = [(base, *item) for base in cls.__mro__ for item in vars(base).items()]
    candidates = {f"{base.__name__}.{name}": value for base, name, value in members}
    functions = [value for value in candidates.values() if type(value) is types.FunctionType]
    for function in functions:
        names = find_name_usage(function.__code__).read & function.__globals__.keys()
        candidates |= {f"The global {name}": function.__globals__[name] for name in sorted(names)}
    # A function or class fails too if it refers to the value, so data takes precedence.
    for name, value in sorted(candidates.items(), key=lambda item: callable(item[1])):
        if not name.endswith("__") and "._abc_" not in name:
            try:
                _CodePickler.serialize(value)
            except Exception:
                return name
    return cls.__name__


def _get_sort_key(value: object) -> str:
    """Return a text that orders the elements of a set identically in every process."""
    if isinstance(value, frozenset):
        return repr(sorted(map(_get_sort_key, value)))
    if isinstance(value, tuple):
        return repr(list(map(_get_sort_key, value)))
    return _ADDRESS_PATTERN.sub("", repr(value))


@functools.lru_cache(16)
def _scan_imports(source: bytes) -> frozenset[str]:
    """Return the top-level names that `source` imports, at module level or inside functions."""
    lines = source.replace(b"\0", b"\n").splitlines()
    lines = [line for line in lines if b"import" in line or b"from" in line]
    names = set()
    for groups in _IMPORT_PATTERN.findall(b"\n".join(lines).decode("utf-8", "replace")):
        names.update(re.findall(r"(?:^|,) *([^\W\d]\w*)", "".join(groups)))
    return frozenset(names)


class _CodePickler(GeneratorAwarePickler):
    """Serializes what determines the behavior of a class, identically in every process.

    An importable object is written by name. One that a script or notebook defines is written by
    value: its bytecode, and the globals that it reads.

    Attributes:
        referenced_packages: The top-level packages of what was written by name, or is imported.
        by_value_packages: The top-level packages of what was written by value.
        has_cache: Whether a function with a `functools.cache` was written.
        path_literals: The strings and paths that were written and may name a file.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.referenced_packages: set[str] = set()
        self.by_value_packages: set[str] = set()
        self._by_value_modules = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        self.has_cache = False
        self.path_literals: set[str] = set()
        self._visited_classes: set[type] = set()

    def persistent_id(self, value: object) -> object:
        """Replace a set by its sorted elements. `reducer_override` never sees a built-in type."""
        if isinstance(value, str | PurePath):
            if _may_be_path(str(value)):
                self.path_literals.add(str(value))
        elif isinstance(value, set | frozenset):
            attributes = getattr(value, "__dict__", None)
            return [type(value), sorted(value, key=_get_sort_key), attributes]
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):  # without its filename, which varies in notebooks
            for instruction in dis.get_instructions(value):
                if instruction.opname == "IMPORT_NAME" and instruction.argval:
                    self.referenced_packages.add(get_top_level_name(instruction.argval))
            return tuple, ([value.co_code, value.co_consts, value.co_names, value.co_varnames],)
        if isinstance(value, typing.TypeVar | typing.TypeAliasType | annotationlib.ForwardRef):
            return str, (repr(value),)  # cloudpickle gives a type variable a random identifier
        if isinstance(value, functools._lru_cache_wrapper):  # which would be written by name
            self.has_cache = True
            if reference := find_reference(value):  # a worker imports it, with its module's state
                self.referenced_packages.add(get_top_level_name(reference.partition(":")[0]))
            return tuple, ([value.__wrapped__],)
        if isinstance(value, types.ModuleType):
            self.referenced_packages.add(get_top_level_name(value.__name__))
        elif isinstance(value, type | types.FunctionType):
            module_name = value.__module__
            if module_name in sys.modules and module_name not in self._by_value_modules:
                bases = value.__mro__ if isinstance(value, type) else (value,)
                self.referenced_packages.update(get_top_level_name(b.__module__) for b in bases)
            else:
                self.by_value_packages.add(get_top_level_name(str(module_name)))
                if isinstance(value, type):
                    return tuple, (self._list_members(value),)
        return super().reducer_override(value)

    def _list_members(self, cls: type) -> list[object]:
        """Return the values that determine the fingerprint of `cls`, or its name if visited."""
        if cls in self._visited_classes:
            return [cls.__name__]
        self._visited_classes.add(cls)
        members = [
            (name, value)
            for name, value in vars(cls).items()
            if not name.startswith(("__", "_abc_"))
            or isinstance(value, types.FunctionType | classmethod | staticmethod)
            if name not in _ANNOTATION_FUNCTIONS
        ]
        if issubclass(cls, BaseModel):  # pydantic moves the defaults out of the class namespace
            members += [
                (name, [field.default, field.default_factory, field.annotation, field.metadata])
                for name, field in cls.model_fields.items()
            ]
            members += [
                (name, [attribute.default, attribute.default_factory])
                for name, attribute in cls.__private_attributes__.items()
            ]
        return [cls.__name__, cls.__bases__, members]


class _AttributePickler(_CodePickler):
    """Serializes the value of a module attribute, identically in every process.

    Whatever has an importable name is written by that name: its own attributes count separately.
    """

    def persistent_id(self, value: object) -> object:
        if type(value) is str:  # a new object, so that the identity of equal strings has no effect
            return value.encode("utf-8", "surrogatepass")
        return super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return str, (value.__name__,)
        if value is os.environ or isinstance(value, _LOCK_TYPES + _FILE_TYPES):
            return str, (type(value).__qualname__,)  # reads of variables and files are recorded
        base_names = {f"{base.__module__}.{base.__qualname__}" for base in type(value).__mro__}
        if not base_names.isdisjoint(_SERVICE_CLASSES):
            return str, (type(value).__qualname__,)
        if "tqdm.std.tqdm" in base_names:  # a progress bar also holds its start time
            return tuple, ([value.iterable, value.total],)
        if value is not str and (reference := find_reference(value)):
            if not is_script_function(value):
                return str, (reference,)
            return self._dynamic_function_reduce(value)  # `functools.wraps` gave it that name
        return super().reducer_override(value)
