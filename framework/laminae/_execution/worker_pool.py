"""The executor that runs jobs in worker processes on this machine."""

import collections
import contextlib
import itertools
import pickle
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import loky
import psutil

from laminae._execution import worker_tasks
from laminae._execution.executor import JobListener
from laminae._execution.job_request import JobRequest, JobSerializer, RunContext, group_by_training
from laminae._execution.journal import LAUNCHER_DIRECTORY, JournalReader, create_journal_directory
from laminae._execution.worker import Worker, get_worker_environment
from laminae._storage.store import Outcome

_POLL_SECONDS = 0.25
_QUEUED_SECONDS = 0.1  # enough work in a worker's queue to cover the parent's pauses
_MIN_SPLIT_GAIN_SECONDS = 0.1


@dataclass(frozen=True)
class WorkerPoolExecutor:
    """Runs jobs in parallel, and replaces a worker that dies or exceeds the timeout.

    Attributes:
        max_workers: The maximum number of processes. By default one for each core.
        max_cores: The number of cores that the processes share. By default `max_workers`.
        on_started: Called in a thread, once the workers have their first jobs. Errors are ignored.
    """

    max_workers: int | None = None
    max_cores: int | None = None
    on_started: Callable[[], object] | None = None

    def execute(
        self, requests: Sequence[JobRequest], context: RunContext, listener: JobListener
    ) -> None:
        """Implement `Executor.execute` by running the jobs in worker processes."""
        core_count = loky.cpu_count()  # unlike os.process_cpu_count, this obeys container quotas
        max_workers = self.max_workers or core_count
        groups = collections.deque(group_by_training(requests, max_workers))
        worker_count = min(max_workers, len(groups))
        usable_cores = min(core_count, self.max_cores or max_workers)
        settings = worker_tasks.WorkerSettings(
            pickled_context=cloudpickle.dumps(context),
            environment=get_worker_environment(),
            thread_count=max(1, usable_cores // max(worker_count, 1)),
            timeout_report_path=None,
        )
        serializer = JobSerializer(context.run_id)
        with contextlib.ExitStack() as stack:
            stack.enter_context(create_journal_directory(context.output))
            queues = []
            for _ in range(worker_count):
                if context.job_timeout:
                    directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="laminae-"))
                    settings = settings._replace(timeout_report_path=Path(directory, "timeout"))
                queue = _WorkerQueue(groups, context, settings, serializer, listener)
                queues.append(stack.enter_context(contextlib.closing(queue)))
                queue.submit_jobs()
            if self.on_started:
                stack.enter_context(ThreadPoolExecutor(1)).submit(self.on_started)
            while running := [future for queue in queues if (future := queue.submit_jobs())]:
                if not wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    listener.flush()
                for queue in queues:
                    queue.collect_outcomes()
                if not groups and any(queue.is_idle for queue in queues):
                    splits = filter(None, map(_WorkerQueue.split_group, queues))
                    groups.extend(itertools.islice(splits, 1))


class _Batch(NamedTuple):
    """Jobs that a worker runs in one call. It writes each outcome to a journal at once.

    Attributes:
        unfinished: The jobs whose outcomes have not been read, in the order of execution.
        future: The call.
        journal_path: The journal.
        reader: Its reader.
    """

    unfinished: collections.deque[JobRequest]
    future: Future[None]
    journal_path: Path
    reader: JournalReader


class _WorkerQueue:
    """A worker, the batches that it has been sent, and the rest of its current group."""

    def __init__(
        self,
        groups: collections.deque[list[JobRequest]],
        context: RunContext,
        settings: worker_tasks.WorkerSettings,
        serializer: JobSerializer,
        listener: JobListener,
    ) -> None:
        self._groups, self._context = groups, context
        self._serializer, self._listener = serializer, listener
        self._pickled_settings = pickle.dumps(settings)
        self._timeout_report_path = settings.timeout_report_path
        self._worker = Worker.acquire(context.run_id, context.package_digests)
        self._unsent = collections.deque[JobRequest]()
        self._batches = collections.deque[_Batch]()
        self._max_queued_jobs = 1
        self._running: JobRequest | None = None
        self._start_time = 0.0
        # The latest training key, and the duration of each finished job with that key.
        self._training_key, self._durations = "", list[float]()

    @property
    def is_idle(self) -> bool:
        """Whether the worker has finished its group."""
        return not self._batches and not self._unsent

    def split_group(self) -> list[JobRequest]:
        """Remove and return the jobs that another worker would finish sooner, training included."""
        if not self._unsent or self._unsent[0].training_key != self._training_key:
            return []
        count = count_jobs_to_move(self._durations, self._count_sent_jobs() + len(self._unsent))
        # The last job that stays makes this worker release its training.
        return [self._unsent.pop() for _ in range(min(count, len(self._unsent) - 1))][::-1]

    def submit_jobs(self) -> Future[None] | None:
        """Fill the worker's queue. Return the future of the running batch, if there is one."""
        while len(self._batches) < min(self._max_queued_jobs, 2):
            if not (jobs := self._pop_next_jobs(max(self._max_queued_jobs // 2, 1))):
                break
            self._submit_batch(jobs)
        request = next((job for batch in self._batches for job in batch.unfinished), None)
        if request is not None and request is not self._running:
            self._running, self._start_time = request, time.monotonic()
            self._listener.start_job(request)
        return self._batches[0].future if self._batches else None

    def collect_outcomes(self) -> None:
        """Pass the finished jobs to the listener, and kill the worker if its job has timed out."""
        while self._batches:
            batch = self._batches[0]
            is_done = batch.future.done()  # before reading, so that no outcome is missed
            for _, outcome in batch.reader.read_new_records():
                assert outcome is not None
                self._finish_job(batch.unfinished.popleft(), outcome)
            if not is_done:
                break
            self._batches.popleft()
            batch.journal_path.unlink(missing_ok=True)
            if error := batch.future.exception():
                self._handle_error(error, batch.unfinished)
        timeout = self._context.job_timeout
        if timeout and self._batches and time.monotonic() - self._start_time > timeout:
            pid, traceback = self._read_timeout_report()
            if traceback:
                _kill_process_tree(int(pid))

    def close(self) -> None:
        """Keep the worker for another run if it is idle, and kill it otherwise."""
        if self._batches:
            self._kill_worker()
        else:
            self._worker.release()

    def _count_sent_jobs(self) -> int:
        """Return the number of jobs that were submitted to the worker and are unfinished."""
        return sum(len(batch.unfinished) for batch in self._batches)

    def _pop_next_jobs(self, max_count: int) -> list[tuple[JobRequest, bool]]:
        """Remove the next jobs, and return each with whether its training must be kept."""
        jobs: list[tuple[JobRequest, bool]] = []
        sent_count = self._count_sent_jobs()
        while len(jobs) < max_count:
            # The last groups go to whichever worker is idle first.
            if not self._unsent and len(self._groups) > sent_count + len(jobs):
                self._unsent.extend(self._groups.popleft())
            if not self._unsent:
                break
            request = self._unsent.popleft()
            next_key = self._unsent[0].training_key if self._unsent else None
            jobs.append((request, next_key == request.training_key))
        return jobs

    def _submit_batch(self, jobs: Sequence[tuple[JobRequest, bool]]) -> None:
        requests = collections.deque(request for request, _ in jobs)
        output, name = self._context.output, f"{self._context.run_id}-{requests[0].position}"
        path = output / LAUNCHER_DIRECTORY / f"{name}.jsonl"
        payloads = [(self._serializer.serialize(request), keep) for request, keep in jobs]
        future = self._worker.submit(worker_tasks.run_jobs, self._pickled_settings, payloads, path)
        self._batches.append(_Batch(requests, future, path, JournalReader(output, name)))

    def _finish_job(self, request: JobRequest, outcome: Outcome) -> None:
        # The queue grows gradually, since one short job says little about the next ones.
        short_job_count = int(_QUEUED_SECONDS / max(outcome.seconds, 1e-3))
        self._max_queued_jobs = 1 + min(self._max_queued_jobs, short_job_count)
        if request.training_key != self._training_key:
            self._training_key, self._durations = request.training_key, []
        self._durations.append(outcome.seconds)
        self._listener.finish_job(request, outcome)

    def _handle_error(
        self, error: BaseException, unfinished: collections.deque[JobRequest]
    ) -> None:
        """Fail the job that was running when a batch raised `error`, and requeue the others."""
        if isinstance(error, loky.BrokenProcessPool):
            if unfinished:
                request = unfinished.popleft()
                self._listener.finish_job(request, self._create_death_outcome(request, error))
            self._replace_worker()
        elif isinstance(error, worker_tasks.JobLoadError):
            request, message = unfinished.popleft(), f"Its worker could not load it: {error}"
            self._listener.finish_job(
                request, request.create_failure(message, str(error.__cause__))
            )
        else:
            raise error  # the journal cannot be written
        self._unsent.extendleft(reversed(unfinished))
        self._max_queued_jobs = 1

    def _create_death_outcome(self, request: JobRequest, error: BaseException) -> Outcome:
        """Return the failure of `request`. A worker runs jobs in order, so this was running."""
        _, traceback = self._read_timeout_report()
        if traceback and (timeout := self._context.job_timeout):
            message = f"Timed out: it ran for longer than job_timeout={timeout:g} seconds."
            return request.create_failure(message, traceback, timeout)
        return request.create_failure("Its worker died: it crashed, or was killed.", str(error))

    def _read_timeout_report(self) -> tuple[str, str]:
        """Return the worker's process ID, and a traceback if its job has timed out."""
        if self._timeout_report_path is None or not self._timeout_report_path.exists():
            return "", ""
        pid, _, traceback = self._timeout_report_path.read_text("utf-8", "replace").partition("\n")
        return pid, traceback

    def _kill_worker(self) -> None:
        """Kill the worker, and requeue its unfinished jobs."""
        self._worker.kill()
        while self._batches:
            batch = self._batches.pop()
            self._unsent.extendleft(reversed(batch.unfinished))
            batch.journal_path.unlink(missing_ok=True)

    def _replace_worker(self) -> None:
        self._kill_worker()
        if self._timeout_report_path:
            self._timeout_report_path.unlink(missing_ok=True)
        self._worker = Worker.acquire(self._context.run_id, self._context.package_digests)


def count_jobs_to_move(durations: Sequence[float], remaining_count: int) -> int:
    """Return how many of a group's remaining jobs to move, so that two workers end together.

    Args:
        durations: The seconds of the group's finished jobs. The first includes the training.
        remaining_count: The number of its unfinished jobs.
    """
    if len(durations) < 2:
        return 0
    job_seconds = sum(durations[1:]) / (len(durations) - 1)
    training_seconds = max(durations[0] - job_seconds, 0)
    gain_seconds = (remaining_count * job_seconds - training_seconds) / 2
    return int(gain_seconds / job_seconds) if gain_seconds >= _MIN_SPLIT_GAIN_SECONDS else 0


def _kill_process_tree(pid: int) -> None:
    """Kill a worker and its children. Unlike `Worker.kill`, this keeps outcomes in transit."""
    with contextlib.suppress(psutil.NoSuchProcess):
        worker = psutil.Process(pid)
        for process in (worker, *worker.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
