import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import laminae
from laminae import Config, ContractError, Object, ObjectWorld, Sensing, UserError

INVALID_LABELS = [
    [0.9, 1],
    [float("nan"), 1],
    [float("inf"), 1],
    [2**63 + 5, 1],
    [2**63 + 5, -1],
    [2**64, 1],
    [2**53 + 1, 1.0],
    np.array([2**63, 1], np.uint64),
    np.array([2**24 + 1, 1], np.float32),
    np.ma.masked_array([1, 2], [True, False]),
    pd.Series([1, None], dtype="Int64"),
    ["1", "2"],
    [None, 1],
    [1j, 1],
    [[1], [2, 3]],
]
VALID_LABELS = [
    (3, 4),
    range(3, 5),
    [3.0, 4.0],
    [np.uint8(3), np.int64(4)],
    np.array([3, 4], np.uint64),
    np.array([3, 4], object),
    np.ma.masked_array([3, 4]),
    pd.Series([3, 4], index=[1, 0]),
    pd.Series([3, 4], dtype="Int64"),
    pd.Categorical([3, 4]),
]


@pytest.mark.parametrize("labels", INVALID_LABELS, ids=str)
def test_labels_that_int64_cannot_represent_are_refused(labels):
    with pytest.raises(UserError, match="features="):
        Object("cup", [0, 1], labels)
    with pytest.raises(UserError, match="locations="):
        Sensing([labels], [[0, 1]])


@pytest.mark.parametrize("labels", VALID_LABELS, ids=str)
def test_integer_labels_are_accepted_in_any_container(labels):
    assert Object("cup", [0, 1], labels).points == [(0, 3), (1, 4)]
    features = Sensing([[0, 1]], [labels]).features
    assert (type(features), features.dtype, features.tolist()) == (np.ndarray, np.int64, [[3, 4]])


def test_extreme_int64_labels_are_preserved():
    assert Object("cup", [-(2**63)], [2**63 - 1]).points == [(-(2**63), 2**63 - 1)]


@pytest.mark.parametrize(("locations", "features"), [([], []), ([1, 2], [1]), (1, 1), ([[1]], [1])])
def test_object_refuses_invalid_shapes(locations, features):
    with pytest.raises(UserError, match="Object 'cup'"):
        Object("cup", locations, features)


def test_sensing_takes_a_data_frame_and_refuses_unequal_shapes():
    frame = pd.DataFrame([[1, 2], [3, 4]])
    assert Sensing(frame, frame).touches()[1].features.tolist() == [3, 4]
    with pytest.raises(UserError, match=r"features has shape \(1, 1\)"):
        Sensing(frame, [[1]])


def test_object_and_its_copies_are_immutable():
    features = np.array([7, 9])
    cup = Object("cup", [0, 1], features)
    features[0] = 8
    for item in (cup, copy.copy(cup), copy.deepcopy(cup), pickle.loads(pickle.dumps(cup))):
        assert item.points == [(0, 7), (1, 9)]
        with pytest.raises(ValueError, match="read-only"):
            item.features[0] = 8


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([], "at least one object"),
        (None, "NoneType"),
        ([("cup", [0], [0])], "tuple"),
        ([Object("cup", [0], [0]), Object("cup", [0], [1])], "2 objects have the name 'cup'"),
    ],
)
def test_get_objects_enforces_the_contract(objects, message):
    class InvalidWorld(ObjectWorld[Config]):
        def objects(self):
            return objects

    with pytest.raises(ContractError, match=message):
        InvalidWorld().get_objects()


def test_dataset_has_reordered_examples_of_every_object():
    world = laminae.build("world/random_objects", objects=4)
    objects, orders = world.objects(), set()
    for split in ("train", "valid", "test"):
        examples, labels = world.get_dataset(split)
        assert np.bincount(labels).tolist() == [5] * 4
        assert labels.tolist() != sorted(labels)
        assert [example.name for example in examples] == [f"example {i}" for i in range(20)]
        for example, label in zip(examples, labels, strict=True):
            assert sorted(example.points) == objects[label].points
            orders.add(tuple(example.locations))
        assert examples[0].points == world.get_dataset(split).examples[0].points
    assert len(orders) == 60


def test_select_points_refuses_an_index_out_of_range():
    with pytest.raises(UserError, match="indices is invalid for 'pair': index 2 is out of bounds"):
        Object("pair", [0, 1], [5, 6]).select_points([2], "part")
