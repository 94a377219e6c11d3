"""laminae's sweeper. Every Hydra application imports this package, so it never imports laminae."""

from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class LaminaeSweeperConf:
    """The settings under ``hydra.sweeper``.

    Attributes:
        params: Overrides to sweep under -m, as for Hydra's basic sweeper.
        chunks: The maximum number of chunks for a launcher. By default 64 on Slurm, and otherwise
            one for each core.
    """

    _target_: str = f"{__name__}.LaminaeSweeper"
    params: dict[str, Any] = field(default_factory=dict)
    chunks: int | None = None


ConfigStore.instance().store(
    "laminae", LaminaeSweeperConf, group="hydra/sweeper", provider="laminae", replace=True
)


class LaminaeSweeper(Sweeper):
    """Calls the task function once, which then plans, validates and runs all jobs of the sweep."""

    def __init__(self, **settings: Any) -> None:
        """Accept the fields of `LaminaeSweeperConf`, which laminae reads from the config."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._task_function, self._master = task_function, config

    def sweep(self, arguments: list[str]) -> Any:
        return self._task_function(self._master)
