import numpy as np
import pytest

import laminae
from laminae import Object, Sensing, UserError

CUP, SENSING = Object("cup", [0, 1], [7, 9]), Sensing([[0]], [[7]])


def get_neighbor_indices(**fields):
    layer = laminae.build("layer/columns", columns=5, **fields)
    return [column.neighbor_indices for column in layer.columns]


def test_wiring_determines_neighbors():
    assert get_neighbor_indices()[1] == [0, 2, 3, 4]
    assert get_neighbor_indices(wiring="ring") == [[1, 4], [0, 2], [1, 3], [2, 4], [0, 3]]
    random_neighbors = get_neighbor_indices(wiring="random", neighbours=3)
    assert all(len(set(others) - {i}) == 3 for i, others in enumerate(random_neighbors))
    assert random_neighbors != get_neighbor_indices(wiring="random", neighbours=3, seed=1)


@pytest.mark.parametrize("steps", [0, -1, 2.5, True, None])
def test_invalid_step_count_is_refused_without_side_effects(steps):
    layer = laminae.build("layer/columns")
    with pytest.raises(UserError, match=f"steps={steps}"):
        layer.learn(CUP, steps)
    with pytest.raises(UserError, match=f"steps={steps}"):
        layer.infer(SENSING, steps)
    layer.learn(CUP, np.int64(2))
    assert layer.infer(SENSING, np.uint8(2))[1]["active"][0] == layer.codes()[0]


def test_learning_after_synapse_lesion_is_refused():
    layer = laminae.build("layer/columns", synapse_lesion=0.5)
    layer.learn(CUP, 1)
    layer.infer(SENSING)
    with pytest.raises(UserError, match=r"synapse_lesion=0\.5"):
        layer.learn(CUP, 1)


@pytest.mark.parametrize("other_lesion", [0, 0.2])
def test_state_saved_after_lesion_is_refused_with_another_lesion(other_lesion):
    layer = laminae.build("layer/columns", synapse_lesion=0.5)
    layer.infer(SENSING)
    other = laminae.build("layer/columns", synapse_lesion=other_lesion)
    other.restore(layer.export())
    with pytest.raises(UserError, match=r"after a lesion of 0\.5"):
        other.infer(SENSING)


def test_spurious_bits_get_no_synapses_even_if_every_cell_is_predicted():
    layer = laminae.build(
        "layer/columns",
        columns=1,
        encoder={"name": "minicolumns"},
        learning_fault={"name": "false_positive", "probability": 0.2, "duration": "touch"},
    )
    layer.learn(Object("point", [0], [7]), 3)
    predicted = layer.infer(SENSING)[0]["input"][0]
    sources = layer.columns[0].pooler.proximal.get_connections().indices
    assert set(sources) == set(predicted.indices)
