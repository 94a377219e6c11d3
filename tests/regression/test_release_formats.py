"""Saved layers and result stores that release 0.1 wrote (format 1) behave as they did in it."""

import json
import shutil
from pathlib import Path

import pytest

import laminae

SAMPLES = Path(__file__).parents[1] / "data/release_0_1/format_1"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


@pytest.mark.parametrize("name", ["evidence", "minicolumns"])
def test_saved_columns_activate_the_same_cells(name):
    layer, expected = laminae.load(SAMPLES / f"{name}.npz"), EXPECTED[name]
    layer.reset()
    active_cells = [
        [column[0].tolist() for column in layer.infer(laminae.Sensing(*touch))[-1]["active"]]
        for touch in zip(expected["locations"], expected["features"], strict=True)
        for _ in range(2)
    ]
    assert active_cells == expected["active"]


def test_saved_rws_machine_gives_the_same_log_probabilities():
    machine, expected = laminae.load(SAMPLES / "rws.npz"), EXPECTED["rws"]
    actual = machine.log_probability(expected["patterns"]).values
    assert actual == pytest.approx(expected["log_probability"], rel=1e-5)


@pytest.mark.parametrize("name", ["run_columns", "run_helmholtz"])
def test_load_key_accepts_a_layer_that_a_run_saved(run, name):
    [row] = run(EXPECTED[name]["command"], f"load={SAMPLES / name}.npz")
    expected = EXPECTED[name]["metrics"]
    assert row["status"] == "ok", row["error"]
    assert {metric: row[metric] for metric in expected} == pytest.approx(expected)


def test_store_with_failed_jobs_opens_and_reports(cli):
    shutil.copytree(SAMPLES / "failed_job", "old")
    results = laminae.Results("old")
    assert list(results) == EXPECTED["failed_job"]
    assert not results.ok
    failed_index = [row["status"] for row in results].index("failed")
    assert "Traceback" in results.traceback(failed_index)
    assert cli("report old").returncode == 0
    assert "test_nll" in Path("old/report.html").read_text("utf-8")
