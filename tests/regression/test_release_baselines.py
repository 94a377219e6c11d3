"""The baseline components give the results of release 0.1 for each seed."""

import json
from pathlib import Path

import pytest

BASELINES = json.loads((Path(__file__).parents[1] / "data/release_0_1/baselines.json").read_text())


@pytest.mark.parametrize("command", BASELINES)
def test_metrics_match_release(run, command):
    results = run(command)
    assert results.ok, [row["error"] for row in results]
    # Floating-point sums may be reordered in the Helmholtz machine. Columns count cells exactly.
    is_helmholtz = results[0]["layer"] == "helmholtz"
    for row, expected in zip(results, BASELINES[command], strict=True):
        actual = {name: row.get(name) for name in expected}
        assert actual == (pytest.approx(expected) if is_helmholtz else expected)
