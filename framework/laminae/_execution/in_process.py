"""The executor for ``workers=0``."""

import contextlib
import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import loky

from laminae._execution.executor import JobListener
from laminae._execution.interrupts import detect_interrupts
from laminae._execution.job_request import JobRequest, RunContext, group_by_training
from laminae._execution.job_runner import JobRunner
from laminae._execution.thread_limits import limit_library_threads, limit_numba_threads

_MAX_GC_THRESHOLD = 100_000


@dataclass(frozen=True)
class InProcessExecutor:
    """Runs jobs one after another in the calling thread. It cannot enforce a timeout.

    Attributes:
        has_parallel_kernels: Whether Numba's thread count must be limited too.
    """

    has_parallel_kernels: bool = False

    def execute(
        self, requests: Sequence[JobRequest], context: RunContext, listener: JobListener
    ) -> None:
        """Implement `Executor.execute` by running the jobs in this process."""
        runner, thread_count = JobRunner(context), loky.cpu_count()
        with (
            limit_numba_threads() if self.has_parallel_kernels else contextlib.nullcontext(),
            limit_library_threads(),
            _limit_garbage(),
            detect_interrupts() as raise_if_interrupted,
        ):
            for group in group_by_training(requests, 1):
                for request in group:
                    listener.start_job(request)
                    keep_training = request is not group[-1]
                    outcome = runner.run_job(request, thread_count, keep_training)
                    raise_if_interrupted()
                    listener.finish_job(request, outcome)


@contextlib.contextmanager
def _limit_garbage() -> Iterator[None]:
    """Lower the command's high collection threshold, since the garbage of a job may be large."""
    thresholds = gc.get_threshold()
    gc.set_threshold(min(thresholds[0], _MAX_GC_THRESHOLD))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
