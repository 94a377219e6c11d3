"""The argument of ``laminae_register``, which collects and validates one package's additions."""

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from laminae._components.component import Component
from laminae._components.config import expand_path
from laminae._components.errors import UserError
from laminae._registry.kinds import Kind
from laminae._registry.validation import check_class, check_name


class Subcommand(NamedTuple):
    """A subcommand of the ``laminae`` command.

    Attributes:
        name: What users type after ``laminae``.
        help: One line for ``--help``.
        add_arguments: Declares its arguments on a parser.
        run: Executes it with the parsed arguments, and returns the exit status.
    """

    name: str
    help: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]


class Registrar:
    """Collects what a package adds. Call it with a name and a class to add a component."""

    def __init__(self) -> None:
        self.components: list[tuple[str, type[Component[Any]]]] = []
        self.kinds: list[Kind] = []
        self.commands: list[Subcommand] = []
        self.config_directories: list[Path] = []

    def __call__(self, name: str, cls: type[Component[Any]]) -> None:
        """Add `cls` as the option `name` of every slot of its kind.

        Raises:
            UserError: The name is invalid, or the class could not work as a component.
        """
        if not isinstance(name, str):
            raise UserError(f'name={name!r} is not a string. Call register("name", Class).')
        check_name(name)
        check_class(cls)
        self.components.append((name, cls))

    def kind(self, kind: Kind) -> None:
        """Add a kind of component.

        Args:
            kind: The declaration of its interface, scaffold and conformance checks.
        """
        self.kinds.append(kind)

    def command(
        self,
        name: str,
        help: str,
        add_arguments: Callable[[argparse.ArgumentParser], None],
        run: Callable[[argparse.Namespace], int],
    ) -> None:
        """Add the subcommand ``laminae NAME``.

        Args:
            name: What users type after ``laminae``.
            help: One line for ``--help``.
            add_arguments: Declares its arguments on a parser.
            run: Executes it with the parsed arguments, and returns the exit status.

        Raises:
            UserError: The name is invalid.
        """
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
            raise UserError(
                f"{name!r} cannot name a subcommand: use lower-case letters, digits and hyphens."
            )
        self.commands.append(Subcommand(name, help, add_arguments, run))

    def configs(self, directory: str | os.PathLike[str]) -> None:
        """Add a directory to Hydra's search path.

        Args:
            directory: A directory of config groups, such as one that holds ``experiment/*.yaml``.

        Raises:
            UserError: It does not exist.
        """
        path = expand_path(directory)
        if not path.is_dir():
            raise UserError(f"directory={path} does not exist.")
        self.config_directories.append(path.resolve())
