"""The progress of a run: a bar on a terminal, or plain lines in a log."""

import contextlib
import functools
import json
import logging
import sys
import time
from collections.abc import Iterator, Sequence

lazy import rich.console
lazy import rich.progress

from laminae._config.jobs import Job
from laminae._execution.job_request import JobRequest
from laminae._execution.polling import poll_in_background
from laminae._storage.text import escape_control_characters, format_override_value

log = logging.getLogger("laminae")
_BAR_SECONDS = 0.25
_LINE_SECONDS = 5.0
_MAX_LINE_SECONDS = 300.0
_LONG_JOB_SECONDS = 4.0


class Progress:
    """Counts finished jobs, and names the job that has been running longest."""

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._total = self._finished_count = 0
        self._running: dict[int, tuple[Job, float]] = {}
        self._logged_count, self._log_time, self._log_interval = 0, 0.0, _LINE_SECONDS
        self._find_swept_keys = functools.lru_cache(1)(lambda count: _find_swept_keys(self._jobs))

    def add_jobs(self, jobs: Sequence[Job], pending_count: int) -> None:
        """Add `jobs` to the run, of which `pending_count` will be executed."""
        self._jobs += jobs
        self._total += pending_count

    def start_job(self, request: JobRequest) -> None:
        """Record that a job has started."""
        self._running[request.position] = request.job, time.monotonic()

    def finish_job(self, request: JobRequest, *, is_repeat: bool) -> None:
        """Record that a job has ended. A requeued job ends twice, but counts once."""
        self._running.pop(request.position, None)
        if not is_repeat:
            self._finished_count += 1

    @contextlib.contextmanager
    def display(self) -> Iterator[None]:
        """Show the progress while the block runs, if laminae logs at the INFO level."""
        if not log.isEnabledFor(logging.INFO):
            yield
        elif sys.stderr.isatty() and self._total != 1:
            with self._display_bar():
                yield
        else:
            self._log_time = time.monotonic()
            with poll_in_background(self._log_line, 1):
                yield
            if self._total > 1 and self._logged_count != self._finished_count:
                log.info(self._format_count())

    @contextlib.contextmanager
    def _display_bar(self) -> Iterator[None]:
        bar = rich.progress.Progress(
            *rich.progress.Progress.get_default_columns(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TextColumn("{task.fields[long_job]}", markup=False),
            console=rich.console.Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stderr=False,
        )
        task = bar.add_task("Jobs", total=self._total, long_job="")

        def refresh() -> None:
            long_job = escape_control_characters(self._describe_long_job())
            bar.update(task, total=self._total, completed=self._finished_count, long_job=long_job)
            bar.refresh()

        with bar, poll_in_background(refresh, _BAR_SECONDS):
            yield

    def _log_line(self) -> None:
        """Log the progress every few seconds, and ever less often while no job finishes."""
        has_advanced = self._finished_count != self._logged_count
        interval = _LINE_SECONDS if has_advanced else self._log_interval
        if time.monotonic() - self._log_time < interval:
            return
        long_job = self._describe_long_job()
        if has_advanced or long_job:
            log.info("%s", ". ".join(filter(None, (self._format_count(), long_job))))
            self._logged_count, self._log_time = self._finished_count, time.monotonic()
            self._log_interval = min(2 * interval, _MAX_LINE_SECONDS)

    def _format_count(self) -> str:
        """Return "N of M jobs done", or "" for a single job."""
        return f"{self._finished_count} of {self._total} jobs done" if self._total > 1 else ""

    def _describe_long_job(self) -> str:
        """Describe the oldest running job, or return "" before `_LONG_JOB_SECONDS`."""
        running = self._running.copy().values()
        job, start_time = min(running, key=lambda item: item[1], default=(None, 0.0))
        seconds = time.monotonic() - start_time
        if job is None or seconds < _LONG_JOB_SECONDS:
            return ""
        values = _flatten_job(job)
        overrides = [
            f"{key}={format_override_value(values[key])}"
            for key in self._find_swept_keys(len(self._jobs))
            if key in values
        ]
        return f"Running for {seconds:.0f} s: {' '.join([*overrides, f'seed={job.seed}'])}"


def _flatten_job(job: Job) -> dict[str, object]:
    """Return the config values of `job` by their dotted override keys."""
    return {
        key if field == "name" else f"{key}.{field}": value
        for key, component in job.spec.components.items()
        for field, value in component.values.items()
    }


def _find_swept_keys(jobs: Sequence[Job]) -> list[str]:
    """Return the slots and fields that have more than one value among `jobs`."""
    values: dict[str, set[str]] = {}
    for key, component in dict.fromkeys(i for job in jobs for i in job.spec.components.items()):
        for field, value in component.values.items():
            column = key if field == "name" else f"{key}.{field}"
            values.setdefault(column, set()).add(json.dumps(value))
    return [column for column, texts in values.items() if len(texts) > 1]
