"""`save` and `load`: a component with its parts, their configs and their state, in one archive."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from laminae._components.component import Component
from laminae._components.config import expand_path
from laminae._components.context import Context, JobState
from laminae._components.errors import UserError
from laminae._components.global_generators import preserve_global_generators
from laminae._components.slots import ComponentSpec, Slot, iter_keys
from laminae._components.state import export_complete_state, restore_state
from laminae._components.static_state import create_static_state_error
from laminae._registry.construction import record_static_state, to_plain_data
from laminae._registry.registry import get_registry
from laminae._storage.archive import read_archive, write_archive

CONTENT = "saved layer"


def save(layer: Component[Any], path: str | os.PathLike[str]) -> None:
    """Write a layer, or any other component, with its parts and all that they have learned.

    Args:
        layer: A component from `build`, `load` or a run.
        path: The file to create or replace.

    Raises:
        UserError: Some trained state cannot be stored, or `path` cannot be written. An existing
            file is then left as it was.
    """
    if not isinstance(layer, Component) or not layer.context.key:
        raise UserError(
            f"layer={layer!r} cannot be saved; expected a component from laminae.build, "
            "laminae.load or a run."
        )
    static_state = layer.context.job_state.static_state
    if static_state and (changes := static_state.find_changes_outside_memos()):
        raise create_static_state_error(layer, changes)
    file_path = expand_path(path)
    try:
        with preserve_global_generators():  # saving runs `setup` again
            write_layer(layer, file_path, {})
    except OSError as error:
        raise UserError(f"path={file_path} cannot be written: {error.strerror}.") from None


def write_layer(layer: Component[Any], path: Path, provenance: Mapping[str, Any]) -> None:
    """Write the archive of `save`, with `provenance` added to its header."""
    context = layer.context
    root_key, *indices = context.seed_path
    specs = {key: context.components[key] for key in iter_keys(context.components, str(root_key))}
    for spec in specs.values():
        if not spec.name:
            raise UserError(
                f"{spec.cls.__name__} is not registered, so laminae.load could not find it. "
                "Call laminae.register before laminae.build."
            )

    def create_instance() -> Any:
        new_context = dataclasses.replace(context, job_state=JobState())
        return new_context.create(str(root_key), tuple(indices), **context.build_arguments)

    try:
        state = export_complete_state(layer, create_instance)
    except UserError as error:
        raise UserError(f"{layer.label} cannot be saved. {error}") from None
    header = {
        "kind": layer.kind,
        "place": context.seed_path,
        "seed": context.seed,
        "shape": to_plain_data(context.build_arguments),
        "options": {key: spec.values for key, spec in specs.items()},
        "structure": {key: get_structure(spec) for key, spec in specs.items()},
        "input_schema": context.input_schema,
        **provenance,
    }
    write_archive(path, CONTENT, header, state)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this or an earlier release.

    Args:
        path: The file. The plugins that its components come from must be installed.

    Returns:
        The component, in the state after a `reset`.

    Raises:
        UserError: The file is missing or damaged, or a plugin is not installed.
    """
    file_path = expand_path(path)
    header, state = read_archive(file_path, CONTENT)
    try:
        structure = header["structure"] if header["format"] > 1 else _migrate_structure(header)
        specs = {key: read_spec(key, header["options"][key], structure[key]) for key in structure}
        root_key, *indices = header["place"]
        context = Context(header["seed"], specs, input_schema=header.get("input_schema"))
        layer = context.create(root_key, tuple(indices), **header["shape"])
        restore_state(layer, state)
    except UserError as error:
        raise UserError(f"{file_path}: {error}") from None
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{file_path} is damaged: {error!r}.") from None
    record_static_state(layer)
    return layer


def get_structure(spec: ComponentSpec) -> dict[str, Any]:
    """Return what a header stores of `spec` apart from its values."""
    return {"kind": spec.cls.kind, "children": spec.children, "variants": spec.variants}


def read_spec(key: str, values: Mapping[str, Any], structure: Mapping[str, Any]) -> ComponentSpec:
    """Return the spec with these `ComponentSpec.values` and this result of `get_structure`."""
    fields, registry = dict(values), get_registry()
    name = fields.pop("name")
    if isinstance(name, list):
        name, cls = tuple(name), registry.get_list_type(structure["kind"])
    else:
        cls = registry.find(structure["kind"], name).cls
    variants = {int(index): variant for index, variant in structure["variants"].items()}
    config = cls.config_type.parse(fields, key)
    return ComponentSpec(name, cls, config, structure["children"], variants)


def _migrate_structure(header: Mapping[str, Any]) -> dict[str, Any]:
    """Derive the structure of a format 1 archive, in which each slot's key is its name."""
    options, structure = header["options"], {}
    pending = [(header["place"][0], header["kind"])]
    for key, kind in pending:
        if key not in structure:
            slots: tuple[Slot[Any], ...] = get_registry().find(kind, options[key]["name"]).cls.slots
            children = {slot.name: slot.name for slot in slots if slot.name in options}
            structure[key] = {"kind": kind, "children": children, "variants": {}}
            pending += [(slot.name, slot.interface.kind) for slot in slots if slot.name in options]
    return structure
