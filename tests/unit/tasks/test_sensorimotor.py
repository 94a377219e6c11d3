import numpy as np
import pytest

import laminae
from laminae import Activity, Choice, Config, Placement, Selector, SensorimotorLayer, UserError

HEADLINES = {
    "recognition": "success_rate",
    "convergence": "touches_to_recognise",
    "capacity": "accuracy",
    "object_switch": "touches_to_switch",
}
SHORT_SCHEDULES = {
    "recognition": {"traversals": 1},
    "convergence": {},
    "capacity": {"tests": 40},
    "object_switch": {"traversals": 1, "switch_traversals": 2},
}
# With 4 objects of 5 points and one column, the headline of a layer that recognizes nothing.
WORST_HEADLINES = {"recognition": 0, "convergence": 11, "capacity": 0, "object_switch": 10}
WORLD = {"objects": 4, "locations": 5, "features": 1000}
CELL_COUNT = 400


def evaluate_task(name, world=WORLD, **settings):
    task = laminae.build(f"task/{name}", world=world, **SHORT_SCHEDULES[name] | settings)
    task.train()
    return task.run_evaluation().metrics


OUTPUTS = {
    "constant": lambda rng: range(40),
    "all_cells": lambda rng: range(CELL_COUNT),
    "random": lambda rng: rng.choice(CELL_COUNT, 40, replace=False),
    "silent": lambda rng: [],
}
CODES = {"distinct": None, "identical": range(40), "empty": [], "all_cells": range(CELL_COUNT)}


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("task", HEADLINES)
def test_selector_that_ignores_its_input_gets_the_worst_headline(task, output, code):
    class DegenerateSelector(Selector):
        def begin(self, proposed):
            cells = CODES[code]
            super().begin(proposed if cells is None else Activity.of([cells], CELL_COUNT))

        def choose(self, step):
            return Choice(OUTPUTS[output](step.rng))

    laminae.register("degenerate", DegenerateSelector)
    layer = {"cell_count": CELL_COUNT}
    metrics = evaluate_task(task, selector="degenerate", layer=layer, steps=1, learning_steps=3)
    assert metrics[HEADLINES[task]] == WORST_HEADLINES[task]
    assert metrics.get("right_object", 0) == 0


def register_scripted_layer(get_object, widths=(160,)):
    """Register a layer that activates the code of object `get_object(touch, true_object)`."""

    class ScriptedLayer(SensorimotorLayer[Config]):
        learned = ()
        sensors, code_size = len(widths), 40

        def setup(self):
            self.object_by_point, self.object_count = {}, 0

        def forget(self):
            self.touch = -1

        def learn(self, thing, steps):
            self.object_by_point |= dict.fromkeys(thing.points, self.object_count)
            self.object_count += 1

        def create_activity(self, objects):
            return [
                Activity.of(
                    [[] if i is None else width - 1 - np.arange(40) - 40 * i for i in objects],
                    width,
                )
                for width in widths
            ]

        def codes(self):
            return self.create_activity(range(self.object_count))

        def infer(self, sensing, steps=1):
            self.touch += 1
            points = zip(sensing.locations[0], sensing.features[0], strict=True)
            objects = [get_object(self.touch, self.object_by_point[point]) for point in points]
            return [{"active": self.create_activity(objects)}] * steps

    laminae.register("scripted", ScriptedLayer)


@pytest.mark.parametrize("task", HEADLINES)
def test_correct_layer_with_columns_of_different_widths_gets_the_best_headline(task):
    register_scripted_layer(lambda touch, target: target, widths=(1024, 4096))
    metrics = evaluate_task(task, layer="scripted")
    assert (metrics[HEADLINES[task]], metrics["learned_objects"]) == (1, 4)


def test_touches_to_recognise_is_the_first_touch_from_which_the_target_stays_active():
    register_scripted_layer(lambda touch, target: (target + 1) % 4 if touch in (0, 3) else target)
    metrics = evaluate_task("convergence", layer="scripted")
    assert (metrics["touches_to_recognise"], metrics["touches"]) == (5, 1)
    headline = next(m for m in laminae.build("task/convergence").metrics if m.headline)
    assert headline.name == "touches_to_recognise"


@pytest.mark.parametrize(
    ("get_object", "expected"),
    [
        pytest.param(lambda touch, target: 0, (10, 1), id="constant object"),
        pytest.param(lambda touch, target: None if touch < 5 else target, (10, 1), id="no old"),
        pytest.param(lambda touch, target: None if touch in (5, 6) else target, (3, 0), id="delay"),
    ],
)
def test_switch_requires_the_old_object_and_then_the_new_one(get_object, expected):
    register_scripted_layer(get_object)
    metrics = evaluate_task("object_switch", layer="scripted")
    assert (metrics["touches_to_switch"], metrics["never_switched"]) == expected


@pytest.mark.parametrize("is_random", [False, True])
def test_guessing_among_the_learned_objects_is_not_a_switch(is_random):
    rng = np.random.default_rng(0)
    register_scripted_layer(lambda touch, target: rng.integers(4) if is_random else touch % 4)
    assert evaluate_task("object_switch", layer="scripted")["touches_to_switch"] == 10


@pytest.mark.parametrize("task", HEADLINES)
def test_closed_loop_placement_results_do_not_depend_on_batch_size(task):
    class FeedbackPlacement(Placement[Config]):
        def choose_points(self, state):
            start = state.rng.integers(5) + int(state.active[0].sum())
            return (start + np.arange(state.sensors)) % len(state.locations)

    laminae.register("feedback", FeedbackPlacement)
    settings = {
        "world": WORLD | {"features": 2},
        "layer": {"columns": 2},
        "fault": {"name": "false_negative", "probability": 0.1},
    }
    expected = evaluate_task(task, placement="feedback", batch_size=3, **settings)
    assert evaluate_task(task, placement="feedback", **settings) == expected


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("capacity", {"world": {"objects": 1}}, "requires at least 2"),
        ("capacity", {"confusion_overlap": 0}, "confusion_overlap=0"),
        ("convergence", {"max_active": 29}, "max_active=29 and min_active=30"),
        ("convergence", {"max_total": 19}, "max_total=19 and min_correct=20"),
        ("convergence", {"min_correct": 0, "max_total": 0}, "max_total=0"),
        ("recognition", {"min_correct": 41}, "min_correct=41"),
        ("object_switch", {"world": {"objects": 1}}, "requires at least 2"),
        ("object_switch", {"traversals": 0}, "traversals=0"),
        ("object_switch", {"switch_traversals": 1, "layer": {"columns": 10}}, "only one touch"),
    ],
)
def test_settings_with_a_predetermined_result_are_refused(task, settings, message):
    with pytest.raises(UserError, match=message):
        laminae.build(f"task/{task}", **settings)


@pytest.mark.parametrize("connect_at_equal", [False, True])
def test_learning_steps_are_refused_exactly_if_no_synapse_would_connect(connect_at_equal):
    fields = {"initial_permanence": 0.25, "increment": 0.125, "connect_at_equal": connect_at_equal}
    pooler = laminae.build("pooler/feedforward", input_width=20, cell_count=1, **fields)
    connecting_steps = []
    for steps in range(1, 6):
        pooler.learn([0], range(20))
        if len(pooler.infer(range(20))):
            connecting_steps.append(steps)
            laminae.build("task/recognition", learning_steps=steps, pooler=fields)
        else:
            with pytest.raises(UserError, match=rf"learning_steps={steps} .* pooler.increment"):
                laminae.build("task/recognition", learning_steps=steps, pooler=fields)
    assert connecting_steps == ([3, 4, 5] if connect_at_equal else [4, 5])


def test_learning_steps_of_a_selector_accumulate_over_the_points():
    settings = {"learning_steps": 1, "world": {"objects": 1, "locations": 10}}
    selector = {"initial_permanence": 0.1, "increment": 0.05}
    laminae.build("task/recognition", selector=selector, **settings)
    with pytest.raises(UserError, match=r"selector\.increment=0\.04"):
        laminae.build("task/recognition", selector=selector | {"increment": 0.04}, **settings)
