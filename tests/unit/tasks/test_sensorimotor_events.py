from collections import Counter

import pytest

import laminae
from laminae import Config, Metric, Result


class StopAfterThreeObjects(laminae.Callback[Config]):
    """Stops training after the third object."""

    def on_event(self, event):
        return event.name == "object" and event.metrics["learned_points"] == 30


class TouchCounter(laminae.Scorer[Config]):
    """Counts the valid touches and the distinct targets that a task observes."""

    metrics = (Metric("touch_count", "Touches"), Metric("target_count", "Targets"))

    def setup(self):
        self.touches_by_target = Counter()

    def observe(self, observation):
        self.touches_by_target.update(observation.targets[observation.valid].tolist())

    def score(self, task):
        counts = self.touches_by_target
        return Result({"touch_count": counts.total(), "target_count": len(counts)})


@pytest.mark.parametrize(
    ("task", "touch_count"),
    [("recognition", 3 * 70), ("convergence", 3 * 10), ("capacity", 1000), ("object_switch", 360)],
)
def test_scorers_observe_only_the_objects_learned_before_a_callback_stopped(run, task, touch_count):
    laminae.register("stop_after_three", StopAfterThreeObjects)
    laminae.register("touch_counter", TouchCounter)
    [row] = run(f"task={task} callbacks=[stop_after_three] scorers=[touch_counter]")
    assert (row["learned_objects"], row["target_count"], row["touch_count"]) == (3, 3, touch_count)
