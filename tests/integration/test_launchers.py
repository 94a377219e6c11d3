"""Hydra's launchers. These tests also check what laminae assumes of their interfaces."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from laminae import UserError

SWEEP = "experiment=object_switch selector=standard,evidence fault.probability=0,0.5 report=false"


def is_slurm_running():
    return (
        shutil.which("sinfo")
        and "SLURM_CONF" in os.environ
        and subprocess.run(["sinfo"], capture_output=True).returncode == 0
    )


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", "submitit_slurm"])
def test_launcher_gives_the_same_results_and_resumes(shell, read_csv, run, launcher):
    if launcher == "submitit_slurm" and not is_slurm_running():
        assert "LAMINAE_REQUIRE_SLURM" not in os.environ
        pytest.skip("no test Slurm is running: .ci/slurm starts one")
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.partition('_')[0]}_launcher")
    command = f"-m {SWEEP} hydra/launcher={launcher} hydra.sweeper.chunks=2 output=out"
    process = shell(command)
    assert process.returncode == 0, process.stderr
    assert "Reusing 4 of 8" in shell(command, "seed=0,1").stderr
    assert read_csv("out") == read_csv(run(SWEEP, "seed=0,1").output)
    assert not Path("multirun").exists()
    assert not Path("out/launcher").exists()
    if launcher != "joblib":  # two commands of two chunks each
        assert len(list(Path("out/.submitit").rglob("*_result.pkl"))) == 4


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_dead_worker_and_timeout_under_joblib_fail_one_job_each(probe, read_csv, backend):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    process = probe(
        "-m task=probe seed=range(6) task.die_at=[2] task.wait_from=5 job_timeout=1 output=out",
        *f"report=false hydra/launcher=joblib hydra.launcher.backend={backend}".split(),
    )
    errors = {int(row["seed"]): row["error"] for row in read_csv("out") if row["error"]}
    assert list(errors) == [2, 5], process.stderr
    assert "worker died" in errors[2]
    assert "job_timeout=1" in errors[5]
    assert "leaked" not in process.stderr


def wait_for_waiting_workers(count):
    deadline = time.monotonic() + 120
    while len(paths := list(Path().glob("waiting.*"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return [psutil.Process(int(path.suffix[1:])) for path in paths]


@contextlib.contextmanager
def start_blocked_chunks(probe, overrides, count):
    """Start a sweep under submitit, and yield the chunks' processes once their jobs wait."""
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    command = f"-m task=probe hydra/launcher=submitit_local output=out report=false {overrides}"
    with probe.start(command, f"hydra.sweeper.chunks={count}") as parent:
        try:
            chunks = (worker.parent() for worker in wait_for_waiting_workers(count))
            yield sorted(chunks, key=lambda chunk: chunk.parent().pid)
        finally:
            Path("release").touch()
            parent.communicate(timeout=120)


def test_killed_chunk_leaves_the_others_to_finish(probe, read_csv):
    with start_blocked_chunks(probe, "seed=0,1 task.wait_from=0", 2) as chunks:
        chunks[0].parent().kill()  # submitit's controller
        chunks[0].kill()
        time.sleep(18)  # submitit waits 15 s for the missing result, and then raises
    assert [row["status"] for row in read_csv("out")] == ["failed", "ok"]


def test_chunk_that_times_out_gives_failed_rows_with_the_cause(probe, read_csv):
    overrides = "seed=range(3) task.wait_from=1 hydra.launcher.timeout_min=1"
    with start_blocked_chunks(probe, overrides, 1):
        time.sleep(0.5)  # for the first outcome to reach the journal
        for _ in range(4):  # submitit_local requeues a chunk after each of its first 3 timeouts
            [worker] = wait_for_waiting_workers(1)
            chunk = worker.parent()
            chunk.send_signal(signal.SIGUSR2)  # a timeout, because the limit is so near
            psutil.wait_procs([chunk, worker], timeout=60)
            Path(f"waiting.{worker.pid}").unlink()
    rows = read_csv("out")
    assert [row["status"] for row in rows] == ["ok", "failed", "failed"]
    assert all("timed-out" in row["error"] for row in rows[1:])


def test_requeued_chunk_reruns_the_job_that_preemption_killed(probe, read_csv):
    with start_blocked_chunks(probe, "seed=range(4) task.wait_from=2", 1) as [chunk]:
        [worker] = wait_for_waiting_workers(1)
        time.sleep(0.5)  # for the earlier outcomes to reach the journal
        worker.terminate()  # Slurm signals every process of the job
        psutil.wait_procs([worker], timeout=60)
        Path(f"waiting.{worker.pid}").unlink()
        wait_for_waiting_workers(1)  # the chunk has recorded the death, and started the next job
        chunk.send_signal(signal.SIGUSR2)
        psutil.wait_procs([chunk], timeout=60)
    assert [row["status"] for row in read_csv("out")] == ["ok"] * 4
    assert Path("evaluated.txt").read_text().split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("output=50%tolerance", "placeholder"),
        ("hydra.launcher.tasks_per_node=2", "several times"),
        ("hydra.sweeper.chunks=0", "at least 1"),
    ],
)
def test_unusable_submitit_settings_are_refused(run, override, message):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    with pytest.raises(UserError, match=message):
        run("experiment=helmholtz_demo hydra/launcher=submitit_local", override)


def test_only_the_slurm_launcher_has_array_parallelism():
    config = pytest.importorskip("hydra_plugins.hydra_submitit_launcher.config")
    assert hasattr(config.SlurmQueueConf, "array_parallelism")
    assert not hasattr(config.LocalQueueConf, "array_parallelism")
