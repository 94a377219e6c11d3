"""A command, and the config from which Hydra's sweeper and launcher are set up."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import IntervalSweep
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from laminae._components.errors import UserError
from laminae._config.axes import Axis, format_grid, format_value, merge_axes, quote_value
from laminae._config.composer import Composer, open_composer
from laminae._config.plan import iter_group_choices, resolve_run_values
from laminae._config.search_path import parse_searchpath
from laminae._config.template import find_hydra_references


@dataclass(frozen=True)
class ParsedCommand:
    """The overrides of a command, parsed.

    Attributes:
        master: The config that sets up the sweeper and the launcher.
        params: The axes in ``hydra.sweeper.params``.
        command_line_axes: The axes on the command line.
        multirun: Whether sweeps are allowed.
    """

    master: DictConfig
    params: Sequence[Axis]
    command_line_axes: Sequence[Axis]
    multirun: bool

    @property
    def axes(self) -> list[Axis]:
        """Both kinds of axis. One on the command line replaces a param with the same key."""
        return merge_axes([*self.params, *self.command_line_axes])

    def create_sample_axes(self, composer: Composer) -> list[Axis]:
        """Return `axes` as a grid: each search interval is reduced to its two ends."""
        return _replace_intervals(composer, self.axes)


@dataclass(frozen=True)
class Command:
    """What the user asked for.

    Attributes:
        overrides: The overrides, as typed.
        config_dirs: Additions to Hydra's search path.
        multirun: Whether sweeps are allowed.
        inline: Whether a single job runs in the calling process by default.
        config_path: A config source that precedes the built-in one.
        config_name: The primary config, if it is not the built-in one.
    """

    overrides: Sequence[str]
    config_dirs: Sequence[Path] = ()
    multirun: bool = True
    inline: bool = False
    config_path: str | None = None
    config_name: str | None = None

    @property
    def command_line(self) -> list[str]:
        """The equivalent command line."""
        flags = ["-m"] if self.multirun else []
        for directory in self.config_dirs:
            flags += ["--config-dir", str(directory)]
        if self.config_path is not None:
            flags += ["--config-path", self.config_path]
        if self.config_name is not None:
            flags += ["--config-name", self.config_name]
        return ["laminae", *flags, *self.overrides]

    def open_composer(self) -> AbstractContextManager[Composer]:
        """Initialize Hydra with this command's search path and primary config."""
        searchpath = parse_searchpath(self.overrides)
        return open_composer(self.config_dirs, self.config_path, self.config_name, searchpath)

    def read(self, composer: Composer) -> ParsedCommand:
        """Parse the overrides and compose the master config, with each swept group's first option.

        Raises:
            UserError: An override is malformed, or is a sweep without -m.
        """
        grammar = composer.grammar
        command_line_axes = grammar.read(self.overrides, multirun=self.multirun)
        master = _compose_master(composer, command_line_axes)
        multirun = self.multirun or master.hydra.mode == RunMode.MULTIRUN
        for axis in command_line_axes:
            if axis.swept and not multirun:
                raise UserError(f"{axis.line} is a sweep: add -m. For a list, use [brackets].")
        hydra: Any = OmegaConf.to_container(master.hydra)
        params = grammar.read(format_grid(hydra["sweeper"].get("params") or {}) if multirun else [])
        _check_params_used(command_line_axes, multirun)
        command_line_axes += grammar.read(_get_output_override(master, command_line_axes, multirun))

        # Hydra resolves its settings against the master config, which lacks the value overrides.
        if addresses := list(find_hydra_references(hydra)):
            axes = _replace_intervals(composer, merge_axes([*params, *command_line_axes]))
            values = resolve_run_values(composer, axes)
            lines = [f"++{'.'.join(key)}={format_value(values[key])}" for key in addresses]
            command_line_axes = merge_axes([*command_line_axes, *grammar.read(lines)])
            master = _compose_master(composer, command_line_axes)
        HydraConfig.instance().set_config(master)
        return ParsedCommand(master, params, command_line_axes, multirun)


def _compose_master(composer: Composer, axes: Sequence[Axis]) -> DictConfig:
    """Compose the sweeper's and launcher's config, with each swept group's first option."""
    settings = [a.line for a in axes if a.override.is_hydra_override() and not a.is_group]
    return composer.compose([*next(iter_group_choices(composer, axes)), *settings])


def _check_params_used(command_line_axes: Sequence[Axis], multirun: bool) -> None:
    """Refuse sweeper params on the command line of a single run, where they would be ignored."""
    for axis in command_line_axes:
        if axis.key.startswith("hydra.sweeper.params") and not multirun:
            raise UserError(f"{axis.line} applies only to a sweep: add -m.")


def _get_output_override(
    master: DictConfig, command_line_axes: Sequence[Axis], multirun: bool
) -> list[str]:
    """Return the override of `output` that ``hydra.sweep.dir`` or ``hydra.run.dir`` stands for."""
    hydra: Any = OmegaConf.to_container(master.hydra)
    modes = [
        mode for mode in (("sweep", "run") if multirun else ("run", "sweep")) if hydra[mode]["dir"]
    ]
    keys = {axis.key for axis in command_line_axes}
    typed_modes = [mode for mode in modes if f"hydra.{mode}.dir" in keys]
    if typed_modes and "output" in keys:
        raise UserError(f"output and hydra.{typed_modes[0]}.dir both name the directory. Set one.")
    has_output = "output" in keys or OmegaConf.is_interpolation(master, "output") or master.output
    if typed_modes or (modes and not has_output):
        return [f"output={quote_value(hydra[(typed_modes or modes)[0]]['dir'])}"]
    return []


def _replace_intervals(composer: Composer, axes: Sequence[Axis]) -> list[Axis]:
    """Return `axes` with each search interval reduced to its two ends."""
    return composer.grammar.read(map(_replace_interval, axes))


def _replace_interval(axis: Axis) -> str:
    """Return the axis's override, with a search interval reduced to its two ends."""
    sweep = axis.override.value()
    if isinstance(sweep, IntervalSweep):
        return f"{axis.override.get_key_element()}={sweep.start},{sweep.end}"
    return axis.line
