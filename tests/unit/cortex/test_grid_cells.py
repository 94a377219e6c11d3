import itertools
import math

import numpy as np
import pytest

import laminae
from laminae import Activity, Object, Touch, UserError
from laminae_plugins.cortex.encoders.grid_modules import GridModules

BASIS = np.array([[1, 0.5], [0, math.sqrt(3) / 2]])
WRAP_AROUNDS = np.array(list(itertools.product((-1, 0, 1), repeat=2)))
START = [[math.nan, math.nan]]


class ReferenceModules:
    """The paper's equations, evaluated for every pair of a cell and a bump."""

    def __init__(self, module_count, size, scale=40):
        self.size, self.sigma = size, 0.18172 * 6 / size
        self.cell_phases = (np.array(list(np.ndindex(size, size))) + 0.5) / size
        self.threshold = self.compute_gaussian(2 / (size * math.sqrt(3)))
        self.transforms = []
        for module in range(module_count):
            first = math.radians((module + 0.5) * 60 / module_count)
            second = first + math.radians(60)
            axes = [[math.cos(first), math.cos(second)], [math.sin(first), math.sin(second)]]
            self.transforms.append(np.linalg.inv(scale * np.array(axes)))

    def compute_gaussian(self, distance):
        return np.exp(-np.square(distance) / (2 * self.sigma**2))

    def compute_excitations(self, phases):
        differences = self.cell_phases[:, None, None] - phases[:, None] % 1 + WRAP_AROUNDS
        distances = np.linalg.norm(differences @ BASIS.T, axis=-1).min(axis=-1)
        return 1 - np.prod(1 - self.compute_gaussian(distances), axis=1)

    def move_bumps(self, cells, displacement):
        """Return the excitation of every cell of every module."""
        modules, indices = np.divmod(np.array(sorted(cells), int), self.size**2)
        return np.concatenate(
            [
                self.compute_excitations(self.cell_phases[indices[modules == m]] + a @ displacement)
                for m, a in enumerate(self.transforms)
            ]
        )


def create_objects(**settings):
    return laminae.build("world/grid_objects", **settings).get_objects()


def train_encoder(objects, **settings):
    """Return the encoder, and the sensory cells that it learned for each point."""
    encoder, winners = laminae.build("encoder/grid_cells", **settings), []
    for item in objects:
        encoder.next_object()
        for touch in Touch.from_object(item):
            encoder.next_touch()
            winners.append(encoder.learn(touch).active[0])
    encoder.reset()
    return encoder, winners


def infer_path(encoder, touched_object):
    """Return the sensory and location cells after each point of `touched_object`."""
    encoder.reset()
    outputs = []
    for touch in Touch.from_object(touched_object):
        encoder.next_touch()
        outputs.append((set(encoder.infer(touch)[0]), set(encoder.get_location_cells()[0])))
    return outputs


@pytest.mark.parametrize("size", [3, 6, 13, 14, 24])
def test_move_bumps_matches_reference(size):
    rng, modules = np.random.default_rng(size), GridModules(3, size, 40)
    reference = ReferenceModules(3, size)
    densities = np.array([0, 0.004, 0.03, 0.1, 0.1, 0.3])
    bumps = Activity.from_dense(rng.random((6, modules.width)) < densities[:, None])
    displacements = rng.normal(0, 50, (6, 2))
    displacements[3] = 0
    active = modules.move_bumps(bumps, displacements).to_dense()
    excitations = np.array(list(map(reference.move_bumps, bumps, displacements)))
    assert np.abs(excitations - reference.threshold).min() > 1e-5  # no cell is a rounding matter
    assert np.array_equal(active, excitations >= reference.threshold)


def test_one_bump_activates_four_to_seven_cells():
    rng = np.random.default_rng(0)
    bumps = Activity.of(rng.integers(1600, size=(300, 1)), 1600)
    counts = GridModules(1, 40, 40).move_bumps(bumps, rng.normal(0, 50, (300, 2))).counts
    assert (counts.min(), counts.max()) == (4, 7)


@pytest.mark.parametrize("size", [3, 10])
def test_find_nearest_cells_returns_most_excited_cells(size):
    phases, reference = np.random.default_rng(0).random((100, 2)), ReferenceModules(1, size)
    expected = [reference.compute_excitations(phase[None]).argmax() for phase in phases]
    cells = GridModules(100, size, 40).find_nearest_cells(phases)
    assert (cells - np.arange(100) * size**2).tolist() == expected


@pytest.mark.parametrize(("module_count", "size", "threshold"), [(10, 15, 8), (4, 22, 4)])
def test_inference_matches_reference(module_count, size, threshold):
    objects = create_objects(objects=8, features=4)
    encoder, winners = train_encoder(objects, modules=module_count, cells_per_axis=size)
    points = list(zip(map(set, winners), map(set, encoder.get_location_codes()), strict=True))
    features = np.concatenate([item.features for item in objects])
    minicolumns = {feature: cells // 16 for feature, cells in zip(features, winners, strict=True)}
    reference, rng = ReferenceModules(module_count, size), np.random.default_rng(0)
    for item in objects[:4]:
        path, bumps, expected = item.select_points(rng.permutation(10), "path"), set(), []
        displacements = np.diff(path.coordinates, axis=0, prepend=0)
        for feature, displacement in zip(path.features, displacements, strict=True):
            excitations = reference.move_bumps(bumps, displacement)
            location = set(np.flatnonzero(excitations >= reference.threshold))
            predicted = {*(*cells for cells, code in points if len(code & location) >= threshold)}
            sensory = set()
            for minicolumn in minicolumns[feature]:
                cells = set(range(16 * minicolumn, 16 * minicolumn + 16))
                sensory |= cells & predicted or cells
            bumps = {*(*code for cells, code in points if len(cells & sensory) >= 8)}
            expected.append((sensory, bumps))
        assert infer_path(encoder, path) == expected
        assert len(expected[0][0]) == 160 > len(expected[-1][0])


def test_learned_codes_differ_by_the_displacement():
    [item] = create_objects(objects=1)
    codes = np.array(list(train_encoder([item])[0].get_location_codes())) % 1600
    reference = ReferenceModules(10, 40)
    for module, transform in enumerate(reference.transforms):
        origins = reference.cell_phases[codes[:, module]] - item.coordinates @ transform.T
        errors = (origins - origins[0] + 0.5) % 1 - 0.5
        assert np.abs(errors).max() <= 4 / 3 / 40  # twice the extent of a cell's hexagon


def test_learning_uses_every_cell_of_a_minicolumn_before_reusing_one():
    _, winners = train_encoder(create_objects(objects=2, locations=16, features=1))
    assert len(np.unique(winners[:16])) == len(np.unique(winners[16:])) == 160


def test_shifted_coordinates_and_other_location_labels_change_nothing():
    def transform(item, offset):
        return Object(
            item.name, item.locations[::-1], item.features, coordinates=item.coordinates + offset
        )

    objects, rng = create_objects(objects=10, features=3), np.random.default_rng(0)
    encoder, _ = train_encoder(objects)
    shifted_encoder, _ = train_encoder([transform(o, rng.normal(0, 99, 2)) for o in objects])
    assert shifted_encoder.get_location_codes() == encoder.get_location_codes()
    for item in objects:
        shifted_item = transform(item, rng.normal(0, 99, 2))
        assert infer_path(shifted_encoder, shifted_item) == infer_path(encoder, item)


def test_displacement_is_applied_once_for_a_touch_of_several_steps():
    line = Object("line", range(4), [0] * 4, coordinates=[[20 * i, 0] for i in range(4)])
    layer = laminae.build("layer/columns", encoder="grid_cells")
    layer.learn(line, 5)
    encoder = layer.columns[0].encoder
    codes = encoder.get_location_codes()
    assert len(codes) == 4
    for index, displacement in enumerate([START, *[[[20, 0]]] * 3]):
        layer.infer(laminae.Sensing([[0]], [[0]], [displacement]), 3)
        assert set(encoder.get_location_cells()[0]) == {*(*codes[i] for i in range(index, 4))}


def test_nan_displacement_restarts_only_its_episode():
    [item] = create_objects(objects=1, features=1)
    encoder, _ = train_encoder([item])
    encoder.reset(range(2))
    encoder.infer(Touch.of([0, 0], [0, 0], START * 2))
    cells = encoder.infer(Touch.of([0, 0], [0, 0], [[0, 0], *START]))
    assert cells.counts.tolist() == [100, 160]


def test_saved_layer_infers_and_learns_like_the_original(tmp_path):
    objects, layer = create_objects(objects=6), laminae.build("layer/columns", encoder="grid_cells")
    layer.learn_objects(objects[:5])
    laminae.save(layer, tmp_path / "layer.npz")
    loaded = laminae.load(tmp_path / "layer.npz")
    for item in (layer, loaded):
        item.learn(objects[5])
    for item in objects[4:]:
        expected = infer_path(layer.columns[0].encoder, item)
        assert infer_path(loaded.columns[0].encoder, item) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prediction_threshold": 11}, "prediction_threshold=11 .* modules=10"),
        ({"feature_size": 7}, "anchor_threshold=8 .* feature_size=7"),
        ({"minicolumns": 10}, "all codes are identical"),
        ({"cells_per_axis": 1000}, "10,000,000 location cells"),
        ({"cells_per_axis": 2}, "cells_per_axis"),
        ({"scale": 0}, "scale"),
    ],
)
def test_config_refuses_settings_that_cannot_work(settings, message):
    with pytest.raises(UserError, match=message):
        laminae.build("encoder/grid_cells", **settings)


def test_encoder_refuses_other_dimensions_and_batch_sizes():
    encoder = laminae.build("encoder/grid_cells")
    with pytest.raises(UserError, match="the file has 3 coordinate"):
        encoder.check_objects([Object("a", [0], [0], coordinates=[[0, 0, 0]])], "the file")
    with pytest.raises(UserError, match="the touch has 1 coordinate"):
        encoder.infer(Touch.of(0, 0, [[1]]))
    encoder.infer(Touch.of(0, 0, START))
    with pytest.raises(UserError, match="2 episodes; expected 1"):
        encoder.infer(Touch.of([0, 0], [0, 0], [[1, 1], [1, 1]]))
