import numpy as np
import pytest
from scipy.special import expit

import laminae
from laminae import Config, ContractError, Object, Touch, UserError

PATCHES = np.random.default_rng(0).random((200, 2, 3), np.float32)


class CopyLayer(laminae.GenerativeLayer[Config]):
    """Has one hidden unit for each bit, and records its training patterns."""

    learned, gain = (), 1

    def fit(self, examples):
        self.patterns = examples.train

    def encode(self, patterns):
        return patterns * self.gain

    def sample(self, count, rng):
        raise NotImplementedError

    def score(self, patterns, samples, rng):
        raise NotImplementedError


def test_overlap_is_code_size_minus_quantized_distance():
    encoder = laminae.build("encoder/random_projection", feature_shape=(2, 3), units=20, levels=4)
    encoder.pretrain(Touch.of([0] * 200, PATCHES))
    codes = encoder.infer(Touch.of([3] * 200, PATCHES)).to_dense().astype(int)
    activities = encoder.compute_activities(PATCHES.reshape(200, 6))
    assert activities.mean() == pytest.approx(0.5, abs=0.02)
    quantized = np.round(activities * 4)
    np.testing.assert_array_equal(codes @ codes[0], 80 - np.abs(quantized - quantized[0]).sum(1))
    assert not (codes @ encoder.infer(Touch.of([4], PATCHES[:1])).to_dense()[0]).any()


def test_generative_encoder_trains_any_layer_on_thresholded_patches():
    laminae.register("copy", CopyLayer)
    encoder = laminae.build("encoder/helmholtz", feature_shape=(1,), model="copy", input_levels=2)
    touches = Touch.of([0, 0, 0], [[10], [20], [30]])
    encoder.pretrain(touches)
    assert sorted(encoder.model.patterns.tolist()) == [[0, 0], [1, 0], [1, 1]]
    codes = encoder.infer(touches).to_dense().astype(int)
    assert (codes @ codes[0]).tolist() == [6, 3, 0]
    encoder.model.gain = 2
    encoder.reset()
    with pytest.raises(ContractError, match="from 0 to 2"):
        encoder.infer(touches)


@pytest.mark.parametrize("location", [-1, 49])
def test_location_outside_location_count_is_refused(location):
    encoder = laminae.build("encoder/random_projection", feature_shape=(2, 3))
    with pytest.raises(UserError, match=f"world/mine has the location {location}.*location_count"):
        encoder.check_objects([Object("a", [location], PATCHES[:1])], "world/mine")
    with pytest.raises(UserError, match="location_count=49"):
        encoder.infer(Touch.of([location], PATCHES[:1]))


def test_helmholtz_features_are_recognition_probabilities():
    machine = laminae.build("layer/helmholtz_features", width=3, hidden=[2, 4])
    machine.parameters[:] = np.random.default_rng(0).normal(size=len(machine.parameters))
    lower, upper = machine.network.recognition
    hidden = expit([1, 0, 1] @ lower.weights + lower.bias)
    expected = [*expit(hidden @ upper.weights + upper.bias), *hidden]
    np.testing.assert_allclose(machine.infer([[1, 0, 1]])[0], expected, rtol=1e-5)
