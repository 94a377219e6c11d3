"""Hydra, initialized with a config group for each slot name."""

import contextlib
import copy
import functools
import re
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import ResultDefault
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer
from omegaconf.errors import OmegaConfBaseException

from laminae._components.config import Config
from laminae._components.errors import UserError, format_suggestion
from laminae._config.axes import Axis, Grammar
from laminae._config.primary_config import BASE_NAME, CONFIG_NAME, store_primary_config
from laminae._config.search_path import create_search_path, validate_searchpath
from laminae._config.settings import DEFAULTS, SETTINGS
from laminae._registry.registry import get_registry

_BUILTIN_SOURCE_COUNT = 3  # Hydra's configs, laminae's, and the ConfigStore
_GROUP_HINTS = {
    "experiment": " For DIR/experiment/NAME.yaml, add --config-dir DIR.",
    "hydra/launcher": " Others need laminae's extra `joblib` or `submitit`.",
    "hydra/sweeper": " Optuna needs laminae's extra `optuna`.",
}


class Composer:
    """Composes the config for each choice of groups, once. `open_composer` creates it.

    A slot's node in a composed config holds the option's name and what files set. It holds no
    defaults, since one name may address slots with different options.

    Attributes:
        loader: Hydra's config loader.
        slot_options: For each slot name, the name and class of each option that might fill it.
        grammar: Parses overrides.
        primary_name: The name under which Hydra finds the primary config.
    """

    def __init__(self) -> None:
        self.primary_name = self._config_name = CONFIG_NAME
        self.loader = GlobalHydra.instance().config_loader()
        self.slot_options = get_registry().get_slot_options()
        owners: list[tuple[str, type[Config]]] = [("", config) for config in SETTINGS]
        for slot_name, options in self.slot_options.items():
            owners += [(slot_name, cls.config_type) for _, cls in options]
        path_fields = {
            (slot_name, name)
            for slot_name, config in owners
            for name, field in config.model_fields.items()
            if _is_path_type(field.annotation)
        }
        self.grammar = Grammar(self.loader, self.slot_options, path_fields)
        self._configs: dict[frozenset[str], DictConfig] = {}
        self._options: dict[str, list[str]] = {}
        self._presets: dict[tuple[str, str], dict[str, Any] | None] = {}

    def load_file(self, path: str) -> tuple[Any, str | None]:
        """Return a config's content as plain data, and the package in its header, uncomposed.

        Raises:
            UserError: No source has a config at `path`, or it is malformed.
        """
        with self._translate_errors():
            for source in self.loader.get_sources():
                if source.is_config(path):
                    result = source.load_config(path)
                    return OmegaConf.to_container(result.config), result.header.get("package")
        raise UserError(f"There is no config {path}. Add its directory with --config-dir DIR.")

    def resolve_value(self, value: Any) -> Any:
        """Resolve the interpolations in plain data that need no config, such as ``oc.env``."""
        with self._translate_errors():
            tree: Any = OmegaConf.to_container(OmegaConf.create({"value": value}), resolve=True)
        return tree["value"]

    def select_primary_config(self, name: str) -> None:
        """Compose from the config `name`, with laminae's defaults beneath it, from now on."""
        self._config_name = name = name.removesuffix(".yaml")
        self.primary_name = store_primary_config(name, self.load_file(name)[0], self.slot_options)
        self._configs.clear()

    def list_options(self, group: str) -> list[str]:
        """Return the names of the options of a config group."""
        if group not in self._options:
            self._options[group] = self.loader.get_group_options(group)
        return self._options[group]

    def check_choice(self, axis: Axis, value: object) -> None:
        """Raise `UserError` for an option that a group lacks, more briefly than Hydra would."""
        group = axis.override.key_or_group
        options = self.list_options(group)
        for name in value if isinstance(value, list) else [value]:
            if name is not None and "/" not in str(name) and name not in options:
                hint = format_suggestion(str(name), options)
                if not hint.endswith("?"):
                    hint += _GROUP_HINTS.get(group, "")
                raise UserError(f"There is no {axis.key}={name}. {hint}")

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """Return the config, with Hydra's own node. It is cached: copy it before changing it.

        Raises:
            UserError: A config file is missing or invalid.
        """
        key = frozenset(overrides)
        if key not in self._configs:
            with self._translate_errors():
                self._configs[key] = hydra.compose(self.primary_name, list(overrides), True)
            self._configs[key].hydra.job.config_name = self._config_name
        return self._configs[key]

    def compute_defaults_list(self, overrides: Sequence[str]) -> list[ResultDefault]:
        """Return the configs that `compose` would merge, in order."""
        with self._translate_errors():
            result = self.loader.compute_defaults_list(self.primary_name, [*overrides], RunMode.RUN)
        return list(result.defaults)

    def find_list_choices(self, config: DictConfig) -> dict[str, list[str]]:
        """Return the options of each slot that has a list in a defaults list, by address.

        Hydra merges such options into one node, and leaves them out of `runtime.choices`.
        """
        if len(self.loader.get_sources()) == _BUILTIN_SOURCE_COUNT:
            return {}  # no built-in file has one, and this is slow
        lines: Any = OmegaConf.to_container(config.hydra.overrides, resolve=False)
        overrides = [*lines["hydra"], *lines["task"]]
        choices: dict[str, list[str]] = {}
        for entry in self.compute_defaults_list(overrides):
            group, _, name = str(entry.config_path).partition("/")
            if group in self.slot_options and not str(entry.parent).startswith(f"{group}/"):
                choices.setdefault(str(entry.package), []).append(name)
        return {address: names for address, names in choices.items() if len(names) > 1}

    def load_preset(self, slot_name: str, name: str) -> dict[str, Any] | None:
        """Return the option and fields in the file ``SLOT_NAME/NAME.yaml``, if there is one.

        Raises:
            UserError: The file also sets keys outside its slot.
        """
        if (slot_name, name) not in self._presets:
            exists = name in self.list_options(slot_name)
            self._presets[slot_name, name] = self._read_preset(slot_name, name) if exists else None
        return self._presets[slot_name, name]

    def _read_preset(self, slot_name: str, name: str) -> dict[str, Any] | None:
        """Compose the file for `load_preset`. Return None unless it selects another option name."""
        with self._translate_errors():  # without the primary config, which may set the same slot
            tree: Any = OmegaConf.to_container(hydra.compose(BASE_NAME, [f"{slot_name}={name}"]))
        preset = tree.pop(slot_name, None) or {}
        if keys := [key for key in tree if key not in DEFAULTS or tree[key] != DEFAULTS[key]]:
            raise UserError(
                f"{slot_name}/{name}.yaml sets {keys[0]}, outside its slot. A preset in a list or "
                "in a nested slot may set only its own fields."
            )
        return preset if preset.get("name", name) != name else None

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert the errors of Hydra, OmegaConf and YAML in the block to `UserError`."""
        try:
            yield
        except MissingConfigException as error:
            self._check_override_keyword(str(error.missing_cfg_file))
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            hint = format_suggestion(name, error.options or self.list_options(group))
            raise UserError(f"There is no config {error.missing_cfg_file}. {hint}") from None
        except (
            HydraException,
            OmegaConfBaseException,
            yaml.YAMLError,
            ValueError,
            OSError,
        ) as error:
            self._check_override_keyword(str(error))
            if "incompatible container" in str(error):
                raise UserError(
                    f"{str(error).partition(':')[0]}: `sweep` and `figures` are lists, so start "
                    "each entry with '- '. Choose a slot's options in the defaults list."
                ) from None
            raise UserError(" ".join(str(error).split()) or str(error.__cause__)) from None
        except KeyError as error:  # Hydra reads each variable in env_copy from os.environ
            raise UserError(
                f"The key or environment variable {error} is not set. Check hydra.job.env_copy."
            ) from None
        except RecursionError:
            raise UserError("A config file includes itself, or is nested too deeply.") from None

    def _check_override_keyword(self, error_message: str) -> None:
        """Explain a slot in a defaults list without its slash: Hydra looks under experiment/."""
        match = re.search(r"experiment/(\w+)[/@]", error_message)
        if match and match[1] in self.slot_options:
            raise UserError(f"In a defaults list, write: - override /{match[1]}: NAME") from None


def _is_path_type(annotation: object) -> bool:
    """Return whether a field's type is `Path`, or a union that includes it."""
    is_sequence = typing.get_origin(annotation) in (list, tuple)
    return annotation is Path or (
        not is_sequence and any(map(_is_path_type, typing.get_args(annotation)))
    )


@contextlib.contextmanager
def open_composer(
    config_dirs: Sequence[Path] = (),
    config_path: str | None = None,
    config_name: str | None = None,
    searchpath: Sequence[str] | None = None,
) -> Iterator[Composer]:
    """Initialize Hydra for laminae. A surrounding Hydra application gets its own state back.

    Args:
        config_dirs: The values of ``--config-dir``.
        config_path: The value of ``--config-path``.
        config_name: The value of ``--config-name``.
        searchpath: The override of ``hydra.searchpath``. By default, the primary config's value.

    Raises:
        UserError: A source or the primary config is missing or invalid.
    """

    def create_composer(entries: Sequence[str]) -> Composer:
        GlobalHydra.instance().clear()
        search_path = create_search_path(config_dirs, config_path, entries)
        try:
            hydra.initialize_config_search_path(search_path, job_name="laminae")
        except (HydraException, ValueError) as error:
            raise UserError(f"hydra.searchpath: {' '.join(str(error).split())}") from None
        return Composer()

    with _preserve_hydra_state():
        _store_groups()
        composer = create_composer(searchpath or ())
        if config_path is not None or config_name is not None:
            name = config_name or CONFIG_NAME
            composer.select_primary_config(name)
            entries = (composer.load_file(name)[0].get("hydra") or {}).get("searchpath")
            if entries and searchpath is None:
                entries = composer.resolve_value(entries)
                composer = create_composer(validate_searchpath(entries, "hydra.searchpath"))
                composer.select_primary_config(name)
        yield composer


@contextlib.contextmanager
def _preserve_hydra_state() -> Iterator[None]:
    """Give the block its own top level of the ConfigStore, and restore Hydra's singletons."""
    Plugins.instance()  # Hydra's plugins store their configs once, so they must not be discarded
    store, runtime = ConfigStore.instance(), JobRuntime()
    outer_state = GlobalHydra.instance().hydra, HydraConfig.instance().cfg, store.repo, runtime.conf
    version_base = VersionBase.instance().getbase()
    # Initialization replaces Hydra's resolvers. OmegaConf has no public way to read one.
    resolvers = dict(BaseContainer._resolvers)
    # A group named like one of laminae's keys would capture the overrides of that key.
    store.repo = {name: node for name, node in store.repo.items() if name not in DEFAULTS}
    runtime.conf = runtime.conf.copy()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = outer_state[:2]
        ConfigStore.instance().repo, JobRuntime().conf = outer_state[2:]
        VersionBase.instance().setbase(version_base)
        BaseContainer._resolvers.update(resolvers)


def _store_groups() -> None:
    """Store a group for each slot name, and the base config that lists them all as empty."""
    store, slot_options = ConfigStore.instance(), get_registry().get_slot_options()
    store.repo.pop(f"{CONFIG_NAME}.yaml", None)
    for slot_name, options in slot_options.items():
        store.repo[slot_name] = dict(_create_group(slot_name, *(name for name, _ in options)))
    store.repo |= _create_base_config(*slot_options)


@functools.cache
def _create_group(slot_name: str, *option_names: str) -> dict[str, Any]:
    """Return the ConfigStore's entries for a group. Hydra copies an entry when it loads it."""
    store = _create_empty_store()
    for name in option_names:
        store.store(name, {"name": name}, group=slot_name, provider="laminae", replace=True)
    return dict(store.repo.get(slot_name, {}))


@functools.cache
def _create_base_config(*slot_names: str) -> dict[str, Any]:
    """Return the ConfigStore's entry for the base config."""
    store, defaults_list = _create_empty_store(), ["_self_", *({name: None} for name in slot_names)]
    store.store(BASE_NAME, {**DEFAULTS, "defaults": defaults_list}, provider="laminae")
    return store.repo


def _create_empty_store() -> ConfigStore:
    store = copy.copy(ConfigStore.instance())  # calling the class would return the singleton
    store.repo = {}
    return store
