"""Worker processes: starting them, keeping them between runs, and ending them with their parent.

This module imports little, so that a worker can start before the rest of laminae has loaded.
"""

import contextlib
import functools
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import loky
import psutil

from laminae._execution.logs import configure_logging
from laminae._execution.thread_limits import WORKER_VARIABLES
lazy from laminae._execution import worker_tasks

_IDLE_TIMEOUT_SECONDS = 600
_idle_workers: list[Worker] = []


class Worker:
    """One process with a loky executor of its own, so that its death is traced to one job."""

    def __init__(self) -> None:
        log_level = logging.getLogger("laminae").getEffectiveLevel()
        self._executor = loky.ProcessPoolExecutor(
            1,
            initializer=_initialize_worker,
            initargs=(os.getpid(), log_level, _share_compilation_notice()),
            env=WORKER_VARIABLES,
            timeout=_IDLE_TIMEOUT_SECONDS,
        )
        self._import_context = _get_import_context()
        self._package_digests: dict[str, str] = {}
        self._run_id: str | None = None

    @classmethod
    def acquire(cls, run_id: str, package_digests: Mapping[str, str]) -> Worker:
        """Return an idle worker that holds no outdated code or data, or else a new one."""
        while _idle_workers:
            worker = _idle_workers.pop()
            if worker._is_usable(run_id, package_digests):
                break
            worker.kill()
        else:
            worker = cls()
        worker._package_digests |= package_digests
        worker._run_id = run_id
        return worker

    def submit[T](self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Queue a call. If the process has died, the future has a `BrokenProcessPool`."""
        future: Future[T] = Future()
        try:
            future = self._executor.submit(function, *arguments)
        except loky.BrokenProcessPool as error:
            future.set_exception(error)
        return future

    def release(self) -> None:
        """Keep this worker for the next run in this process, which then starts at once."""
        _idle_workers.append(self)

    def kill(self) -> None:
        """End the process immediately."""
        self._executor.shutdown(kill_workers=True)

    def _is_usable(self, run_id: str, package_digests: Mapping[str, str]) -> bool:
        """Return whether this worker is alive, and its imported code is current for `run_id`."""
        if self._import_context != _get_import_context():
            return False
        if any(self._package_digests.get(name, d) != d for name, d in package_digests.items()):
            return False
        if self._run_id in (None, run_id):  # do not wait for a worker that is still starting
            future = self.submit(int)
            return not (future.done() and future.exception())
        future = self.submit(worker_tasks.count_changed_resources, get_worker_environment())
        return not future.exception() and future.result() == 0


def get_worker_environment() -> dict[str, str]:
    """Return the environment variables that a job in a worker must see."""
    return os.environ | WORKER_VARIABLES


def start_early(worker_count: int = 1) -> None:
    """Start workers now, so that they load their libraries while this process plans the jobs.

    Args:
        worker_count: How many idle workers there should be, if there are that many cores.
    """
    while len(_idle_workers) < min(worker_count, loky.cpu_count()):
        worker = Worker()
        worker.submit(_load_libraries)
        worker.release()


def stop_idle() -> None:
    """End the workers that are waiting for another run."""
    while _idle_workers:
        _idle_workers.pop().kill()
    # loky does not join these threads, and warns of a leak if the exit interrupts one.
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            thread.join(0.2)


def exit_with_parent(parent_pid: int) -> None:
    """End this process as soon as the process `parent_pid` ends, even if that is killed."""

    def watch_parent() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            wait_for_process(psutil.Process(parent_pid))
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


def wait_for_process(process: psutil.Process) -> None:
    """Wait until `process` has ended. It need not be a child of this one."""
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)


def _get_import_context() -> object:
    """Return the working directory and `sys.path`, which determine what an import finds."""
    return Path.cwd(), list(sys.path)


@functools.cache
def _share_compilation_notice() -> Any:
    """Return a semaphore that lets only one of this process and its workers log the notice."""
    semaphore = loky.backend.get_context("loky").Semaphore()
    _limit_compilation_notices(semaphore)
    return semaphore


def _limit_compilation_notices(semaphore: Any) -> None:
    """Drop each compilation log record for which `semaphore` cannot be acquired."""
    logging.getLogger("laminae.compilation").addFilter(lambda _: semaphore.acquire(False))


def _initialize_worker(parent_pid: int, log_level: int, notice_semaphore: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and ends its workers
    exit_with_parent(parent_pid)
    configure_logging(log_level)
    _limit_compilation_notices(notice_semaphore)
    _defer_garbage_collection()


def _defer_garbage_collection() -> None:
    """Collect less often: imports create many permanent objects, which need no scanning."""
    gc.set_threshold(100_000)


def _load_libraries() -> None:
    """Load Numba in this process."""
    worker_tasks.load_numba()  # through this function, only the worker imports that module
