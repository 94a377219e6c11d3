import math

import numpy as np
import pytest

import laminae
from laminae import Activity, Config, Object, ObjectWorld, UserError
from laminae_plugins.cortex.encoders.grid_cells import GridCells
from laminae_plugins.tasks.location_baselines import run_bag_of_features, run_ideal_observer
from laminae_plugins.tasks.location_codes import LocationRecognition

WORLD = {"objects": 12, "features": 3}


def evaluate_task(name="path_integration", **settings):
    settings = {"encoder": "grid_cells", "world": WORLD, "touches": 8} | settings
    task = laminae.build(f"task/{name}", **settings)
    task.run_training()
    return task.run_evaluation()


def register_world(objects):
    class FixedObjects(ObjectWorld[Config]):
        def objects(self):
            return objects

    laminae.register("fixed_objects", FixedObjects)
    return "fixed_objects"


@pytest.mark.parametrize(
    ("touches", "expected_count", "expected_wrong"),
    [
        ([[0, 1]], 1, False),
        ([[0, 1, 2], [1]], 2, False),
        ([[], []], math.inf, False),
        ([[4, 5], [0, 1]], math.inf, True),  # another object's code
        ([[2, 3], [0, 1]], math.inf, True),  # another point of the right object
        ([[4], [0, 1]], 2, False),  # only part of another code
        ([[0], [0, 1]], 2, False),  # cell 0 is also in a code of the other object
        ([[0, 1], [4, 5]], 1, False),
    ],
)
def test_recognition_applies_the_criterion(touches, expected_count, expected_wrong):
    objects = [Object(name, [0, 1], [0, 0]) for name in "ab"]
    recognition = LocationRecognition(objects, Activity.of([[0, 1], [2, 3], [4, 5], [0, 6]], 7))
    zero, valid = np.array([0]), np.array([True])
    for touch, cells in enumerate(touches):
        recognition.update(Activity.of([cells], 7), touch, zero, zero, valid)
    assert recognition.touch_counts[0] == expected_count
    assert recognition.is_wrong[0] == expected_wrong


def test_baselines_match_brute_force():
    world = laminae.build("world/grid_objects", objects=30, locations=4, features=7, grid_size=3)
    objects, rng = world.get_objects(), np.random.default_rng(0)
    paths = [rng.integers(4, size=rng.integers(1, 7)) for _ in objects]
    maps = [dict(zip(map(tuple, o.coordinates), o.features, strict=True)) for o in objects]
    expected_ideal, expected_bag = [], []
    for item, path in zip(objects, paths, strict=True):
        ideal_counts, bag_counts = [], []
        for length in range(1, len(path) + 1):
            features = item.features[path[:length]].tolist()
            offsets = item.coordinates[path[:length]] - item.coordinates[path[0]]
            sensed = [[m.get(tuple(p)) for p in start + offsets] for m in maps for start in m]
            ideal_counts.append(sensed.count(features))
            bag_counts.append(sum(set(features) <= set(m.values()) for m in maps))
        for expected, counts in ((expected_ideal, ideal_counts), (expected_bag, bag_counts)):
            expected.append(counts.index(1) + 1 if 1 in counts else math.inf)
    assert run_bag_of_features(objects, paths).tolist() == expected_bag
    assert run_ideal_observer(objects, paths).tolist() == expected_ideal
    inexact = [
        Object(o.name, o.locations, o.features, coordinates=o.coordinates / 7 + rng.random(2))
        for o in objects
    ]
    assert run_ideal_observer(inexact, paths).tolist() == expected_ideal
    assert len(set(expected_ideal)) > 2 <= len(set(expected_bag))


def test_accuracy_is_the_curve_at_the_touch_limit():
    [curves] = evaluate_task().exhibits
    network = curves.lines[0].y
    assert network[0] == 0 < network[2] < network[-1] == 1
    assert evaluate_task(touches=3).metrics["accuracy"] == network[2]


def test_traversals_limit_an_episode():
    [curves] = evaluate_task(world={"objects": 2, "locations": 3}, touches=100).exhibits
    assert len(curves.lines[0].x) == 12


def test_metrics_do_not_depend_on_batch_size_or_steps():
    expected = evaluate_task(displacement_noise=0.5).metrics
    actual = evaluate_task(displacement_noise=0.5, batch_size=5, steps=2, learning_steps=2).metrics
    assert actual == expected


def test_displacement_noise_prevents_recognition():
    metrics = evaluate_task(displacement_noise=20).metrics
    assert (metrics["accuracy"], metrics["ideal_accuracy"]) == (0, 1)


def test_identical_objects_are_not_recognized():
    [first, second] = laminae.build("world/grid_objects", objects=2).get_objects()
    copy = Object("copy", first.locations, first.features, coordinates=first.coordinates + 5)
    shorter = second.select_points(range(6), "shorter")
    metrics = evaluate_task(world=register_world([first, copy, shorter]), touches=40).metrics
    assert metrics["accuracy"] == metrics["ideal_accuracy"] == 1 / 3


LOCATION_CELLS = {
    "silent": lambda codes, rng: [],
    "all_cells": lambda codes, rng: range(codes.width),
    "random": lambda codes, rng: rng.choice(codes.width, 10, replace=False),
    "constant": lambda codes, rng: codes[0],
}


@pytest.mark.parametrize("name", LOCATION_CELLS)
def test_uninformative_location_cells_recognize_at_most_one_object(name):
    class Uninformative(GridCells):
        def get_location_cells(self):
            codes = self.get_location_codes()
            rows = range(len(self.episodes))
            return Activity.of(
                [LOCATION_CELLS[name](codes, self.generator(i)) for i in rows], codes.width
            )

    laminae.register("uninformative", Uninformative)
    metrics = evaluate_task(encoder="uninformative").metrics
    assert metrics["accuracy"] <= (1 / 12 if name == "constant" else 0)
    assert metrics["touches_to_recognise"] > 8


def test_identical_location_codes_recognize_nothing():
    class IdenticalCodes(GridCells):
        def get_location_codes(self):
            return Activity.of([[0]] * self.anchors.count, 16000)

    laminae.register("identical_codes", IdenticalCodes)
    assert evaluate_task(encoder="identical_codes").metrics["accuracy"] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"world": "random_objects"}, "encoder/grid_cells requires .* world/random_objects lacks"),
        ({"encoder": "minicolumns"}, "Use encoder=grid_cells"),
    ],
)
def test_task_refuses_unsuitable_components(settings, message):
    with pytest.raises(UserError, match=message):
        laminae.build("task/path_integration", **{"encoder": "grid_cells"} | settings)


def test_task_refuses_points_that_differ_only_in_coordinates():
    world = register_world([Object("a", [0, 0], [1, 1], coordinates=[[0, 0], [0, 20]])])
    with pytest.raises(UserError, match="'a' has points with the same location and feature"):
        evaluate_task(world=world)


def test_capacity_lies_between_the_last_pass_and_the_next_count():
    settings = {"encoder.cells_per_axis": 10, "world": {"objects": 40, "features": 10}}
    result = evaluate_task("location_capacity", **settings)
    capacity, counts = result.metrics["capacity"], result.exhibits[0].lines[0].x
    accuracies = []
    for count in (counts[counts <= capacity][-1], counts[counts > capacity][0]):
        settings["world"] = {"objects": int(count), "features": 10}
        accuracies.append(evaluate_task(**settings).metrics["accuracy"])
    assert accuracies[0] >= 0.9 > accuracies[1]


def test_capacity_search_continues_after_a_chance_failure_among_few_objects():
    settings = {"world": {"objects": 12}, "touches": 10, "displacement_noise": 0.5, "seed": 3}
    task = laminae.build("task/location_capacity", encoder="grid_cells", **settings)
    task.run_training()
    assert task.accuracies[:5].min() < 0.9
    assert task.object_counts.tolist() == list(range(1, 13))


def test_capacity_above_the_object_count_is_refused():
    with pytest.raises(UserError, match="capacity is at least the 3 learned objects"):
        evaluate_task("location_capacity", world={"objects": 3})


def test_columns_recognize_objects_through_the_pooler_and_selector():
    settings = {"world": "grid_objects", "world.objects": 10, "layer.columns": 3}
    task = laminae.build("task/recognition", encoder="grid_cells", traversals=2, **settings)
    task.run_training()
    assert task.run_evaluation().metrics["success_rate"] == 1


def test_capacity_jobs_with_other_placements_do_not_share_a_search():
    overrides = ["experiment=path_integration", "task=location_capacity", "task.touches=4"]
    overrides += ["encoder.cells_per_axis=8", "world.objects=30", "workers=0", "report=false"]
    swept = laminae.run(*overrides, "placement=traversal,greedy", "output=swept")
    [alone] = laminae.run(*overrides, "placement=greedy", "output=alone")
    capacities = {row["placement"]: row["capacity"] for row in swept}
    assert capacities["greedy"] == alone["capacity"] != capacities["traversal"]


def test_object_file_with_coordinates_gives_the_accuracy_of_its_objects(tmp_path):
    rows = [
        f"{item.name},{location},{feature},{x / 1000},{y / 1000 - 7}"
        for item in laminae.build("world/grid_objects", **WORLD).get_objects()
        for (location, feature), (x, y) in zip(item.points, item.coordinates, strict=True)
    ]
    path = tmp_path / "objects.csv"
    path.write_text("\n".join(["object,location,feature,x,y", *rows]))
    settings = {"world": "object_file", "world.path": path, "encoder.scale": 0.04}
    assert evaluate_task(**settings).metrics["accuracy"] == 1


def test_displacement_noise_is_refused_without_coordinates():
    with pytest.raises(UserError, match="requires objects with coordinates"):
        laminae.build("task/recognition", displacement_noise=0.5)
