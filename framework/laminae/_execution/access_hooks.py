"""Hooks that report which package reads or writes which resource.

Python's audit events cover opened files, directory listings and executed modules. `os.stat`,
`os.access`, `os.readlink` and environment variables raise no event, so they are wrapped while a
recording is in progress. The functions of `os.path` look up `os.stat` on each call, so an imported
alias is covered too. What a subprocess, a socket or a ctypes function reads is unknown, so their
use is reported as a resource that is never current.
"""

import contextlib
import functools
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FrameType
from typing import Any, Protocol
lazy import urllib.parse

from laminae._components.packages import find_library_name, get_top_level_name
from laminae._execution.dependencies import Resource, ResourceKind

THREAD_POOL_PACKAGE = "concurrent"
"""The reader of whatever a thread pool reads, since the caller is not on that thread's stack."""

_IMPORT_SYSTEM = ("importlib._bootstrap", "_frozen_importlib", "zipimport")
# What these modules read for a plugin does not affect its results. The first is also the caller
# of every job, so the frames above it belong to the user's program and not to the job.
_INFRASTRUCTURE = (
    "laminae._execution",
    "laminae._jit",
    "importlib.metadata",
    "linecache",
    "llvmlite.",
    "numba.",
    "threadpoolctl",
)
# These modules start processes only to describe the machine, or to clean up a lock such as tqdm's.
_HELPER_PROCESS_MODULES = frozenset(
    {"platform", "ctypes.util", "matplotlib.font_manager", "multiprocessing.resource_tracker"}
    | {"loky.backend.context", "joblib.externals.loky.backend.context"}
)
_PROCESS_EVENTS = (
    "subprocess.Popen",
    "os.system",
    "os.fork",
    "os.forkpty",
    "os.posix_spawn",
    "os.spawn",
    "_posixsubprocess.fork_exec",
    "_winapi.CreateProcess",
)
_SOCKET_EVENTS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_EXISTENCE_TESTS = ("exists", "lexists", "isfile", "isdir", "islink", "samefile")
_QUERY_FUNCTIONS = [
    (os, "stat", ResourceKind.STATUS),
    (os, "lstat", ResourceKind.STATUS),
    (os, "access", ResourceKind.PERMISSIONS),
    (os, "readlink", ResourceKind.LINK),
    *(
        (os.path, name, ResourceKind.EXISTENCE)
        for name in _EXISTENCE_TESTS
        if type(getattr(os.path, name)) is BuiltinFunctionType  # on Windows, they bypass os.stat
    ),
]
UNWRAPPED_QUERIES = [getattr(module, name) for module, name, _ in _QUERY_FUNCTIONS]
"""The original functions, which report nothing when they are called through an earlier alias."""
# What the callers of os.stat in the standard library use of its result, by module and function.
_KIND_BY_STAT_CALLER: dict[tuple[str, str], ResourceKind | None] = {
    **{("genericpath", name): ResourceKind.EXISTENCE for name in _EXISTENCE_TESTS},
    ("genericpath", "islink"): ResourceKind.LINK,
    ("genericpath", "getsize"): ResourceKind.SIZE,
    ("posixpath", "realpath"): None,
}


class AccessListener(Protocol):
    """Receives the accesses that the hooks detect."""

    def record_read(self, resource: Resource, packages: set[str]) -> None:
        """Record that code in the top-level `packages` is about to read `resource`."""

    def record_write(self, path: str, is_append: bool = False) -> None:
        """Record that the file or directory `path` is about to be created or written."""

    def record_import(self, filename: str) -> None:
        """Record that the module in `filename` is about to be executed."""


_listeners: list[AccessListener] = []
_thread_state = threading.local()


@contextlib.contextmanager
def report_accesses(listener: AccessListener) -> Iterator[None]:
    """Report the accesses of all threads to `listener` while the block runs."""
    _install_audit_hook()
    originals = [(module, name, getattr(module, name)) for module, name, _ in _QUERY_FUNCTIONS]
    environ_class = type(os.environ)
    for module, name, kind in _QUERY_FUNCTIONS:
        setattr(module, name, _wrap_query(getattr(module, name), kind))
    os.environ.__class__ = _subclass_environ(environ_class)
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()
        os.environ.__class__ = environ_class
        for module, name, function in originals:
            setattr(module, name, function)


@functools.cache
def _install_audit_hook() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        """Dispatch a `sys.audit` event to its handler, if there is a listener."""
        if event in _AUDIT_HANDLERS and _listeners:
            _dispatch(_AUDIT_HANDLERS[event], *arguments)

    sys.addaudithook(audit)


def _dispatch(handler: Callable[..., None], *arguments: Any) -> None:
    """Call `handler` with the listener, the frame that caused the access, and `arguments`."""
    if not _listeners or getattr(_thread_state, "is_in_handler", False):
        return
    _thread_state.is_in_handler = True
    try:
        # The audited call reports an invalid argument itself.
        with contextlib.suppress(TypeError, ValueError, OSError, IndexError):
            handler(_listeners[-1], sys._getframe(2), *arguments)
    finally:
        _thread_state.is_in_handler = False


@functools.cache
def _wrap_query(function: Callable[..., Any], kind: ResourceKind) -> Callable[..., Any]:
    """Return a version of `function`, whose first argument is a path, that reports each call."""

    @functools.wraps(function)
    def report_query(path: Any, *arguments: Any, **keywords: Any) -> Any:
        if keywords.get("dir_fd") is None:
            _dispatch(_handle_query, path, kind)
        return function(path, *arguments, **keywords)

    # shutil selects its implementation by the membership of os.stat in these sets.
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if function in functions:
            functions.add(report_query)
    return report_query


@functools.cache
def _subclass_environ(environ_class: Any) -> Any:
    """Return a subclass of `environ_class` that reports lookups and iteration."""

    class ReportingEnviron(environ_class):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:  # get, getenv and `in` all call this
            _dispatch(_handle_variable, name)
            return super().__getitem__(name)

        def __iter__(self) -> Any:
            _dispatch(_handle_variable, "", ResourceKind.VARIABLE_NAMES)
            return super().__iter__()

    return ReportingEnviron


def _get_module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _find_direct_caller(frame: FrameType | None) -> set[str]:
    """Return the package of the nearest frame outside the standard library, if there is one."""
    while frame and not _get_module_name(frame).startswith(_IMPORT_SYSTEM + _INFRASTRUCTURE):
        package = get_top_level_name(_get_module_name(frame))
        if package not in sys.stdlib_module_names:
            return {package}
        frame = frame.f_back
    return set()


def _find_callers(frame: FrameType | None, *, follow_imports: bool = False) -> set[str]:
    """Return the packages on the stack on whose behalf `frame` accesses a resource.

    What a local module reads at import time also counts for its importer. What a library reads
    at import time is covered by its version.
    """
    packages = set()
    while frame:
        module_name = _get_module_name(frame)
        if module_name.startswith(_INFRASTRUCTURE):
            break
        # pkgutil.get_data reads a package's data through the loader of its modules.
        reads_data = frame.f_back is not None and _get_module_name(frame.f_back) == "pkgutil"
        if module_name.startswith(_IMPORT_SYSTEM) and not (follow_imports or reads_data):
            break
        package = get_top_level_name(module_name)
        if package not in sys.stdlib_module_names or package == THREAD_POOL_PACKAGE:
            packages.add(package)
        if frame.f_code.co_name == "<module>":
            if find_library_name(frame.f_code.co_filename) is not None:
                break
            follow_imports = True
        frame = frame.f_back
    return packages


def _handle_query(
    listener: AccessListener, frame: FrameType, path: Any, kind: ResourceKind | None
) -> None:
    """Record a file metadata query of `path`, such as `os.stat`, as a read of `kind`."""
    if kind is ResourceKind.STATUS:
        kind = _KIND_BY_STAT_CALLER.get((_get_module_name(frame), frame.f_code.co_name), kind)
    if kind is not None and (packages := _find_direct_caller(frame)):
        listener.record_read(Resource(kind, os.fsdecode(path)), packages)


def _handle_variable(
    listener: AccessListener,
    frame: FrameType,
    name: str,
    kind: ResourceKind = ResourceKind.ENVIRONMENT,
) -> None:
    """Record a read of the environment variable `name`, or of the variable names."""
    if packages := _find_direct_caller(frame):
        listener.record_read(Resource(kind, name), packages)


def _handle_read(listener: AccessListener, frame: FrameType, path: Any) -> None:
    if packages := _find_callers(frame):
        listener.record_read(Resource(ResourceKind.FILE, os.fsdecode(path)), packages)


def _handle_write(
    listener: AccessListener, frame: FrameType, path: Any, is_append: bool = False
) -> None:
    if _find_callers(frame):
        listener.record_write(os.fsdecode(path), is_append)


def _handle_open(
    listener: AccessListener, frame: FrameType, path: Any, mode: object, flags: int
) -> None:
    if flags & os.O_EXCL and _get_module_name(frame) != "tempfile":  # it tests for existence
        resource = Resource(ResourceKind.EXISTENCE, os.fsdecode(path))
        listener.record_read(resource, _find_direct_caller(frame))
        if os.path.exists(path):  # noqa: PTH110
            return
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        _handle_write(listener, frame, path, is_append=bool(flags & os.O_APPEND))
    else:
        _handle_read(listener, frame, path)


def _handle_database(listener: AccessListener, frame: FrameType, database: Any) -> None:
    """Record a connection to `database`, a path or a file: URI, as a read of its file."""
    path = os.fsdecode(database)
    if path.startswith("file:"):
        path = urllib.parse.unquote(urllib.parse.urlsplit(path).path)
    _handle_read(listener, frame, path)


def _handle_listing(
    listener: AccessListener, frame: FrameType, path: Any, kind: ResourceKind = ResourceKind.LISTING
) -> None:
    """Record that the directory `path` was listed. None is the working directory."""
    if packages := _find_callers(frame):
        name = os.curdir if path is None else os.fsdecode(path)
        listener.record_read(Resource(kind, name), packages)


def _handle_scandir(listener: AccessListener, frame: FrameType, path: Any) -> None:
    """Record the entries' status if the caller receives them, since `DirEntry.stat` is not seen."""
    is_internal = get_top_level_name(_get_module_name(frame)) in sys.stdlib_module_names
    _handle_listing(
        listener, frame, path, ResourceKind.LISTING if is_internal else ResourceKind.ENTRIES
    )


def _handle_mkdir(listener: AccessListener, frame: FrameType, path: Any, *_: object) -> None:
    if not os.path.exists(path):  # noqa: PTH110
        _handle_write(listener, frame, path)


def _handle_rename(
    listener: AccessListener, frame: FrameType, source: object, target: Any, *_: object
) -> None:
    _handle_write(listener, frame, target)


def _handle_untracked(means: str, listener: AccessListener, frame: FrameType, *_: object) -> None:
    """Record that the callers use `means`, which may read anything without raising an event."""
    frames = (caller for caller, _ in traceback.walk_stack(frame))
    if any(_get_module_name(caller) in _HELPER_PROCESS_MODULES for caller in frames):
        return
    if packages := _find_callers(frame):
        listener.record_read(Resource(ResourceKind.UNTRACKED, means), packages)


def _handle_foreign_function(listener: AccessListener, frame: FrameType, *_: object) -> None:
    """Record a plugin's own use of ctypes. A library's use is covered by its version."""
    if packages := _find_direct_caller(frame):
        listener.record_read(Resource(ResourceKind.UNTRACKED, "ctypes"), packages)


def _handle_module_file(listener: AccessListener, frame: FrameType, filename: str) -> None:
    """Record an import of `filename`, and its importers' dependency on the file or library."""
    listener.record_import(filename)
    if filename.startswith("<") or not (packages := _find_callers(frame, follow_imports=True)):
        return
    library = find_library_name(filename)
    if library is None:
        listener.record_read(Resource(ResourceKind.FILE, filename), packages)
    elif library and library not in packages:
        listener.record_read(Resource(ResourceKind.LIBRARY, library), packages)


def _handle_exec(listener: AccessListener, frame: FrameType, code: Any) -> None:
    """Record the execution of `code` as an import, if it is the body of a module."""
    if getattr(code, "co_name", None) == "<module>":
        _handle_module_file(listener, frame, code.co_filename)


def _handle_import(
    listener: AccessListener, frame: FrameType, name: str, filename: str | None, *_: object
) -> None:
    if filename:  # only an extension module has one here, and it raises no exec event
        _handle_module_file(listener, frame, filename)


_AUDIT_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _handle_open,
    "os.listdir": _handle_listing,
    "os.scandir": _handle_scandir,
    "os.mkdir": _handle_mkdir,
    "os.rename": _handle_rename,
    "exec": _handle_exec,
    "import": _handle_import,
    "ctypes.dlopen": _handle_read,
    "ctypes.dlsym": _handle_foreign_function,
    "sqlite3.connect": _handle_database,
    **dict.fromkeys(_PROCESS_EVENTS, functools.partial(_handle_untracked, "a subprocess")),
    **dict.fromkeys(_SOCKET_EVENTS, functools.partial(_handle_untracked, "a socket")),
}
