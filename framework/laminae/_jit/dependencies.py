"""A digest of everything that Numba reads when it compiles a function.

Only values that can be described completely are digested. Any other dependency makes the digest
None, and the function is then compiled in each process.
"""

import builtins
import dis
import enum
import functools
import hashlib
import inspect
import operator
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, imputils
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.typing import templates

from laminae._jit.kernel import Kernel

# The version numbers in the digest identify the contents of these packages.
_VERSIONED_PACKAGES = frozenset(
    {"_operator", "builtins", "cmath", "llvmlite", "math", "numba", "numpy", "operator"}
)
_NUMBA_SETTINGS = (
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "DISABLE_INTEL_SVML",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
)
# An overload or intrinsic runs as Python during compilation. With these functions it can read
# values that its bytecode does not name.
_NUMPY_READER_NAMES = frozenset({"fromfile", "genfromtxt", "load", "loadtxt", "memmap"})
_DYNAMIC_READERS = (
    *(__import__, eval, exec, getattr, globals, open, vars, operator.attrgetter),
    *(vars(np)[name] for name in _NUMPY_READER_NAMES),
)
_SCALAR_TYPES = (types.NoneType, types.EllipsisType, bool, int, float, complex, str, bytes, range)
_IMPORT_OPCODE = dis.opmap["IMPORT_NAME"]
_MISSING = object()

# The first description of each function and attribute in this process, with its owner, which
# keeps the id in use. Compiled callees retain old values, so a later change prevents caching.
_first_descriptions: dict[tuple[int, str], tuple[object, bytes]] = {}


def compute_digest(value: object) -> str | None:
    """Digest `value`, all that it refers to, and the versions and settings of the compiler.

    Lazy imports that the functions use are resolved, since Numba cannot compile their proxies.

    Args:
        value: Functions, Numba types, options and constants, in any containers.

    Returns:
        A hexadecimal digest, or None if a dependency cannot be described completely.
    """
    walker = _DependencyWalker()
    settings = [str(getattr(numba.config, name)) for name in _NUMBA_SETTINGS]
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    walker.record(walker.describe((value, settings, versions)))
    walker.visit_dependencies()
    return walker.digest.hexdigest() if walker.is_complete else None


class _Extension(NamedTuple):
    """A registration with Numba, such as an overload, from outside the versioned packages.

    Attributes:
        target: The function that it implements, the name of the attribute that it implements, or
            None if any code may use it without naming it, as with an operator or a cast.
        implementation: Its functions and options.
    """

    target: object
    implementation: object


class _DependencyWalker:
    """Accumulates the descriptions of a graph of functions, modules and constants.

    Attributes:
        digest: The hash of the descriptions so far.
        is_complete: Whether every dependency so far could be described.
    """

    def __init__(self) -> None:
        self.digest = hashlib.blake2b(digest_size=12)
        self.is_complete = True
        self._references: dict[int, object] = {}  # each function, class and module in use, by id
        self._ordinals: dict[int, int] = {}  # by id, in the order of first description
        self._pending_functions: list[types.FunctionType] = []
        self._namespaces: list[types.ModuleType | type] = []
        self._names: set[str] = set()  # the global and attribute names in all visited bytecode

    def record(self, description: object, owner: object = None, name: str = "") -> None:
        """Add `description` to the digest. With an `owner`, check that it has not changed."""
        digest = hashlib.blake2b(repr(description).encode(), digest_size=16).digest()
        self.digest.update(digest)
        if owner is not None:
            _, first_digest = _first_descriptions.setdefault((id(owner), name), (owner, digest))
            if digest != first_digest:
                self.is_complete = False

    def visit_dependencies(self) -> None:
        """Record the functions, attributes and extensions in use, until no more are found."""
        visited_names: dict[int, set[str]] = {}
        unused_extensions = dict(enumerate(_get_extensions()))
        previous_size = None
        while (size := (len(self._references), len(self._names))) != previous_size:
            previous_size = size
            while self._pending_functions:
                function = self._pending_functions.pop()
                self.record(self._describe_function(function), function)
            # A module can be passed to another function, so each name is tried on each module.
            for namespace in self._namespaces:
                for name in sorted(self._names - visited_names.get(id(namespace), set())):
                    self._visit_attribute(namespace, name)
                visited_names[id(namespace)] = set(self._names)
            for index, extension in list(unused_extensions.items()):
                if self._is_used(extension):
                    del unused_extensions[index]
                    self.record(self.describe(tuple(extension)))

    def describe(self, value: Any) -> object:
        """Return plain data that identifies `value`, and queue the objects that it refers to."""
        if type(value) in _SCALAR_TYPES:
            return value
        if type(value) is tuple:  # the most common container, whose class needs no description
            return tuple(map(self.describe, value))
        match value:
            case enum.Enum():
                return self.describe(type(value)), value.name, self.describe(value.value)
            case tuple() | list():
                return self.describe(type(value)), [self.describe(item) for item in value]
            case dict() | frozendict() | types.MappingProxyType():
                return "mapping", self.describe(list(value.items()))
            case set() | frozenset():
                return "set", self.describe(sorted(value, key=repr))
            case slice():
                return "slice", self.describe((value.start, value.stop, value.step))
            case np.dtype():
                return repr(value)
            case np.ndarray() | np.generic() if not value.dtype.hasobject:
                layout = value.dtype, value.shape, value.strides
                return self.describe(type(value)), layout, hashlib.blake2b(value.tobytes()).digest()
            case Kernel():
                return "kernel", self.describe((value.function, value.options))
            # A callee in Numba's own disk cache may be stale, so it matches no case.
            case Dispatcher() if isinstance(vars(value)["_cache"], caching.NullCache):
                signatures = None if cast("Any", value)._can_compile else value.nopython_signatures
                options = value.targetoptions, value.locals, signatures
                return "dispatcher", self.describe((value.py_func, options))
            case _Intrinsic():
                return "intrinsic", self.describe((value._defn, value._prefer_literal))
            case ir.Type():
                return "llvm", str(value)
            case templates.Signature():
                return "signature", self.describe((value.return_type, value.args))
        if numba.types.Type in type(value).__mro__:  # isinstance would search all its subclasses
            return self._describe_numba_type(value)
        return self._describe_reference(value)

    def _describe_numba_type(self, numba_type: Any) -> object:
        if type(numba_type) in (numba.types.ClassInstanceType, numba.types.ClassType):
            self.is_complete = False  # the key of a jitclass omits its methods
        # The key of a typed container is a string, which omits the classes of its items.
        item_types = [getattr(numba_type, name, None) for name in ("dtype", "keyvalue_type")]
        item_types = [item for item in item_types if item is not numba_type]
        return str(numba_type), self.describe((type(numba_type), numba_type.key, item_types))

    def _describe_reference(self, value: Any) -> object:
        """Describe a function, class or module by its name, and queue its contents."""
        is_new = self._add_reference(value)
        if id(value) in map(id, _DYNAMIC_READERS):
            self.is_complete = False
        # The ordinal distinguishes objects that have the same name.
        self.digest.update(self._ordinals.setdefault(id(value), len(self._ordinals)).to_bytes(4))
        if isinstance(value, types.ModuleType):
            return value.__name__
        if callable(value) and hasattr(value, "__name__") and _is_versioned(value):
            return value.__module__, getattr(value, "__qualname__", value.__name__)
        if isinstance(value, types.FunctionType):
            if is_new:
                self._pending_functions.append(value)
            return value.__qualname__
        if not isinstance(value, type) or not issubclass(value, (enum.Enum, tuple, Exception)):
            self.is_complete = False
            return None
        if is_new:
            self._namespaces.append(value)
            self.record(self._describe_class(value), value)
        return value.__module__, value.__qualname__

    def _add_reference(self, value: object) -> bool:
        """Note that `value` is in use, and queue it if it is a module. Return whether it is new."""
        if id(value) in self._references:
            return False
        self._references[id(value)] = value
        if isinstance(value, types.ModuleType):
            self._namespaces.append(value)
        return True

    def _describe_class(self, cls: type) -> object:
        """Describe the members of an enumeration, or the fields of a named tuple."""
        members = {name: member.value for name, member in getattr(cls, "__members__", {}).items()}
        fields = getattr(cls, "_fields", None), getattr(cls.__new__, "__defaults__", None)
        return [base.__name__ for base in cls.__mro__], self.describe((members, fields))

    def _describe_code(self, code: types.CodeType) -> object:
        if _IMPORT_OPCODE in code.co_code[::2]:
            self.is_complete = False
        arguments = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_varnames
        constants = [
            value.co_name if isinstance(value, types.CodeType) else self.describe(value)
            for value in code.co_consts
        ]
        return code.co_code, code.co_exceptiontable, code.co_names, arguments, constants

    def _describe_function(self, function: types.FunctionType) -> object:
        codes = _list_code_objects(function)
        names = dict.fromkeys(name for code in codes for name in code.co_names)
        self._names.update(names)
        scope, values = function.__globals__, []
        for name in names:
            if isinstance(scope.get(name), types.LazyImportType):
                scope[name] = scope[name].resolve()
            values.append(scope.get(name, vars(builtins).get(name)))
        values += [cell.cell_contents for cell in function.__closure__ or ()]
        if any(value is np for value in values) and not _NUMPY_READER_NAMES.isdisjoint(names):
            self.is_complete = False
        values += [function.__defaults__, function.__kwdefaults__, vars(function)]
        return list(map(self._describe_code, codes)), list(map(self.describe, values))

    def _visit_attribute(self, namespace: types.ModuleType | type, name: str) -> None:
        if isinstance(namespace, types.ModuleType) and _is_versioned(namespace):
            # The value needs no description, but it can be the target of an extension.
            value = vars(namespace).get(name)
            if callable(value) or (isinstance(value, types.ModuleType) and _is_versioned(value)):
                self._add_reference(value)
        elif name not in getattr(namespace, "_fields", ()):
            value = getattr(namespace, name, _MISSING)
            if value is not _MISSING:
                self.record((name, self.describe(value)), namespace, name)

    def _is_used(self, extension: _Extension) -> bool:
        """Return whether the visited code may refer to the target of the Numba `extension`."""
        if isinstance(extension.target, str):
            return extension.target in self._names
        return extension.target is None or id(extension.target) in self._references


def _list_code_objects(function: types.FunctionType) -> list[types.CodeType]:
    """Return the code of `function` and of the functions nested in it, without annotations."""
    codes = [function.__code__]
    for code in codes:
        nested = (value for value in code.co_consts if isinstance(value, types.CodeType))
        codes += [value for value in nested if value.co_name != "__annotate__"]
    return codes


def _is_versioned(value: object) -> bool:
    """Return whether a module, class or function belongs to one of the versioned packages."""
    is_module = isinstance(value, types.ModuleType)
    module_name = getattr(value, "__name__" if is_module else "__module__", None)
    return str(module_name).partition(".")[0] in _VERSIONED_PACKAGES


def _get_extensions() -> list[_Extension]:
    """Return the extensions that are registered with Numba."""
    typing, lowering = templates.builtin_registry, imputils.builtin_registry
    registries = [typing.functions, typing.attributes, lowering.functions, lowering.getattrs]
    registries += [lowering.setattrs, lowering.casts, lowering.constants]
    return _scan_registries(sum(map(len, registries)))


@functools.lru_cache(maxsize=1)
def _scan_registries(entry_count: int) -> list[_Extension]:
    """Return the Numba extensions that contain user code. `entry_count` is the cache key."""
    extensions = []
    for target, implementation, options in _iter_registrations():
        if functions := _find_user_code(implementation):
            is_implicit = getattr(target, "__module__", None) in ("_operator", "builtins")
            extensions.append(_Extension(None if is_implicit else target, (functions, options)))
    return extensions


def _iter_registrations() -> Iterator[tuple[object, object, object]]:
    """Yield the target, implementation and options of each entry in Numba's registries."""
    typing, lowering = templates.builtin_registry, imputils.builtin_registry
    for template in (*typing.functions, *typing.attributes):
        attributes = vars(template)
        target = attributes.get("_attr", attributes.get("key"))
        if "_overload_func" in attributes:
            options = attributes["key"], attributes.get("_jit_options"), template.prefer_literal
            yield target, template._overload_func, options
        elif "_definition_func" not in attributes:  # `describe` handles an intrinsic
            is_function = templates.FunctionTemplate in template.__mro__
            yield target if is_function else None, attributes.get("generic", template), None
    for implementation, target, argument_types in lowering.functions:
        yield None if isinstance(target, str) else target, implementation, argument_types
    for implementation, name, argument_types in (*lowering.getattrs, *lowering.setattrs):
        yield name, implementation, argument_types
    for implementation, argument_types in (*lowering.casts, *lowering.constants):
        yield None, implementation, argument_types


def _find_user_code(implementation: object) -> list[object]:
    """Return `implementation`, or the functions in its closure, if not in a versioned package."""
    if "try_call_method" in getattr(implementation, "__globals__", ()):
        return []  # Numba generates the operators of jitclasses without a module name
    cells = getattr(implementation, "__closure__", None) or ()
    if not _is_versioned(implementation):
        return [implementation]
    contents = [cell.cell_contents for cell in cells]
    return [item for item in contents if inspect.isfunction(item) and not _is_versioned(item)]
