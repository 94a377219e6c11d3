"""The registry of the kinds, components and subcommands that are available in this process."""

import copyreg
import functools
import importlib.metadata
import logging
import operator
import os
import re
import sys
import traceback
import types
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import pluggy
lazy import cloudpickle

from laminae._components.component import Component
from laminae._components.errors import UserError, format_suggestion
from laminae._registry import hooks
from laminae._registry.kinds import FRAMEWORK_KINDS
from laminae._registry.registrar import Registrar, Subcommand

logger = logging.getLogger("laminae")

SCRIPT = "this program"
"""The package name of whatever `register` or `add_plugin` added."""


class Entry(NamedTuple):
    """A registered class, and the package that registered it."""

    cls: type[Component[Any]]
    package: str


class Registry:
    """What plugins have registered, and the pluggy manager that found them.

    Attributes:
        manager: Calls the hooks.
        kinds: Each kind, by name.
        claims: For each (kind, name), the entry of every package that registered it.
        commands: Each plugin subcommand, by name.
        command_packages: The package that registered each of those.
        config_directories: Additions to Hydra's search path.
        modules: The top-level modules of the entry points.
    """

    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("laminae")
        self.manager.add_hookspecs(hooks)
        self.kinds = {kind.interface.kind: kind for kind in FRAMEWORK_KINDS}
        self.claims: dict[tuple[str, str], list[Entry]] = {}
        self.commands: dict[str, Subcommand] = {}
        self.command_packages: dict[str, str] = {}
        self.config_directories: list[Path] = []
        self.modules: set[str] = set()

    def load_packages(self) -> None:
        """Load each `laminae` entry point that ``LAMINAE_DISABLE`` does not name."""
        disabled = set(map(_normalize_name, os.environ.get("LAMINAE_DISABLE", "").split(",")))
        errors: dict[str, str] = {}
        for entry_point in importlib.metadata.entry_points(group="laminae"):
            package = entry_point.dist.name if entry_point.dist else entry_point.name
            if disabled & {_normalize_name(package), _normalize_name(entry_point.name)}:
                continue
            try:
                self.add_plugin(entry_point.load(), package)
                self.modules.add(entry_point.module.partition(".")[0])
            except UserError as error:
                errors.setdefault(package, str(error))
            except (Exception, SystemExit) as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                location = f"{frame.filename}, line {frame.lineno}"
                errors.setdefault(package, f"{type(error).__name__}: {error} ({location})")
        for package, message in errors.items():
            logger.warning("Skipped the plugin package %s. %s", package, message)

    def add_plugin(self, plugin: object, package: str) -> None:
        """Add everything that a module or object with hooks registers, or nothing on an error."""
        version = getattr(plugin, "LAMINAE_API", hooks.API_VERSION)
        if version != hooks.API_VERSION:
            raise UserError(f"It has LAMINAE_API={version}; expected {hooks.API_VERSION}.")
        if not isinstance(plugin, Hashable):
            raise UserError("pluggy needs a hashable plugin. For a dataclass, pass eq=False.")
        other_plugins, registrar = self.manager.get_plugins(), Registrar()
        try:
            self.manager.register(plugin, f"{package}:{id(plugin)}")
            self.manager.check_pending()
            self.manager.subset_hook_caller("laminae_register", other_plugins)(register=registrar)
            self._check_conflicts(registrar, package)
        except BaseException:
            if plugin not in other_plugins and self.manager.is_registered(plugin):
                self.manager.unregister(plugin)
            raise
        self.kinds |= {kind.interface.kind: kind for kind in registrar.kinds}
        self.config_directories += registrar.config_directories
        for command in registrar.commands:
            self.commands[command.name], self.command_packages[command.name] = command, package
        for name, cls in registrar.components:
            self.claims.setdefault((cls.kind, name), []).append(Entry(cls, package))

    def _check_conflicts(self, registrar: Registrar, package: str) -> None:
        """Raise `UserError` if `package` registers a kind or a subcommand that exists already."""
        if existing := self.kinds.keys() & {kind.interface.kind for kind in registrar.kinds}:
            raise UserError(f"The kind {min(existing)} exists already.")
        for command in registrar.commands:
            if owner := self.command_packages.get(command.name):
                raise UserError(
                    f"The subcommand {command.name} is registered by both {owner} and {package}."
                )

    def options(self, kind: str) -> dict[str, Entry]:
        """Return the components of `kind`, sorted by name."""
        names = sorted(name for entry_kind, name in self.claims if entry_kind == kind)
        return {name: self.claims[kind, name][0] for name in names}

    def find(self, kind: str, name: str) -> Entry:
        """Return the component with this kind and name.

        Raises:
            UserError: There is none, or two packages have registered one.
        """
        if kind not in self.kinds:
            matches = [f"{other}/{option}" for other, option in self.claims if option == kind]
            hint = f"Did you mean {matches[0]}?" if matches else format_suggestion(kind, self.kinds)
            raise UserError(f"There is no kind {kind}. {hint}")
        entries = self.claims.get((kind, name))
        if not entries:
            hint = format_suggestion(name, self.options(kind))
            raise UserError(f"There is no {kind} {name}. {hint}")
        if len(entries) > 1:
            packages = [entry.package for entry in entries]
            raise UserError(
                f"The {kind} {name} is registered by {' and '.join(packages)}. "
                f"Rename one, or disable one: LAMINAE_DISABLE={packages[-1]}."
            )
        return entries[0]

    def find_name(self, cls: type[Component[Any]]) -> str | None:
        """Return the name under which `cls` is registered, if it is."""
        names = (name for (_, name), entries in self.claims.items() if entries[0].cls is cls)
        return next(names, None)

    def get_list_type(self, kind: str) -> type[Component[Any]]:
        """Return the class that stands for a list of `kind`.

        Raises:
            UserError: The kind has none.
        """
        list_type = self.kinds[kind].interface.list_type if kind in self.kinds else None
        if list_type is None:
            raise UserError(
                f"A slot of kind {kind} takes one option. To compare several, use -m and no "
                "brackets."
            )
        return list_type

    def select(self, pattern: str = "") -> list[tuple[str, str]]:
        """Return the (kind, name) of each component that "", "KIND" or "KIND/NAME" matches."""
        kind, _, name = pattern.partition("/")
        if name or (kind and kind not in self.kinds):
            self.find(kind, name)
            return [(kind, name)]
        kinds = [kind] if kind else self.kinds
        return [(kind, name) for kind in kinds for name in self.options(kind)]

    def get_slot_kinds(self) -> dict[str, set[str]]:
        """Return, for the name of each slot of any component, the kinds that it takes."""
        slot_kinds: dict[str, set[str]] = {"task": {"task"}}
        for entries in self.claims.values():
            for slot in entries[0].cls.get_slots():
                slot_kinds.setdefault(slot.name, set()).add(slot.interface.kind)
        return slot_kinds

    def get_slot_options(self) -> dict[str, list[tuple[str, type[Component[Any]]]]]:
        """Return, for the name of each slot of any component, the options that might fill it."""
        options = {kind: self.options(kind) for kind, _ in self.claims}
        return {
            slot_name: [
                (name, entry.cls)
                for kind in sorted(kinds)
                for name, entry in options.get(kind, {}).items()
            ]
            for slot_name, kinds in self.get_slot_kinds().items()
        }

    def notify(self, hook_name: str, **arguments: object) -> None:
        """Call an observer hook. An observer that raises is named and removed."""
        # One call for each plugin, in pluggy's order: the last implementation goes first.
        implementations = reversed(getattr(self.manager.hook, hook_name).get_hookimpls())
        observers = {item.plugin_name: item.plugin for item in implementations}
        for plugin_name, observer in observers.items():
            try:
                other_plugins = self.manager.get_plugins() - {observer}
                self.manager.subset_hook_caller(hook_name, other_plugins)(**arguments)
            except Exception as error:
                package = plugin_name.rpartition(":")[0]
                logger.warning("%s failed in %s, and is removed: %r", package, hook_name, error)
                self.manager.unregister(observer)


def _normalize_name(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package.strip()).lower()


@functools.cache
def get_registry() -> Registry:
    """Return this process's registry. The first call loads the installed plugins."""
    registry = Registry()
    registry.load_packages()
    return registry


def register(name: str, cls: type[Component[Any]]) -> None:
    """Register a class from a script or a notebook. Registering the name again replaces it.

    Args:
        name: What users type to choose it.
        cls: A subclass of an interface.

    Raises:
        UserError: The name is invalid or belongs to a package, or the class could not work.
    """
    Registrar()(name, cls)
    registry = get_registry()
    for entry in registry.claims.get((cls.kind, name), ()):
        if entry.package != SCRIPT:
            raise UserError(f"The {cls.kind} {name} belongs to {entry.package}. Use another name.")
    module = sys.modules.get(cls.__module__)
    package = cls.__module__.partition(".")[0]  # "abc", for a class that `type` created
    if module and package not in registry.modules and package not in sys.stdlib_module_names:
        cloudpickle.register_pickle_by_value(module)  # workers may be unable to import it
        copyreg.pickle(types.LazyImportType, _reduce_lazy_import)
    registry.claims[cls.kind, name] = [Entry(cls, SCRIPT)]


def _reduce_lazy_import(lazy_import: Any) -> tuple[Any, ...]:
    """Pickle a global that is imported lazily, and not yet used, as the object that it names."""
    return operator.getitem, ((lazy_import.resolve(),), 0)


def add_plugin(plugin: object) -> None:
    """Add a plugin without packaging it.

    Args:
        plugin: A module or object with hook implementations, such as an observer.

    Raises:
        UserError: It is written for another API version, or registers something invalid.
    """
    if isinstance(plugin, type):
        raise UserError(f"plugin={plugin.__name__} is a class; expected an instance or a module.")
    get_registry().add_plugin(plugin, SCRIPT)


def find_builtin_packages() -> frozenset[str]:
    """Return the top-level packages of the framework and of its built-in components."""
    entries = (entry for claims in get_registry().claims.values() for entry in claims)
    modules = (entry.cls.__module__ for entry in entries if entry.package == "laminae")
    return frozenset({"laminae", *(module.partition(".")[0] for module in modules)})
