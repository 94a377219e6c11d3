"""The resources that a job may read, and digests of their current state.

A job's dependencies are a JSON object that maps ``KIND:NAME`` to the digest that the job saw.
"""

import enum
import hashlib
import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from laminae._components.packages import find_library_version
from laminae._execution.thread_limits import WORKER_VARIABLES
from laminae._storage.file_cache import compute_file_digest
from laminae._storage.store import STORE_FILENAME

UNKNOWN_STATE = "unknown"
"""A digest that no resource has. A result that depends on it is never reused."""

ABSENT_STATE = "absent"
"""The digest of a path that does not exist."""

_IGNORED_DIRECTORIES = ("__pycache__", ".git")


class ResourceKind(enum.StrEnum):
    """The aspect of the system that a resource's name refers to."""

    FILE = "file"  # the contents of a file
    EXISTENCE = "existence"  # whether a path is a file, a directory or absent
    SIZE = "size"  # the size of a file
    STATUS = "status"  # the size, modification time and mode of a file
    PERMISSIONS = "permissions"  # whether a path exists, and may be read, written and executed
    LINK = "link"  # the target of a symbolic link
    LISTING = "listing"  # the names in a directory, and which of them are directories
    ENTRIES = "entries"  # the name and status of each entry of a directory
    TREE = "tree"  # the name, size and modification time of every file under a directory
    LIBRARY = "library"  # the version of an installed package
    ENVIRONMENT = "environment"  # the value of an environment variable
    VARIABLE_NAMES = "variable_names"  # the names of all environment variables
    UNTRACKED = "untracked"  # whatever is read by a means that reports nothing, such as a socket


_KINDS_WITHOUT_PATH = (
    ResourceKind.LIBRARY,
    ResourceKind.ENVIRONMENT,
    ResourceKind.VARIABLE_NAMES,
    ResourceKind.UNTRACKED,
)


class Resource(NamedTuple):
    """Something outside its config that a job may read."""

    kind: ResourceKind
    name: str

    @property
    def is_path(self) -> bool:
        """Whether `name` is a path."""
        return self.kind not in _KINDS_WITHOUT_PATH


def compute_state_digest(resource: Resource) -> str:
    """Return a digest of the current state of `resource`."""
    kind, name = resource
    if kind is ResourceKind.UNTRACKED:
        return UNKNOWN_STATE
    if kind is ResourceKind.LIBRARY:
        return find_library_version(name)
    if kind is ResourceKind.ENVIRONMENT:
        return _hash_value(os.environ.get(name))  # the value itself may be a secret
    if kind is ResourceKind.VARIABLE_NAMES:
        return _hash_value(sorted(os.environ.keys() - WORKER_VARIABLES.keys()))
    try:
        if kind is ResourceKind.LINK:
            return os.readlink(name) if os.path.islink(name) else str(os.path.lexists(name))  # noqa: PTH114, PTH115
        status = Path(name).stat()
        if kind is ResourceKind.PERMISSIONS:
            return str([os.access(name, mode) for mode in (os.R_OK, os.W_OK, os.X_OK)])
        if stat.S_ISDIR(status.st_mode):
            return _compute_directory_digest(kind, name)
        return _compute_file_state_digest(kind, name, status)
    except OSError, ValueError:
        return ABSENT_STATE


def _compute_file_state_digest(kind: ResourceKind, path: str, status: os.stat_result) -> str:
    if kind is ResourceKind.SIZE:
        return str(status.st_size)
    if kind is ResourceKind.STATUS:
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_mode}"
    if kind is not ResourceKind.FILE:
        return "file"
    is_regular = stat.S_ISREG(status.st_mode)
    return compute_file_digest(Path(path).absolute()) if is_regular else UNKNOWN_STATE


def _compute_directory_digest(kind: ResourceKind, path: str) -> str:
    if kind is ResourceKind.TREE:
        return _hash_value(sorted(_iter_file_signatures(os.path.realpath(path))))
    if kind not in (ResourceKind.LISTING, ResourceKind.ENTRIES):
        return "directory"
    entries = [entry for entry in os.scandir(path) if entry.name not in _IGNORED_DIRECTORIES]
    if kind is ResourceKind.LISTING:
        return _hash_value(sorted((entry.name, entry.is_dir()) for entry in entries))
    statuses = (
        (entry.name, compute_state_digest(Resource(ResourceKind.STATUS, entry.path)))
        for entry in entries
    )
    return _hash_value(sorted(statuses))


def read_file_signature(path: str) -> tuple[int, int, int] | None:
    """Return the size and times of a file, which change whenever it is written."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError, ValueError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class DependencyValidator:
    """Compares stored dependencies with the current state, which it reads once per resource."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}

    def is_current(self, dependencies: str) -> bool:
        """Return whether every resource in the JSON `dependencies` still has its stored digest."""
        return all(
            digest != UNKNOWN_STATE and digest == self._get_digest(key)
            for key, digest in json.loads(dependencies).items()
        )

    def _get_digest(self, key: str) -> str:
        if key not in self._digests:
            kind, _, name = key.partition(":")
            self._digests[key] = compute_state_digest(Resource(ResourceKind(kind), name))
        return self._digests[key]


def _iter_file_signatures(root: str) -> Iterator[tuple[str, object]]:
    """Yield the relative path and signature of each file in `root`, outside output directories."""
    visited = set()
    for directory, subdirectories, filenames in os.walk(root, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited or (STORE_FILENAME in filenames and directory != root):
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted({*subdirectories}.difference(_IGNORED_DIRECTORIES))
        for filename in filenames:
            path = os.path.join(directory, filename)  # noqa: PTH118
            yield path.removeprefix(root), read_file_signature(path)


def _hash_value(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=12).hexdigest()
