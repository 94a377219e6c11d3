"""One execution of a command: choosing its executor, and running its jobs in batches."""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import loky
from hydra.core.utils import env_override
from omegaconf import DictConfig

from laminae._config.jobs import Job, compute_digest
from laminae._config.plan import Plan
from laminae._execution.access_hooks import report_accesses
from laminae._execution.access_log import get_access_log, has_changed
from laminae._execution.attribute_transfer import export_attributes, record_new_imports
from laminae._execution.dependency_tracker import (
    CONFIG_READER,
    find_named_resources,
    find_unobserved_module,
    get_absolute_paths,
    may_be_cached,
)
from laminae._execution.executor import Executor
from laminae._execution.fingerprint import Fingerprints
from laminae._execution.hydra_callbacks import JobCallbacks
from laminae._execution.hydra_settings import is_basic_launcher, validate_launcher
from laminae._execution.in_process import InProcessExecutor
from laminae._execution.interrupts import detect_interrupts
from laminae._execution.job_request import JobRequest, RunContext
from laminae._execution.module_attributes import clear_outdated_caches
from laminae._execution.output_directory import choose_output_directory, describe_run
from laminae._execution.recorder import RunRecorder, record_run
from laminae._execution.worker_pool import WorkerPoolExecutor
from laminae._registry.registry import find_builtin_packages
lazy from laminae._execution.launcher import LauncherExecutor
lazy from laminae._reporting.page import preload_report

log = logging.getLogger("laminae")


@dataclass
class Session:
    """The state of a command from planning to its last job.

    Attributes:
        arguments: The command line.
        overrides: The overrides among `arguments`.
        prefers_in_process: Whether a single job runs in this process unless ``workers`` is set.
        master: The config that selects the launcher. None for local execution without Hydra.
        environment: The variables of ``hydra.job.env_set``.
        job_callbacks: The Hydra callbacks to notify of each job.
    """

    arguments: Sequence[str]
    overrides: Sequence[str]
    prefers_in_process: bool = False
    master: DictConfig | None = None
    environment: dict[str, str] = field(default_factory=dict)
    job_callbacks: JobCallbacks | None = None

    def __post_init__(self) -> None:
        self._run_id, self._start_ns = os.urandom(8).hex(), time.time_ns()
        self._fingerprints = Fingerprints()
        self._tracked_packages: set[str] = set()
        get_access_log().start_run(self._run_id)

    @contextlib.contextmanager
    def observe_plugins(self) -> Iterator[None]:
        """Run a block that imports or builds components. Jobs here may use what those read."""
        with detect_interrupts(), env_override(self.environment), report_accesses(get_access_log()):
            yield
        record_new_imports()

    def add_plan(self, plan: Plan) -> None:
        """Fingerprint the code of the jobs in `plan`, which `observe_plugins` has produced."""
        specs = {job.spec for job in plan.jobs}
        for spec in specs:
            code = self._fingerprints.compute_code_fingerprint(spec)
            self._tracked_packages |= code.tracked_packages
        components = {component for spec in specs for component in spec.components.values()}
        resources = (r for component in components for r in find_named_resources(component))
        self._named_paths = get_absolute_paths(resources)
        get_access_log().classify_reads(self._named_paths)

    @contextlib.contextmanager
    def record(self, plan: Plan, **extra_description: Any) -> Iterator[RunRecorder]:
        """Start the run in the output directory of `plan`. `execute` works inside the block."""
        self.add_plan(plan)
        self._output, self._settings = choose_output_directory(plan), plan.settings
        self._executor, self._is_reusable = self._choose_executor(plan.jobs)
        description = describe_run(plan, self.arguments, self.overrides) | extra_description
        if self.environment:  # a C library reads its variables unobserved
            description["environment"] = {
                name: compute_digest(value) for name, value in sorted(self.environment.items())
            }
        with (
            env_override(self.environment),
            record_run(self._output, plan, description, self._fingerprints) as self._recorder,
        ):
            yield self._recorder

    def execute(self, requests: Sequence[JobRequest]) -> None:
        """Run `requests`, which `RunRecorder.add_jobs` has returned, and record their outcomes."""
        if not requests:
            return
        context = RunContext(
            run_id=self._run_id,
            output=self._output,
            start_ns=self._start_ns,
            package_digests=self._fingerprints.get_package_digests(),
            stateless_packages=self._fingerprints.get_stateless_packages(),
            builtin_packages=find_builtin_packages(),
            attribute_digests=self._fingerprints.get_attribute_digests(),
            job_timeout=self._settings.job_timeout,
            job_callbacks=self.job_callbacks,
            is_reusable=self._is_reusable,
        )
        clear_outdated_caches(context.attribute_digests)
        is_in_process = isinstance(self._executor, InProcessExecutor)
        packages = () if is_in_process else self._fingerprints.get_plugin_packages()
        try:
            with export_attributes(packages, self._output / "attributes.pickle") as path:
                context = replace(context, attribute_file=path)
                self._executor.execute(requests, context, self._recorder)
        finally:
            self._recorder.delete_checkpoints(requests)

    def _choose_executor(self, jobs: Sequence[Job]) -> tuple[Executor, bool]:
        """Return the executor, and whether later runs may reuse its results."""
        settings = self._settings
        if self.master is not None and not is_basic_launcher(self.master):
            validate_launcher(self.master, self._output)
            return LauncherExecutor(self.master), True
        preload = functools.partial(_preload_report, jobs) if settings.report else None
        is_single_job = self.prefers_in_process and settings.workers is None and len(jobs) == 1
        if settings.workers != 0 and not is_single_job:
            return WorkerPoolExecutor(settings.workers, on_started=preload), True
        single_worker = WorkerPoolExecutor(1, loky.cpu_count(), preload)
        if settings.job_timeout:  # only another process can be stopped at any point
            return single_worker, True

        # This process may hold outdated code or data, whereas a worker loads what is on disk.
        edited_file = self._fingerprints.find_edited_file()
        unobserved_file = find_unobserved_module(self._fingerprints)
        if is_single_job and (
            edited_file or (unobserved_file and settings.output) or self._has_outdated_reads()
        ):
            return single_worker, True
        if edited_file:
            log.warning(
                "%s was edited after Python started. With workers=0, the old code may run, and "
                "the results will not be reused.",
                edited_file,
            )
        elif unobserved_file and settings.output:
            log.warning(
                "%s was imported before the run, so the files that it read are unknown. With "
                "workers=0, the results will not be reused.",
                unobserved_file,
            )
        executor = InProcessExecutor(self._fingerprints.has_parallel_kernels)
        return executor, not (edited_file or unobserved_file)

    def _has_outdated_reads(self) -> bool:
        """Return whether the jobs' code may have cached a resource that has changed since."""
        packages, stateless = self._tracked_packages, self._fingerprints.get_stateless_packages()
        accesses = get_access_log().select_accesses(packages | {CONFIG_READER}, self._named_paths)
        return any(
            has_changed(resource, access) and may_be_cached(resource, access, packages, stateless)
            for resource, access in accesses.items()
        )


def _preload_report(jobs: Sequence[Job]) -> None:
    """Import the libraries of the report, which are slow to load, while the workers are busy."""
    preload_report(has_intervals=any(job.seed != jobs[0].seed for job in jobs))
