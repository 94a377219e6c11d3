"""The log of what this process has read, from which the dependencies of each job are derived.

A module or a cache may hold data that an earlier job read. So a job depends on everything that its
packages have read in this process, except on paths that only the configs of other jobs name.

A file that a run writes is not a dependency, unless the run created it after finding it absent.
The next run would find that file, and use its contents.
"""

import dataclasses
import functools
import os
from collections.abc import Collection, Iterable, Set
from pathlib import Path

from laminae._execution.dependencies import (
    ABSENT_STATE,
    UNKNOWN_STATE,
    Resource,
    ResourceKind,
    compute_state_digest,
    read_file_signature,
)
from laminae._execution.thread_limits import WORKER_VARIABLES

_VIRTUAL_DIRECTORIES = ("/dev/", "/proc/", "/sys/")


@dataclasses.dataclass(slots=True)
class Access:
    """The state of a resource when it was read.

    Attributes:
        signature: A value that is quick to compute and changes with the resource.
        run_id: The latest run that read the resource.
        packages: The top-level packages that read it.
        relative_to: The working directory, if the resource was read by a relative path.
        is_opened: False if only a config field or a literal names the resource.
        is_inherited: Whether jobs depend on it even if their config does not name it.
        digest: The state's digest, once it has been computed.
    """

    signature: object
    run_id: str
    packages: set[str]
    relative_to: str | None = None
    is_opened: bool = False
    is_inherited: bool = False
    digest: str | None = None


def is_within(path: str, roots: Collection[str]) -> bool:
    """Return whether the absolute `path` is one of `roots`, or lies under one."""
    if not roots:
        return False
    while path not in roots:
        path, name = os.path.split(path)
        if not name:
            return False
    return True


def _read_signature(resource: Resource) -> object:
    """Return a value that changes when `resource` does, or None for a library."""
    if resource.kind is ResourceKind.FILE:
        return read_file_signature(resource.name)
    if resource.kind is ResourceKind.LIBRARY:
        return None  # only needed for the few libraries that a plugin imports itself
    return compute_state_digest(resource)


class AccessLog:
    """Records accesses, as the listener of `report_accesses`.

    Attributes:
        imported_files: The source files whose import has been observed.
        new_imports: The same, since a caller last cleared this set.
        version: A counter that changes whenever the dependencies of some job may have changed.
    """

    def __init__(self) -> None:
        self.imported_files: set[str] = set()
        self.new_imports: set[str] = set()
        self.version = 0
        self._accesses: dict[Resource, Access] = {}
        self._unclassified: set[Resource] = set()
        self._written_paths: set[str] = set()
        self._excluded_directories: set[str] = set()
        self._absent_paths: dict[str, Access] = {}  # what this run has looked for and not found
        self._created_files: dict[str, Access] = {}  # until their state is recorded
        self._run_id = ""

    def start_run(self, run_id: str) -> None:
        """Begin a run. Its first read of a resource replaces the state from earlier runs."""
        if run_id != self._run_id:
            self._run_id, self._written_paths = run_id, set()
            self._absent_paths, self._created_files, self._excluded_directories = {}, {}, set()
            self.version += 1

    def exclude_directory(self, path: str) -> None:
        """Never treat a file under the directory `path` as a dependency."""
        self._excluded_directories.add(os.path.abspath(path))  # noqa: PTH100
        self.record_write(path)

    def record_import(self, filename: str) -> None:
        """Add the source file `filename` to `imported_files` and `new_imports`."""
        self.imported_files.add(filename)
        self.new_imports.add(filename)

    def record_write(self, path: str, is_append: bool = False) -> None:
        """Record that this run writes `path`. An append alone never makes it a dependency."""
        path = os.path.abspath(path)  # noqa: PTH100
        if is_append:  # a log, unless it is read
            self._created_files.pop(path, None)
        elif probe := self._absent_paths.get(path):
            self._add_created_file(path, probe.packages, probe.relative_to)
        is_new_path = path in self._absent_paths and path not in self._written_paths
        if is_new_path or not is_within(path, self._written_paths):
            self._written_paths.add(path)
            self.version += 1

    def record_read(self, resource: Resource, packages: set[str], is_opened: bool = True) -> None:
        """Record that `packages` read `resource`, or only name it if `is_opened` is False."""
        relative_to = None
        if resource.is_path:
            relative_to = None if os.path.isabs(resource.name) else str(Path.cwd())  # noqa: PTH117
            resource = resource._replace(name=os.path.abspath(resource.name))  # noqa: PTH100
            if resource.name.startswith(_VIRTUAL_DIRECTORIES) and "/shm/" not in resource.name:
                return
            if is_within(resource.name, self._excluded_directories):
                return
            if is_within(resource.name, self._written_paths) and os.path.exists(resource.name):  # noqa: PTH110
                is_content_read = is_opened and resource.kind is ResourceKind.FILE
                if is_content_read and is_within(resource.name, self._absent_paths):
                    self._add_created_file(resource.name, packages, relative_to)
                return
        elif resource.name in WORKER_VARIABLES:
            return
        access = self._update_access(resource, is_opened)
        if not packages <= access.packages or (is_opened and not access.is_opened):
            self.version += 1
        access.packages |= packages
        access.is_opened |= is_opened
        access.relative_to = relative_to or access.relative_to
        self._unclassified.add(resource)
        if is_opened and resource.is_path and access.signature in (None, ABSENT_STATE):
            self._absent_paths[resource.name] = access

    def record_literal(self, path: str, packages: set[str]) -> None:
        """Record that the code of `packages` names the file `path`, and so any job may read it."""
        self.record_read(Resource(ResourceKind.FILE, path), packages, is_opened=False)
        access = self._accesses.get(Resource(ResourceKind.FILE, os.path.abspath(path)))  # noqa: PTH100
        if access is not None and not access.is_inherited:
            access.is_inherited = True
            self.version += 1

    def _add_created_file(self, path: str, packages: set[str], relative_to: str | None) -> None:
        """Record that `packages` depend on `path`, which was absent and has been created."""
        access = Access(None, self._run_id, set(), relative_to, is_opened=True)
        self._created_files.setdefault(path, access).packages |= packages

    def _record_created_files(self) -> None:
        """Make the current state of each created file a dependency, unless it was deleted."""
        while self._created_files:
            path, access = self._created_files.popitem()
            if not os.path.isfile(path):  # noqa: PTH113
                continue
            resource, access.signature = (
                Resource(ResourceKind.FILE, path),
                read_file_signature(path),
            )
            if previous := self._accesses.get(resource):
                access.packages |= previous.packages
                access.is_inherited = previous.is_inherited
            if previous is None or access != dataclasses.replace(previous, digest=None):
                self._accesses[resource] = access
                self.version += 1
            self._unclassified.add(resource)

    def _update_access(self, resource: Resource, is_opened: bool) -> Access:
        """Return the record of `resource`, with the state that this run first read."""
        access = self._accesses.get(resource)
        if access is None:
            access = Access(_read_signature(resource), self._run_id, set())
            self._accesses[resource] = access
        elif access.run_id != self._run_id:
            # That a config names a file does not prove that a cached copy was refreshed.
            if is_opened or not access.is_opened:
                signature = _read_signature(resource)
                if signature != access.signature or access.digest == UNKNOWN_STATE:
                    access.signature, access.digest = signature, None
                access.run_id = self._run_id
                self.version += 1
        elif is_opened and access.signature != _read_signature(resource):
            access.digest = UNKNOWN_STATE  # this run has seen two states
            self.version += 1
        return access

    def classify_reads(self, named_paths: Collection[str]) -> None:
        """Mark the reads since the last call as inherited, unless they lie in `named_paths`."""
        self._record_created_files()
        while self._unclassified:
            resource = self._unclassified.pop()
            access = self._accesses[resource]
            is_named = resource.is_path and is_within(resource.name, named_paths)
            if not is_named and not access.is_inherited:
                access.is_inherited = True
                self.version += 1

    def select_accesses(
        self, packages: Set[str], named_paths: Collection[str]
    ) -> dict[Resource, Access]:
        """Return what a job depends on, given its `packages` and the paths in its config."""
        selected = {
            resource: access
            for resource, access in self._accesses.copy().items()
            if not access.packages.isdisjoint(packages)
            and (access.is_inherited or is_within(resource.name, named_paths))
            and not self._is_output(resource, access)
        }
        # The contents of a file supersede its status, so touching the file has no effect.
        return {
            resource: access
            for resource, access in selected.items()
            if resource.kind is not ResourceKind.STATUS
            or Resource(ResourceKind.FILE, resource.name) not in selected
            or not selected[Resource(ResourceKind.FILE, resource.name)].is_opened
        }

    def find_changed_resources(self, packages: Set[str]) -> list[Resource]:
        """Return the resources that `packages` have read, and that have changed since."""
        return [
            resource
            for resource, access in self._accesses.copy().items()
            if not access.packages.isdisjoint(packages) and has_changed(resource, access)
        ]

    def list_opened_files(self, package: str) -> list[str]:
        """Return the files, other than Python source, that `package` has opened."""
        return [
            name
            for (kind, name), access in self._accesses.copy().items()
            if kind is ResourceKind.FILE
            and access.is_opened
            and package in access.packages
            and not name.endswith(".py")
        ]

    def is_from_earlier_run(self, access: Access) -> bool:
        """Return whether the current run has not repeated `access`."""
        return access.run_id != self._run_id

    def _is_output(self, resource: Resource, access: Access) -> bool:
        """Return whether this run writes `resource` without having read its contents."""
        if resource.kind is ResourceKind.TREE:
            return any(is_within(path, [resource.name]) for path in self._written_paths.copy())
        has_read_contents = (
            resource.kind is ResourceKind.FILE and access.is_opened and access.signature is not None
        )
        return not has_read_contents and resource.name in self._written_paths


def get_digest(resource: Resource, access: Access) -> str:
    """Return the digest of the state that was read, or `UNKNOWN_STATE` if that state is lost."""
    if access.digest is None:
        if isinstance(access.signature, str):
            access.digest = access.signature
        else:
            digest = compute_state_digest(resource)
            is_unchanged = access.signature == _read_signature(resource)
            access.digest = digest if is_unchanged else UNKNOWN_STATE
    return access.digest


def has_changed(resource: Resource, access: Access) -> bool:
    """Return whether `resource` differs from the state that was read."""
    digest = get_digest(resource, access)
    if digest == UNKNOWN_STATE:
        return True
    if resource.kind is not ResourceKind.LIBRARY and access.signature == _read_signature(resource):
        return False
    return digest != compute_state_digest(resource)


def serialize_accesses(accesses: Iterable[tuple[Resource, Access]]) -> dict[str, str]:
    """Return the digest of each resource by ``KIND:NAME``. A relative path stays relative."""
    working_directory = str(Path.cwd())
    digests = {}
    for resource, access in accesses:
        name = resource.name
        if access.relative_to == working_directory:
            name = os.path.relpath(name)
        digests[f"{resource.kind}:{name}"] = get_digest(resource, access)
    return digests


@functools.cache
def get_access_log() -> AccessLog:
    """Return the log of this process."""
    return AccessLog()
