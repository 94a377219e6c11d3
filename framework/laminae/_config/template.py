"""The config for one choice of groups, from which jobs are created by applying value overrides.

Composing with Hydra costs about a hundred times as much as applying a value, so it is done once.
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from omegaconf import DictConfig, OmegaConf

from laminae._components.config import MISSING
from laminae._components.errors import UserError
from laminae._components.slots import ComponentSpec, ComponentSpecs
from laminae._config.axes import Axis
from laminae._config.composer import Composer
from laminae._config.interpolation import (
    Interpolator,
    create_slot_tree,
    find_references,
    has_interpolation,
)
from laminae._config.jobs import TASK, Job, JobSpec
from laminae._config.settings import DEFAULTS, JobSettings, RunSettings
from laminae._registry.assignments import Address, Assignment, ValueEditor
from laminae._registry.resolution import SlotNode, SlotResolver

type AxisIndices = Mapping[Axis, int]
"""For each axis of a grid, which of its values one job takes."""

# The parts of Hydra's node that are settings. The others describe one composition.
_HYDRA_SETTINGS = (
    *("launcher", "sweeper", "callbacks", "job", "mode", "run", "sweep"),
    *("hydra_logging", "job_logging", "verbose", "output_subdir"),
)


@dataclass
class PlanState:
    """What the templates of one command share.

    Attributes:
        composer: Composes their configs.
        command_lines: The command's own overrides, for ``${hydra_override_dirname:}``.
        resolver: Knows which assignments have had an effect.
        references: The names that interpolations with an effect refer to.
        nodes: One node for each (key, option) that has occurred, for error messages.
        run_values: The values that hold for the whole command, by address.
    """

    composer: Composer
    command_lines: Sequence[str]
    resolver: SlotResolver
    references: set[str] = field(default_factory=set)
    nodes: dict[tuple[str, object], SlotNode] = field(default_factory=dict)
    run_values: dict[Address, Any] = field(default_factory=dict)
    job_interpolator: Interpolator = field(default_factory=Interpolator)
    run_interpolator: Interpolator = field(default_factory=Interpolator)
    specs: dict[str, ComponentSpec] = field(default_factory=dict)
    job_count: int = 0

    def set_run_value(self, address: Address, value: Any) -> None:
        """Record one job's view of a value that must be the same for every job."""
        if (previous := self.run_values.setdefault(address, value)) != value:
            raise UserError(
                f"{'.'.join(address)} holds for a whole run, but differs between its jobs: "
                f"{previous!s:.80} and {value!s:.80}. Run them as separate commands."
            )


class Template:
    """Creates the jobs of one grid for one choice of groups.

    Args:
        config: What Hydra composed for that choice.
        axes: All axes of the grid.
        state: What this template shares with the others.
        figures: The experiment's name and its ``figures:``, before interpolation.

    Attributes:
        file_assignments: What the config files set in each slot.
        file_values: What they set at the other top-level keys.
    """

    def __init__(
        self,
        config: DictConfig,
        axes: Sequence[Axis],
        state: PlanState,
        figures: tuple[str, Any],
    ) -> None:
        tree: Any = OmegaConf.to_container(config)
        if "experiment" in tree:
            raise UserError("Start the experiment's file with the line: # @package _global_")
        self._state, self._axes, self._hydra = state, axes, tree.pop("hydra")
        slot_names = state.composer.slot_options
        for address, names in state.composer.find_list_choices(config).items():
            node = functools.reduce(operator.getitem, address.split("."), tree)
            _check_no_presets(address, names, slot_names)
            node["name"] = names
        slot_nodes = {name: tree.pop(name, None) for name in slot_names}
        self.file_assignments = [
            self._create_file_assignment(name, node)
            for name, node in slot_nodes.items()
            if node is not None
        ]
        self.file_values = tree | {"sweep": [], "figures": {figures[0]: figures[1]}}
        value_axes = [axis for axis in axes if not axis.is_group]
        self._slot_axes = [axis for axis in value_axes if axis.root in slot_names]
        self._other_axes = [axis for axis in value_axes if axis.root not in slot_names]

        self._run_addresses: list[Address] = [(key,) for key in RunSettings.model_fields]
        self._run_addresses.append(("figures", figures[0]))
        self._hydra_references = find_hydra_references(self._hydra)
        state.set_run_value(("hydra", "sweeper", "params"), self._hydra["sweeper"].get("params"))
        for key in _HYDRA_SETTINGS:
            state.set_run_value(("hydra", key), self._hydra[key])
        self._static_specs: dict[tuple[int, ...], ComponentSpecs] = {}
        self._static_settings: dict[tuple[int, ...], tuple[Any, ...]] = {}
        self._job_specs: dict[tuple[Any, ...], JobSpec] = {}
        self._last_nodes: tuple[tuple[int, ...], list[SlotNode]] | None = None

    def _create_file_assignment(self, slot_name: str, node: Any) -> Assignment:
        """Return the assignment of a config file's `node` to the slot `slot_name`."""
        choice = self._hydra["runtime"]["choices"].get(slot_name)
        registered = {name for name, _ in self._state.composer.slot_options[slot_name]}
        is_valid = isinstance(node, list) or (
            isinstance(node, dict) and (choice not in registered or node.get("name") == choice)
        )
        if not is_valid:
            raise UserError(
                f"Choose the {slot_name} in the file's defaults list: - override /{slot_name}: NAME"
            )
        return Assignment((slot_name,), node)

    def resolve_slots(self, indices: AxisIndices) -> list[SlotNode]:
        """Return the filled slots of one job, before interpolation and validation."""
        key = tuple(indices[axis] for axis in self._slot_axes)
        if self._last_nodes is None or self._last_nodes[0] != key:
            overrides = [axis.create_assignment(indices[axis]) for axis in self._slot_axes]
            root = self._state.resolver.resolve(TASK, self.file_assignments + overrides)
            nodes = [node for node in root.iter_nodes() if node.name is not None]
            for node in nodes:
                self._state.nodes.setdefault((node.key, node.name), node)
            self._last_nodes = key, nodes
        return self._last_nodes[1]

    def create_job(self, indices: AxisIndices) -> Job:
        """Return the job in which each axis takes the value at its index.

        Raises:
            UserError: A value is invalid, or one that holds for the whole run differs.
        """
        slots_key = tuple(map(indices.__getitem__, self._slot_axes))
        settings_key = tuple(map(indices.__getitem__, self._other_axes))
        specs, settings = self._static_specs.get(slots_key), self._static_settings.get(settings_key)
        if specs is None or settings is None:
            values = self.get_top_level_values(indices) if settings is None else None
            is_dynamic = values is not None and self._is_dynamic(values)
            nodes = self.resolve_slots(indices) if specs is None or is_dynamic else []
            if is_dynamic or any(has_interpolation(node.values) for node in nodes):
                values = values or self.get_top_level_values(indices)
                specs, settings = self._interpolate(indices, values, nodes)
            else:
                if specs is None:
                    specs = {node.key: self._create_spec(node, node.values) for node in nodes}
                if not self._static_settings:  # no axis sweeps a value that holds for the run
                    self.record_run_values(indices)
                if settings is None:
                    settings = _parse_job_settings(values or {})
                self._static_specs[slots_key], self._static_settings[settings_key] = specs, settings
        self._state.job_count += 1
        spec_key = (*specs.values(), settings[1:])
        if (spec := self._job_specs.get(spec_key)) is None:
            spec = self._job_specs[spec_key] = JobSpec(specs, *settings[1:])
        return Job(spec, settings[0], self._get_overrides(indices))

    def _get_overrides(self, indices: AxisIndices) -> tuple[str, ...]:
        """Return the overrides that select one job."""
        return tuple([axis.choices[indices[axis]] for axis in self._axes])

    def record_run_values(self, indices: AxisIndices) -> None:
        """Resolve the values that hold for the whole command, as one job sees them."""
        state, values = self._state, self.get_top_level_values(indices)
        raw_values = dict(self._hydra_references)
        for address in self._run_addresses:
            raw_values[address] = functools.reduce(operator.getitem, address, values)
        if has_interpolation(raw_values):
            state.references |= find_references([raw_values, values])
            tree = create_slot_tree(nodes := self.resolve_slots(indices), values)
            if "hydra" in repr([tree, raw_values]):
                tree["hydra"] = self._create_hydra_node(nodes, state.command_lines)
            state.run_interpolator.load(tree)
        for address, value in raw_values.items():
            is_dynamic = has_interpolation(value)
            state.set_run_value(
                address, state.run_interpolator.resolve(address) if is_dynamic else value
            )

    def _is_dynamic(self, top_level_values: Mapping[str, Any]) -> bool:
        """Return whether a key outside the slots must be resolved for each job."""
        return bool(self._hydra_references) or has_interpolation(top_level_values)

    def get_top_level_values(self, indices: AxisIndices) -> dict[str, Any]:
        """Return one job's keys outside the slots, before interpolation and validation."""
        editor = ValueEditor(DEFAULTS)
        editor.values |= self.file_values
        for axis in self._other_axes:
            editor.apply(axis.create_assignment(indices[axis]))
        return editor.values

    def _interpolate(
        self, indices: AxisIndices, values: dict[str, Any], nodes: Sequence[SlotNode]
    ) -> tuple[ComponentSpecs, tuple[Any, ...]]:
        """Return one job's specs and settings, with their interpolations resolved."""
        state, interpolator = self._state, self._state.job_interpolator
        self.record_run_values(indices)
        tree = create_slot_tree(nodes, values)
        references = find_references(tree)
        state.references |= references
        if any(name.startswith("hydra") for name in references):
            tree["hydra"] = self._create_hydra_node(nodes, self._get_overrides(indices))
            tree["hydra"]["job"] |= {"num": state.job_count, "id": str(state.job_count)}
        interpolator.load(tree)

        def resolve_values(address: Sequence[str], raw_values: Mapping[str, Any]) -> dict[str, Any]:
            return {
                name: interpolator.resolve((*address, name)) if has_interpolation(value) else value
                for name, value in raw_values.items()
            }

        specs = {
            node.key: self._create_spec(node, resolve_values(node.key.split("."), node.values))
            for node in nodes
        }
        job_values = {key: values[key] for key in JobSettings.model_fields}
        return specs, _parse_job_settings(resolve_values((), job_values))

    def _create_hydra_node(self, nodes: Sequence[SlotNode], lines: Sequence[str]) -> dict[str, Any]:
        """Return Hydra's node as it would be if Hydra had applied every override itself."""
        choices = dict(self._hydra["runtime"]["choices"])
        value_keys = {axis.key for axis in self._slot_axes if not axis.has_mapping}
        for node in nodes:
            if choices.get(node.key) is None or node.key in value_keys:
                choices[node.key] = list(node.name) if isinstance(node.name, tuple) else node.name
        return dict(self._hydra) | {
            "job": dict(self._hydra["job"]),
            "runtime": self._hydra["runtime"] | {"choices": choices},
            "overrides": self._hydra["overrides"] | {"task": list(lines)},
        }

    def _create_spec(self, node: SlotNode, values: Mapping[str, Any]) -> ComponentSpec:
        """Validate a node, unless an equal one has been validated."""
        structure = [(item.key, item.name is None) for item in node.children + node.variants]
        cache_key = repr((node.key, node.name, id(node.cls), values, structure))
        if cache_key not in self._state.specs:
            try:
                self._state.specs[cache_key] = node.create_spec(values)
            except UserError as error:
                origin = self._describe_origin(node, str(error).partition("=")[0])
                raise UserError(f"For {node.key}={node.name}: {error}{origin}") from None
        return self._state.specs[cache_key]

    def _describe_origin(self, node: SlotNode, key: str) -> str:
        """Say so if the invalid value at `key` came from the experiment's file."""
        name = key.removeprefix(f"{node.key}.")
        is_in_file = any(
            item.address == (node.slot_name,) and name in item.value
            for item in self.file_assignments
        )
        if is_in_file and not any(name in axis.line for axis in self._slot_axes):
            return f" The experiment sets that. For the default, add '~{key}'."
        return ""


def _check_no_presets(address: str, names: Sequence[str], slot_options: Mapping[str, Any]) -> None:
    """Raise `UserError` if any of `names`, the items of a list, is not a registered option."""
    registered = {name for options in slot_options.values() for name, _ in options}
    if presets := set(names) - registered:
        raise UserError(
            f"Hydra would merge the fields of {min(presets)} with those of the other items of "
            f"{address}. Set {address} to the list outside the defaults list."
        )


def _parse_job_settings(values: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the validated seed, record, save and load."""
    settings = JobSettings.parse(
        {key: values[key] for key in JobSettings.model_fields if values[key] != MISSING}
    )
    return settings.seed, settings.record, settings.save, settings.load


def find_hydra_references(hydra_node: Mapping[str, Any]) -> dict[Address, Any]:
    """Return, by address, those of Hydra's settings that interpolate a key outside its own node."""
    pending: list[tuple[Address, Any]] = [
        (("hydra", key), hydra_node[key]) for key in _HYDRA_SETTINGS
    ]
    references = {}
    for address, value in pending:
        if address[1:] in (("run",), ("sweep",), ("sweeper", "params")):
            continue  # these become overrides
        if isinstance(value, dict):
            pending += [((*address, key), item) for key, item in value.items()]
        elif any(not name.startswith("hydra") for name in find_references(value)):
            references[address] = value
    return references
