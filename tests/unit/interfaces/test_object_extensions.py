"""Array features, classes, test objects, displacements and the encoder's hooks."""

import copy
import pickle

import numpy as np
import pytest

import laminae
from laminae import Activity, Config, ContractError, Episode, Object, Sensing, Touch, UserError

COORDINATES = np.array([[0.0, 0.0], [20.0, 0.0], [20.0, 40.0], [-5.0, 3.0]])
SHAPE = Object("shape", range(4), [5, 6, 7, 8], coordinates=COORDINATES)
PATCHES = Object("patches", range(4), np.arange(24).reshape(4, 2, 3))


class RecordingEncoder(laminae.Encoder[Config]):
    """Records its calls, and encodes each location as 20 bits."""

    requires = ("feature_labels", "displacements")
    width, code_size = 80, 20

    def setup(self):
        self.calls, self.touches = [], []

    def pretrain(self, touches):
        self.calls.append(f"pretrain {len(touches.locations)}")

    def next_object(self):
        self.calls.append("object")

    def next_touch(self):
        self.calls.append("touch")

    def encode_batch(self, touch, feedback):
        self.calls.append("step")
        self.touches.append(touch)
        return Activity.of([range(20 * i, 20 * i + 20) for i in touch.locations], self.width)


class ArrayEncoder(RecordingEncoder):
    """Requires array features."""

    requires = ("feature_arrays",)


class CyclicPlacement(laminae.Placement[Config]):
    """Visits the points in order, in a closed loop."""

    def choose_points(self, state):
        self.sensed_features = state.sensed_features
        return (state.touch + np.arange(state.sensors)) % len(state.locations)


class Cups(laminae.ObjectWorld[Config]):
    """Two cups of one class, and a pen without a class."""

    test_objects = ()

    def objects(self):
        cups = [Object(f"cup {i}", [0], [i], class_name="cup") for i in range(2)]
        return [*cups, Object("pen", [0], [2])]

    def create_test_objects(self, kind):
        return self.test_objects


@pytest.fixture(autouse=True)
def _register_components():
    laminae.register("recording", RecordingEncoder)
    laminae.register("array", ArrayEncoder)


def run_touches(touched, placement, *, batch_size=64, **options):
    layer = laminae.build("layer/columns", encoder="recording", columns=2)
    layer.learn_objects([touched], 1)
    episodes = [Episode(touched, 50, 0)] * 3
    sensings = [[], [], []]
    for output in laminae.run_episodes(
        layer,
        placement,
        episodes,
        learned_objects=[touched],
        steps=1,
        batch_size=batch_size,
        **options,
    ):
        for row, episode in enumerate(output.episodes):
            sensing = output.sensing
            sensings[episode].append((sensing.locations[:, row], sensing.displacements[:, row]))
    return [np.array([[touch[i] for touch in item] for item in sensings]) for i in range(2)]


@pytest.mark.parametrize("shared_sensor", [False, True])
@pytest.mark.parametrize("is_closed_loop", [False, True])
def test_displacement_is_difference_of_coordinates(is_closed_loop, shared_sensor):
    placement = CyclicPlacement() if is_closed_loop else laminae.build("placement/random")
    locations, displacements = run_touches(SHAPE, placement, shared_sensor=shared_sensor)
    assert np.isnan(displacements[:, 0]).all()
    np.testing.assert_array_equal(displacements[:, 1:], np.diff(COORDINATES[locations], axis=1))


def test_displacement_noise_has_given_deviation_at_any_batch_size():
    placement = laminae.build("placement/random")
    locations, noisy = run_touches(SHAPE, placement, displacement_noise=2.0)
    noise = noisy[:, 1:] - np.diff(COORDINATES[locations], axis=1)
    assert noise.std() == pytest.approx(2, rel=0.1)
    assert not np.allclose(noise[0], noise[1])
    _, alone = run_touches(SHAPE, placement, displacement_noise=2.0, batch_size=1)
    np.testing.assert_array_equal(alone, noisy)
    with pytest.raises(UserError, match="displacement_noise=-1"):
        run_touches(SHAPE, placement, displacement_noise=-1)


def test_encoder_hooks_are_called_in_order():
    layer = laminae.build("layer/columns", encoder="recording")
    encoder, pair = layer.columns[0].encoder, SHAPE.select_points([2, 1], "pair")
    layer.learn_objects([pair], 2)
    layer.learn_objects([pair], 2)
    layer.infer(Sensing([[0]], [[5]], [[[np.nan, np.nan]]]), 2)
    touch = ["touch", "step", "step"]
    assert encoder.calls == ["pretrain 2", *["object", *touch, *touch] * 2, *touch]
    assert np.isnan(encoder.touches[0].displacements).all()
    assert encoder.touches[2].displacements.tolist() == [[0, -40]]


def test_representation_supplies_displacements():
    layer = laminae.build("layer/columns", encoder="recording")
    layer.compute_representation([SHAPE])
    assert layer.columns[0].encoder.touches[-1].displacements.tolist() == [[-25, -37]]


def test_array_features_reach_encoder_and_placement():
    layer = laminae.build("layer/columns", encoder="array", feature_shape=(2, 3))
    layer.learn_objects([PATCHES], 1)
    placement = CyclicPlacement()
    list(
        laminae.run_episodes(layer, placement, [Episode(PATCHES, 4, 0)], learned_objects=[PATCHES])
    )
    np.testing.assert_array_equal(
        layer.columns[0].encoder.touches[-1].features, PATCHES.features[3:]
    )
    np.testing.assert_array_equal(placement.sensed_features[:, 0], PATCHES.features[:3])


@pytest.mark.parametrize(
    ("encoder", "item", "message"),
    [
        ("random", PATCHES, "encoder/random requires integer labels.*world/mine"),
        ("array", SHAPE, "encoder/array requires arrays.*world/mine"),
        ("array", PATCHES, r"world/mine has features of shape \(2, 3\)"),
        ("recording", Object("a", [0], [0]), "requires displacements.*world/mine"),
    ],
)
def test_unmet_requirement_is_refused(encoder, item, message):
    layer = laminae.build("layer/columns", encoder=encoder)
    with pytest.raises(UserError, match=message):
        layer.check_objects([item], "world/mine")
    with pytest.raises(UserError, match=f"encoder/{encoder}"):
        layer.infer(Sensing(item.locations[None, :1], item.features[None, :1]))


def test_objects_of_one_class_share_a_code_after_loading(tmp_path):
    cup, other_cup, pen = Cups().get_objects()
    layer = laminae.build("layer/columns")
    layer.learn_objects([pen, cup, pen], 1)
    laminae.save(layer, tmp_path / "layer.npz")
    layer = laminae.load(tmp_path / "layer.npz")
    layer.learn_objects([other_cup], 1)
    codes = [tuple(code) for code in layer.codes()[0]]
    assert [codes.index(code) for code in codes] == [0, 1, 2, 1]


def test_test_objects_are_validated_and_have_targets():
    world = Cups()
    assert world.get_test_objects("novel") == ()
    world.test_objects = [Object("a", [0], [9], class_name=name) for name in ("pen", "cup")]
    assert world.find_targets(world.get_test_objects("noisy")).tolist() == [2, 0]
    with pytest.raises(ContractError, match="novel object 'a'"):
        world.get_test_objects("novel")
    world.test_objects = [PATCHES]
    with pytest.raises(ContractError, match="feature_shape"):
        world.get_test_objects("novel")
    with pytest.raises(UserError, match="kind='new'"):
        world.get_test_objects("new")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_touch_and_sensing_unpack_to_two_fields_and_copy_displacements(duplicate):
    for value in (Touch.of([1], [2], [[3.0]]), Sensing([[1]], [[2]], [[[3.0]]])):
        locations, features = value
        assert (locations.item(), features.item()) == (1, 2)
        assert duplicate(value).displacements.item() == 3
    assert not duplicate(SHAPE).coordinates.flags.writeable


@pytest.mark.parametrize(
    "arguments",
    [
        {"features": [[np.nan]]},
        {"features": [[1e300]]},
        {"features": [["a"]]},
        {"features": [[]]},
        {"features": np.ma.masked_all((1, 2))},
        {"features": [0], "coordinates": [1.0]},
        {"features": [0], "coordinates": [[1.0], [2.0]]},
        {"features": [0], "coordinates": [[np.nan]]},
    ],
)
def test_object_refuses_invalid_arrays(arguments):
    with pytest.raises(UserError, match=list(arguments)[-1]):
        Object("a", [0], **arguments)
