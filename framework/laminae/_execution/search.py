"""Running under another sweeper, such as Optuna or Hydra's basic one, which proposes trials."""

import contextlib
import enum
import logging
import math
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, RangeSweep
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from hydra.utils import execution_whitelist
from omegaconf import DictConfig
lazy import optuna

from laminae._components.errors import UserError
from laminae._config.axes import Axis
from laminae._config.command import ParsedCommand
from laminae._config.composer import Composer
from laminae._config.jobs import Job
from laminae._config.plan import Plan, make_plan
from laminae._execution.hydra_context import (
    create_hydra_context,
    escape_interpolations,
    update_hydra_config,
)
from laminae._execution.logs import configure_logging
from laminae._execution.output_directory import choose_output_directory
from laminae._execution.recorder import RunRecorder
from laminae._execution.session import Session
from laminae._interfaces.result import Metric
from laminae._storage.results import Results
from laminae._storage.store import STORE_FILENAME, open_store

log = logging.getLogger("laminae")

type TrialBatch = Sequence[Sequence[str]]
"""The overrides of each trial that a sweeper proposes at once."""


class TrialLauncher(Launcher):
    """The launcher that the sweeper sees. It passes each batch of trials to its task function."""

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self._run_trials: Callable[[TrialBatch], list[JobReturn]] = task_function

    def launch(self, job_overrides: TrialBatch, initial_job_idx: int) -> Sequence[JobReturn]:
        return self._run_trials(job_overrides)


class Search:
    """Plans each trial of a sweeper from its overrides, and runs its jobs in a `Session`.

    Attributes:
        plan: The validated jobs of one sample from the search space.
    """

    def __init__(self, session: Session, composer: Composer, command: ParsedCommand) -> None:
        self._session, self._composer, self._master = session, composer, command.master
        self._axes, self._sweeper = command.axes, command.master.hydra.sweeper
        self._is_grid = str(self._sweeper._target_).endswith(".BasicSweeper")
        self._is_optuna = str(self._sweeper._target_).endswith(".OptunaSweeper")
        # An optimizer must not choose the seed: each trial runs all seeds, and returns the mean.
        self._searched_axes = [
            axis for axis in self._axes if axis.swept and (self._is_grid or axis.key != "seed")
        ]
        self._overrides_max_failure_rate = bool(self._sweeper.get("max_failure_rate")) or any(
            axis.key == "hydra.sweeper.max_failure_rate" for axis in self._axes
        )
        sample = [] if self._is_grid else list(map(_select_sample, self._searched_axes))
        with session.observe_plugins():
            self.plan = make_plan(composer, self._merge_overrides(sample))
        self._headline = _get_headline(self.plan.jobs[0])
        self._objective = self._headline.tune_on or self._headline.name
        self._has_objective_value = False

    def run(self) -> Results:
        """Run the sweeper to its end, and return the rows of all trials.

        Raises:
            UserError: If the sweeper cannot run, or stops although some jobs succeeded.
        """
        settings, description = self._configure_sweeper()
        with self._session.record(self.plan, **description) as self._recorder:
            output = self._recorder.output
            log.info("Running trials in %s", output)
            settings["sweep.dir"] = escape_interpolations(output)
            with self._recorder.progress.display():
                error = self._run_sweeper(update_hydra_config(self._master, settings))
            self._recorder.log_reuse()
        results = self._recorder.results
        # If every job failed, their rows explain more than the sweeper's error does.
        if error and (not results or any(row["status"] == "ok" for row in results)):
            if results.ok and results and not self._has_objective_value:
                error = f"no trial has a value of the objective, {self._objective}."
            raise UserError(f"The sweeper stopped: {error}")
        return results

    def _configure_sweeper(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the values to set under ``hydra``, and additions to the run's description."""
        sweeper = self._sweeper
        launcher_target = f"{__name__}.{TrialLauncher.__name__}"
        settings: dict[str, Any] = {"launcher": {"_target_": launcher_target}}
        if "params" in sweeper:
            settings["sweeper.params"] = {}  # they are among the axes
        if self._is_grid:
            return settings, {}
        search: dict[str, Any] = {
            "keys": [axis.key for axis in self._searched_axes],
            "objective": self._objective,
        }
        direction = sweeper.get("direction")
        if not isinstance(direction, str | enum.Enum | None):
            raise UserError(
                f"hydra.sweeper.direction={direction}: a trial returns one objective, "
                f"{self._objective}. Use minimize or maximize."
            )
        metrics = {metric.name: metric for metric in self.plan.jobs[0].spec.metrics}
        better = metrics.get(self._objective, self._headline).better or self._headline.better
        if better and isinstance(direction, enum.Enum):  # a direction that the user set is a str
            direction = "maximize" if better == "higher" else "minimize"
            settings["sweeper.direction"] = direction
        if direction is not None:
            search["direction"] = getattr(direction, "name", direction)
        description: dict[str, Any] = {"search": search}
        # With the same seed, a sampler proposes the same trials, whose results are then reused.
        if self._is_optuna and not sweeper.storage and "seed" in sweeper.sampler:
            seed = sweeper.sampler.seed
            seed = self._find_sampler_seed() if seed is None else seed
            settings["sweeper.sampler.seed"] = description["sampler_seed"] = seed
        return settings, description

    def _find_sampler_seed(self) -> int:
        """Return the seed of the latest search in the output directory, or else a random one."""
        output = choose_output_directory(self.plan)
        if (output / STORE_FILENAME).is_file():
            with open_store(output) as store:
                for run in reversed(store.list_run_numbers()):
                    if (seed := store.read_description(run).get("sampler_seed")) is not None:
                        return int(seed)
        return int.from_bytes(os.urandom(3))

    def _run_sweeper(self, config: DictConfig) -> str | None:
        """Return the message of the error that stopped the sweeper, if any."""
        Plugins.instance().register(TrialLauncher)
        search_space = self._sweeper.get("custom_search_space")
        try:
            with execution_whitelist([search_space] if search_space else []), _show_sweeper_log():
                sweeper = Plugins.instance().instantiate_sweeper(
                    hydra_context=create_hydra_context(),
                    task_function=self._run_trials,
                    config=config,
                )
                if self._is_optuna:
                    self._add_stored_trials()
                sweeper.sweep(list(map(_format_search_space, self._searched_axes)))
        except (HydraException, ValueError) as error:
            return " ".join(str(error).split())
        return None

    def _add_stored_trials(self) -> None:
        """List the jobs of a study that Optuna continues from its own storage."""
        storage, name = self._sweeper.storage, self._sweeper.study_name
        if storage and name in optuna.get_all_study_names(storage):
            for trial in optuna.load_study(study_name=name, storage=storage).trials:
                overrides = [f"{key}={value}" for key, value in trial.params.items()]
                with contextlib.suppress(UserError):
                    self._recorder.add_jobs(self._plan_trial(overrides).jobs, reused_only=True)

    def _merge_overrides(self, trial_overrides: Sequence[str]) -> list[Axis]:
        """Return the command's axes, with each searched one replaced by the trial's value."""
        trial_axes = self._composer.grammar.read(trial_overrides)
        by_key = {axis.key: axis for axis in trial_axes}
        axes = [by_key.get(axis.key, axis) if axis.swept else axis for axis in self._axes]
        return axes + [axis for axis in trial_axes if axis not in axes]

    def _plan_trial(self, overrides: Sequence[str]) -> Plan:
        """Create the plan of the search trial with `overrides`, and add it to the session."""
        with self._session.observe_plugins():
            plan = make_plan(self._composer, self._merge_overrides(overrides), strict=False)
        self._session.add_plan(plan)
        return plan

    def _run_trials(self, batch: TrialBatch) -> list[JobReturn]:
        """Run the jobs of all trials in `batch` together, and return the objective of each."""
        trial_jobs: list[Sequence[Job]] = []
        for overrides in batch:
            try:
                trial_jobs.append(self._plan_trial(overrides).jobs)
            except UserError as error:
                self._recorder.add_invalid_job(overrides, error)
                trial_jobs.append([])
        self._session.execute(self._recorder.add_jobs([j for jobs in trial_jobs for j in jobs]))
        return list(map(self._create_job_return, batch, trial_jobs))

    def _create_job_return(self, overrides: Sequence[str], jobs: Sequence[Job]) -> JobReturn:
        """Return the mean objective of a trial's jobs, or NaN if any of them has none."""
        job_return = JobReturn(overrides=list(overrides), status=JobStatus.COMPLETED)
        if self._is_grid:
            return job_return
        values = [_read_objective(self._recorder, job, self._objective) for job in jobs]
        is_finite = bool(values) and all(map(math.isfinite, values))
        job_return.return_value = statistics.fmean(values) if is_finite else math.nan
        self._has_objective_value |= is_finite
        if not is_finite and self._overrides_max_failure_rate:
            job_return.status = JobStatus.FAILED
            job_return.return_value = UserError(
                f"the trial {' '.join(overrides)} has no value of {self._objective}."
            )
        return job_return


def _read_objective(recorder: RunRecorder, job: Job, objective: str) -> float:
    value = recorder.read_metrics(job).get(objective)
    return float(value) if isinstance(value, int | float) else math.nan


def _get_headline(job: Job) -> Metric:
    """Return the headline metric of the task of `job`."""
    return next(metric for metric in job.spec.metrics if metric.headline)


def _select_sample(axis: Axis) -> str:
    """Return an override with values from a search space, to validate the command with."""
    sweep = axis.override.value()
    key = axis.override.get_key_element()
    if isinstance(sweep, IntervalSweep | RangeSweep):
        return f"{key}={sweep.start}"
    if axis.is_group:
        return axis.line
    return f"{key}={next(iter(axis.override.sweep_string_iterator()))}"


def _format_search_space(axis: Axis) -> str:
    """Return the override of `axis` for a sweeper, which cannot expand a glob itself."""
    if "glob(" not in axis.line:
        return axis.line
    return f"{axis.override.get_key_element()}=choice({','.join(axis.values)})"


@contextlib.contextmanager
def _show_sweeper_log() -> Iterator[None]:
    """Print what the sweeper logs, such as its best trial, if laminae prints its own messages."""
    logger = logging.getLogger("hydra_plugins")
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    if not log.propagate:
        configure_logging(log.level, logger.name)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
