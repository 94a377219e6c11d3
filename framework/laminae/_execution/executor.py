"""The protocol of everything that runs jobs."""

from collections.abc import Sequence
from typing import Protocol

from laminae._execution.job_request import JobRequest, RunContext
from laminae._storage.store import Outcome


class JobListener(Protocol):
    """Receives the events of an executor, from one thread at a time."""

    def start_job(self, request: JobRequest) -> None:
        """Record that a job has started."""

    def finish_job(self, request: JobRequest, outcome: Outcome) -> None:
        """Record the outcome of a job. A success may follow a failure, if the job was requeued."""

    def flush(self) -> None:
        """Make the outcomes so far durable. An executor calls this while it waits."""


class Executor(Protocol):
    """Runs jobs: in this process, in local workers, or through a Hydra launcher."""

    def execute(
        self, requests: Sequence[JobRequest], context: RunContext, listener: JobListener
    ) -> None:
        """Run every job in `requests`, and return when `listener` has an outcome for each."""
