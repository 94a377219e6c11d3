"""Running a command: the one code path behind ``laminae ...`` and ``laminae.run(...)``."""

import contextlib
import logging
import os
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.core.utils import configure_log

from laminae._components.errors import UserError
from laminae._config.application import expand_application_configs
from laminae._config.command import Command, ParsedCommand
from laminae._config.composer import Composer
from laminae._config.job_validation import check_jobs
from laminae._config.jobs import Job
from laminae._config.plan import Plan, make_plan
from laminae._config.settings import FigureSpec, RunSettings
from laminae._execution.hydra_callbacks import JobCallbacks, instantiate_callbacks, notify_run
from laminae._execution.hydra_context import create_hydra_context
from laminae._execution.hydra_settings import resolve_job_environment, validate_job_settings
from laminae._execution.overrides import Overrides, iter_override_lines
from laminae._execution.recorder import format_job_count
from laminae._execution.session import Session
from laminae._execution.worker import start_early
from laminae._storage.results import Results, expand_path
from laminae._storage.store import open_store
lazy from laminae._execution.search import Search
lazy from laminae._reporting.page import write_report

log = logging.getLogger("laminae")


def run(*overrides: Overrides, config_dir: str | os.PathLike[str] | None = None) -> Results:
    """Run an experiment, as ``laminae -m OVERRIDES`` does.

    A single job runs in this process, unless ``workers`` or ``job_timeout`` is set.

    Args:
        *overrides: Lines such as ``"seed=range(5)"``, mappings or `DictConfig` objects, or lists
            of those. In a mapping, nested keys are joined by dots, ``name`` selects the option of
            a slot, a `range` is a sweep, and any other value is taken literally. An
            application's config, after `store_configs`, stands for the equivalent overrides.
        config_dir: A directory with ``experiment/*.yaml`` files.

    Returns:
        A row for each job. A job that fails has the status "failed".

    Raises:
        UserError: If an argument, an override or a config is invalid. No job has run then.

    Example:
        >>> results = laminae.run("experiment=helmholtz_demo", {"rule": {"cycles": 500}})
    """
    config_dirs = [] if config_dir is None else [expand_path("config_dir", config_dir)]
    arguments, config_dirs = expand_application_configs(overrides, config_dirs)
    results = run_command(Command(list(iter_override_lines(arguments)), config_dirs, inline=True))
    if errors := [row["error"] for row in results if row["status"] != "ok"]:
        log.warning("%d of %d jobs failed. The first: %s", len(errors), len(results), errors[0])
    return results


def run_command(command: Command) -> Results:
    """Compose the config of `command`, and run the sweeper that it selects."""
    session = Session(command.command_line, command.overrides, prefers_in_process=command.inline)
    with contextlib.ExitStack() as stack:
        with session.observe_plugins():
            composer = stack.enter_context(command.open_composer())
            parsed = command.read(composer)
        master = session.master = parsed.master
        if not command.inline and (parsed.multirun or master.get("sweep")):
            start_early(2)  # planning a sweep takes long enough for a second one to start
        validate_job_settings(master)
        session.environment = resolve_job_environment(master)
        configure_log(master.hydra.hydra_logging, master.hydra.verbose)
        with session.observe_plugins():  # a callback may be in the same module as a component
            callbacks = instantiate_callbacks(master)
        session.job_callbacks = JobCallbacks.create(callbacks, master)
        with notify_run(callbacks, master, multirun=parsed.multirun) as job_return:
            results = job_return.return_value = _run_sweeper(session, composer, parsed)
    return results


def repeat(directory: Path, settings: RunSettings) -> Results:
    """Run the jobs of the latest run in `directory` again, from their stored configs.

    Raises:
        UserError: If `directory` holds no jobs, or a config is no longer valid.
    """
    directory = expand_path("directory", directory)
    with open_store(directory) as store:
        runs = store.list_run_numbers()
        configs = [
            config for config in store.read_configs(max(runs, default=0)) if "task" in config
        ]
        if not configs:
            raise UserError(f"{directory} lists no jobs.")
        description = store.read_description(runs[-1])
    arguments = description["command"]
    overrides = description.get("overrides", [item for item in arguments if "=" in item])
    session = Session(arguments, overrides)
    with session.observe_plugins():
        jobs = list(map(Job.from_config, configs))
        check_jobs(jobs)
    figures = list(map(FigureSpec.parse, description["figures"]))
    plan = Plan(jobs, settings, figures, description["experiment"])
    search = {"search": description["search"]} if "search" in description else {}
    return _write_report(plan, _run_plan(session, plan, **search))


def _run_sweeper(session: Session, composer: Composer, command: ParsedCommand) -> Results:
    def run_all_jobs(_: object) -> Results:
        with session.observe_plugins():
            plan = make_plan(composer, command.axes)
        return _write_report(plan, _run_plan(session, plan))

    if not command.multirun:
        return run_all_jobs(command.master)
    if not str(command.master.hydra.sweeper._target_).endswith(".LaminaeSweeper"):
        session.prefers_in_process = False
        search = Search(session, composer, command)
        return _write_report(search.plan, search.run())
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=create_hydra_context(), task_function=run_all_jobs, config=command.master
    )
    results: Results = sweeper.sweep(list(session.overrides))
    return results


def _run_plan(session: Session, plan: Plan, **extra_description: object) -> Results:
    """Run the jobs of `plan` that have no reusable result."""
    with session.record(plan, **extra_description) as recorder:
        log.info("Running %s in %s", format_job_count(len(plan.jobs)), recorder.output)
        pending = recorder.add_jobs(plan.jobs)
        recorder.log_reuse()
        with recorder.progress.display():
            session.execute(pending)
    return recorder.results


def _write_report(plan: Plan, results: Results) -> Results:
    if plan.settings.report:
        write_report(results)
    return results
