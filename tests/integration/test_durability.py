"""Failures, interruptions and resumption, through the real command."""

import contextlib
import os
import signal
import sqlite3
import sys
import time
from pathlib import Path

import psutil
import pytest

SWEEP = "-m task=probe report=false output=out"
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and rlimits")


def pop_logged_seeds(filename="evaluated.txt"):
    """Return the seeds that the probe has logged since the last call."""
    path = Path(filename)
    seeds = sorted(map(int, path.read_text().split())) if path.exists() else []
    path.unlink(missing_ok=True)
    return seeds


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def count_stored_outcomes():
    with contextlib.closing(sqlite3.connect("out/laminae.sqlite", timeout=30)) as connection:
        return connection.execute("SELECT count(*) FROM outcomes").fetchone()[0]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_exceptions_and_dead_workers_fail_only_their_jobs(probe, read_csv):
    process = probe(f"{SWEEP} seed=range(12) task.fail_at=[1,10] task.die_at=[4,5] workers=1")
    rows = read_csv("out")
    assert process.returncode == 1
    assert [int(row["seed"]) for row in rows if row["status"] == "failed"] == [1, 4, 5, 10]
    assert pop_logged_seeds() == [0, 2, 3, 6, 7, 8, 9, 11]
    assert rows[1]["error"] == "task/probe: RuntimeError: seed 1 is in fail_at"
    assert "worker died" in rows[4]["error"]
    assert (process.stderr.count("is in fail_at"), process.stderr.count("worker died")) == (1, 1)
    assert "Traceback" not in process.stderr
    assert "probe.py" in Path("out/failures.log").read_text()


@requires_posix
@pytest.mark.parametrize(
    ("signal_number", "launcher"),
    [
        (signal.SIGINT, "basic"),
        (signal.SIGTERM, "basic"),
        (9, "basic"),
        (9, "joblib"),
        (9, "submitit_local"),
    ],
)
def test_interrupted_sweep_leaves_no_worker_and_resumes(probe, read_csv, signal_number, launcher):
    if launcher != "basic":
        pytest.importorskip(f"hydra_plugins.hydra_{launcher.partition('_')[0]}_launcher")
    command = f"{SWEEP} seed=range(8) task.wait_from=4 workers=2 hydra/launcher={launcher}"
    with probe.start(command, start_new_session=True) as process:
        try:
            wait_until(lambda: list(Path().glob("waiting.*")) and count_stored_outcomes() == 4)
            workers = [psutil.Process(int(path.suffix[1:])) for path in Path().glob("waiting.*")]
            if signal_number == signal.SIGINT:
                assert "in use by another run" in probe(command).stderr
                assert "4 seeds" in probe("report out").stdout
            (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
            wait_until(lambda: not any(map(is_alive, workers)))
        finally:
            Path("release").touch()
        if signal_number != 9:
            assert "Traceback" not in process.communicate()[1]
            assert (process.returncode, len(read_csv("out"))) == (130, 4)
    assert pop_logged_seeds() == [0, 1, 2, 3]
    assert probe(command).returncode == 0
    assert pop_logged_seeds() == [4, 5, 6, 7]
    assert [float(row["y"]) for row in read_csv("out")] == [seed - 0.3**2 for seed in range(8)]


@requires_posix
def test_full_disk_is_reported_and_the_run_resumes(probe, read_csv):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    probe(f"{SWEEP} seed=range(20)")
    process = probe(f"{SWEEP} seed=range(300)", preexec_fn=limit_file_size)
    assert process.returncode == 2
    assert "runs what is missing" in process.stderr
    assert "Traceback" not in process.stderr
    stored_count = count_stored_outcomes()
    pop_logged_seeds()
    assert probe(f"{SWEEP} seed=range(300)").returncode == 0
    assert len(pop_logged_seeds()) == 300 - stored_count <= 280
    assert [int(row["seed"]) for row in read_csv("out")] == list(range(300))


@pytest.mark.parametrize("workers", [0, 1])
def test_changed_input_file_code_or_import_time_data_reruns_the_job(probe, read_csv, workers):
    def run_probe():
        process = probe(f"{SWEEP} task.source=in.txt workers={workers}")
        return round(float(read_csv("out")[0]["y"])), "have changed" in process.stderr

    plugin, helper = probe.site / "probe.py", probe.site / "probe_helper.py"
    helper.write_text("import pathlib\nOFFSET = int(pathlib.Path('offset.txt').read_text())")
    plugin.write_text(
        plugin.read_text().replace(
            "OFFSET = 0", "import math, probe_helper; OFFSET = probe_helper.OFFSET"
        )
    )
    Path("in.txt").write_text("1")
    Path("offset.txt").write_text("0")
    assert (run_probe(), run_probe()) == ((1, False), (1, False))
    Path("offset.txt").write_text("10")
    assert run_probe() == (11, True)
    assert len(pop_logged_seeds()) == 2
    if workers:  # the fingerprint is the same for every executor
        Path("in.txt").write_text("2")
        assert run_probe() == (12, True)
        helper.write_text("OFFSET = 100")
        assert run_probe() == (102, True)
        plugin.write_text(plugin.read_text().replace("seed + OFFSET", "seed + 2 * OFFSET"))
        assert run_probe() == (202, True)


def test_workers_share_trainings_and_use_one_thread(probe, read_csv):
    probe(f"{SWEEP} task.x=1,2,3 seed=range(4) workers=2")
    assert pop_logged_seeds("trained.txt") == [0, 1, 2, 3]
    assert {row["threads"] for row in read_csv("out")} == {"1"}


def test_repeat_needs_only_the_output_directory(probe, read_csv):
    Path("conf/experiment").mkdir(parents=True)
    experiment = Path("conf/experiment/mine.yaml")
    experiment.write_text("# @package _global_\ndefaults: [override /task: probe]\ntask: {x: 2}")
    probe("-m --config-dir conf experiment=mine seed=3,1 output=out report=false")
    experiment.unlink()
    assert probe("repeat out output=again report=false").returncode == 0
    assert read_csv("again") == read_csv("out")
    assert pop_logged_seeds() == [1, 1, 3, 3]


def test_input_file_that_changes_during_a_job_fails_it(probe):
    Path("in.txt").write_text("1")
    with probe.start(f"{SWEEP} task.source=in.txt task.wait_from=0") as process:
        wait_until(lambda: list(Path().glob("waiting.*")))
        Path("in.txt").write_text("2")
        Path("release").touch()
        assert "changed during the run" in process.communicate()[1]
