from pathlib import Path

import pytest

import laminae
from laminae import Activity, Choice, Config, Object, ObjectWorld, Selector, UserError

RELEASED_LAYER = Path(__file__).parents[2] / "data/release_0_1/format_1/evidence.npz"


def evaluate_novelty(**settings):
    task = laminae.build("task/novelty", learning_steps=3, **settings)
    task.train()
    return task.run_evaluation()


def register_world(objects):
    class ListedWorld(ObjectWorld[Config]):
        def objects(self):
            return objects

    laminae.register("listed", ListedWorld)
    return "listed"


@pytest.mark.parametrize(("is_silent", "expected"), [(True, (0, 0, 0)), (False, (0, 0.1, 1))])
def test_selector_that_ignores_its_input_gets_the_worst_headline(is_silent, expected):
    class ConstantSelector(Selector[Config]):
        def begin(self, code):
            super().begin(code)
            self.last_code = code[0]

        def choose(self, step):
            return Choice([] if is_silent else self.last_code)

    laminae.register("constant", ConstantSelector)
    metrics = evaluate_novelty(selector="constant", traversals=0, steps=1).metrics
    [headline] = [m.name for m in laminae.build("task/novelty").metrics if m.headline]
    names = headline, "success_rate", "false_recognition_rate"
    assert tuple(metrics[name] for name in names) == expected


def test_success_rate_equals_that_of_recognition():
    settings = {
        "selector": "fault_tolerant",
        "fault": {"name": "false_negative", "probability": 0.3},
    }
    task = laminae.build("task/recognition", learning_steps=3, **settings)
    task.train()
    expected = task.run_evaluation().metrics["success_rate"]
    assert 0 < expected < 1
    assert evaluate_novelty(**settings).metrics["success_rate"] == expected


def test_last_objects_are_held_out_and_indistinguishable_ones_are_not_tested():
    features = {"a": [0, 0, 0], "b": [1, 1, 1], "part of a": [0, 0], "c": [1, 2, 2]}
    world = register_world([Object(name, range(len(f)), f) for name, f in features.items()])
    result = evaluate_novelty(world=world, selector="evidence", held_out_fraction=0.5)
    assert result.metrics == {
        "open_set_score": 1,
        "false_recognition_rate": 0,
        "success_rate": 1,
        "novel_objects": 1,
        "learned_objects": 2,
    }
    assert result.exhibits[0].rows == [("c", "b", 2, 0)]


@pytest.mark.parametrize("object_count", [1, 5])
def test_world_without_a_distinguishable_novel_object_is_refused(object_count):
    with pytest.raises(UserError, match="no novel object"):
        laminae.build("task/novelty", world={"objects": object_count, "features": 1})


def test_layer_that_has_learned_the_held_out_objects_is_refused():
    objects = [Object(str(i), [0], [i]) for i in range(5)]
    task = laminae.build("task/novelty", world=register_world(objects))
    task.layer.learn_objects(objects, 1)
    with pytest.raises(UserError, match="learned 5 objects; expected at most the 4"):
        task.run_evaluation()


@pytest.mark.parametrize("task", ["novelty", "recognition", "convergence", "object_switch"])
def test_objects_that_share_a_class_are_refused(task):
    world = register_world([Object(str(i), [0], [i], class_name="cup") for i in range(2)])
    with pytest.raises(UserError, match="'0' and '1' share a class"):
        laminae.build(f"task/{task}", world=world)


def touch_object(layer, item):
    """Return the cells of column 0 after three traversals of `item` by all sensors."""
    layer.reset([0])
    for location, feature in item.points * 3:
        sensing = laminae.Sensing([[location]] * layer.sensors, [[feature]] * layer.sensors)
        active = layer.infer(sensing, 3)[-1]["active"][0]
    return active[0].tolist()


def test_loaded_layer_learns_a_rejected_object_like_a_layer_that_was_never_saved(tmp_path):
    world = laminae.build("world/random_objects")
    objects = [*world.get_objects(), world.get_test_objects("novel")[0]]
    original = laminae.build("layer/columns", columns=2, selector="evidence")
    original.learn_objects(objects[:-1], 3)
    laminae.save(original, tmp_path / "layer.npz")
    loaded = laminae.load(tmp_path / "layer.npz")
    assert touch_object(loaded, objects[-1]) == []
    for layer in (original, loaded):
        layer.learn(objects[-1], 3)
    assert loaded.codes() == original.codes()
    codes = loaded.codes()[0]
    assert Activity.of([touch_object(loaded, item) for item in objects], codes.width) == codes


def test_layer_of_format_1_learns_another_object():
    layer, item = laminae.load(RELEASED_LAYER), Object("new", range(5), range(100, 105))
    layer.learn(item)
    assert touch_object(layer, item) == layer.codes()[0][2].tolist()


def test_evidence_rejects_novel_objects_with_touches_longer_than_max_touch_steps():
    task = laminae.build("task/novelty", selector="evidence", steps=11, traversals=2)
    task.run_training()
    assert task.run_evaluation().metrics["false_recognition_rate"] < 0.1
