"""The keys `save` and `load` of a job: a saved layer stands in only for an identical training."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from laminae._components.context import Context
from laminae._components.errors import UserError
from laminae._components.object_graph import find_different_attributes
from laminae._components.sharing import find_reset_dependence, find_setup_difference
from laminae._components.slots import ComponentSpecs, flatten_config, iter_keys
from laminae._components.state import State, copy_after_reset
from laminae._interfaces.task import CALLBACKS, SCORERS, Task
from laminae._interfaces.world import World
from laminae._storage.archive import read_archive
from laminae._storage.file_cache import compute_file_digest
from laminae._storage.layers import CONTENT, get_structure, read_spec, write_layer

LAYER_SLOT = "layer"


def save_job_layer(task: Task[Any], path: Path) -> None:
    """Save the layer of a trained task, with the settings that its training depended on.

    Raises:
        UserError: Some of the layer's state cannot be stored.
    """
    context = task.context
    training, all_settings = _get_training_settings(context), _get_all_settings(context)
    dependencies = context.job_state.training_dependencies
    provenance = {
        "training": training,
        "after_training": {key: all_settings[key] for key in all_settings.keys() - training.keys()},
        "job_specs": {
            key: {"values": spec.values, "structure": get_structure(spec)}
            for key, spec in _select_task_specs(context).items()
        },
        "training_dependencies": sorted(dependencies),
        "state_outside_layer": _find_state_outside_layer(task),
        "input_schema": _get_input_schema(task),
    }
    write_layer(task.parts[LAYER_SLOT], path, provenance)


def read_job_layer(task: Task[Any], path: Path, *, compare_setup: bool = False) -> State:
    """Return the state in a saved layer, if loading it equals training the new `task`.

    Args:
        task: The untrained task.
        path: The archive.
        compare_setup: Whether to repeat the setup of the saved job. That needs the registry, which
            a worker lacks, so it is part of validating a job.

    Raises:
        UserError: It was trained with other settings, or training changes more than the layer.
    """
    header, state = read_archive(path, CONTENT)
    saved_settings = header.get("training", {})
    if "task" not in saved_settings:
        raise UserError(
            f"{path} was not saved by a run, so its training data is unknown. Use laminae.load."
        )
    timings = {metric.name for metric in task.metrics if metric.timing}
    declared = [name for name in (*task.learned, *task.export()) if name not in timings]
    if other_state := declared or header.get("state_outside_layer"):
        raise UserError(
            f"load cannot replace the training of {task.label}, which also changes "
            f"{other_state[0]}. Only the layer is saved."
        )
    if dependence := find_reset_dependence(task.context):
        raise UserError(
            f"load cannot replace the training of {task.label}, whose resets change "
            f"{dependence}. In forget(), draw from self.generator(), and count nothing."
        )
    settings = _get_training_settings(task.context)
    # A field that was added after the layer was saved counts as having had its default.
    specs = task.context.components
    defaults = flatten_config({key: specs[key].cls.config_type.get_defaults() for key in specs})
    saved_settings = {key: defaults[key] for key in settings if key in defaults} | saved_settings
    keys = settings | saved_settings
    if changed := [key for key in keys if saved_settings.get(key) != settings.get(key)]:
        raise _create_mismatch_error(path, changed, saved_settings, settings)

    # Training may have depended on settings that are marked as after training.
    saved_settings, settings = header.get("after_training", {}), _get_all_settings(task.context)
    changed = [key for key, value in saved_settings.items() if value != settings.get(key)]
    dependencies = header.get("training_dependencies", ())
    for key in changed:
        if any(f"{key}.".startswith(f"{dependency}.") for dependency in dependencies):
            raise _create_mismatch_error(path, [key], saved_settings, settings)
    if compare_setup and "job_specs" in header:
        _check_saved_setup(task.context, path, header["job_specs"])
    task.context.job_state.training_dependencies = frozenset(dependencies)
    return state


def _get_input_schema(task: Task[Any]) -> dict[str, Any] | None:
    """Return the input schema that the task's worlds share, as JSON data, or else None."""
    schemas = []
    for world in task.parts.values():
        if isinstance(world, World):
            schema = world.get_input_schema()
            try:
                plain_schema = None if schema is None else {**schema}
                schemas.append(json.loads(json.dumps(plain_schema)))
            except (TypeError, ValueError) as error:
                contract = "get_input_schema returns None or a mapping of JSON data"
                raise world.create_contract_error(contract, f"{error}.") from None
    return schemas[0] if schemas and schemas.count(schemas[0]) == len(schemas) else None


def _create_mismatch_error(
    path: Path, keys: Sequence[str], saved: Mapping[str, Any], current: Mapping[str, Any]
) -> UserError:
    """Return an error with the saved values of `keys`, so that the user can set all at once."""
    key = keys[0]
    message = f"{path} was trained with {key}={saved.get(key)}, not {key}={current.get(key)}."
    if others := [f"{key}={saved[key]}" for key in keys[1:] if key in saved]:
        message += f" It also had {', '.join(others)}."
    return UserError(message)


def _select_task_specs(context: Context) -> ComponentSpecs:
    """Return the specs of a job, without the scorers and callbacks that laminae itself calls."""
    specs = context.components
    children = specs[context.key].children
    roots = (children[slot.name] for slot in (SCORERS, CALLBACKS) if slot.name in children)
    excluded_keys = {key for root in roots for key in iter_keys(specs, root)}
    return {key: spec for key, spec in specs.items() if key not in excluded_keys}


def _check_saved_setup(context: Context, path: Path, saved_specs: Mapping[str, Any]) -> None:
    """Raise `UserError` if a saved job's after-training settings give training another setup."""
    specs = _select_task_specs(context)
    saved_values = {key: saved["values"] for key, saved in saved_specs.items()}
    for key, spec in specs.items():
        if key in saved_values and saved_values[key]["name"] == spec.values["name"]:
            # A file may have moved, and a field may have been added or removed.
            path_fields = {name for name, value in spec.config if isinstance(value, Path)}
            saved_values[key] = {
                name: value if name in path_fields else saved_values[key].get(name, value)
                for name, value in spec.values.items()
            }
    saved_settings = flatten_config(saved_values)
    settings = flatten_config({key: spec.values for key, spec in specs.items()})
    keys = saved_settings | settings
    changed = [key for key in keys if saved_settings.get(key) != settings.get(key)]
    if not changed:
        return
    training_keys = set(iter_keys(context.components, context.key, training_only=True))
    for key in training_keys & specs.keys() & saved_specs.keys():
        # Training can test whether an optional slot is filled, without using its part.
        children = {*specs[key].children.values()}
        children ^= {*saved_specs[key]["structure"]["children"].values()}
        if slot_keys := [name for name in changed if name in children]:
            raise _create_mismatch_error(path, slot_keys, saved_settings, settings)
    mismatch = _create_mismatch_error(path, changed, saved_settings, settings)
    components = dict(context.components)
    try:
        for key, values in saved_values.items():
            structure = saved_specs[key]["structure"]
            if key in training_keys:
                structure = get_structure(specs[key])  # with this job's scorers and callbacks
            if key not in training_keys or values != specs[key].values:
                components[key] = read_spec(key, values, structure)
        saved_context = dataclasses.replace(context, components=components)
        saved_instances = saved_context.create_with_instances(context.key)[1]
    except UserError as error:
        raise UserError(f"{mismatch} That setup cannot be compared: {error}") from None
    instances = context.create_with_instances(context.key)[1]
    if difference := find_setup_difference(instances, saved_instances):
        raise UserError(f"{mismatch} After setup, {difference} differs.")


def _find_state_outside_layer(task: Task[Any]) -> list[str]:
    """Return the attributes that training changed in the task and its other parts."""
    untrained_task = task.context.create_with_instances(task.context.key)[0]
    untrained_task.reset((0,))
    untrained = dict(untrained_task.iter_parts())
    timings = {metric.name for metric in task.metrics if metric.timing}
    names = []
    for path, part in copy_after_reset(task).iter_parts():
        if path.partition(":")[0] in (LAYER_SLOT, CALLBACKS.name):
            continue
        if path not in untrained:
            names.append(part.key)
        else:
            attributes = find_different_attributes(part, untrained[path], ignored=timings)
            names += [f"{part.key}.{attribute}" for attribute in attributes]
    return names


def _get_training_settings(context: Context) -> dict[str, Any]:
    """Return the seed, and every setting that is not marked as after training."""
    keys = iter_keys(context.components, context.key, training_only=True)
    values = {key: context.components[key].training_values for key in keys}
    return {"seed": context.seed, **_flatten_with_file_digests(context, values)}


def _get_all_settings(context: Context) -> dict[str, Any]:
    """Return the flattened config values of every component, with digests of input files."""
    values = {key: spec.values for key, spec in context.components.items()}
    return _flatten_with_file_digests(context, values)


def _flatten_with_file_digests(context: Context, values: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a config. A file counts by its contents, so that it can be moved."""
    settings = flatten_config(values)
    for key in values:
        for field, value in context.components[key].config:
            if f"{key}.{field}" in settings and isinstance(value, Path) and value.is_file():
                settings[f"{key}.{field}"] = (
                    f"<a file with digest {compute_file_digest(value)[:16]}>"
                )
    return settings
