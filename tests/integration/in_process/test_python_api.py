"""`laminae.run` with jobs in this process."""

import contextlib
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from omegaconf import OmegaConf

import laminae
from laminae import UserError
from laminae._execution import progress

QUICK = "experiment=helmholtz_demo rule.cycles=100"


class MixedConfig(laminae.Config):
    text: str = ""
    sizes: tuple[int, ...] = ()
    enabled: bool = False
    limit: float | None = 1.0
    path: Path | None = None


def test_runs_in_the_same_second_get_different_directories(register_task, run):
    register_task(lambda task: 0)
    assert len({run("task=function").output for _ in range(3)}) == 3


def test_directory_with_unrelated_files_is_refused_and_unchanged(run):
    Path("thesis").mkdir()
    Path("thesis/results.csv").write_text("mine")
    with pytest.raises(UserError, match="not laminae's"):
        run(QUICK, "output=thesis")
    assert [(p.name, p.read_text()) for p in Path("thesis").iterdir()] == [("results.csv", "mine")]


def test_run_metadata_has_the_command_config_and_versions(run):
    run(QUICK, "hydra.run.dir=out")
    metadata = yaml.safe_load(Path("out/run.yaml").read_text())
    assert "rule.cycles=100" in metadata["command"]
    assert metadata["versions"]["numpy"] == np.__version__
    assert yaml.safe_load(Path("out/config.yaml").read_text())["rule"]["cycles"] == 100


def test_job_whose_saved_layer_is_missing_runs_again(run):
    layer_path = Path("out", run(QUICK, "save=true", "output=out")[0]["layer_file"])
    layer_path.unlink()
    run(QUICK, "save=true", "output=out")
    assert layer_path.exists()


def test_new_sweep_runs_only_new_jobs_and_names_the_run_that_it_replaces(
    register_task, run, read_csv, caplog
):
    register_task(lambda task: time.perf_counter())
    first = run("task=function output=out seed=0,1")
    second = run("task=function output=out seed=1,2")
    assert [row["seed"] for row in read_csv("out")] == ["1", "2"]
    assert f"laminae.Results('{first.output}', run=1)" in caplog.text
    caplog.clear()
    assert list(run("task=function output=out seed=0,1,2")) == [*first, second[1]]
    assert not caplog.text


@pytest.mark.parametrize("convert", [dict, OmegaConf.create])
def test_mapping_is_taken_as_nested_overrides(register_task, run, convert):
    register_task(lambda task: 0, MixedConfig)
    fields = {"text": "1,2 'a'", "sizes": [3, 4], "enabled": True, "limit": None, "path": "a b,c"}
    [row] = run("", convert({"task": {"name": "function", **fields}, "seed": 7}))
    assert {field: row[f"task.{field}"] for field in fields} == fields
    assert row["seed"] == 7


def test_mapping_takes_numpy_values_paths_and_ranges(register_task, run, monkeypatch, tmp_path):
    register_task(lambda task: 0, MixedConfig)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("conf").mkdir()
    overrides = {"task.sizes": np.arange(2), "task.limit": np.float32(0.5), "seed": range(1, 3)}
    results = run("task=function", overrides, {"output": Path("~/out")}, config_dir="~/conf")
    assert [(row["seed"], row["task.sizes"], row["task.limit"]) for row in results] == [
        (1, [0, 1], 0.5),
        (2, [0, 1], 0.5),
    ]
    assert results.output == tmp_path / "out"


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([3], {}, "overrides has 3"),
        ([["seed=1", None]], {}, "overrides has None"),
        ([{"seed": object}], {}, "seed=<class 'object'>"),
        ([OmegaConf.create({"seed": "${missing}"})], {}, "seed: Interpolation key"),
        ([], {"config_dir": 3}, "config_dir=3"),
    ],
)
def test_invalid_argument_is_refused(arguments, keywords, message):
    with pytest.raises(UserError, match=message):
        laminae.run(*arguments, **keywords)


def test_observers_receive_the_start_each_job_and_the_end(register_task, run, caplog):
    register_task(lambda task: 0)
    events = []

    class Tracker:
        @laminae.hookimpl
        def laminae_run_start(self, output, overrides):
            events.append((output.name, overrides))

        @laminae.hookimpl
        def laminae_job_end(self, row):
            events.append(row["seed"])

        @laminae.hookimpl
        def laminae_run_end(self, rows):
            events.append(len(rows))

    class FailingTracker:
        @laminae.hookimpl
        def laminae_job_end(self):
            raise ConnectionError("no tracker")

    laminae.add_plugin(Tracker())
    laminae.add_plugin(FailingTracker())
    overrides = ["task=function", "seed=5,6", "output=out", "workers=0", "report=false"]
    assert laminae.run(overrides).ok
    assert events == [("out", overrides), 5, 6, 2]
    assert caplog.text.count("no tracker") == 1


def wrap_interrupt(task):
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt as interrupt:
        raise SystemError("returned a result with an exception set") from interrupt


def discard_interrupt(task):
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    return 0


@pytest.mark.parametrize("evaluate", [wrap_interrupt, discard_interrupt])
def test_interrupt_that_a_job_catches_stops_the_run(register_task, cli, evaluate):
    register_task(evaluate)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert cli("-m task=function seed=0,1 workers=0 output=out").returncode == 130
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(laminae.Results("out")) == 0


def test_progress_gives_the_current_count_and_names_a_long_job(
    register_task, run, caplog, monkeypatch
):
    def wait_for_progress_line(task):
        deadline = time.monotonic() + 60
        while task.config.text == "slow" and not Path("logged").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return 0

    def create_marker(record):
        if "text=slow" in record.getMessage():
            Path("logged").touch()
        return True

    monkeypatch.setattr(progress, "_LINE_SECONDS", 0)
    monkeypatch.setattr(progress, "_LONG_JOB_SECONDS", 0)
    monkeypatch.setattr(progress.log, "filters", [create_marker])
    register_task(wait_for_progress_line, MixedConfig)
    with caplog.at_level("INFO", "laminae"):
        assert run("task=function task.text=a,b,slow seed=4").ok
    [line, *_] = [message for message in caplog.messages if "text=slow" in message]
    assert line.startswith("2 of 3 jobs done. Running for ")
    assert line.endswith(" s: task.text=slow seed=4")


def test_job_directory_is_a_column_only_if_the_job_creates_it(register_task, run):
    def write_file(task):
        if task.context.seed:
            task.context.job_directory.mkdir(parents=True)
            (task.context.job_directory / "log.txt").write_text("line")
            return len((task.context.job_directory / "log.txt").read_text())
        return 0

    register_task(write_file)
    without_files, with_files = rows = list(run("task=function seed=0,1 output=out"))
    assert "job_directory" not in without_files
    assert Path("out", with_files["job_directory"], "log.txt").read_text() == "line"
    assert list(run("task=function seed=0,1 output=out")) == rows


SCRIPT_STATE = {}


def test_classes_of_a_script_share_its_globals_in_a_worker():
    class Writer(laminae.Fault[laminae.Config]):
        def setup(self):
            SCRIPT_STATE["y"] = SCRIPT_STATE.get("y", 0) + self.width

        def corrupt(self, active, rng):
            return active

    class Reader(laminae.Task[laminae.Config]):
        slots = (laminae.Slot("fault", laminae.Fault, "writer"),)
        metrics = (laminae.Metric("y", "Y", headline=True),)

        def setup(self):
            self.build(self.slots[0], width=3)

        def train(self): ...

        def evaluate(self):
            return laminae.Result({"y": SCRIPT_STATE.get("y", 0)})

    laminae.register("writer", Writer)
    laminae.register("reader", Reader)
    results = laminae.run("task=reader", "seed=0,1", "workers=1", "report=false")
    assert [row["y"] for row in results] == [3, 3]
