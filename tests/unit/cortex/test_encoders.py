import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import laminae
from laminae import Touch, UserError

FEEDBACK = range(40)


def test_random_codes_cover_the_input_evenly():
    encoder = laminae.build("encoder/random", width=10, code_size=4)
    codes = encoder.infer(Touch.of(range(5000), [0] * 5000)).to_dense()
    assert (codes.sum(axis=1) == 4).all()
    assert codes.mean(axis=0) == pytest.approx(0.4, abs=0.025)


def test_minicolumns_burst_twice_and_predict_on_third_presentation():
    encoder = laminae.build("encoder/minicolumns")
    outputs = [encoder.learn(Touch.of(1, 2), FEEDBACK) for _ in range(3)]
    assert [(len(a[0]), len(c[0])) for a, c in outputs] == [(320, 0), (320, 0), (20, 20)]
    assert encoder.basal.count == encoder.apical.count == 20
    assert len(encoder.infer(Touch.of(9, 2), FEEDBACK)[0]) == 320  # feedback alone predicts nothing


def test_feedback_lowers_the_basal_threshold_in_inference_only():
    encoder = laminae.build(
        "encoder/minicolumns", location_width=24, location_size=20, threshold=20
    )
    for _ in range(3):
        encoder.learn(Touch.of(1, 2), FEEDBACK)
    similar_touch = Touch.of(5, 2)  # any two of these locations share at least 16 bits
    assert len(encoder.infer(similar_touch)[0]) == 320
    assert len(encoder.infer(similar_touch, FEEDBACK)[0]) == 20
    assert len(encoder.learn(similar_touch, FEEDBACK).active[0]) == 320


@pytest.mark.parametrize("name", ["random", "minicolumns"])
def test_encoder_sees_touch_mutated_in_place(name):
    encoder, touch = laminae.build(f"encoder/{name}"), Touch.of(1, 2)
    first_output = encoder.infer(touch)
    touch.features[0] = 3
    expected = laminae.build(f"encoder/{name}").infer(Touch.of(1, 3))
    assert encoder.infer(touch) == expected != first_output


def test_minicolumns_see_lesion_between_calls_with_one_touch():
    encoder, touch = laminae.build("encoder/minicolumns"), Touch.of(1, 2)
    for _ in range(3):
        encoder.learn(touch)
    assert len(encoder.infer(touch)[0]) == 20
    encoder.basal.lesion(1, np.random.default_rng(0))
    assert len(encoder.infer(touch)[0]) == 320


def test_minicolumns_replace_apical_segments_lesioned_between_learning_steps():
    encoder, touch = laminae.build("encoder/minicolumns"), Touch.of(1, 2)
    encoder.learn(touch, FEEDBACK)
    encoder.apical.lesion(1, np.random.default_rng(0))
    encoder.learn(touch, FEEDBACK)
    assert encoder.apical.count == 40  # a segment without synapses cannot match


def test_pooler_sees_synapses_changed_between_calls_with_one_batch():
    pooler, batch = laminae.build("pooler/feedforward"), laminae.Activity.of([range(40)], 8192)
    assert pooler.infer(batch)[0].tolist() == []
    pooler.proximal.learn([7], batch)
    assert pooler.infer(batch)[0].tolist() == [7]


@pytest.mark.parametrize("convert", [list, tuple, iter, pd.Series, np.uint8])
def test_touch_accepts_common_integer_containers(convert):
    encoder = laminae.build("encoder/random")
    expected = encoder.infer(Touch.of([1, 2], [3, 4]))
    encoder.reset()
    assert encoder.infer(Touch(convert([1, 2]), convert([3, 4]))) == expected


@pytest.mark.parametrize(
    "features",
    [0.9, [2**63 + 5], [2**70], [True], ["a"], [[]], [1, 2], np.ma.array([1], mask=[True])],
)
def test_touch_refuses_labels_that_are_not_int64(features):
    with pytest.raises(UserError, match="features"):
        Touch.of([0], features)
    with pytest.raises(UserError, match="features"):
        laminae.build("encoder/random").infer(Touch(np.array([0]), features))


@pytest.mark.parametrize("seed", range(8))
def test_minicolumns_learn_the_same_with_and_without_reusing_the_last_step(seed):
    rng = np.random.default_rng(seed)
    fields = {"minicolumns": 8, "depth": 2, "feature_size": 3, "location_width": 14}
    fields |= {"location_size": 5, "sample_size": 5, "threshold": 3, "matching_threshold": 4}
    reusing, forgetting = (
        laminae.build("encoder/minicolumns", feedback_width=12, decrement=0.3, **fields)
        for _ in range(2)
    )
    for _ in range(60):
        touch = Touch.of(rng.integers(4), rng.integers(3))
        feedback = rng.choice(12, rng.integers(9), replace=False)
        for _ in range(rng.integers(1, 5)):
            forgetting.forget()
            assert reusing.learn(touch, feedback) == forgetting.learn(touch, feedback)
    for name in ("basal", "apical"):
        assert pickle.dumps(getattr(reusing, name)) == pickle.dumps(getattr(forgetting, name))
    assert reusing.apical.count > 10


def test_minicolumns_repeat_their_steps_after_restoring_an_earlier_state():
    encoder, touch = laminae.build("encoder/minicolumns"), Touch.of(1, 2)
    encoder.learn(touch, FEEDBACK)
    earlier_state = copy.deepcopy(encoder.export())
    bursting, predicted = (encoder.learn(touch, FEEDBACK) for _ in range(2))
    encoder.restore(earlier_state)
    assert [encoder.learn(touch, FEEDBACK) for _ in range(2)] == [bursting, predicted]
    assert bursting != predicted
