"""The executor that passes chunks of jobs to one of Hydra's launchers."""

import contextlib
import functools
import multiprocessing
import os
import pickle
import re
import socket
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cloudpickle
import psutil
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig
lazy import submitit

from laminae._execution.executor import JobListener
from laminae._execution.hydra_context import (
    create_hydra_context,
    escape_interpolations,
    update_hydra_config,
)
from laminae._execution.job_request import (
    JobRequest,
    JobSerializer,
    RunContext,
    deserialize_request,
    group_by_training,
)
from laminae._execution.journal import LAUNCHER_DIRECTORY, JournalReader, JournalWriter
from laminae._execution.polling import poll_in_background
from laminae._execution.worker import exit_with_parent, stop_idle, wait_for_process
from laminae._execution.worker_pool import WorkerPoolExecutor

_SLURM_CHUNK_COUNT = 64
_EXCEPTION_LINE = re.compile(r"(?m)^(?:\w+\.)*(\w*(?:Error|Exception): .*)")
_exit_with_parent_once = functools.cache(exit_with_parent)  # a process may run many chunks


@dataclass(frozen=True)
class _ChunkTask:
    """The task function of one launch. It runs the chunk with the index ``hydra.job.num``."""

    output: Path
    launch_id: str = field(default_factory=lambda: os.urandom(4).hex())
    parent_pid: int = field(default_factory=os.getpid)
    parent_host: str = field(default_factory=socket.gethostname)
    parent_slurm_job: str | None = field(default_factory=lambda: os.environ.get("SLURM_JOB_ID"))

    def get_request_path(self, index: int) -> Path:
        """Return the file with the jobs of a chunk. It exists until the chunk has ended."""
        return self.output / LAUNCHER_DIRECTORY / f"{self.launch_id}-{index}.pickle"

    def __call__(self, config: DictConfig) -> None:
        path = self.get_request_path(HydraConfig.get().job.num)
        context, payloads = pickle.loads(path.read_bytes())
        # After a requeue, a failure may be an effect of the preemption, so it runs again.
        succeeded = {
            record.position
            for record in JournalReader(self.output, path.stem).read_new_records()
            if record.outcome and record.outcome.status == "ok"
        }
        requests = [r for r in map(deserialize_request, payloads) if r.position not in succeeded]
        executor = WorkerPoolExecutor(self._prepare_process())
        with (
            _allow_child_processes(),
            path.with_suffix(".jsonl").open("a", encoding="utf-8") as file,
        ):
            executor.execute(requests, context, JournalWriter(file))
        path.unlink()

    def _prepare_process(self) -> int:
        """Make a local process end with the parent. Return how many workers it should start."""
        if os.environ.get("SLURM_JOB_ID") != self.parent_slurm_job:
            return int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
        if socket.gethostname() == self.parent_host and os.getpid() != self.parent_pid:
            _exit_with_parent_once(self.parent_pid)
        return 1


@contextlib.contextmanager
def _allow_child_processes() -> Iterator[None]:
    """Let a daemonic process, as joblib's multiprocessing backend has, start workers.

    multiprocessing forbids that to prevent orphans, but workers end with their parent.
    """
    process = multiprocessing.current_process()
    was_daemon, process.daemon = process.daemon, False
    try:
        yield
    finally:
        if was_daemon:  # such a process is terminated without cleaning up
            stop_idle()


class LauncherExecutor:
    """Runs jobs through the launcher that `master`, a config with a ``hydra`` node, selects."""

    def __init__(self, master: DictConfig) -> None:
        self._master = master
        self._is_slurm = "array_parallelism" in master.hydra.launcher

    def execute(
        self, requests: Sequence[JobRequest], context: RunContext, listener: JobListener
    ) -> None:
        """Implement `Executor.execute` by submitting the jobs to a Hydra launcher."""
        stop_idle()
        task, serializer = _ChunkTask(context.output), JobSerializer(context.run_id)
        chunks = partition_jobs(requests, self._get_max_chunks())
        (context.output / LAUNCHER_DIRECTORY).mkdir(exist_ok=True)
        for index, chunk in enumerate(chunks):
            payloads = list(map(serializer.serialize, chunk))
            task.get_request_path(index).write_bytes(cloudpickle.dumps((context, payloads)))

        relay = _JournalRelay(
            JournalReader(context.output, f"{task.launch_id}-*"), requests, listener
        )
        try:
            with poll_in_background(relay.forward_records, 1):
                errors = self._launch_chunks(task, len(chunks))
        finally:
            relay.forward_records()
        for index, (chunk, error) in enumerate(zip(chunks, errors, strict=True)):
            for request in chunk:
                if request.position not in relay.statuses:
                    listener.finish_job(request, request.create_failure(*_describe_failure(error)))
            task.get_request_path(index).unlink(missing_ok=True)
        listener.flush()
        relay.reader.delete_consumed_files()

    def _get_max_chunks(self) -> int:
        """Return the largest number of chunks into which the launcher's jobs are split."""
        hydra = self._master.hydra
        if chunks := hydra.sweeper.get("chunks"):
            return int(chunks)
        if self._is_slurm:
            return _SLURM_CHUNK_COUNT
        # submitit_local starts all chunks at once.
        return max(os.process_cpu_count() or 1, int(hydra.launcher.get("n_jobs") or 1))

    def _launch_chunks(self, task: _ChunkTask, count: int) -> list[BaseException | None]:
        """Run `count` chunks to their end, and return the exception of each, if any."""
        config = update_hydra_config(
            self._master,
            {"sweep.dir": escape_interpolations(task.output), "sweep.subdir": LAUNCHER_DIRECTORY},
        )
        earlier_job_ids = _list_submitit_job_ids(config)
        try:
            launcher = Plugins.instance().instantiate_launcher(create_hydra_context(), task, config)
            job_returns = launcher.launch([[] for _ in range(count)], initial_job_idx=0)
        except Exception as error:
            # submitit's launcher raises at the first chunk that died, while others may still run.
            for job_id in _list_submitit_job_ids(config) - earlier_job_ids:
                self._wait_for_submitit_job(config, job_id)
            return [error] * count
        return list(map(_get_exception, job_returns))

    def _wait_for_submitit_job(self, config: DictConfig, job_id: str) -> None:
        if self._is_slurm:
            submitit.SlurmJob(config.hydra.launcher.submitit_folder, job_id).wait()
        else:
            with contextlib.suppress(psutil.NoSuchProcess):  # a local job's ID is a process ID
                wait_for_process(psutil.Process(int(job_id)))


class _JournalRelay:
    """Forwards the records of a launch's journals to a listener.

    Attributes:
        statuses: The status of each job that has ended, by its position.
    """

    def __init__(
        self, reader: JournalReader, requests: Sequence[JobRequest], listener: JobListener
    ) -> None:
        self.reader, self._listener = reader, listener
        self._requests = {request.position: request for request in requests}
        self.statuses: dict[int, str] = {}

    def forward_records(self) -> None:
        """Pass the job starts and outcomes that are new in the journal to the listener."""
        for position, outcome in self.reader.read_new_records():
            request, status = self._requests[position], self.statuses.get(position)
            if outcome is None:
                if status is None:
                    self._listener.start_job(request)
            elif status not in ("ok", outcome.status):
                self.statuses[position] = outcome.status
                self._listener.finish_job(request, outcome)
        self._listener.flush()


def partition_jobs(requests: Sequence[JobRequest], max_chunks: int) -> list[list[JobRequest]]:
    """Return chunks of about equal size that keep together the jobs that share a training."""
    chunks: list[list[JobRequest]] = [[] for _ in range(min(max_chunks, len(requests)))]
    for group in group_by_training(requests, max_chunks):
        min(chunks, key=len).extend(group)
    return chunks


def _list_submitit_job_ids(config: DictConfig) -> set[str]:
    """Return the IDs of the jobs that have files in submitit's directory, if it is in use."""
    if "submitit_folder" not in config.hydra.launcher:
        return set()
    directory = Path(str(config.hydra.launcher.submitit_folder).partition("%")[0])
    suffix = "_submitted.pkl"
    return {path.name.removesuffix(suffix) for path in directory.rglob(f"*{suffix}")}


def _get_exception(job_return: JobReturn) -> BaseException | None:
    if job_return.status is JobStatus.COMPLETED:
        return None
    try:
        _ = job_return.return_value
    except Exception as error:
        return error
    return None


def _describe_failure(error: BaseException | None) -> tuple[str, str]:
    """Return the message and traceback for the unfinished jobs of a chunk that raised `error`."""
    if error is None:
        return "The launcher failed: it returned no result for this job.", ""
    message = f"{type(error).__name__}: {error}"
    # submitit's message includes the remote traceback, whose last exception is the cause.
    summary = [message.splitlines()[0], *_EXCEPTION_LINE.findall(message)][-1][:500]
    return f"The launcher failed: {summary}", "".join(traceback.format_exception(error))
