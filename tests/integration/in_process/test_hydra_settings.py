"""Hydra's job settings and callbacks take effect, or are refused."""

import os
import sys
import types
import warnings
from pathlib import Path

import pytest
from hydra.experimental.callback import Callback

from laminae import UserError


@pytest.fixture
def events(monkeypatch):
    """The events that the callback ``event_log.EventLog`` receives."""
    events = []

    class EventLog(Callback):
        def on_multirun_start(self, config, **kwargs):
            events.append("multirun start")

        def on_multirun_end(self, config, **kwargs):
            events.append("multirun end")

        def on_run_start(self, config, **kwargs):
            events.append("run start")

        def on_run_end(self, config, job_return, **kwargs):
            events.append(("run end", len(job_return.return_value)))

        def on_job_start(self, config, **kwargs):
            events.append(("job start", config.hydra.job.num, config.seed))

        def on_job_end(self, config, job_return, **kwargs):
            events.append(("job end", job_return.status.name, job_return.overrides[-1]))

    module = types.ModuleType("event_log")
    module.EventLog, EventLog.__module__, EventLog.__qualname__ = EventLog, "event_log", "EventLog"
    monkeypatch.setitem(sys.modules, "event_log", module)
    return events


CALLBACK = "+hydra.callbacks.mine._target_=event_log.EventLog"


@pytest.mark.parametrize("sweeper", ["laminae", "basic"])
def test_callbacks_receive_each_job_of_a_multirun(register_task, run, events, sweeper):
    register_task(lambda task: 1 / (task.context.seed - 6))
    with warnings.catch_warnings(action="error"):  # such as for a target outside the whitelist
        run(f"task=function seed=5,6 hydra/sweeper={sweeper}", CALLBACK)
    assert events == [
        "multirun start",
        ("job start", 0, 5),
        ("job end", "COMPLETED", "seed=5"),
        ("job start", 1, 6),
        ("job end", "FAILED", "seed=6"),
        "multirun end",
    ]


def test_callbacks_receive_a_single_run(register_task, cli, events):
    register_task(lambda task: 0)
    cli("task=function workers=0 report=false seed=0", CALLBACK)
    assert events[1:-1] == [
        "run start",
        ("job start", 0, 0),
        ("job end", "COMPLETED", "seed=0"),
        ("run end", 1),
    ]


def test_override_dirname_works_with_a_config_directory(register_task, cli):
    register_task(lambda task: 0)
    Path("empty").mkdir()
    cli("-cd empty task=function workers=0 hydra.run.dir=out/${hydra_override_dirname:}")
    assert len(list(Path("out").glob("*task=function*/results.csv"))) == 1


def test_env_set_applies_to_jobs_and_to_their_cache_key(register_task, run):
    register_task(lambda task: int(os.environb[b"LAMINAE_TEST_LEVEL"]))
    for level in (1, 2):
        [row] = run(f"task=function output=out +hydra.job.env_set.LAMINAE_TEST_LEVEL={level}")
        assert row["y"] == level
    assert "LAMINAE_TEST_LEVEL" not in os.environ


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hydra.sweep.subdir=${seed}", "hydra.sweep.subdir=.*none for each job"),
        ("hydra.job.env_copy=[LAMINAE_UNSET]", "LAMINAE_UNSET"),
        ("hydra.job.chdir=true", "hydra.job.chdir"),
        ("hydra.output_subdir=.hydra", "hydra.output_subdir"),
        ("hydra/job_logging=default", "hydra/job_logging"),
        ("+hydra.job.env_set.DEVICE=${hydra.job.num}", "cannot depend on the job"),
        ("+hydra.callbacks.mine._target_=missing.Callback", "hydra.callbacks"),
    ],
)
def test_setting_that_cannot_apply_is_refused(run, override, message):
    with pytest.raises(UserError, match=message):
        run("experiment=helmholtz_demo", override)


def test_job_directory_of_a_hydra_application_is_a_valid_output(register_task, run):
    register_task(lambda task: 0)
    Path("job/.hydra").mkdir(parents=True)
    Path("job/app.log").write_text("started")
    assert run("task=function output=job").ok
    assert Path("job/app.log").read_text() == "started"
