"""The values that Lewis et al. 2019 published."""

import numpy as np
import pytest

import laminae

TOUCHES = np.array([2, 3, 4, 5, 10])
PUBLISHED_CURVES = {
    40: [0.093, 0.899, 0.994, 0.999, 1],
    30: [0, 0.236, 0.734, 0.944, 1],
    "ideal observer": [0.119, 0.912, 0.994, 0.998, 1],
    "bag of features": [0, 0, 0, 0, 0.154],
}


def evaluate_task(name, **settings):
    task = laminae.build(f"task/{name}", encoder="grid_cells", **settings)
    task.run_training()
    return task.run_evaluation()


@pytest.mark.parametrize("size", [40, 30])
def test_recognition_curves_match_the_paper(size):
    settings = {"encoder.cells_per_axis": size, "touches": 10}
    results = [evaluate_task("path_integration", seed=seed, **settings) for seed in range(5)]
    curves = np.mean([[line.y for line in result.exhibits[0].lines] for result in results], axis=0)
    expected = [PUBLISHED_CURVES[key] for key in (size, "ideal observer", "bag of features")]
    assert curves[:, TOUCHES - 1] == pytest.approx(np.array(expected), abs=0.06)


def test_capacity_matches_the_paper():
    settings = {"encoder.cells_per_axis": 6, "world.features": 100}
    capacity = evaluate_task("location_capacity", **settings).metrics["capacity"]
    assert capacity == pytest.approx(62, rel=0.15)
