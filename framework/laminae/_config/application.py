"""laminae's groups in a user's own Hydra application, and that application's config as overrides.

The application composes a config with every field's value. `laminae.run` compares it with the
stored nodes that it was composed from, and passes only the differences on, as overrides. So a
field that an experiment sets for another option, and an experiment's grids, behave as they do on
laminae's command line.
"""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from laminae._components.config import MISSING, expand_path
from laminae._components.errors import UserError
from laminae._config.axes import format_value
from laminae._config.composer import Composer, open_composer
from laminae._config.interpolation import get_node_values, has_interpolation
from laminae._config.jobs import TASK
from laminae._config.settings import DEFAULTS
from laminae._registry.assignments import Address, Assignment
from laminae._registry.resolution import SlotResolver

_ORIGIN_KEY = "_laminae_"
"""The key that records the package, directories and group choices that a config comes from."""

_ABSENT: Any = object()


class _Experiment(NamedTuple):
    """The options of an experiment's top-level slots, and the values that it sets on them."""

    choices: dict[str, list[str]]
    values: dict[str, Any]


def store_configs(
    package: str = "laminae", *, config_dir: str | os.PathLike[str] | None = None
) -> None:
    """Make laminae's experiments and slots config groups of your own Hydra application.

    Call it before the function that has ``@hydra.main``, and after any `register`. Then add
    ``laminae/config`` to the application's defaults list, and pass its config to `run`.

    Args:
        package: Where the keys go. With "laminae", the overrides are ``laminae/selector=NAME``
            and ``laminae.selector.threshold=12``. With "", they have no prefix.
        config_dir: A directory with more experiments and presets.

    Raises:
        UserError: `package` is not a dotted name, or `config_dir` is invalid.

    Example:
        >>> laminae.store_configs()
        >>> @hydra.main(config_path="conf", config_name="config")
        ... def main(cfg):
        ...     results = laminae.run(cfg)
    """
    if not isinstance(package, str) or not re.fullmatch(r"(\w+(\.\w+)*)?", package, re.ASCII):
        raise UserError(f"package={package!r} is invalid; expected a dotted name, or ''.")
    directories = [] if config_dir is None else [expand_path(config_dir).absolute()]
    prefix = f"{package.replace('.', '/')}/" if package else ""
    nodes: dict[tuple[str, str], dict[str, Any]] = {}

    def add_node(group: str, name: str, values: dict[str, Any], defaults: Sequence[Any]) -> None:
        """Add the config `name` to `group`, with `values` nested under `package`."""
        for part in reversed(package.split(".") if package else ()):
            values = {part: values}
        nodes[group, name] = {"defaults": ["_self_", *defaults], **values}

    with open_composer(directories) as composer:
        groups = [*composer.slot_options, "experiment"]
        origin = {"package": package, "config_dirs": list(map(str, directories))}
        defaults_list = [{f"/{prefix}{group}": None} for group in groups]
        add_node("laminae", "config", DEFAULTS | {_ORIGIN_KEY: origin}, defaults_list)
        for slot_name in composer.slot_options:
            for name in composer.list_options(slot_name):
                # A mapping, so that Hydra's merge keeps every item of a list of options.
                values: dict[str, Any] = {_ORIGIN_KEY: {"choices": {slot_name: {name: True}}}}
                with contextlib.suppress(UserError):  # `run` reports it, if this preset is chosen
                    values[slot_name] = _get_option_values(composer, slot_name, name, package)
                add_node(prefix + slot_name, name, values, ())
        for name in composer.list_options("experiment"):
            try:
                choices, values = _read_experiment(composer, name, package)
            except UserError:  # `run` reports it, if this experiment is chosen
                choices, values = {}, {}
            overrides = [
                {f"override /{prefix}{slot_name}": names[0] if len(names) == 1 else names}
                for slot_name, names in choices.items()
            ]
            values |= {_ORIGIN_KEY: {"experiment": name}}
            add_node(f"{prefix}experiment", name, values, overrides)
    for (group, name), node in nodes.items():
        ConfigStore.instance().store(name, node, group, "_global_", "laminae", replace=True)


def _get_option_values(
    composer: Composer, slot_name: str, name: str, package: str
) -> dict[str, Any]:
    """Return the name and the fields of a registered option or a preset."""
    classes = dict(composer.slot_options[slot_name])
    preset = {} if name in classes else composer.load_preset(slot_name, name) or {}
    cls = classes.get(preset.get("name", name))
    defaults = cls.config_type.get_defaults() if cls else {}
    roots = [*composer.slot_options, *DEFAULTS]
    return _merge({"name": name, **defaults}, _prefix_references(preset, roots, package))


def _read_experiment(composer: Composer, name: str | None, package: str) -> _Experiment:
    """Merge an experiment's files. This costs a fraction of composing them with Hydra's node."""
    values: dict[str, Any] = {}
    choices: dict[str, list[str]] = {}
    for entry in composer.compute_defaults_list([f"experiment={name}"]) if name else ():
        group, _, option = str(entry.config_path).partition("/")
        if group == entry.package and group in composer.slot_options:
            if not str(entry.parent).startswith(f"{group}/"):  # a preset's own base
                choices.setdefault(group, []).append(option)
        elif option and group != "hydra":
            content = composer.load_file(str(entry.config_path))[0]
            content.pop("defaults", None)
            for part in reversed(entry.package.split(".") if entry.package else ()):
                content = {part: content}
            values = _merge(values, content)
    values.pop("hydra", None)
    if TASK.name in choices:
        assignments = [
            Assignment((key,), names[0] if len(names) == 1 else names)
            for key, names in choices.items()
        ]
        assignments += (
            Assignment((key,), values[key]) for key in values if key in composer.slot_options
        )
        for node in SlotResolver(composer.load_preset).resolve(TASK, assignments).iter_nodes():
            if node.name is not None and "." in node.key:
                _set_value(values, node.key.split("."), get_node_values(node))
            elif node.name is not None and node.key not in choices:
                choices[node.key] = [node.name] if isinstance(node.name, str) else list(node.name)
    for key in values.keys() & composer.slot_options.keys():
        if isinstance(values[key], dict):
            values[key].pop("name", None)
        else:
            del values[key]
    roots = [*composer.slot_options, *DEFAULTS, *values]
    return _Experiment(choices, _prefix_references(values, roots, package))


def _set_value(tree: dict[Any, Any], address: Sequence[str], value: Any) -> None:
    """Set `value` at `address` in the nested `tree`, creating the mappings that lead to it."""
    for part in address[:-1]:
        if not isinstance(tree.get(part), dict):
            tree[part] = {}
        tree = tree[part]
    if address[-1].isdecimal():
        tree.pop(int(address[-1]), None)  # as YAML reads an index
    tree[address[-1]] = value


def _merge(base: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    """Merge plain data as OmegaConf does."""
    merged = dict(base)
    for key, value in update.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merge(merged[key], value)
        elif value != MISSING or key not in merged:
            merged[key] = value
    return merged


def _replace_in_strings(value: Any, pattern: str, replacement: str) -> Any:
    if isinstance(value, dict):
        return {key: _replace_in_strings(item, pattern, replacement) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_in_strings(item, pattern, replacement) for item in value]
    return re.sub(pattern, replacement, value) if isinstance(value, str) else value


def _create_reference_pattern(prefix: str, roots: Collection[str]) -> str:
    """Return a pattern for the start of an interpolation, up to one of laminae's keys."""
    names = "|".join(re.escape(str(root)) for root in roots)
    return rf"\$\{{{re.escape(prefix)}(?=(?:{names})[.\[}}])"


def _prefix_references(value: Any, roots: Collection[str], package: str) -> Any:
    """Make the interpolations of laminae's keys in `value` refer to those under `package`."""
    prefix = f"{package}." if package else ""
    return _replace_in_strings(value, _create_reference_pattern("", roots), f"${{{prefix}")


def expand_application_configs(
    arguments: Sequence[object], config_dirs: Sequence[Path]
) -> tuple[list[object], list[Path]]:
    """Replace each config that holds the nodes of `store_configs` by the equivalent overrides.

    Args:
        arguments: The positional arguments of `laminae.run`.
        config_dirs: Its additions to the search path.

    Returns:
        The arguments, and `config_dirs` with the directory that `store_configs` was given.

    Raises:
        UserError: A config holds laminae's nodes twice, or cannot be resolved.
    """
    expanded: list[object] = []
    directories = list(config_dirs)
    for argument in arguments:
        addresses = list(_find_origins(argument, ()))
        if len(addresses) > 1:
            keys = " and ".join(".".join(address) or "its root" for address in addresses)
            raise UserError(f"The config has laminae's keys at {keys}. Pass one of those nodes.")
        if not addresses:
            expanded.append(argument)
            continue
        config: Any = argument
        for part in addresses[0]:
            config = config[part]
        if not isinstance(config, DictConfig):
            config = OmegaConf.create(dict(config))
        directories += (Path(path) for path in config[_ORIGIN_KEY].config_dirs)
        with open_composer(directories) as composer:
            comparison = _ConfigComparison(composer, config)
        # Outside the block, ${hydra:...} and custom resolvers are the application's.
        expanded.append(list(comparison.iter_overrides()))
    return expanded, directories


def _find_origins(tree: object, address: Address) -> Iterator[Address]:
    """Yield the address of each mapping in `tree` that has `_ORIGIN_KEY`."""
    if isinstance(tree, DictConfig):
        tree = OmegaConf.to_container(tree)
    if isinstance(tree, Mapping):
        if _ORIGIN_KEY in tree:
            yield address
        for key, value in tree.items():
            yield from _find_origins(value, (*address, key))


class _ConfigComparison:
    """The differences between an application's config and the nodes that it was composed from."""

    def __init__(self, composer: Composer, config: DictConfig) -> None:
        self._config, self._slot_names = config, composer.slot_options.keys()
        values: Any = OmegaConf.to_container(config, enum_to_str=True)
        self._values, origin = values, values.pop(_ORIGIN_KEY)
        package, self._experiment_name = origin["package"], origin.get("experiment")
        self._prefix = f"{package}." if package else ""
        self._choices = {key: list(names) for key, names in origin.get("choices", {}).items()}
        self._experiment = _read_experiment(composer, self._experiment_name, package)
        baseline = dict(DEFAULTS)
        for slot_name, names in self._choices.items():
            for name in names:
                option_values = _get_option_values(composer, slot_name, name, package)
                baseline = _merge(baseline, {slot_name: option_values})
        self._baseline = _merge(baseline, self._experiment.values)
        self._roots = [*self._slot_names, *self._baseline]
        self._typed_keys: set[str] = set()

    def iter_overrides(self) -> Iterator[str]:
        """Yield the overrides under which laminae's command has the same config."""
        self._typed_keys = self._find_typed_keys()
        if self._experiment_name:
            yield f"experiment={self._experiment_name}"
        for slot_name in self._slot_names:
            names = self._choices.get(slot_name)
            if names != self._experiment.choices.get(slot_name) or slot_name in self._typed_keys:
                if names:
                    yield _format_choice(slot_name, names[0] if len(names) == 1 else names)
                elif slot_name in self._experiment.choices:
                    yield f"~{slot_name}"
        for key in self._baseline | self._values:
            if self._prefix or key in self._roots:  # without a package, the rest is not laminae's
                value = self._values.get(key, _ABSENT)
                yield from self._compare((key,), value, self._baseline.get(key, _ABSENT))

    def _find_typed_keys(self) -> set[str]:
        """Return the keys on the application's command line, which count even if unchanged."""
        lines = HydraConfig.get().overrides.task if HydraConfig.initialized() else []
        raw_lines: Any = OmegaConf.to_container(lines) if OmegaConf.is_config(lines) else lines
        keys = (line.partition("=")[0].lstrip("+").replace("/", ".") for line in raw_lines)
        return {key.removeprefix(self._prefix) for key in keys if key.startswith(self._prefix)}

    def _compare(self, address: Address, value: Any, baseline: Any) -> Iterator[str]:
        """Yield the overrides that change `baseline` to `value` at `address`."""
        key = ".".join(map(str, address))
        if isinstance(value, dict) and (value or isinstance(baseline, dict)):
            members = baseline if isinstance(baseline, dict) else {}
            for name in members | value:
                item, baseline_item = value.get(name, _ABSENT), members.get(name, _ABSENT)
                yield from self._compare((*address, name), item, baseline_item)
            return
        is_unchanged = repr(value) == repr(baseline) and key not in self._typed_keys
        if is_unchanged or value == MISSING:
            return
        if value is _ABSENT:
            yield f"~{key}"
        elif address[-1] == "name" and len(address) > 1 and self._is_slot(address[:-1]):
            if len(address) == 2 and baseline is not _ABSENT:  # it has another option's fields
                group = f"{self._prefix}{address[0]}".replace(".", "/")
                raise UserError(f"{self._prefix}{key}={value}: choose with {group}={value}.")
            yield _format_choice(key.removesuffix(".name"), self._resolve(address, value))
        elif self._is_slot(address):
            yield _format_choice(key, self._resolve(address, value))
        else:
            yield f"{key}={format_value(self._resolve(address, value))}"

    def _is_slot(self, address: Address) -> bool:
        """Return whether `address` is a slot, or an index of one, rather than a field."""
        parts = [part for part in address if not str(part).isdecimal()]
        return all(part in self._slot_names for part in parts)

    def _resolve(self, address: Address, value: Any) -> Any:
        """Resolve interpolations, except of laminae's own keys, which may differ between jobs."""
        if not has_interpolation(value):
            return os.fspath(value) if isinstance(value, Path) else value
        pattern = _create_reference_pattern(self._prefix, self._roots)
        is_internal = not has_interpolation(_replace_in_strings(value, pattern, ""))
        if is_internal and not self._is_slot(address):
            return _replace_in_strings(value, pattern, "${")
        if self._baseline["sweep"] and re.search(pattern, repr(value)):
            raise UserError(
                f"{self._prefix}{'.'.join(map(str, address))}={value}: the application would "
                "resolve this once, but the experiment's sweep has many jobs. Interpolate only "
                "laminae's keys, or only the application's."
            )
        try:
            node: Any = self._config
            for part in address:
                node = node[part]
            return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
        except OmegaConfBaseException as error:
            raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def _format_choice(key: str, choice: Any) -> str:
    """Return the override that selects `choice` for the group `key`. None deletes the group."""
    return f"~{key}" if choice is None else f"{key}={format_value(choice, quote=False)}"
