"""Input conversion and result validation in the interfaces for patterns."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import laminae
from laminae import (
    Config,
    ContractError,
    Dataset,
    Distribution,
    Examples,
    ExampleSpec,
    GenerativeLayer,
    Layer,
    LogProbability,
    PatternWorld,
    UserError,
    World,
)

ROWS = np.array([[1, 0, 0, 1], [0, 1, 1, 1], [0, 0, 0, 0]], np.uint8)
SPEC = ExampleSpec("binary", (2, 2))


class NoisyLayer(GenerativeLayer[Config]):
    """Draws its noise by row index."""

    def fit(self, examples):
        self.examples = examples

    def encode(self, patterns):
        return self.seed.generator().random(patterns.shape) * (1 + patterns) / 2

    def sample(self, count, rng):
        return rng.integers(2, size=(count, self.width))

    def score(self, patterns, samples, rng):
        return LogProbability(
            -patterns.sum(axis=1, dtype=float) - rng.random(len(patterns)), "noisy", samples
        )


class RowWorld(World[Config]):
    example_spec = SPEC
    labels = np.arange(3)

    def create_dataset(self, split):
        return Dataset(ROWS if split == "train" else 1 - ROWS, self.labels)


def create_pattern_world(splits=None, distribution=None):
    members = {
        "image_shape": (2, 2),
        "sample": lambda self, count, rng: ROWS,
        "splits": lambda self: splits,
        "distribution": lambda self: distribution,
    }
    return type("FixedWorld", (PatternWorld,), members)()


@pytest.mark.parametrize(
    "rows",
    [
        ROWS.tolist(),
        ROWS > 0,
        np.asfortranarray(ROWS, float),
        ROWS.reshape(3, 2, 2),
        sparse.csr_matrix(ROWS),
        sparse.coo_array(ROWS),
        pd.DataFrame(ROWS).astype({0: bool, 1: "Int64"}),
        np.ma.array(ROWS),
    ],
)
def test_validate_rows_converts_common_containers(rows):
    np.testing.assert_array_equal(SPEC.validate_rows(rows), ROWS, strict=True)


@pytest.mark.parametrize("row", [ROWS[0], pd.Series(ROWS[0]), ROWS[0].reshape(2, 2)])
def test_validate_rows_converts_single_example(row):
    np.testing.assert_array_equal(SPEC.validate_rows(row), ROWS[:1])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0, 0, 0.5, 1]], r"examples\[0, 2\] is 0.5"),
        ([[0, 256, 0, 1]], "is 256"),
        (2 * ROWS, "is 2"),
        ([[0, np.nan, 0, 1]], "is nan"),
        ([["0", "1", "0", "1"]], "real numbers"),
        (ROWS + 0j, "real numbers"),
        (None, "None"),
        (pd.DataFrame([[0, 1, None, 1]], dtype="Int64"), "NA|nan"),
        (np.ma.masked_equal(ROWS, 0), "masked"),
        (list(np.ma.masked_equal(ROWS, 0)), "masked"),
        ([[0, 1, 0, 1], [0, 1]], "different lengths"),
        (ROWS.T, r"shape \(4, 3\)"),
        (np.empty((3, 0)), r"shape \(3, 0\)"),
    ],
)
def test_validate_rows_refuses_invalid_input(rows, message):
    with pytest.raises(UserError, match=message):
        SPEC.validate_rows(rows)


@pytest.mark.parametrize("samples", [0, 2.5, True, "10"])
def test_log_probability_refuses_invalid_sample_count(samples):
    with pytest.raises(UserError, match="samples="):
        NoisyLayer(width=4).log_probability(ROWS, samples)


def test_interface_makes_positional_noise_independent_of_batch():
    layer = NoisyLayer(width=np.int64(4))
    for method in (layer.infer, layer.represent, lambda rows: layer.log_probability(rows).values):
        np.testing.assert_array_equal(method(ROWS), np.concatenate([method(row) for row in ROWS]))


def test_represent_refuses_layer_that_keeps_generator_between_calls():
    class StatefulLayer(Layer[Config]):
        def compute_representation(self, examples):
            return self.generator().random((len(examples), 2))

    with pytest.raises(ContractError, match="that example alone"):
        StatefulLayer(example_shape=(4,)).represent(ROWS)


@pytest.mark.parametrize(
    "result",
    [
        np.zeros(3),
        LogProbability(np.full(2, -1.0)),
        LogProbability(np.full(3, np.nan)),
        LogProbability(np.full(3, 0.5)),
        LogProbability(np.full(3, np.inf), "estimated"),
        LogProbability(np.full(3, -1.0), "estimated", 10, np.nan),
    ],
)
def test_log_probability_refuses_invalid_score(result):
    layer = NoisyLayer(width=4)
    layer.score = lambda *arguments: result
    with pytest.raises(ContractError, match="score"):
        layer.log_probability(ROWS)


def test_learn_world_accepts_direct_world_subclass():
    layer = NoisyLayer(**NoisyLayer.get_build_arguments(SPEC))
    layer.learn_world(RowWorld())
    np.testing.assert_array_equal(layer.examples.train, ROWS)
    np.testing.assert_array_equal(layer.examples.valid, 1 - ROWS)


@pytest.mark.parametrize("name", ["random_objects", "bars"])
def test_learn_refuses_world_of_other_examples(name):
    with pytest.raises(UserError, match="width=4"):
        NoisyLayer(width=4).learn(laminae.build(f"world/{name}"))


def test_hold_out_partitions_array_without_validation_split():
    train, valid = Examples(np.eye(60), 60).hold_out(np.random.default_rng(0))
    assert len(valid) == 6
    np.testing.assert_array_equal(train.sum(axis=0) + valid.sum(axis=0), 1)


def test_draw_refuses_world_that_returns_wrong_count():
    with pytest.raises(ContractError, match="3 rows for count=5"):
        Examples(create_pattern_world(), 4).draw(5, np.random.default_rng(0))


@pytest.mark.parametrize(
    "splits", [None, (ROWS, ROWS), (ROWS, ROWS, ROWS / 2), (ROWS, ROWS.T, ROWS)]
)
def test_get_splits_refuses_invalid_splits(splits):
    with pytest.raises(ContractError, match="splits returns"):
        create_pattern_world(splits).get_splits()


@pytest.mark.parametrize(
    ("patterns", "probabilities"),
    [
        (ROWS, [0.5, 0.5, 0.5]),
        (ROWS, [0.5, 0.5, -0.5]),
        (ROWS, [0.5, 0.5, np.nan]),
        (ROWS, [0.5, 0.5]),
        (ROWS[[0, 0]], [0.5, 0.5]),
        (2 * ROWS, [0.5, 0.25, 0.25]),
    ],
)
def test_get_distribution_refuses_invalid_distribution(patterns, probabilities):
    with pytest.raises(ContractError):
        create_pattern_world(distribution=Distribution(patterns, probabilities)).get_distribution()


@pytest.mark.parametrize("labels", [[0, 1], [0, np.nan, 1], ["a", None, "b"]])
def test_get_dataset_refuses_missing_labels(labels):
    world = RowWorld()
    world.labels = labels
    with pytest.raises(ContractError, match="one label for each example"):
        world.get_dataset("train")


def test_world_arrays_cannot_be_changed_through_accessors():
    cached = ROWS.copy()
    world = create_pattern_world((cached, cached, cached))
    world.get_dataset("train").examples[:] = 1
    Examples(world, 4).train[:] = 1
    with pytest.raises(ValueError, match="read-only"):
        world.get_splits().test[:] = 1
    np.testing.assert_array_equal(cached, ROWS)


INCOMPLETE = np.array([[1, 0, np.nan, 1], [0, 1, 1, 1]])
CODED = np.nan_to_num(INCOMPLETE, nan=laminae.MISSING_BIT).astype(np.uint8)


def test_layer_without_missing_support_is_refused_by_name():
    layer, world = NoisyLayer(width=4), create_pattern_world((ROWS, CODED, ROWS))
    for call in (
        lambda: layer.learn(INCOMPLETE),
        lambda: layer.learn(world),
        lambda: layer.log_probability(INCOMPLETE, allow_missing=True),
    ):
        with pytest.raises(UserError, match=r"missing cells.*layer/NoisyLayer"):
            call()
    with pytest.raises(UserError, match="NoisyLayer cannot impute"):
        layer.impute(ROWS)


def test_world_returns_missing_bits_only_on_request():
    world = create_pattern_world((ROWS, CODED, ROWS))
    np.testing.assert_array_equal(world.get_dataset("valid", allow_missing=True).examples, CODED)
    for call in (world.get_splits, lambda: world.get_dataset("valid")):
        with pytest.raises(UserError, match=r"valid split of .* has 1 missing"):
            call()


def test_learning_fault_leaves_missing_cells_missing():
    examples = Examples(INCOMPLETE, 4, corrupt=lambda patterns, _: 1 - patterns)
    assert examples.train.tolist() == [[0, 1, laminae.MISSING_BIT, 0], [1, 0, 0, 0]]


def test_impute_keeps_observed_cells_and_validates_probabilities():
    layer = NoisyLayer(width=4)
    layer.predict_missing = lambda patterns, samples, rng: np.full(patterns.shape, 0.75)
    assert layer.impute(INCOMPLETE, probabilities=True).tolist() == [[1, 0, 0.75, 1], [0, 1, 1, 1]]
    layer.predict_missing = lambda patterns, samples, rng: patterns
    with pytest.raises(ContractError, match="It returned 2"):
        layer.impute(INCOMPLETE)


@pytest.mark.parametrize("method_name", ["log_probability", "infer", "represent", "impute"])
def test_data_frame_with_reordered_columns_is_refused(method_name):
    frame = pd.DataFrame(np.eye(3, dtype=int), columns=["a", "b", "c"])
    layer = laminae.build("layer/helmholtz", width=3, rule={"cycles": 10})
    layer.learn(frame)
    laminae.save(layer, "layer.npz")
    method = getattr(laminae.load("layer.npz"), method_name)
    method(frame)
    with pytest.raises(UserError, match="'c' has index 0; expected 2"):
        method(frame[["c", "b", "a"]])
