"""A task whose config makes it log its calls, wait, fail or end its process."""

import os
import time
from pathlib import Path
from typing import Annotated

import threadpoolctl

from laminae import AFTER_TRAINING, Config, InputFile, Metric, Result, Task, hookimpl

OFFSET = 0


class ProbeConfig(Config):
    x: Annotated[float, AFTER_TRAINING] = 0.0
    note: str = ""
    source: InputFile | None = None
    fail_at: tuple[int, ...] = ()
    die_at: tuple[int, ...] = ()
    wait_from: int | None = None


def append_line(filename, line):
    with Path(filename).open("a") as file:
        print(line, file=file)


def wait_for_release():
    """Create waiting.PID, and wait for the file `release`, which is not a dependency."""
    while not os.access("release", os.F_OK):
        Path(f"waiting.{os.getpid()}").touch()
        time.sleep(0.05)


class Probe(Task[ProbeConfig]):
    metrics = (Metric("y", "Y", better="higher", headline=True), Metric("threads", "Threads"))

    def train(self):
        append_line("trained.txt", self.context.seed)

    def evaluate(self):
        config, seed = self.config, self.context.seed
        if config.wait_from is not None and seed >= config.wait_from:
            wait_for_release()
        if seed in config.die_at:
            os._exit(9)
        if seed in config.fail_at:
            raise RuntimeError(f"seed {seed} is in fail_at{config.note}")
        append_line("evaluated.txt", seed)
        extra = float(config.source.read_text()) if config.source else 0
        threads = max((pool["num_threads"] for pool in threadpoolctl.threadpool_info()), default=1)
        return Result({"y": seed + OFFSET + extra - (config.x - 0.3) ** 2, "threads": threads})


@hookimpl
def laminae_register(register):
    register("probe", Probe)
