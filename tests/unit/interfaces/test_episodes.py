import dataclasses

import numpy as np
import pytest

import laminae
from laminae import (
    Config,
    ContractError,
    Episode,
    Object,
    Placement,
    UserError,
    run_episodes,
)

# Object `i` has the feature `100 * i + location`, so a feature identifies its object.
OBJECTS = [
    Object(str(i), locations, 100 * i + locations)
    for i in range(12)
    for locations in [np.random.default_rng(i).permutation(6)]
]


class RecordingPlacement(Placement[Config]):
    """Chooses points at random, offset by the layer's output, and stores every state."""

    def setup(self):
        self.states = []

    def learn_objects(self, objects, codes):
        self.objects, self.codes = objects, codes

    def choose_points(self, state):
        state.memory["call_count"] = state.memory.get("call_count", 0) + 1
        assert state.memory["call_count"] == state.touch + 1
        self.states.append(state)
        offset = int(state.active[0].sum())
        return (state.rng.permutation(state.sensors + 2)[: state.sensors] + offset) % len(
            state.locations
        )


@pytest.fixture(scope="module")
def layer():
    fault = {"name": "false_negative", "probability": 0.1}
    layer = laminae.build("layer/columns", columns=2, fault=fault)
    layer.learn_objects(OBJECTS)
    return layer


def run_all(layer, placement, episodes, **options):
    return list(run_episodes(layer, placement, episodes, learned_objects=OBJECTS, **options))


def index_by_episode_and_touch(outputs):
    return {
        (int(episode), output.touch): (
            int(output.targets[row]),
            output.sensing.features[:, row].tolist(),
            output.active[0][row].tolist(),
        )
        for output in outputs
        for row, episode in enumerate(output.episodes)
        if output.valid[row]
    }


def test_open_loop_episode_follows_the_plan_of_its_seed_labels(layer):
    placement = laminae.build("placement/greedy")
    outputs = run_all(layer, placement, [Episode(OBJECTS[3], 5, 3, seed_labels=("test", 7))])
    expected = OBJECTS[3].features[placement.plan(6, 2, 5, "test", 7)]
    assert np.array_equal([output.sensing.features[:, 0] for output in outputs], expected)


@pytest.mark.parametrize("is_closed_loop", [False, True])
def test_outputs_follow_the_episodes_and_do_not_depend_on_batch_size(layer, is_closed_loop):
    placement = RecordingPlacement() if is_closed_loop else laminae.build("placement/random")
    episodes = [
        Episode(OBJECTS[i], 2 + i % 2, i, followed_by=Episode(OBJECTS[i + 1], 2, i + 1))
        for i in range(7)
    ]
    expected, *others = (
        index_by_episode_and_touch(run_all(layer, placement, episodes, batch_size=size))
        for size in (1, np.int64(3), 64)
    )
    assert others == [expected, expected]
    assert sorted(expected) == [(i, touch) for i in range(7) for touch in range(4 + i % 2)]
    for (i, touch), (target, features, _) in expected.items():
        assert target == features[0] // 100 == (i if touch < 2 + i % 2 else i + 1)


def test_state_has_the_history_and_the_last_output(layer):
    placement = RecordingPlacement()
    outputs = run_all(layer, placement, [Episode(OBJECTS[4], 3, 4)])
    first, _, last = placement.states
    assert (placement.objects, placement.codes) == (tuple(OBJECTS), tuple(layer.codes()))
    assert (first.sensed_features.shape, len(first.active[1])) == ((0, 2), 0)
    assert last.sensed_features.tolist() == [o.sensing.features[:, 0].tolist() for o in outputs[:2]]
    assert np.array_equal(last.touched_locations, last.sensed_features - 400)
    assert np.array_equal(last.touched_locations, last.locations[last.touched_points])
    assert np.array_equal(last.signals["supported"][1], outputs[1].steps[-1]["supported"][1][0])
    with pytest.raises(ValueError, match="read-only"):
        last.sensed_features[0] = 0


def test_placement_input_before_the_first_touch_is_equal_for_every_object(layer):
    def get_visible_values(target):
        placement = RecordingPlacement()
        run_all(layer, placement, [Episode(OBJECTS[target], 1, target, seed_labels=(target,))])
        [state] = placement.states
        return state.locations.tolist(), placement.episodes, placement.seed, state.rng.random()

    assert get_visible_values(2) == get_visible_values(9)


def test_batch_position_and_episode_number_do_not_identify_the_object(layer):
    placement = RecordingPlacement()
    [output] = run_all(layer, placement, [Episode(item, 1, i) for i, item in enumerate(OBJECTS)])
    numbers = np.array(placement.episodes)
    for guesses in (np.arange(12), numbers % 12, numbers.argsort().argsort()):
        assert np.count_nonzero(guesses == output.targets) <= 4


def test_untouched_features_are_not_reachable_from_the_state(layer):
    placement = RecordingPlacement()
    outputs = run_all(layer, placement, [Episode(OBJECTS[5], 2, 5)])
    touched = {feature for output in outputs for feature in output.sensing.features.flat}
    for field in dataclasses.fields(placement.states[-1]):
        array = getattr(placement.states[-1], field.name)
        while isinstance(array, np.ndarray):
            assert set(array[array >= 500]) <= touched
            array = array.base


def test_batch_form_with_a_shared_sensor(layer):
    class SequentialPlacement(Placement[Config]):
        def choose_points_batch(self, batch):
            return np.full((len(batch), batch.sensors), batch.touch)

    episodes = [Episode(OBJECTS[i], 3, i) for i in range(2)]
    outputs = run_all(layer, SequentialPlacement(), episodes, shared_sensor=True)
    assert [output.sensing.locations.tolist() for output in outputs] == [
        [[touch] * 2] * 2 for touch in range(3)
    ]


@pytest.mark.parametrize(
    "points",
    [
        [0],
        [0, 6],
        [-1, 0],
        [0.0, 1.0],
        [True, False],
        None,
        [[0], [1, 2]],
        np.ma.masked_array([0, 1], [True, False]),
    ],
    ids=str,
)
@pytest.mark.parametrize("method", ["choose_points", "choose_points_batch", "place"])
def test_invalid_placement_output_is_a_contract_error(layer, method, points):
    output = points if method == "choose_points" else [points]
    if np.ma.is_masked(points) and method != "choose_points":
        output = points[None]
    placement = type("InvalidPlacement", (Placement,), {method: lambda *arguments: output})()
    with pytest.raises(ContractError, match=f"{method} returns integers below 6"):
        run_all(layer, placement, [Episode(OBJECTS[0], 1, 0)])


def test_invalid_layer_output_is_a_contract_error(layer, monkeypatch):
    monkeypatch.setattr(type(layer), "infer", lambda self, sensing, steps: [{}] * steps)
    with pytest.raises(ContractError, match="infer returns a list of 3 mappings"):
        run_all(layer, RecordingPlacement(), [Episode(OBJECTS[0], 1, 0)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size=0"),
        ({"steps": 1.5}, "steps=1.5"),
        ({"learned_objects": OBJECTS[:3]}, "learned_objects has 3 objects; expected 12"),
        ({"episodes": OBJECTS}, r"episodes\[0\] has type Object"),
        ({"episodes": [Episode(OBJECTS[0], 1, 12)]}, "target=12"),
        ({"episodes": [Episode(Object("dot", [0], [0]), 1, -1)]}, "2 sensors on the 1 points"),
    ],
)
def test_run_episodes_refuses_invalid_arguments_before_iteration(layer, arguments, message):
    defaults = {"episodes": [], "learned_objects": OBJECTS}
    with pytest.raises(UserError, match=message):
        run_episodes(layer, RecordingPlacement(), **defaults | arguments)


def test_episode_and_plan_refuse_invalid_counts():
    with pytest.raises(UserError, match="touch_count=0"):
        Episode(OBJECTS[0], 0, 0)
    with pytest.raises(UserError, match=r"points=2\.5"):
        laminae.build("placement/greedy").plan(2.5, 1, 1)


@pytest.mark.parametrize("name", ["greedy", "random"])
def test_place_refuses_more_sensors_than_points(name):
    with pytest.raises(laminae.UserError, match="sensors=5 on points=3"):
        laminae.build(f"placement/{name}").place(3, 5, 2, np.random.default_rng(0))
