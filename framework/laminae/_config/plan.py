"""The plan of a command: its jobs, expanded from its grids, without duplicates, and validated."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from laminae._components.config import MISSING
from laminae._components.errors import UserError, format_suggestion
from laminae._config.axes import Axis, format_grid, merge_axes, split_key
from laminae._config.composer import Composer
from laminae._config.job_validation import check_jobs
from laminae._config.jobs import Job
from laminae._config.settings import ExperimentSettings, FigureSpec, RunSettings
from laminae._config.template import AxisIndices, PlanState, Template
from laminae._config.unused import UsageChecker
from laminae._registry.assignments import Address
from laminae._registry.resolution import SlotNode, SlotResolver

MAX_JOBS = 500_000


@dataclass(frozen=True)
class Plan:
    """What a command asks for.

    Attributes:
        jobs: The jobs, in the order of their rows.
        settings: The keys that hold for the whole command.
        figures: The figures that its experiments declare.
        experiment: The names of those experiments.
    """

    jobs: Sequence[Job]
    settings: RunSettings
    figures: Sequence[FigureSpec] = ()
    experiment: str = ""


class JobPreview(NamedTuple):
    """The first job of a command, before interpolation and validation.

    Attributes:
        values: The top-level keys outside the slots.
        nodes: The filled slots.
        all_nodes: One node for each (key, option) in the first job of any choice of groups.
    """

    values: dict[str, Any]
    nodes: list[SlotNode]
    all_nodes: list[SlotNode]


class _Grid(NamedTuple):
    """Axes whose product is run, and the experiment that they come from."""

    axes: list[Axis]
    experiment: str
    figures: Any


def make_plan(composer: Composer, axes: Sequence[Axis], *, strict: bool = True) -> Plan:
    """Expand a command's axes into jobs, and validate them all.

    Args:
        composer: Composes the config for each choice of groups.
        axes: The command's overrides.
        strict: Whether to refuse an override that changes no job. One trial of another sweeper
            may lack a field that its other trials have.

    Raises:
        UserError: The command, or any of its jobs, is invalid.
    """
    expansion = _Expansion(composer, axes)
    checker, state = UsageChecker(expansion.state), expansion.state
    if strict:
        checker.check_spelling(expansion.all_axes, expansion.resolve_first_jobs())
    jobs: dict[tuple[str, int], Job] = {}
    for template, indices in expansion.iter_jobs():
        job = template.create_job(indices)
        jobs.setdefault((job.spec.identity, job.seed), job)
    if strict:
        checker.check_effects(expansion.all_axes)
    check_jobs(list(jobs.values()))

    experiments = list(dict.fromkeys(grid.experiment for grid in expansion.grids))
    raw_figures = [item for name in experiments for item in state.run_values["figures", name]]
    # An override replaces an axis of the grids, so it also lifts a figure's filter on that key.
    lifted_keys = {axis.key for axis in axes} - composer.slot_options.keys()
    figures = [
        figure.model_copy(
            update={
                "where": {key: figure.where[key] for key in figure.where if key not in lifted_keys}
            }
        )
        for figure in ExperimentSettings.parse({"figures": raw_figures}).figures
    ]
    if strict and figures:
        _check_figures(figures, list(jobs.values()), checker)
    run_values = {key: state.run_values[key,] for key in RunSettings.model_fields}
    settings = RunSettings.parse(
        {key: run_values[key] for key in run_values if run_values[key] != MISSING}
    )
    return Plan(list(jobs.values()), settings, figures, ", ".join(filter(None, experiments)))


def preview_first_job(composer: Composer, axes: Sequence[Axis]) -> JobPreview:
    """Return the first job of a command, even if required fields have no value.

    Raises:
        UserError: A key or an option does not exist.
    """
    expansion = _Expansion(composer, axes)
    UsageChecker(expansion.state).check_spelling(expansion.all_axes, expansion.resolve_first_jobs())
    template, indices = next(expansion.iter_jobs())
    return JobPreview(
        template.get_top_level_values(indices),
        template.resolve_slots(indices),
        list(expansion.state.nodes.values()),
    )


def resolve_run_values(composer: Composer, axes: Sequence[Axis]) -> dict[Address, Any]:
    """Return the values that hold for a whole command, by address, without validating its jobs."""
    expansion = _Expansion(composer, axes)
    for template, indices in expansion.iter_jobs():
        template.record_run_values(indices)
    return expansion.state.run_values


def iter_group_choices(composer: Composer, axes: Sequence[Axis]) -> Iterator[list[str]]:
    """Yield every combination of the options that the group axes take, as overrides."""
    groups = [axis for axis in axes if axis.is_group]
    for axis in groups:
        if not axis.values:
            raise UserError(f"{axis.line} matches no option.")
        for value in axis.values:
            composer.check_choice(axis, value)
    for values in itertools.product(*(axis.values for axis in groups)):
        yield [axis.format_override(value) for axis, value in zip(groups, values, strict=True)]


class _Expansion:
    """The grids of a command, with a template for each choice of groups in each."""

    def __init__(self, composer: Composer, axes: Sequence[Axis]) -> None:
        job_axes = [axis for axis in axes if not axis.override.is_hydra_override()]
        for axis in job_axes:
            _check_command_axis(axis)
        _check_job_count([job_axes])
        hydra_lines = [axis.line for axis in axes if axis.override.is_hydra_override()]
        self.grids = list(_iter_grids(composer, job_axes, hydra_lines))
        _check_job_count([grid.axes for grid in self.grids])
        self.all_axes = [axis for grid in self.grids for axis in grid.axes]
        lines = [axis.line for axis in job_axes if axis.root not in RunSettings.model_fields]
        self.state = PlanState(composer, lines, SlotResolver(composer.load_preset))
        self._templates = [
            {
                tuple(choice): Template(
                    composer.compose([*choice, *hydra_lines]),
                    grid.axes,
                    self.state,
                    (grid.experiment, grid.figures),
                )
                for choice in iter_group_choices(composer, grid.axes)
            }
            for grid in self.grids
        ]

    def resolve_first_jobs(self) -> list[Template]:
        """Resolve the slots of one job of each template, and return the templates."""
        for grid, templates in zip(self.grids, self._templates, strict=True):
            for template in templates.values():
                template.resolve_slots(dict.fromkeys(grid.axes, 0))
        return [template for templates in self._templates for template in templates.values()]

    def iter_jobs(self) -> Iterator[tuple[Template, AxisIndices]]:
        """Yield the template and axis indices of each job. The last axis changes fastest."""
        for grid, templates in zip(self.grids, self._templates, strict=True):
            groups = [axis for axis in grid.axes if axis.is_group]
            for combination in itertools.product(*(range(axis.size) for axis in grid.axes)):
                indices = dict(zip(grid.axes, combination, strict=True))
                yield templates[tuple([axis.choices[indices[axis]] for axis in groups])], indices


def _check_command_axis(axis: Axis) -> None:
    """Refuse an override that sweeps a run-wide key, or sets a key of experiment files."""
    if axis.swept and axis.root in RunSettings.model_fields:
        raise UserError(f"{axis.line}: {axis.root} holds for a whole run, and cannot be swept.")
    if axis.root in ExperimentSettings.model_fields:
        clears_all = axis.override.is_delete() or (not axis.swept and not axis.values[0])
        if len(axis.address) > 1 or not clears_all:
            raise UserError(f"{axis.line}: set {axis.root} in an experiment file.")


def _iter_grids(
    composer: Composer, command_axes: Sequence[Axis], hydra_lines: Sequence[str]
) -> Iterator[_Grid]:
    """Yield the grids of each chosen experiment, with the command's axes applied after theirs."""
    outer_axes = [
        axis
        for axis in command_axes
        if axis.is_group and axis.override.key_or_group not in composer.slot_options
    ]
    inner_axes = [axis for axis in command_axes if axis not in outer_axes]
    # Fixed slots do not change the grids, but with them the composed config can be used again.
    fixed_choice = next(iter_group_choices(composer, [a for a in inner_axes if not a.swept]))
    keys = {axis.key for axis in command_axes}
    inner_axes = [axis for axis in inner_axes if axis.root not in ExperimentSettings.model_fields]
    for choice in iter_group_choices(composer, outer_axes):
        config = composer.compose([*choice, *fixed_choice, *hydra_lines])
        name = config.hydra.runtime.choices.get("experiment")
        if name is None and "task" not in keys and "task" not in config:
            names = composer.list_options("experiment")
            examples = ", ".join(n for n in names if n.rpartition("_")[0] not in names)
            raise UserError(
                f"Say what to run: experiment=NAME, such as {examples}. --help lists all."
            )
        tree: Any = OmegaConf.to_container(config)
        sweep, figures = ([] if key in keys else tree[key] or [] for key in ("sweep", "figures"))
        for grid in ExperimentSettings.parse({"sweep": sweep}).sweep or ({},):
            grid_axes = composer.grammar.read(format_grid(grid))
            for axis in grid_axes:
                _check_grid_axis(axis)
            axes = merge_axes([*grid_axes, *composer.grammar.read(choice), *inner_axes])
            yield _Grid(axes, str(name or ""), figures)


def _check_grid_axis(axis: Axis) -> None:
    """Raise `UserError` if `axis` sets a key that must be the same for a whole run."""
    run_keys = {"experiment", *RunSettings.model_fields, *ExperimentSettings.model_fields}
    if axis.root in run_keys or axis.override.is_hydra_override():
        raise UserError(f"sweep: {axis.key} holds for a whole run, and cannot be in a grid.")


def _check_job_count(grids: Sequence[Sequence[Axis]]) -> None:
    """Raise `UserError` if an axis is empty, or `grids` have more than `MAX_JOBS` jobs."""
    if empty_axis := next((axis for axes in grids for axis in axes if not axis.size), None):
        raise UserError(f"{empty_axis.line} has no values.")
    count = sum(math.prod(axis.size for axis in axes) for axes in grids)
    if count > MAX_JOBS:
        raise UserError(f"This sweep has {count:,} jobs, and the limit is {MAX_JOBS:,}. Split it.")


def _check_figures(
    figures: Sequence[FigureSpec], jobs: Sequence[Job], checker: UsageChecker
) -> None:
    """Raise `UserError` for a figure with an invalid axis, or an unknown metric or key."""
    metrics = {metric.name for spec in {job.spec for job in jobs} for metric in spec.metrics}
    for figure in figures:
        if (figure.x is None) == (figure.curves is None):
            raise UserError(f"Figure {figure.name} needs either x or curves.")
        if figure.y and figure.y not in metrics:
            hint = format_suggestion(figure.y, metrics)
            raise UserError(f"Figure {figure.name}: there is no metric {figure.y}. {hint}")
        for key in (figure.x or "seed", *figure.lines, *figure.where):
            if key != "seed" and not checker.is_possible(split_key(key)):
                hint = checker.suggest_key(key)
                raise UserError(f"Figure {figure.name}: there is no key {key}. {hint}")
