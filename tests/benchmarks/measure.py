"""Timing calls and whole commands."""

import contextlib
import dataclasses
import subprocess
import sys
import time

import numpy as np
import psutil


def time_call(function, repeats=3):
    """Return the minimum wall time of `repeats` calls, in seconds."""
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return min(times)


def time_alternately(baseline, current, rounds=3):
    """Return the minimum of each time that two functions report. Alternation cancels drift."""
    results = [(np.atleast_1d(baseline()), np.atleast_1d(current())) for _ in range(rounds)]
    return [np.min(side, axis=0) for side in zip(*results, strict=True)]


@dataclasses.dataclass(order=True)
class Cost:
    seconds: float
    parent_mb: float
    largest_mb: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.largest_mb:.0f} MB"


def time_command(arguments, *, status=0, repeats=1, **options):
    """Return the minimum wall time of `laminae ARGUMENTS`, and its processes' peak memory."""
    return min(_run_command(arguments, status, options) for _ in range(repeats))


def _run_command(arguments, status, options):
    peaks, start_time = {}, time.perf_counter()
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(
        [sys.executable, "-m", "laminae", *arguments.split()], **streams, **options
    ) as parent:
        while True:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                for process in (parent, *parent.children()):
                    with open(f"/proc/{process.pid}/status") as file:  # noqa: PTH123
                        peaks[process.pid] = int(file.read().split("VmHWM:")[1].split()[0]) / 1024
            with contextlib.suppress(psutil.TimeoutExpired):
                exit_status = parent.wait(0.1)
                break
    elapsed = time.perf_counter() - start_time
    if exit_status != status:
        raise RuntimeError(f"laminae {arguments} exited with {exit_status}")
    return Cost(elapsed, peaks.get(parent.pid, 0), max(peaks.values(), default=0))


def print_row(*cells):
    """Print a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title, *columns):
    print(f"\n## {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))
