import numpy as np
import pytest

import laminae
from laminae import UserError


def build_world(directory, pixels, labels, **settings):
    np.save(directory / "train.npy", np.column_stack([pixels.reshape(len(pixels), -1), labels]))
    settings = {"label_column": -1, "index_column": False, **settings}
    return laminae.build("world/image_file", train=directory / "train.npy", **settings)


def get_rows(objects):
    return [int(item.name.split()[-1]) for item in objects]


@pytest.mark.parametrize(
    ("shape", "patch_shape", "point_count"),
    [((28, 28), (12, 12), 25), ((8, 8), (4, 4), 25), ((3, 14), (2, 6), 10), ((1, 7), (1, 3), 5)],
)
def test_patches_cover_the_image(tmp_path, shape, patch_shape, point_count):
    pixels = np.random.default_rng(0).integers(5, 16, (20, *shape))
    world = build_world(tmp_path, pixels, np.arange(20) % 2, shape=shape)
    item = world.get_objects()[0]
    assert item.features.shape == (point_count, *patch_shape)
    image = np.full(shape, np.nan)
    for (y, x), patch in zip(item.coordinates.astype(int), item.features, strict=True):
        image[y : y + patch_shape[0], x : x + patch_shape[1]] = patch
    [row] = get_rows([item])
    np.testing.assert_allclose(image, (pixels[row] - 5) / 10, rtol=1e-6)
    assert item.class_name == str(row % 2)


def test_large_images_are_averaged_in_blocks(tmp_path):
    pixels = np.random.default_rng(0).random((4, 5, 5))
    world = build_world(tmp_path, pixels, [0, 0, 1, 1], max_size=3, grid_size=1)
    padded = np.pad(pixels, ((0, 0), (0, 1), (0, 1)), mode="edge")
    means = padded.reshape(4, 3, 2, 3, 2).mean(axis=(2, 4))[get_rows(world.get_objects())]
    features = [item.features[0] for item in world.get_objects()]
    np.testing.assert_allclose(features, (means - means.min()) / np.ptp(means), atol=1e-6)


def test_splits_are_disjoint_and_stratified(tmp_path):
    pixels, labels = np.random.default_rng(0).random((60, 4, 4)), np.repeat([3, 7], [40, 20])
    world = build_world(tmp_path, pixels, labels, valid_share=0.1, examples_per_class=15)
    rows = [get_rows(world.get_dataset(split).examples) for split in ("train", "valid", "test")]
    assert [np.bincount(labels[x])[[3, 7]].tolist() for x in rows] == [[15, 14], [4, 2], [8, 4]]
    assert len({row for split in rows for row in split}) == 47
    other = build_world(tmp_path, pixels, labels, examples_per_class=2)
    assert get_rows(other.get_test_objects("held_out")) == rows[2]


def test_test_file_does_not_affect_training_images(tmp_path):
    pixels = np.random.default_rng(0).random((6, 4, 4))
    np.save(tmp_path / "test.npy", np.column_stack([np.full((2, 16), 5), [0, 1]]))
    world = build_world(tmp_path, pixels, np.arange(6) % 2, test=tmp_path / "test.npy")
    assert len(world.get_objects()) == 6
    assert max(item.features.max() for item in world.get_objects()) == 1
    with pytest.raises(UserError, match=r"test images.*\['1'\]"):
        build_world(tmp_path, pixels, np.arange(6) % 2 * 2, test=tmp_path / "test.npy")


@pytest.mark.parametrize(
    ("width", "labels", "settings", "message"),
    [
        (16, [0, 0, 1, 1], {"label_column": None}, "no labels.*world.label_column"),
        (12, [0, 0, 1, 1], {}, "not a square.*world.shape"),
        (12, [0, 0, 1, 1], {"shape": (3, 5)}, r"shape=\[3, 5\] does not fit"),
        (16, [0, 0, 1, 1], {"patch_size": 5}, "patch_size=5"),
        (16, [0, 1, 2, 3], {}, "no test image"),
    ],
)
def test_unusable_images_are_refused(tmp_path, width, labels, settings, message):
    with pytest.raises(UserError, match=message):
        build_world(tmp_path, np.random.default_rng(0).random((4, width)), labels, **settings)


@pytest.mark.parametrize("factor", [1 / 255, 1 / 16, 16])
def test_test_images_on_another_pixel_scale_are_refused(tmp_path, factor):
    pixels, labels = np.random.default_rng(0).integers(256, size=(8, 16)), np.arange(8) % 2
    np.save(tmp_path / "test.npy", np.column_stack([pixels * factor, labels]))
    with pytest.raises(UserError, match=r"test\.npy has another scale than the training data"):
        build_world(tmp_path, pixels, labels, test=tmp_path / "test.npy")
