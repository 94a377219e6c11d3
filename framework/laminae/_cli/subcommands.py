"""Dispatch to a subcommand, built-in or registered by a plugin."""

from collections.abc import Sequence

from laminae._cli.builtin_subcommands import BUILTIN_SUBCOMMANDS
from laminae._cli.parser import ArgumentParser
from laminae._components.errors import UserError, format_suggestion
from laminae._registry.registrar import Subcommand
from laminae._registry.registry import get_registry

_BUILTINS = {subcommand.name: subcommand for subcommand in BUILTIN_SUBCOMMANDS}


def get_subcommands() -> dict[str, Subcommand]:
    """Return the built-in subcommands, followed by those of plugins."""
    return _BUILTINS | get_registry().commands


def _describe_conflict(name: str) -> str | None:
    """Return an error message if a plugin has registered the built-in subcommand `name`."""
    package = get_registry().command_packages.get(name)
    if package is None or name not in _BUILTINS:
        return None
    return (
        f"The subcommand {name} is registered by both laminae and {package}. "
        f"Rename the plugin's, or disable it: LAMINAE_DISABLE={package}."
    )


def format_subcommand_help() -> str:
    """Return the list of subcommands for ``laminae --help``."""
    lines = [
        f"  {name:15} {_describe_conflict(name) or subcommand.help}"
        for name, subcommand in get_subcommands().items()
    ]
    return "\n".join(["subcommands (each has --help):", *lines])


def execute_subcommand(arguments: Sequence[str]) -> int:
    """Run the subcommand that the first of `arguments` names, and return its exit status.

    Raises:
        UserError: The name is unknown or ambiguous, or the other arguments are invalid.
    """
    name, subcommands = arguments[0], get_subcommands()
    if conflict := _describe_conflict(name):
        raise UserError(conflict)
    if name not in subcommands:
        raise UserError(
            f"There is no subcommand {name}. {format_suggestion(name, subcommands)} "
            "To run an experiment: laminae experiment=NAME"
        )
    # Only this subcommand declares its arguments, so a faulty plugin cannot break the others.
    subcommand, parser = subcommands[name], ArgumentParser("laminae")
    subparser = parser.add_subparsers().add_parser(name, description=subcommand.help)
    subcommand.add_arguments(subparser)
    options, unknown_arguments = parser.parse_known_args(arguments)
    subparser.reject_arguments(unknown_arguments)
    return subcommand.run(options)
