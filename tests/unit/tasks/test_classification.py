import numpy as np
import pytest

import laminae
from laminae import Choice, Config, Object, UserError
from laminae_plugins.tasks.touch_images import TouchTrace, create_touch_images

SMALL = {
    "world": {"examples_per_class": 4, "test_share": 0.02, "valid_share": 0.01, "grid_size": 3},
    "encoder": {"name": "random_projection", "units": 30},
    "pooler": "multi_segment",
    "selector": "leaky_integrator",
    "fault_levels": [0, 1],
}


class FirstCode(laminae.Selector[Config]):
    """Always activates the first code that it learned."""

    code = None

    def begin(self, code):
        super().begin(code)
        self.code = code if self.code is None else self.code

    def choose(self, step):
        return Choice(self.code[0])


class AllCells(laminae.Selector[Config]):
    """Always activates every cell."""

    def choose(self, step):
        return Choice(np.arange(self.cell_count))


def run_task(**settings):
    task = laminae.build("task/classification", **SMALL | settings)
    task.run_training()
    return task, task.run_evaluation()


def test_exhibits_agree_with_accuracy():
    task, result = run_task()
    touches, faults, confusion, images = result.exhibits
    accuracy = result.metrics["accuracy"]
    assert accuracy > 0.7
    assert result.metrics["valid_accuracy"] > 0.6
    assert touches.lines[0].y[0] < touches.lines[0].y[-1] == accuracy
    assert faults.lines[0].y == [pytest.approx(accuracy, abs=0.1), 0]
    counts = np.array([row[1:] for row in confusion.rows])
    assert counts.sum(axis=1).tolist() == [4] * 10
    assert counts.trace() == round(40 * accuracy)
    assert [len(strip) for strip in images.strips.values()] == [9] * 4
    assert task.run_evaluation().metrics == result.metrics  # the job's own fault is restored


def test_batch_size_does_not_change_metrics():
    assert run_task(batch_size=7)[1].metrics == run_task()[1].metrics


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"selector": "first_code"}, 0.1),
        ({"selector": "all_cells"}, 0),
        ({"fault": {"name": "false_negative", "probability": 1}}, 0),
    ],
)
def test_constant_or_silent_layer_does_not_beat_baseline(settings, expected):
    laminae.register("first_code", FirstCode)
    laminae.register("all_cells", AllCells)
    metrics = run_task(fault_levels=[], **settings)[1].metrics
    assert metrics["accuracy"] == metrics["balanced_accuracy"] == pytest.approx(expected)
    assert metrics["baseline_accuracy"] == 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "random"}, "encoder/random requires integer labels.*world/digits"),
        ({"world": "random_objects"}, "requires arrays.*world/random_objects"),
        ({"world": "random_objects", "encoder": "random"}, "held-out objects of 0 class"),
    ],
)
def test_unsuitable_pairing_is_refused_in_setup(settings, message):
    with pytest.raises(UserError, match=message):
        laminae.build("task/classification", **SMALL | settings)


def test_touch_images_reveal_patches_in_order():
    item = Object("a", [5, 6], np.ones((2, 14, 14)), class_name="x", coordinates=[[0, 0], [0, 14]])
    trace = TouchTrace()
    trace.append(np.array([6]), np.array([0.5, 0.5]), -1)
    trace.append(np.array([5]), np.array([1, 0]), 0)
    [(label, tiles)] = create_touch_images([(item, trace)], ["x", "y"]).strips.items()
    assert label == "a, class x. Answers: none → x"
    assert tiles[:, 7, [7, 21]].tolist() == [[0.2, 1], [1, 1]]
    assert (tiles[:, 16:, [7, 21]] == 1).sum(axis=1).tolist() == [[6, 6], [12, 0]]
