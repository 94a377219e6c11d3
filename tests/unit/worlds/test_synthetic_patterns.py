"""The labels and cached arrays of the synthetic pattern worlds."""

import numpy as np
import pytest

import laminae


def test_shifter_label_is_direction_and_random_if_ambiguous():
    world = laminae.build("world/shifter")
    patterns, labels = world.get_dataset("test")
    images = patterns.reshape(-1, 4, 8)
    left, right = (np.roll(images[:, 0], shift, axis=1) for shift in (-1, 1))
    np.testing.assert_array_equal(images[:, 2], np.where(labels[:, None], right, left))
    assert labels[(left == right).all(axis=1)].mean() == pytest.approx(0.5, abs=0.05)
    np.testing.assert_array_equal(world.get_dataset("test").labels, labels)
    np.testing.assert_array_equal(world.splits().test, patterns)


@pytest.mark.parametrize("name", ["stripes", "bars"])
def test_label_is_orientation(name):
    world = laminae.build(f"world/{name}")
    patterns, labels = world.get_dataset("train")
    images = patterns.reshape(-1, *world.image_shape)
    assert not np.diff(images[labels == 0], axis=1).any()
    assert not np.diff(images[labels == 1], axis=2).any()
    assert labels.mean() == pytest.approx(1 / 3, abs=0.02)


def test_changing_returned_distribution_does_not_change_world():
    world = laminae.build("world/stripes")
    for array in world.distribution():
        array[:] = 0
    np.testing.assert_array_equal(world.splits().test, laminae.build("world/stripes").splits().test)
