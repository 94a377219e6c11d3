"""The context that laminae passes to Hydra's sweepers and launchers."""

import copy
from typing import Any

from hydra._internal.callbacks import Callbacks  # HydraContext needs it, and it has no public name
from hydra.core.config_loader import ConfigLoader
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, flag_override


class _PassThroughLoader(ConfigLoader):
    """Passes the overrides of a launched call on in ``hydra.overrides.task``, without composing.

    Hydra cannot compose overrides of nested slots or lists, and laminae's planner needs only the
    lines. Sweepers and launchers call no other method of a loader.
    """

    def load_sweep_config(
        self, master_config: DictConfig, sweep_overrides: list[str]
    ) -> DictConfig:
        config = copy.deepcopy(master_config)
        OmegaConf.set_readonly(config.hydra, None)  # the launcher sets hydra.job.num
        config.hydra.overrides.task = list(sweep_overrides)
        return config

    def _refuse_call(self, *arguments: Any, **keywords: Any) -> Any:
        """Raise `NotImplementedError`. This implements the unsupported `ConfigLoader` methods."""
        raise NotImplementedError("laminae does not let a sweeper or launcher compose configs.")

    load_configuration = compute_defaults_list = _refuse_call
    get_search_path = get_sources = list_groups = get_group_options = _refuse_call


def create_hydra_context() -> HydraContext:
    """Return a context without callbacks: a launched call is a chunk or a trial, not a job."""
    return HydraContext(_PassThroughLoader(), Callbacks())


def update_hydra_config(master: DictConfig, values: dict[str, Any]) -> DictConfig:
    """Return a copy of `master` with `values` set at their dotted keys under ``hydra``."""
    config = copy.deepcopy(master)
    with flag_override(config.hydra, ["readonly", "struct"], False):
        for key, value in values.items():
            OmegaConf.update(config.hydra, key, value, merge=False, force_add=True)
    return config


def escape_interpolations(text: object) -> str:
    """Return `text` as a config value in which OmegaConf resolves nothing."""
    return str(text).replace("${", r"\${")
