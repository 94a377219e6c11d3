"""Calling the callbacks in ``hydra.callbacks`` as Hydra does."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks  # Hydra's dispatcher has no public name
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus, setup_globals
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.utils import execution_whitelist
from omegaconf import DictConfig, OmegaConf, open_dict

from laminae._components.errors import UserError
from laminae._execution.hydra_context import escape_interpolations, update_hydra_config
from laminae._execution.job_request import JobRequest
from laminae._storage.results import convert_to_row
from laminae._storage.store import Outcome


def instantiate_callbacks(master: DictConfig) -> Callbacks:
    """Instantiate ``hydra.callbacks``. The user names them, so their targets are whitelisted.

    Raises:
        UserError: If a callback cannot be instantiated.
    """
    if not master.hydra.callbacks:
        return Callbacks()
    try:
        targets = list(_iter_targets(OmegaConf.to_container(master.hydra.callbacks, resolve=True)))
        with execution_whitelist(targets):
            return Callbacks(master)
    except (HydraException, ValueError) as error:
        raise UserError(f"hydra.callbacks: {' '.join(str(error).split())}") from None


def _iter_targets(node: object) -> Iterator[str]:
    """Yield the value of every ``_target_`` key in the nested dicts and lists of `node`."""
    if isinstance(node, dict):
        if "_target_" in node:
            yield str(node["_target_"])
        node = list(node.values())
    if isinstance(node, list):
        for item in node:
            yield from _iter_targets(item)


@contextlib.contextmanager
def notify_run(callbacks: Callbacks, master: DictConfig, *, multirun: bool) -> Iterator[JobReturn]:
    """Call ``on_multirun_*`` around the block, and also ``on_run_*`` unless `multirun`.

    Yields:
        The argument of ``on_run_end``, for the block to set its `return_value`.
    """
    arguments = {"config": master, "config_name": master.hydra.job.config_name}
    job_return = JobReturn(cfg=master, status=JobStatus.COMPLETED)
    callbacks.on_multirun_start(**arguments)
    if not multirun:
        callbacks.on_run_start(**arguments)
    try:
        yield job_return
    except BaseException as error:
        job_return.status, job_return.return_value = JobStatus.FAILED, error
        raise
    finally:
        if not multirun:
            callbacks.on_run_end(**arguments, job_return=job_return)
        callbacks.on_multirun_end(**arguments)


@dataclass(frozen=True)
class JobCallbacks:
    """Calls ``on_job_start`` and ``on_job_end`` in the process that runs each job."""

    callbacks: Callbacks
    master: DictConfig

    @classmethod
    def create(cls, callbacks: Callbacks, master: DictConfig) -> JobCallbacks | None:
        """Return None unless some callback implements a job event, since each costs a config."""
        for callback in callbacks.callbacks:
            for name in ("on_job_start", "on_job_end"):
                if getattr(type(callback), name, None) not in (None, getattr(Callback, name)):
                    return cls(callbacks, master)
        return None

    def run_with_notifications(
        self, request: JobRequest, output: Path, run_job: Callable[[], Outcome]
    ) -> Outcome:
        """Call `run_job` between the two events. The job's return value is its row."""
        setup_globals()
        job_config = OmegaConf.create(json.loads(request.job.text))
        config = self._create_config(request, output, job_config)
        outer_config = HydraConfig.instance().cfg
        HydraConfig.instance().set_config(config)
        try:
            self.callbacks.on_job_start(config=config, task_function=lambda _: run_job())
            outcome = run_job()
            job_return = JobReturn(
                overrides=list(config.hydra.overrides.task),
                cfg=job_config,
                hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
                working_dir=str(Path.cwd()),
                task_name=config.hydra.job.name,
                status=JobStatus.COMPLETED if outcome.status == "ok" else JobStatus.FAILED,
            )
            job_return.return_value = (
                convert_to_row(outcome) if outcome.status == "ok" else RuntimeError(outcome.error)
            )
            self.callbacks.on_job_end(config=config, job_return=job_return)
        finally:
            HydraConfig.instance().cfg = outer_config
        return outcome

    def _create_config(self, request: JobRequest, output: Path, job_config: DictConfig) -> Any:
        """Return the master config with the values, number and directory of one job."""
        values = {
            "job.num": request.position,
            "job.id": str(request.position),
            "runtime.output_dir": escape_interpolations(output / "jobs" / request.stem),
            "output_subdir": ".hydra",
            "overrides.task": list(map(escape_interpolations, request.job.overrides)),
        }
        config = update_hydra_config(self.master, values)
        with open_dict(config):
            for key, value in job_config.items_ex(resolve=False):
                config[key] = value
        return config
