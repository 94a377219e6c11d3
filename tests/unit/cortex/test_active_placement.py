"""The active placement against brute-force oracles, and the information that it can use."""

import itertools
from collections import Counter

import numpy as np
import pytest

import laminae
from laminae import Activity, Episode, Object, PlacementBatch
from laminae_plugins.cortex.active_placement import ActivePlacement
from laminae_plugins.tasks.ideal_observer import IdealObserver


def create_objects(features):
    return [Object(f"object {i}", np.arange(len(row)), row) for i, row in enumerate(features)]


def train_placement(objects, classes=None, component="placement/active", **fields):
    """Return a placement for which cell `c` is the code of class `c`."""
    placement = laminae.build(component, **fields)
    classes = range(len(objects)) if classes is None else classes
    placement.learn_objects(objects, [Activity.of([[c] for c in classes], 64)])
    return placement


def choose_points(placement, point_count, active, touched=(), sensors=1):
    history = np.array(touched, np.int64).reshape(1, len(touched), sensors)
    signals = {"active": [Activity.of([active], 64)]}
    locations = np.arange(point_count)[None]
    placement.reset()
    batch = PlacementBatch(locations, sensors, history, history, 0 * history, signals, [{}])
    return placement.select_points(batch)[0].tolist()


@pytest.mark.parametrize("max_candidates", [8, 128])
@pytest.mark.parametrize("seed", range(5))
def test_chosen_location_minimizes_the_sum_of_squared_group_sizes(seed, max_candidates):
    rng = np.random.default_rng(seed)
    features, candidates = rng.integers(3, size=(20, 12)), rng.choice(20, 8, replace=False)
    placement = train_placement(create_objects(features), max_candidates=max_candidates)
    costs = [sum(n**2 for n in Counter(column).values()) for column in features[candidates].T]
    [point] = choose_points(placement, 12, candidates)
    assert costs[point] == min(costs)


def test_location_that_few_objects_have_is_preferred():
    objects = [Object("rare", [0, 1], [0, 0]), *(Object(str(i), [0], [i % 3]) for i in range(9))]
    assert choose_points(train_placement(objects), 2, []) == [1]


def test_second_sensor_separates_the_pairs_that_the_first_does_not():
    objects = create_objects([[0, 0, 0], [0, 0, 1], [1, 1, 0], [2, 2, 0]])
    assert choose_points(train_placement(objects), 3, range(4), sensors=2) in ([0, 2], [1, 2])


@pytest.mark.parametrize(("revisit_weight", "expected"), [(0.5, 0), (0, 1)])
def test_revisit_weight_controls_repeating_the_only_informative_point(revisit_weight, expected):
    placement = train_placement(create_objects([[0, 0], [1, 0]]), revisit_weight=revisit_weight)
    assert choose_points(placement, 2, [0, 1], touched=[0]) == [expected]


def test_separation_matches_its_definition_for_classes_with_missing_and_repeated_locations():
    rng, classes = np.random.default_rng(0), [0, 1, 0, 2, 1, 2]
    objects = [Object(str(i), rng.integers(5, size=3), rng.integers(3, size=3)) for i in range(6)]
    actual = train_placement(objects, classes).compute_separation(np.arange(3), np.arange(6))

    def get_vectors(class_index, location):
        points = [
            p for o, c in zip(objects, classes, strict=True) if c == class_index for p in o.points
        ]
        return [np.eye(3)[f] for other, f in points if other == location]

    for location, a, b in np.ndindex(actual.shape):
        xs, ys = get_vectors(a, location), get_vectors(b, location)
        if not xs or not ys:
            assert actual[location, a, b] == 1
            continue
        total = np.mean([np.sum((x - y) ** 2) for x, y in itertools.product(xs, ys)])
        between = np.sum((np.mean(xs, axis=0) - np.mean(ys, axis=0)) ** 2)
        assert actual[location, a, b] == pytest.approx(between / total if total else 0, abs=1e-9)


@pytest.mark.parametrize("value", [1, 2])
def test_overridden_separation_is_used_and_validated(value):
    class LastLocation(ActivePlacement):
        def compute_separation(self, classes, locations):
            separation = np.zeros((len(locations), len(classes), len(classes)))
            separation[-1] = value
            return separation

    placement = train_placement(create_objects([[0, 0], [1, 0]]), component=LastLocation)
    if value == 1:
        assert choose_points(placement, 2, [0, 1]) == [1]
    else:
        with pytest.raises(laminae.ContractError, match="from 0 to 1"):
            choose_points(placement, 2, [0, 1])


def test_policy_cannot_see_the_touched_object_or_its_untouched_features():
    objects = laminae.build("world/object_families", families=2, variants=6, locations=20).objects()
    layer = laminae.build("layer/columns", selector="evidence")
    layer.learn_objects(objects, 3)

    def get_touched_locations(item, target):
        placement, episodes = laminae.build("placement/active"), [Episode(item, 5, target)]
        outputs = laminae.run_episodes(layer, placement, episodes, learned_objects=objects)
        return [output.sensing.locations.item() for output in outputs]

    paths = [get_touched_locations(item, i) for i, item in enumerate(objects)]
    assert len({path[0] for path in paths}) == 1
    assert len(set(map(tuple, paths))) > 1
    for index, (item, path) in enumerate(zip(objects, paths, strict=True)):
        # This object differs in its name, its target, and every feature that was not sensed.
        features = np.where(np.isin(item.locations, path[:-1]), item.features, 99)
        other = Object("other", item.locations, features)
        assert get_touched_locations(other, (index + 1) % len(objects)) == path


def test_ideal_observer_with_active_placement_performs_a_binary_search():
    bits = [[*bits, 0, 0, 0, 0, 0] for bits in itertools.product((0, 1), repeat=4)]
    objects = create_objects(bits)
    for sensor_count, touch_count in ((1, 4), (2, 2), (4, 1)):
        observer, placement = IdealObserver(sensor_count, objects), laminae.build(ActivePlacement)
        episodes = [Episode(item, touch_count, i) for i, item in enumerate(objects)]
        *_, last = laminae.run_episodes(observer, placement, episodes, learned_objects=objects)
        assert [cells.tolist() for cells in last.active[0]] == last.targets[:, None].tolist()


def test_array_features_are_separated_by_their_class_means():
    # Location 0 varies most, but within each class. Location 2 is exact, but nearly constant.
    rng, classes = np.random.default_rng(0), np.arange(200) % 2
    features = rng.normal(size=(200, 3, 2, 2)) * np.array([3, 1, 0])[:, None, None]
    features[:, 1] += 2 * classes[:, None, None]
    features[:, 2] += 0.01 * classes[:, None, None]
    placement = train_placement(create_objects(features), classes)
    separation = placement.compute_separation(np.arange(2), np.arange(3))[:, 0, 1]
    assert separation == pytest.approx([0, 1, 0], abs=0.1)
    assert choose_points(placement, 3, [0, 1]) == [1]
