"""The timer that detects, inside a worker, a job that exceeds ``job_timeout``."""

import contextlib
import faulthandler
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numba.core.event


class JobTimer(numba.core.event.Listener):  # type: ignore[misc]
    """Writes a report when a job times out. The parent process then kills the worker.

    The report is the worker's process ID on one line, followed by the traceback of each thread.
    faulthandler writes it from a C thread, so a job that holds the GIL cannot delay it. The timer
    pauses while Numba compiles, so that a timeout does not depend on the kernel cache.
    """

    def __init__(self, seconds: float, report_path: Path) -> None:
        self._seconds, self._report_path = seconds, report_path
        self._remaining_seconds = self._resume_time = 0.0
        self._compilation_depth = 0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def time_job(self) -> Iterator[None]:
        """Apply the time limit to the block, which never returns once it has timed out."""
        with self._report_path.open("wb", buffering=0) as self._report:
            header_size = self._report.write(b"%d\n" % os.getpid())
            self._remaining_seconds = self._seconds
            self._resume()
            try:
                with numba.core.event.install_listener("numba:compiler_lock", self):
                    yield
            finally:
                self._pause()
                if self._report.tell() > header_size:
                    threading.Event().wait()  # otherwise the kill would hit the next job

    def on_start(self, event: object) -> None:
        with self._lock:
            self._compilation_depth += 1
            if self._compilation_depth == 1:
                self._pause()

    def on_end(self, event: object) -> None:
        with self._lock:
            self._compilation_depth -= 1
            if self._compilation_depth == 0:
                self._resume()

    def _resume(self) -> None:
        self._resume_time = time.monotonic()
        seconds = min(max(self._remaining_seconds, 1e-3), 1e9)
        faulthandler.dump_traceback_later(seconds, file=self._report)

    def _pause(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        self._remaining_seconds -= time.monotonic() - self._resume_time
