"""The behavior of loky that laminae relies on."""

import os
import sys
import threading
import time

import loky
import pytest

from laminae._execution.worker import Worker


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.kill()


def test_worker_is_not_replaced_when_its_memory_grows(worker):
    def allocate_memory():
        sys.allocated = b"x" * 400_000_000
        time.sleep(1.1)  # loky checks at most once a second

    first_pid = worker.submit(os.getpid).result()
    worker.submit(allocate_memory).result()
    assert worker.submit(os.getpid).result() == first_pid


def test_worker_delivers_earlier_results_before_its_death(worker):
    earlier = [worker.submit(bytes, 200_000) for _ in range(15)]
    assert isinstance(worker.submit(os._exit, 9).exception(30), loky.BrokenProcessPool)
    assert [future.exception() for future in earlier] == [None] * 15
    assert isinstance(worker.submit(int).exception(0), loky.BrokenProcessPool)


def test_queue_thread_has_the_name_that_stop_idle_joins(worker):
    before = set(threading.enumerate())
    worker.submit(int).result()
    assert "QueueFeederThread" in {thread.name for thread in set(threading.enumerate()) - before}


def test_compilation_notice_appears_once_for_all_workers(shell):
    source = """
        import laminae

        class Compile(laminae.Task[laminae.Config]):
            metrics = (laminae.Metric("y", "Y", headline=True),)

            def train(self): ...

            def evaluate(self):
                seed = self.context.seed
                return laminae.Result({"y": laminae.kernel(lambda: seed)()})

        @laminae.hookimpl
        def laminae_register(register):
            register("compile", Compile)
    """
    shell.install("compiling", source)
    process = shell("-m task=compile seed=0,1 workers=2 report=false")
    assert (process.returncode, process.stderr.count("Compiling")) == (0, 1), process.stderr
    assert "leak" not in process.stderr
