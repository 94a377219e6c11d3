"""Hydra's search path: the built-in configs, and the sources that flags and overrides add."""

import importlib.resources
from collections.abc import Iterable, Sequence
from importlib.resources.abc import Traversable
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from laminae._components.config import expand_path
from laminae._components.errors import UserError
from laminae._registry.registry import get_registry

_BUILTIN_PACKAGE = "laminae_conf"


def create_search_path(
    config_dirs: Sequence[Path], config_path: str | None, searchpath: Sequence[str]
) -> list[str]:
    """Return the URI of each config source, in order of precedence.

    Args:
        config_dirs: The values of ``--config-dir``.
        config_path: The value of ``--config-path``, which precedes the built-in configs.
        searchpath: The entries of ``hydra.searchpath``.

    Raises:
        UserError: A source is missing, or holds a file that Hydra would not use.
    """
    primary = [] if config_path is None else [_resolve_source("--config-path", config_path)]
    return [
        *primary,
        f"pkg://{_BUILTIN_PACKAGE}",
        *(_resolve_source("--config-dir", f"file://{path}") for path in config_dirs),
        *(_resolve_source("hydra.searchpath", entry) for entry in searchpath),
        *(f"file://{path.resolve()}" for path in get_registry().config_directories),
    ]


def parse_searchpath(overrides: Iterable[str]) -> list[str] | None:
    """Return the entries of the last override of ``hydra.searchpath``, if there is one.

    Raises:
        UserError: Its value is not a list of strings.
    """
    lines = [line for line in overrides if line.lstrip("+").startswith("hydra.searchpath=")]
    if not lines:
        return None
    try:
        entries = OverridesParser.create().parse_overrides(lines[-1:])[0].value()
    except HydraException:
        entries = None
    return validate_searchpath(entries, lines[-1])


def validate_searchpath(entries: object, origin: str) -> list[str]:
    """Return `entries` if it is a list of strings, and otherwise raise `UserError`."""
    if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
        raise UserError(
            f"{origin}: expected a list such as [file://DIR,pkg://PACKAGE]. Quote an entry that "
            "has special characters."
        )
    return entries


def _resolve_source(parameter: str, entry: str) -> str:
    """Return the absolute URI of a path or URI, after checking the files in it."""
    scheme, _, location = entry.partition("://") if "://" in entry else ("file", "", entry)
    directory: Traversable
    if scheme == "file":
        directory = expand_path(location).resolve()
        entry = f"file://{directory}"
    elif scheme == "pkg":
        try:
            directory = importlib.resources.files(location.replace("/", "."))
        except ImportError, TypeError, ValueError:
            raise UserError(f"{parameter} {entry}: no such Python package.") from None
    else:
        return entry  # a scheme of one of Hydra's plugins
    if not directory.is_dir():
        raise UserError(f"{parameter} {location}: no such directory.")
    if entry != f"pkg://{_BUILTIN_PACKAGE}" and isinstance(directory, Path):
        _check_config_files(directory, is_primary=parameter == "--config-path")
    return entry


def _check_config_files(directory: Path, *, is_primary: bool) -> None:
    """Raise `UserError` for a file that Hydra would ignore: .yml, or hidden by a built-in."""
    # Hydra would refuse this file's whole group, without naming the file.
    if yml_path := next(directory.glob("[!.]*/*.yml"), None):
        raise UserError(f"{yml_path}: Hydra needs the suffix .yaml. Rename it.")
    builtin_directory = importlib.resources.files(_BUILTIN_PACKAGE) / "experiment"
    for path in directory.glob("experiment/*.yaml"):
        if not is_primary and (builtin_directory / path.name).is_file():
            raise UserError(f"{path} would be hidden by the built-in experiment. Rename it.")
