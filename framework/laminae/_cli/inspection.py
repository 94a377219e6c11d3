"""The output of ``--help``, ``--hydra-help``, ``--cfg`` and ``--info``, which run no job."""

import argparse
import json
from collections.abc import Callable
from typing import Any

import yaml
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from laminae._components.config import MISSING
from laminae._components.errors import UserError, format_suggestion
from laminae._config.axes import split_key
from laminae._config.command import Command, ParsedCommand
from laminae._config.composer import Composer
from laminae._config.interpolation import (
    Interpolator,
    create_slot_tree,
    get_node_values,
    has_interpolation,
    nest_slots,
)
from laminae._config.plan import JobPreview, make_plan, preview_first_job
from laminae._config.settings import ExperimentSettings, JobSettings, RunSettings
from laminae._registry.assignments import Address
from laminae._storage.text import format_override_value


def format_choices(command: Command) -> str:
    """Return the available experiments, the options of each slot, and the top-level keys."""
    if any(line.lstrip("+").startswith(("hydra.help", "hydra/help")) for line in command.overrides):
        raise UserError("hydra.help has no effect: laminae's --help does not use Hydra's template.")
    with command.open_composer() as composer:
        lines = ["experiments:", *(f"  {name}" for name in composer.list_options("experiment"))]
        lines += ["", "slots:"]
        lines += [
            f"  {slot_name:16}{', '.join(composer.list_options(slot_name))}"
            for slot_name in sorted(composer.slot_options)
        ]
    lines += ["", "keys of every run:"]
    for settings in (JobSettings, RunSettings):
        for key, default in settings.get_defaults().items():
            example = f"{key}={format_override_value(default) or 'null'}"
            lines.append(f"  {example:17} {settings.model_fields[key].description}")
    return "\n".join(lines)


def format_hydra_help(command: Command, parser: argparse.ArgumentParser) -> str:
    """Return Hydra's help text, with the flags of `parser`."""
    with command.open_composer() as composer:
        master = command.read(composer).master
        hydra: Any = GlobalHydra.instance().hydra
        config = OmegaConf.masked_copy(master, [])
        return str(hydra.get_help(master.hydra.hydra_help, config, parser, resolve=False))


def print_hydra_info(command: Command, topic: str) -> None:
    """Print what Hydra reports on `topic`, such as its search path or the defaults list."""
    with command.open_composer() as composer:
        overrides = command.read(composer).master.hydra.overrides
        hydra: Any = GlobalHydra.instance().hydra
        hydra.show_info(topic, composer.primary_name, [*overrides.hydra, *overrides.task])


def format_config(command: Command, part: str, package: str | None, *, resolve: bool) -> str:
    """Return the config of the command's first job as YAML.

    All jobs are validated, unless a required field has no value. Such a field shows ``???``.

    Args:
        command: The overrides and the search path.
        part: "job", "hydra" for Hydra's own settings, or "all".
        package: The dotted key of the subtree to show. By default, the whole config.
        resolve: Whether to show the values of interpolations.

    Raises:
        UserError: The command is invalid, or the config has no key `package`.
    """
    config: Any = {}
    comments = []
    with command.open_composer() as composer:
        parsed = command.read(composer)
        hydra = {"hydra": OmegaConf.to_container(parsed.master.hydra, enum_to_str=True)}
        if part != "job":
            config |= _resolve_available(hydra, hydra) if resolve else hydra
        if part != "hydra":
            job_config, job_count = _get_job_config(composer, parsed, hydra, resolve=resolve)
            config |= job_config
            if job_count > 1:
                comments.append(f"# The first of {job_count} jobs\n")
    if package not in (None, "_global_"):
        config = _select_package(config, str(package))
        if isinstance(config, dict | list):
            comments.insert(0, f"# @package {package}\n")
    plain_data = json.loads(json.dumps(config, default=str))  # shared objects would become anchors
    text = yaml.safe_dump(plain_data, allow_unicode=True, sort_keys=False)
    return "".join(comments) + text.removesuffix("...\n").replace(f"'{MISSING}'", MISSING)


def _get_job_config(
    composer: Composer, command: ParsedCommand, hydra: dict[str, Any], *, resolve: bool
) -> tuple[dict[str, Any], int]:
    """Return the first job's nested config, and the number of jobs, or 0 if it is unknown."""
    axes = command.create_sample_axes(composer)
    preview = preview_first_job(composer, axes)
    values = {
        key: value
        for key, value in preview.values.items()
        if key not in ExperimentSettings.model_fields
    }
    raw_config = values | nest_slots({node.key: get_node_values(node) for node in preview.nodes})
    scope = hydra | create_slot_tree(preview.nodes, values)
    if _lacks_required_field(preview):
        return _resolve_available(raw_config, scope) if resolve else raw_config, 0

    plan = make_plan(composer, axes)
    spec, seed, _ = plan.jobs[0]
    config = (
        (_resolve_available(values, scope) if resolve else values)
        | {"seed": seed, "record": list(spec.record), "save": spec.save, "load": spec.load}
        | plan.settings.model_dump(mode="json")
        | nest_slots({key: component.values for key, component in spec.components.items()})
    )
    return config if resolve else _restore_interpolations(config, raw_config), len(plan.jobs)


def _lacks_required_field(preview: JobPreview) -> bool:
    """Return whether any component of the job has a required field without a value."""
    return any(
        node.values[name] == MISSING
        for node in preview.nodes
        for name, field in node.cls.config_type.model_fields.items()
        if field.is_required()
    )


def _restore_interpolations(resolved: Any, raw: Any) -> Any:
    """Return `resolved`, with each value that `raw` interpolates replaced by its interpolation."""
    if isinstance(resolved, dict) and isinstance(raw, dict):
        return {key: _restore_interpolations(resolved[key], raw.get(key)) for key in resolved}
    return raw if has_interpolation(raw) else resolved


def _resolve_available(config: dict[str, Any], scope: dict[str, Any]) -> Any:
    """Resolve the interpolations of `config` in `scope`. One that has no value becomes ``???``."""
    interpolator = Interpolator()
    interpolator.load(scope)

    def resolve_leaf(address: Address) -> Any:
        try:
            return interpolator.resolve(address)
        except UserError:
            return MISSING

    return _map_interpolations(config, (), resolve_leaf)


def _map_interpolations(value: Any, address: Address, resolve: Callable[[Address], Any]) -> Any:
    """Return the nested `value` with each interpolation replaced by `resolve` of its address."""
    if isinstance(value, dict):
        return {key: _map_interpolations(value[key], (*address, key), resolve) for key in value}
    return resolve(address) if has_interpolation(value) else value


def _select_package(config: Any, package: str) -> Any:
    """Return the subtree of `config` at the dotted key `package`, or raise `UserError`."""
    for key in split_key(package):
        if isinstance(config, list):
            config = {str(index): item for index, item in enumerate(config)}
        if not isinstance(config, dict) or key not in config:
            hint = format_suggestion(key, config if isinstance(config, dict) else ())
            raise UserError(f"--package {package}: there is no {key}. {hint}")
        config = config[key]
    return config
