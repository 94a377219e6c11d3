"""The functions that a worker process executes."""

import contextlib
import functools
import gc
import os
import pickle
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from laminae._execution.access_hooks import report_accesses
from laminae._execution.access_log import get_access_log
from laminae._execution.dependency_tracker import CONFIG_READER
from laminae._execution.fingerprint import find_changed_package
from laminae._execution.job_request import JobRequest, RunContext, deserialize_request
from laminae._execution.job_runner import JobRunner
from laminae._execution.journal import JournalWriter
from laminae._sparse.activity import Activity
from laminae._storage.store import Outcome
lazy from laminae._execution.job_timer import JobTimer

_tracked_packages = {CONFIG_READER}


class WorkerSettings(NamedTuple):
    """What one worker needs for the jobs of a run.

    Attributes:
        pickled_context: The `RunContext`. Unpickling it may import the user's modules.
        environment: The environment variables.
        thread_count: How many cores each job may use.
        timeout_report_path: Where to report that a job has timed out.
    """

    pickled_context: bytes
    environment: Mapping[str, str]
    thread_count: int
    timeout_report_path: Path | None


class JobLoadError(Exception):
    """A job raised an exception outside its components, as when its plugin cannot be imported."""


class _Session:
    """The state of a worker during one run."""

    def __init__(self, settings: WorkerSettings) -> None:
        _set_environment(settings.environment)
        with report_accesses(get_access_log()):
            context: RunContext = pickle.loads(settings.pickled_context)
        self._thread_count = settings.thread_count
        self._runner = JobRunner(context)
        self._changed_package = find_changed_package(context.package_digests)
        self._timer = None
        if context.job_timeout and settings.timeout_report_path:
            load_numba()  # not at the expense of the first job
            self._timer = JobTimer(context.job_timeout, settings.timeout_report_path)

    def load_request(self, pickled_request: bytes) -> JobRequest:
        with report_accesses(get_access_log()):  # unpickling imports the plugins
            request = deserialize_request(pickled_request)
        _tracked_packages.update(request.tracked_packages)
        return request

    def run_job(self, request: JobRequest, keep_training: bool) -> Outcome:
        if self._changed_package:
            return request.create_failure(
                f"{self._changed_package} was edited after the run started. Run it again."
            )
        with self._timer.time_job() if self._timer else contextlib.nullcontext():
            try:
                return self._runner.run_job(request, self._thread_count, keep_training)
            except KeyboardInterrupt:  # not from Ctrl-C, since a worker ignores SIGINT
                message = "The job raised KeyboardInterrupt."
                return request.create_failure(message, traceback.format_exc())


def run_jobs(
    pickled_settings: bytes, jobs: Sequence[tuple[bytes, bool]], journal_path: Path
) -> None:
    """Run a batch of jobs in order, and append each outcome to a journal.

    Args:
        pickled_settings: The `WorkerSettings`.
        jobs: For each job, the result of `JobSerializer.serialize`, and whether the next job has
            the same training key.
        journal_path: The file to create.

    Raises:
        JobLoadError: A job could not be run. The later ones have not been started.
        OSError: The journal cannot be written.
    """
    with journal_path.open("w", encoding="utf-8") as file:
        journal = JournalWriter(file)
        for pickled_request, keep_training in jobs:
            try:
                session = _get_session(pickled_settings)
                request = session.load_request(pickled_request)
                outcome = session.run_job(request, keep_training)
            except BaseException as error:
                raise JobLoadError(repr(error)) from error
            journal.finish_job(request, outcome)


def count_changed_resources(environment: Mapping[str, str]) -> int:
    """Return how many resources have changed since this worker's jobs read them."""
    _set_environment(environment)
    return len(get_access_log().find_changed_resources(_tracked_packages))


def load_numba() -> None:
    """Load Numba, which the first call of any kernel does."""
    Activity.of([[0]], 1)
    gc.freeze()  # what the imports have allocated is permanent, so collections can skip it


@functools.lru_cache(1)
def _get_session(pickled_settings: bytes) -> _Session:
    return _Session(pickle.loads(pickled_settings))


def _set_environment(environment: Mapping[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
