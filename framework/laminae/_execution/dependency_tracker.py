"""Deriving the dependencies of each job of a run from the access log of its process."""

import contextlib
import functools
import importlib.machinery
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Set
from pathlib import Path

from laminae._components.errors import UserError
from laminae._components.packages import find_library_name, find_package_paths, get_top_level_name
from laminae._components.slots import ComponentSpec
from laminae._execution.access_hooks import THREAD_POOL_PACKAGE, UNWRAPPED_QUERIES, report_accesses
from laminae._execution.access_log import (
    Access,
    get_access_log,
    has_changed,
    is_within,
    serialize_accesses,
)
from laminae._execution.dependencies import (
    UNKNOWN_STATE,
    DependencyValidator,
    Resource,
    ResourceKind,
)
from laminae._execution.fingerprint import (
    FRAMEWORK_PACKAGE,
    SOURCE_PREFIX,
    Fingerprints,
    compute_input_digest,
    find_package_path_literals,
    find_script_path_literals,
    list_path_values,
)
from laminae._execution.job_request import JobRequest, RunContext

log = logging.getLogger("laminae")
CONFIG_READER = "<config>"  # stands for a package in the log, for paths that a field names
_READ_PATTERN = re.compile(
    rb"environ\b|getenv|\b(?:open|read\w*|\w*load\w*|\w*from(?:txt|file)|r?glob|\w+dir|exists)\("
    rb"|\b(?:subprocess|socket|ctypes|urllib|requests|httpx|system\(|popen\()"
)


def find_named_resources(component: ComponentSpec) -> list[Resource]:
    """Return the files and directories that the fields of `component` name.

    They count as read, because a C library opens files without an audit event.
    """
    resources = []
    for value in list_path_values(component):
        name = os.path.expanduser(value)  # noqa: PTH111
        if os.path.isdir(name):  # noqa: PTH112
            # A string such as "." or "/" is more likely a separator than a data directory.
            if isinstance(value, Path) or not Path.cwd().is_relative_to(Path(name).resolve()):
                resources.append(Resource(ResourceKind.TREE, name))
        elif isinstance(value, Path) or os.path.isfile(name):  # noqa: PTH113
            resources.append(Resource(ResourceKind.FILE, name))
    return resources


def get_absolute_paths(resources: Iterable[Resource]) -> frozenset[str]:
    """Return the absolute path of each resource, as the access log spells it."""
    return frozenset(os.path.abspath(resource.name) for resource in resources)  # noqa: PTH100


def _expand_home(path: str) -> str:
    return os.path.expanduser(path) if path.startswith("~/") else path  # noqa: PTH111


def may_be_cached(
    resource: Resource, access: Access, packages: Set[str], stateless_packages: Set[str]
) -> bool:
    """Return whether a job of `packages` may still use what an earlier run read in `access`."""
    if resource.name.endswith(tuple(importlib.machinery.all_suffixes())):
        return True  # it may be in sys.modules
    readers = access.packages - stateless_packages - {FRAMEWORK_PACKAGE}
    if CONFIG_READER in readers or not readers.isdisjoint(packages):
        return True
    paths = (path for reader in readers for path in find_package_paths(reader))
    return any(find_library_name(str(path)) is None for path in paths)  # a module imported later


def find_unobserved_module(fingerprints: Fingerprints) -> Path | None:
    """Return a source file that may have read data when this process imported it, unobserved."""
    source_names = fingerprints.get_plugin_packages()
    for name, module in sys.modules.copy().items() if source_names else ():
        if get_top_level_name(name) in source_names:
            filename = getattr(module, "__file__", None)
            if filename and filename not in get_access_log().imported_files:
                with contextlib.suppress(OSError):
                    if _READ_PATTERN.search(Path(filename).read_bytes()):
                        return Path(filename)
    return None


class DependencyTracker:
    """Records what the jobs of one run read in this process."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._log = get_access_log()
        self._log.start_run(context.run_id)
        for name in ("checkpoints", "jobs"):  # what a job keeps there is not an input
            self._log.exclude_directory(str(context.output / name))
        self._source_paths = {
            str(path)
            for package in context.package_digests
            for path in find_package_paths(package)
            if context.package_digests[package].startswith(SOURCE_PREFIX)
        }
        self._resumed_dependencies: dict[str, str] = {}
        self._scanned_packages: set[str] = set()
        self._warnings: set[str] = set()
        self._record_named_paths: Callable[[ComponentSpec], frozenset[str]] = functools.lru_cache(
            1024
        )(self._record_named_resources)
        self._record_literals: Callable[..., None] = functools.cache(self._record_literal_files)
        self._serialize: Callable[..., str] = functools.lru_cache(64)(self._serialize_dependencies)

    @contextlib.contextmanager
    def track_job(self, request: JobRequest) -> Iterator[None]:
        """Record the accesses of the block as those of the job in `request`."""
        classes = (component.cls for component in request.job.spec.components.values())
        self._record_literals(request.tracked_packages, *classes)
        named_paths = self._get_named_paths(request)
        try:
            with report_accesses(self._log):
                yield
        finally:
            self._log.classify_reads(named_paths)

    def record_aliases(self, request: JobRequest, reachable_ids: Container[int]) -> None:
        """Record the unwrapped query functions among the objects that a job's code can reach."""
        for function in UNWRAPPED_QUERIES:
            if id(function) in reachable_ids:
                resource = Resource(ResourceKind.UNTRACKED, f"an alias of os.{function.__name__}")
                self._log.record_read(
                    resource, set(request.tracked_packages - self._context.builtin_packages)
                )

    def collect_dependencies(self, request: JobRequest) -> str:
        """Return the dependencies that the job in `request` has so far, as JSON.

        Raises:
            UserError: If the job may have used other contents of an input file than its key says.
        """
        if (
            request.input_files
            and compute_input_digest(request.input_files) != request.input_digest
        ):
            names = ", ".join(map(str, request.input_files))
            raise UserError(f"An input file changed during the run ({names}). Run it again.")
        named_paths = self._get_named_paths(request)
        self._log.classify_reads(named_paths)
        return self._serialize(request.tracked_packages, named_paths, self._log.version)

    def adopt_dependencies(self, dependencies: str) -> bool:
        """Take over the JSON `dependencies` of a checkpoint. Return False if they are outdated."""
        if not DependencyValidator().is_current(dependencies):
            return False
        self._resumed_dependencies |= json.loads(dependencies)
        self._log.version += 1
        return True

    def _get_named_paths(self, request: JobRequest) -> frozenset[str]:
        """Return the absolute paths that the component configs of `request` name."""
        components = request.job.spec.components.values()
        return frozenset().union(*map(self._record_named_paths, components))

    def _record_named_resources(self, component: ComponentSpec) -> frozenset[str]:
        """Record the resources that the config of `component` names; return their paths."""
        resources = find_named_resources(component)
        for resource in resources:
            self._log.record_read(resource, {CONFIG_READER}, is_opened=False)
        return get_absolute_paths(resources)

    def _record_literal_files(self, packages: frozenset[str], *classes: type) -> None:
        """Record the existing files that a job's code names, since a C library may open them."""
        digests = self._context.package_digests
        source_packages = {p for p in packages if digests.get(p, "").startswith(SOURCE_PREFIX)}
        for package in source_packages - self._scanned_packages:
            self._scanned_packages.add(package)
            self._record_files(find_package_path_literals(package, digests[package]), {package})
        for cls in classes:
            self._record_files(find_script_path_literals(cls), {get_top_level_name(cls.__module__)})

    def _record_files(self, literals: Iterable[str], packages: set[str]) -> None:
        """Record each of `literals` that names an existing file as a dependency of `packages`."""
        for path in filter(os.path.isfile, map(_expand_home, literals)):
            self._log.record_literal(path, packages)

    def _serialize_dependencies(
        self, packages: frozenset[str], named_paths: Collection[str], log_version: int
    ) -> str:
        readers = packages | {CONFIG_READER, THREAD_POOL_PACKAGE}
        accesses = []
        for resource, access in self._log.select_accesses(readers, named_paths).items():
            if self._is_fingerprinted(resource, access):
                continue
            if self._log.is_from_earlier_run(access) and has_changed(resource, access):
                if not may_be_cached(resource, access, packages, self._context.stateless_packages):
                    continue
                self._report_outdated_read(resource, is_named=resource.name in named_paths)
            if resource.kind is ResourceKind.UNTRACKED:
                self._warn_once(
                    f"A component uses {resource.name}, so what it reads is unknown, and its "
                    "results will not be reused."
                )
            accesses.append((resource, access))
        digests = self._resumed_dependencies | serialize_accesses(accesses)
        if not self._context.is_reusable:
            digests[f"{ResourceKind.LIBRARY}:{FRAMEWORK_PACKAGE}"] = UNKNOWN_STATE
        return json.dumps(digests, sort_keys=True)

    def _is_fingerprinted(self, resource: Resource, access: Access) -> bool:
        """Return whether the job's fingerprint already covers the state in `access`."""
        if resource.kind is ResourceKind.LIBRARY:
            return resource.name in self._context.package_digests
        if resource.kind is not ResourceKind.FILE or not resource.name.endswith(".py"):
            return False
        # A module that is imported late may have been edited since the run started.
        is_older_than_run = (
            isinstance(access.signature, tuple) and access.signature[1] <= self._context.start_ns
        )
        return is_older_than_run and is_within(os.path.realpath(resource.name), self._source_paths)

    def _report_outdated_read(self, resource: Resource, *, is_named: bool) -> None:
        """Fail the job if a field names the changed `resource`, and otherwise warn."""
        message = (
            f"{resource.name} changed after this process read it, and was not read again. A "
            "cached copy may be in use: restart Python, or run with workers=1."
        )
        if is_named:
            raise UserError(message)
        if resource.kind is not ResourceKind.UNTRACKED:
            self._warn_once(message)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning(message)
