"""The attributes of imported modules and their classes, which a script can reassign or mutate."""

import ast
import contextlib
import datetime
import enum
import functools
import inspect
import pkgutil
import sys
import types
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from pydantic import BaseModel

import laminae
from laminae._components.name_usage import find_name_usage
from laminae._components.packages import get_top_level_name

_SCALAR_TYPES = (int, float, str, bytes, PurePath, datetime.date)
_COMPUTED = object()
_previous_digests: dict[str, str] = {}
_module_sources: dict[str, tuple[object, _ModuleSource]] = {}  # with the spec of that import


class Attribute(NamedTuple):
    """The attribute `name` of a module, or of the class or function `owner_name` in it.

    `owner_name` is a qualified name, and is empty for the module itself.
    """

    module_name: str
    owner_name: str
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))


class _ModuleSource(NamedTuple):
    """What the source of a module says about its attributes.

    Attributes:
        values: The literal or `_COMPUTED` that it assigns, by owner name and name.
        written_names: The names that its functions write, as a setter does.
        is_original: Whether the file is older than this process, and so is what was imported.
    """

    values: Mapping[tuple[str, str], object]
    written_names: frozenset[str]
    is_original: bool = False


def iter_runtime_attributes(package: str) -> Iterator[tuple[str, object]]:
    """Yield the name and value of the attributes of `package`, for its fingerprint.

    An attribute that still has its value from the source is omitted. The source digest covers it,
    and so the result does not depend on whether its module has been imported yet. So is a private
    scalar that is computed at import and that neither its module nor the script writes, such as a
    start time.
    """
    for attribute, value in iter_attributes([package]):
        if is_definition(attribute, value):
            continue
        source = _get_module_source(attribute.module_name)
        key = attribute.owner_name, attribute.name
        source_value = source.values.get(key, _COMPUTED)
        if source_value is not _COMPUTED:
            is_omitted = _equals_literal(value, source_value)
        elif isinstance(value, types.ModuleType):
            is_omitted = key not in source.values  # an import statement has bound it
        elif not attribute.name.startswith("_") or _is_written(attribute):
            is_omitted = False
        elif key in source.values:
            is_omitted = isinstance(value, _SCALAR_TYPES)
        else:
            is_omitted = bool(attribute.owner_name)  # a metaclass or a decorator has added it
        if not is_omitted:
            yield str(attribute), value


def _is_written(attribute: Attribute) -> bool:
    """Return whether the code of its own module, or of the script, assigns `attribute`."""
    sources = map(_get_module_source, (attribute.module_name, "__main__"))
    return any(attribute.name in source.written_names for source in sources)


def is_literal_reassigned(attribute: Attribute, value: object) -> bool | None:
    """Return whether `value` has replaced a literal in the source, or None if that is unknown."""
    source = _get_module_source(attribute.module_name)
    literal = source.values.get((attribute.owner_name, attribute.name), _COMPUTED)
    if literal is _COMPUTED:
        return None
    if _equals_literal(value, literal):
        return False
    return True if source.is_original else None


def iter_attributes(packages: Collection[str]) -> Iterator[tuple[Attribute, Any]]:
    """Yield the attributes of the imported modules of `packages`, their classes and functions."""
    for module_name, module in sorted(sys.modules.copy().items()):
        if get_top_level_name(module_name) not in packages:
            continue
        if getattr(getattr(module, "__spec__", None), "_initializing", False):
            continue  # it has started this run, and would start another in a worker
        yield from _iter_members(module, module_name, "")


def _iter_members(
    owner: object, module_name: str, owner_name: str
) -> Iterator[tuple[Attribute, Any]]:
    """Yield each attribute of `owner` with its value, and those of the definitions within it."""
    for name, value in sorted(dict(getattr(owner, "__dict__", {})).items()):
        if name.endswith("__") or name == "_abc_impl" or type(value) is types.LazyImportType:
            continue
        if type(value) is types.FunctionType and "is_hypothesis_test" in vars(value):
            continue  # it has no importable name, and pickling it is slow and then fails
        is_descriptor = isinstance(owner, type) and hasattr(type(value), "__get__")
        if is_descriptor and not callable(unwrap_method(value)):
            continue
        yield (attribute := Attribute(module_name, owner_name, name)), value
        is_class = isinstance(value, type) and not issubclass(value, BaseModel | enum.Enum)
        if (is_class or type(value) is types.FunctionType) and is_definition(attribute, value):
            yield from _iter_members(value, module_name, value.__qualname__)


def unwrap_method(value: Any) -> Any:
    """Return the function of a static method, class method or property, or else `value`."""
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    return value.fget if isinstance(value, property) else value


def is_definition(attribute: Attribute, value: Any) -> bool:
    """Return whether `value` is the class, function or kernel that is defined as `attribute`."""
    value = unwrap_method(value)
    with contextlib.suppress(Exception):
        if callable(value) and str(attribute) == f"{value.__module__}.{value.__qualname__}":
            return attribute.module_name == "__main__" or not is_script_function(value)
    return False


def is_script_function(value: object) -> bool:
    """Return whether a script defines `value`, even if `functools.wraps` has renamed it."""
    return type(value) is types.FunctionType and value.__globals__.get("__name__") == "__main__"


def find_reference(value: Any) -> str | None:
    """Return the name under which another process can import a class, function or kernel."""
    with contextlib.suppress(Exception):
        if callable(value) and value.__module__ != "__main__" and value.__module__ in sys.modules:
            reference = f"{value.__module__}:{value.__qualname__}"
            return reference if pkgutil.resolve_name(reference) is value else None
    return None


def iter_wrapped_functions(value: object) -> Iterator[Any]:
    """Yield `value` if it is a function or a method, and each function that it decorates."""
    function, visited_ids = unwrap_method(value), set()
    while inspect.isroutine(function) and id(function) not in visited_ids:
        visited_ids.add(id(function))
        yield function
        function = getattr(function, "__wrapped__", None)


def clear_outdated_caches(attribute_digests: Mapping[str, str]) -> None:
    """Clear each `functools.cache` of the user's code if an attribute has changed since last time.

    Args:
        attribute_digests: The digest of the attributes of each package, by name.
    """
    if any(_previous_digests.get(name, new) != new for name, new in attribute_digests.items()):
        packages = {"__main__", *_previous_digests}
        for _, value in iter_attributes(packages):
            for function in iter_wrapped_functions(value):
                is_cache = isinstance(function, functools._lru_cache_wrapper)
                # A function that is imported from a library may cache what must stay unique.
                if is_cache and get_top_level_name(function.__module__ or "") in packages:
                    function.cache_clear()
    _previous_digests.update(attribute_digests)


def _equals_literal(value: Any, literal: Any) -> bool:
    """Return whether `value` has the types, order and content of `literal`."""
    if type(value) is not type(literal):
        return False
    if isinstance(literal, set):
        return sorted(map(repr, value)) == sorted(map(repr, literal))
    if isinstance(literal, dict):
        return _equals_literal(list(value.items()), list(literal.items()))
    if isinstance(literal, list | tuple):
        return len(value) == len(literal) and all(map(_equals_literal, value, literal))
    return bool(value == literal)


def _get_module_source(module_name: str) -> _ModuleSource:
    """Return the source of a module as it was at the first call after its import or reload."""
    namespace = getattr(sys.modules[module_name], "__dict__", {})
    spec, path = namespace.get("__spec__"), Path(namespace.get("__file__") or "")
    if module_name not in _module_sources or _module_sources[module_name][0] is not spec:
        source = _ModuleSource({}, frozenset())
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            is_original = path.stat().st_mtime <= laminae._IMPORTED
            source = _parse_module_source(path.read_bytes())._replace(is_original=is_original)
        _module_sources[module_name] = spec, source
    return _module_sources[module_name][1]


@functools.lru_cache(1024)
def _parse_module_source(source: bytes) -> _ModuleSource:
    """Find the literal values that `source` assigns, and the names that its code writes."""
    tree = ast.parse(source)
    code = compile(tree, "<module>", "exec", dont_inherit=True)
    values: dict[tuple[str, str], object] = {}
    scopes = [("", tree.body)]
    for owner_name, statements in scopes:
        for statement in statements:
            match statement:
                case ast.ClassDef(name=name, body=body):
                    scopes.append((f"{owner_name}.{name}".lstrip("."), body))
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=expression)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as expression)
                ):
                    value = _COMPUTED
                    with contextlib.suppress(ValueError, TypeError):
                        value = ast.literal_eval(expression)
                    values[owner_name, name] = _COMPUTED if (owner_name, name) in values else value
    return _ModuleSource(values, find_name_usage(code).written)
