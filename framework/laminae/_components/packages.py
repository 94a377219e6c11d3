"""Where the top-level packages of this environment are, and which version each library has."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import re
import site
import sys
import sysconfig
from pathlib import Path


def _get_prefix(directory: str) -> str:
    """Return what the resolved path of each file under `directory` starts with."""
    return os.path.normcase(os.path.realpath(directory)) + os.sep


# Resolved, because the interpreter may have been started through `..` or a symbolic link.
_SITE_PREFIXES = [
    *map(_get_prefix, (*site.getsitepackages(), site.getusersitepackages())),
    *(_get_prefix(path) for path in sys.path if path.endswith(("site-packages", "dist-packages"))),
]
_STDLIB_PREFIX = _get_prefix(sysconfig.get_path("stdlib"))
_resolve_directory = functools.cache(os.path.realpath)


def get_top_level_name(module_name: str) -> str:
    """Return the first part of a dotted module name."""
    return module_name.partition(".")[0]


def find_package_paths(package: str) -> list[Path]:
    """Return the directories, or the one file, of a top-level package outside the stdlib."""
    if package == "__main__" or package in sys.stdlib_module_names:
        return []
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(package):
            locations = spec.submodule_search_locations or [spec.origin or ""]
            return [Path(location).resolve() for location in locations if location]
    return []


@functools.cache
def find_library_name(filename: str) -> str | None:
    """Return the top-level package in site-packages that holds a file.

    The result is "" for the standard library, and None for a file that is in neither.
    """
    if filename.startswith("<frozen"):
        return ""
    # Every import calls this, and pathlib would take several times as long as strings do.
    directory, name = os.path.split(filename)
    path = os.path.join(_resolve_directory(directory), name)  # noqa: PTH118
    for prefix in _SITE_PREFIXES:
        if os.path.normcase(path).startswith(prefix) and len(path) > len(prefix):
            return get_top_level_name(path[len(prefix) :].partition(os.sep)[0])
    return "" if os.path.normcase(path + os.sep).startswith(_STDLIB_PREFIX) else None


def is_library(package: str) -> bool:
    """Return whether the top-level `package` is installed in site-packages."""
    return any(find_library_name(str(path)) for path in find_package_paths(package))


def find_library_version(package: str) -> str:
    """Return a text that changes when the library `package` is upgraded."""
    paths = find_package_paths(package)
    for path in paths:
        # The name of the metadata directory has the version. Parsing it would take milliseconds.
        versions = _list_versions(path.parent, path.parent.stat().st_mtime_ns)
        if package.lower() in versions:
            return versions[package.lower()]
    # Its distribution has another name. A directory's own time changes with its __pycache__.
    files = (path / "__init__.py" if (path / "__init__.py").exists() else path for path in paths)
    return str([file.stat().st_mtime for file in files])


def find_distribution_version(name: str) -> str:
    """Return the version of the installed distribution `name`."""
    for directory in filter(Path.is_dir, map(Path.absolute, map(Path, sys.path))):
        versions = _list_versions(directory, directory.stat().st_mtime_ns)
        if version := versions.get(re.sub(r"[-_.]+", "_", name).lower()):
            return version
    return importlib.metadata.version(name)  # such as an egg


@functools.cache
def _list_versions(site_directory: Path, modification_time: int) -> dict[str, str]:
    """Return the version of each distribution. `modification_time` only invalidates the cache."""
    stems = (path.stem.lower() for path in site_directory.glob("*.dist-info"))
    return dict(stem.partition("-")[::2] for stem in stems)
