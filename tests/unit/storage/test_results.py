"""`Results`, and the formats of the store."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import laminae
from laminae import UserError
from laminae._storage.store import FORMAT_VERSION, Outcome, open_store

FORMAT_1_RUN = Path(__file__).parents[2] / "data/format_1/run"
QUICK = "experiment=helmholtz_demo rule.cycles=100 output=out"


def execute_sql(statement):
    with contextlib.closing(sqlite3.connect("out/laminae.sqlite")) as connection:
        return connection.execute(statement).fetchall()


def test_format_1_opens_without_being_modified(cli):
    shutil.copytree(FORMAT_1_RUN, "out")
    results = laminae.Results("out")
    assert [(row["seed"], row["status"], row["rule.cycles"]) for row in results] == [
        (0, "ok", 1000),
        (1, "ok", 1000),
    ]
    assert results.exhibits(0)[0].columns == ["pattern", "world", "model"]
    assert [run["job_count"] for run in laminae.Results.list_runs("out")] == [2]
    assert cli("report out").returncode == 0
    assert Path("out/laminae.sqlite").read_bytes() == (FORMAT_1_RUN / "laminae.sqlite").read_bytes()


def test_new_run_migrates_format_1_and_keeps_its_rows(run):
    shutil.copytree(FORMAT_1_RUN, "out")
    before = laminae.Results("out")
    exhibits = before.exhibits(0, 1)
    assert run(QUICK).ok
    after = laminae.Results("out", run=1)
    assert execute_sql("PRAGMA user_version") == [(FORMAT_VERSION,)]
    assert (list(after), after.description) == (list(before), before.description)
    assert after.exhibits(0, 1) == exhibits


def test_newer_format_is_refused(run):
    run(QUICK)
    execute_sql(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(UserError, match="newer laminae"):
        laminae.Results("out")


def test_every_run_of_a_directory_opens(run, monkeypatch, tmp_path):
    first, second = list(run(QUICK, "seed=0,1")), list(run(QUICK, "seed=2"))
    monkeypatch.setenv("HOME", str(tmp_path))
    runs = laminae.Results.list_runs("~/out")
    assert [(r["run"], r["job_count"], r["command"][-1]) for r in runs] == [
        (1, 2, "seed=0,1"),
        (2, 1, "seed=2"),
    ]
    for run_number, expected in [(None, second), (np.int64(1), first), (-2, first), (2, second)]:
        assert list(laminae.Results("~/out", run=run_number)) == expected
    for run_number in (0, 3, -3):
        with pytest.raises(UserError, match=f"run={run_number}: .* holds runs 1 to 2"):
            laminae.Results("out", run=run_number)


def test_load_layer_opens_the_file_of_a_row(run, monkeypatch):
    results = run(QUICK, "seed=3,4", "save=true")
    monkeypatch.chdir("out")
    assert [results.load_layer(index).context.seed for index in (np.int32(0), -1)] == [3, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda results: results.load_layer(0), "save=true"),
        (lambda results: results.exhibits(1), "index=1 is out of range for 1 rows"),
        (lambda results: results.traceback(-2), "index=-2"),
        (lambda results: results.exhibits(0.0), "index=0.0: expected an integer"),
        (lambda results: results["kl"], "to_frame"),
        (lambda results: laminae.Results(None), "output=None"),
        (lambda results: laminae.Results("missing"), "has no laminae.sqlite"),
        (lambda results: laminae.Results("out", run=True), "run=True"),
    ],
)
def test_invalid_argument_is_refused(run, call, message):
    results = run(QUICK)
    with pytest.raises(UserError, match=message):
        call(results)


def test_to_frame_has_the_rows(run):
    pytest.importorskip("pandas")
    results = run(QUICK, "seed=0,1")
    frame = results.to_frame()
    assert frame["kl"].tolist() == [row["kl"] for row in laminae.Results(results.output)]
    assert frame["rule"].tolist() == ["wake_sleep"] * 2


def test_keys_keep_the_fields_of_nested_slots_beside_them(tmp_path):
    configs = [
        {"seed": 0, "teacher": {"name": "a", "x": 1}, "teacher.rule": {"name": None}},
        {"seed": 0, "teacher": {"name": ["a", "b"], "y": 2}, "teacher.rule": {"name": "r", "z": 3}},
    ]
    with open_store(tmp_path, writable=True) as store:
        run = store.add_run({})
        for position, config in enumerate(map(json.dumps, configs)):
            store.add_configs([(str(position), config)])
            store.add_jobs(run, [(position, str(position), None)])
            outcome_id = store.add_outcome(Outcome(str(position), "", config, "ok"))
            store.set_job_outcome(run, position, outcome_id)
        store.commit()
    results = laminae.Results(tmp_path)
    expected = ["seed", "teacher", "teacher.x", "teacher.y", "teacher.rule", "teacher.rule.z"]
    assert results.keys == expected
    assert [(row["teacher"], row["teacher.rule"]) for row in results] == [
        ("a", None),
        (["a", "b"], "r"),
    ]


def test_rows_of_one_spec_share_no_list(run):
    first, second = run(f"{QUICK} seed=3,10")
    first["layer.hidden"].append(7)
    assert (first["seed"], second["seed"], second["layer.hidden"]) == (3, 10, [1, 4])


@pytest.mark.parametrize(
    ("later_jobs", "expected"), [("abc", 0), ("cba", 0), ("a", 1), ("xb", 1), ("xyzab", 0), ("", 2)]
)
def test_omitted_jobs_are_counted_at_any_position(tmp_path, later_jobs, expected):
    with open_store(tmp_path, writable=True) as store:
        earlier, later = store.add_run({}), store.add_run({})
        store.add_jobs(earlier, [(0, "a", 1), (1, "b", 2), (2, "c", None)])
        store.add_jobs(later, [(index, job, None) for index, job in enumerate(later_jobs)])
        assert store.count_omitted_jobs(earlier, later) == expected
