"""``--shell-completion``: Hydra's shell scripts, with queries answered from the registry."""

import contextlib
import dataclasses
import enum
import os
import re
import shlex
import sys
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.plugins.completion_plugin import CompletionPlugin
from omegaconf import OmegaConf

from laminae._cli.parser import ArgumentParser
from laminae._cli.subcommands import get_subcommands
from laminae._components.config import MISSING, Config
from laminae._components.errors import UserError
from laminae._components.slots import Slot
from laminae._config.command import Command
from laminae._config.composer import Composer, open_composer
from laminae._config.plan import preview_first_job
from laminae._config.settings import JobSettings, RunSettings
from laminae._registry.resolution import SlotNode
from laminae._storage.text import format_override_value

type ValuesByKey = dict[str, list[str]]
"""The values to offer for each key or group."""

_ACTIONS = ("install", "uninstall", "query")
_LITERAL_WORD = re.compile(r"[\w@%+=:,./~\[\]-]+")  # bash expands the candidates


def execute_completion(arguments: Sequence[str], parser: ArgumentParser) -> None:
    """Print a shell's script for ``install=SHELL`` or ``uninstall=SHELL``, or answer a query.

    Args:
        arguments: The arguments after the flag. ``query=SHELL`` completes ``$COMP_LINE``.
        parser: The parser of the command's flags.

    Raises:
        UserError: The action or the shell is unknown.
    """
    plugins: list[Any] = Plugins.instance().discover(CompletionPlugin)
    plugins_by_shell = {plugin.provides(): plugin for plugin in plugins}
    action, _, shell = " ".join(arguments).partition("=")
    if action not in _ACTIONS or shell not in plugins_by_shell:
        raise UserError(
            f"--shell-completion {' '.join(arguments)}: expected ACTION=SHELL, with one of "
            f"{', '.join(_ACTIONS)} and one of {', '.join(sorted(plugins_by_shell))}."
        )
    if action == "query":
        line = os.environ.get("COMP_LINE", "")
        point = os.environ.get("COMP_POINT", "")
        candidates = find_completions(line[: int(point)] if point.isdecimal() else line, parser)
        print(*candidates, sep="\n" if shell == "fish" else " ")
        return
    original_arguments, sys.argv = sys.argv, ["laminae"]  # the script names the program after it
    try:
        with open_composer() as composer:
            getattr(plugins_by_shell[shell](composer.loader), action)()
    finally:
        sys.argv = original_arguments


def find_completions(line: str, parser: ArgumentParser) -> list[str]:
    """Return the sorted candidates for the last word of `line`, which starts with the program."""
    head, _, word = line.rpartition(" ")
    try:
        arguments = shlex.split(head)[1:]
        if word.startswith("-"):
            candidates = parser.flags
        elif arguments and arguments[0] in get_subcommands():
            candidates = []  # the shell completes file names
        elif arguments and arguments[-1] in parser.flag_choices:
            candidates = parser.flag_choices[arguments[-1]]
        else:
            options = parser.parse_known_intermixed_args(arguments)[0]
            command = Command(
                options.overrides,
                options.config_dir,
                config_path=options.config_path,
                config_name=options.config_name,
            )
            candidates = _complete_override(word, _collect_values(command))
            if not arguments:
                candidates += get_subcommands()
    except UserError, ValueError:
        return []
    return sorted({c for c in candidates if c.startswith(word) and _LITERAL_WORD.fullmatch(c)})


def _complete_override(word: str, values_by_key: ValuesByKey) -> list[str]:
    """Return the values after ``key=``, or else the keys up to their next separator."""
    key, equals, text = word.partition("=")
    bare_key = key.lstrip("+~")
    if equals:
        last_value = re.split(r"[,\[]", text)[-1]
        if last_value.startswith((".", "/")):
            values = CompletionPlugin.complete_files(last_value)
        else:
            # An index has the options and fields of its slot.
            values = values_by_key.get(re.sub(r"\.\d+\b", "", bare_key), [])
        return [word.removesuffix(last_value) + value for value in values]
    general_key = re.sub(r"\.\d+(?=\.)", "", bare_key)
    suffix = "" if word.startswith("~") else "="
    return [
        word + re.split(r"(?<=[./])", f"{name.removeprefix(general_key)}{suffix}")[0]
        for name in values_by_key
        if name.startswith(general_key)
    ]


def _collect_values(command: Command) -> ValuesByKey:
    """Return the completion candidates for each key of the command's first job.

    If the command does not define a job yet, the keys are those of all installed options.
    """
    values: ValuesByKey = {}
    with command.open_composer() as composer:
        hydra: Any = GlobalHydra.instance().hydra
        for group in hydra.list_all_config_groups():
            if group != "hydra" and group not in composer.slot_options:
                values[group] = composer.list_options(group)
        values["task"] = composer.list_options("task")
        for settings in (JobSettings, RunSettings):
            _add_fields(values, "", settings, settings.get_defaults())
        parsed, nodes = None, []
        with contextlib.suppress(UserError):
            parsed = command.read(composer)
            nodes = preview_first_job(composer, parsed.create_sample_axes(composer)).all_nodes
        parsed = parsed or dataclasses.replace(command, overrides=()).read(composer)
        hydra_settings = OmegaConf.to_container(parsed.master.hydra, enum_to_str=True)
        values |= dict(_iter_leaves("hydra", hydra_settings))
        for node in nodes:
            _add_node(values, node.key, node, composer)
            if node.slot_name in composer.slot_options:
                _add_node(values, node.slot_name, node, composer)
        for slot_name, options in () if nodes else composer.slot_options.items():
            values[slot_name] = composer.list_options(slot_name)
            for _, cls in options:
                _add_fields(values, f"{slot_name}.", cls.config_type, {})
                for slot in cls.get_slots():
                    values[f"{slot_name}.{slot.name}"] = _get_options(slot, composer)
    return values


def _add_node(values: ValuesByKey, key: str, node: SlotNode, composer: Composer) -> None:
    """Add the fields and slots of `node`, and of every node below it, under `key`."""
    _add_fields(values, f"{key}.", node.cls.config_type, node.values)
    for slot in node.cls.get_slots():
        values[slot.name] = values[f"{key}.{slot.name}"] = _get_options(slot, composer)
    for child in node.children:
        _add_node(values, f"{key}.{child.slot_name}", child, composer)
        if isinstance(node.name, tuple):  # a field of a list applies to the items that have it
            _add_node(values, key, child, composer)


def _get_options(slot: Slot[Any], composer: Composer) -> list[str]:
    """Return the options that suit `slot`, and its presets."""
    classes = dict(composer.slot_options[slot.name])
    return [
        name
        for name in composer.list_options(slot.name)
        if name not in classes or issubclass(classes[name], slot.interface)
    ]


def _add_fields(
    values: ValuesByKey, prefix: str, config_type: type[Config], current: Mapping[str, Any]
) -> None:
    """Add each field's enumerated values, and its current one."""
    for name, field in config_type.model_fields.items():
        values |= dict(_iter_leaves(prefix + name, current.get(name, MISSING)))
        choices = map(format_override_value, _iter_enumerated_values(field.annotation))
        values[prefix + name] = [*values.get(prefix + name, ()), *choices]


def _iter_leaves(key: str, value: Any) -> Iterator[tuple[str, list[str]]]:
    """Yield the dotted key of each leaf of the nested `value`, with its text if it has a value."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _iter_leaves(f"{key}.{name}", item)
    else:
        yield key, [] if value in (None, MISSING) else [format_override_value(value)]


def _iter_enumerated_values(annotation: Any) -> Iterator[Any]:
    """Yield the values of each bool, `Literal` and enum in the type `annotation`."""
    if annotation is bool:
        yield from (False, True)
    elif typing.get_origin(annotation) is typing.Literal:
        yield from typing.get_args(annotation)
    elif isinstance(annotation, enum.EnumType):
        yield from (member.value for member in typing.cast("Any", annotation))
    elif isinstance(annotation, typing.TypeAliasType):
        yield from _iter_enumerated_values(annotation.__value__)
    else:
        for argument in typing.get_args(annotation):
            yield from _iter_enumerated_values(argument)
