"""`density`, `divergence` and `linear_probe`, with layers whose correct results are known."""

from contextlib import nullcontext
from typing import Literal

import numpy as np
import pytest
from scipy import special, stats

import laminae
from laminae import (
    Config,
    ContractError,
    Dataset,
    ExampleSpec,
    GenerativeLayer,
    Layer,
    LogProbability,
    Seed,
    Task,
    UserError,
    World,
)
from laminae_plugins.tasks.normalization import check_normalization
from laminae_plugins.tasks.pattern_sets import find_distinct_patterns


class IndependentConfig(Config):
    offset: float = 0.0
    noise: float = 0.0
    behavior: Literal["fitted", "constant", "random", "silent"] = "fitted"


class IndependentLayer(GenerativeLayer[IndependentConfig]):
    """Independent bits. `offset` is added to scores, and `noise` makes them unbiased estimates."""

    learned = ("means",)

    def setup(self):
        self.means = np.full(self.width, 0.5)

    def fit(self, examples):
        self.means = (examples.train.sum(axis=0) + 1) / (len(examples.train) + 2)

    def encode(self, patterns):
        if self.config.behavior == "random":
            return self.seed.generator().random((len(patterns), 3))
        return np.ones((len(patterns), 3 if self.config.behavior == "constant" else 0))

    def sample(self, count, rng):
        return rng.random((count, self.width)) < self.means

    def score(self, patterns, samples, rng):
        count, noise = len(patterns), self.config.noise
        values = {
            "fitted": np.log(np.where(patterns, self.means, 1 - self.means)).sum(axis=1),
            "constant": np.full(count, -1.0),
            "random": -rng.random(count),
            "silent": np.full(count, -np.inf),
        }[self.config.behavior] + self.config.offset
        if not noise:
            return LogProbability(values)
        return LogProbability(
            values + rng.normal(-(noise**2) / 2, noise, count), "noisy", samples, noise
        )

    def reconstruct(self, patterns, rng):
        return np.broadcast_to(self.means, patterns.shape)


class MixtureLayer(IndependentLayer):
    """An equal mixture of independent bits, with one component for each row of `means`."""

    def sample(self, count, rng):
        means = self.means[rng.integers(len(self.means), size=count)]
        return rng.random(means.shape) < means

    def score(self, patterns, samples, rng):
        log_joint = patterns @ np.log(self.means).T + (1 - patterns) @ np.log1p(-self.means).T
        log_mean = special.logsumexp(log_joint, axis=1) - np.log(len(self.means))
        return LogProbability(log_mean + self.config.offset)


class IdentityLayer(Layer[Config]):
    """Represents an example by itself, on a tiny scale."""

    learned = ()

    def learn_world(self, world):
        pass

    def compute_representation(self, examples):
        return 1e-6 * examples


class IntervalWorld(World[Config]):
    """One real feature, labelled by the interval that it is in."""

    example_spec = ExampleSpec("real", (1,))

    def create_dataset(self, split):
        rng = self.seed.child(split).generator()
        classes = rng.integers(3, size=90)
        return Dataset((classes + rng.uniform(0, 0.1, 90))[:, None], np.array(list("abc"))[classes])


@pytest.fixture
def run_layer(run):
    laminae.register("independent", IndependentLayer)

    def run_layer(overrides):
        sizes = "world.train_size=500 world.valid_size=100 world.test_size=300"
        return run(f"layer=independent {sizes} {overrides}")[0]

    return run_layer


def check_layer(layer, patterns, train=None):
    patterns = find_distinct_patterns(patterns)[0]
    return check_normalization(
        layer, [(patterns, layer.log_probability(patterns, 100))], Seed(0), train
    )


@pytest.mark.parametrize("task", ["density", "divergence"])
@pytest.mark.parametrize("world", ["stripes", "shifter"])
@pytest.mark.parametrize(
    "setting", ["offset=1", "offset=-1", "behavior=constant", "behavior=random", "behavior=silent"]
)
def test_unnormalized_layer_fails_job(run_layer, task, world, setting):
    row = run_layer(f"task={task} world={world} layer.{setting}")
    assert row["status"] == "failed"
    assert "score is normalized" in row["error"]


@pytest.mark.parametrize("width", [6, 100])
@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("offset", [0.5, -1.5, 30])
def test_check_normalization_detects_offset(width, noise, offset):
    layer = IndependentLayer(IndependentConfig(offset=offset, noise=noise), width=width)
    with pytest.raises(ContractError, match="normalized"):
        check_layer(layer, layer.draw_samples(50, np.random.default_rng(0)))


@pytest.mark.parametrize("width", [2, 16, 100])
@pytest.mark.parametrize("noise", [0, 0.2, 3])
def test_check_normalization_accepts_unbiased_estimates(width, noise):
    for seed in range(5):
        layer = IndependentLayer(IndependentConfig(noise=noise), width=width)
        layer.seed, rng = Seed(seed), np.random.default_rng(seed)
        layer.means = rng.beta(0.5, 0.5, width)
        check_layer(layer, layer.draw_samples(20, rng))


@pytest.mark.parametrize("is_parzen", [True, False])
@pytest.mark.parametrize("offset", [0, 1])
def test_check_normalization_detects_offset_of_wide_mixture(is_parzen, offset):
    rng = np.random.default_rng(0)
    prototypes = rng.random((40, 100)) < 0.5
    train = prototypes[rng.integers(40, size=400)] ^ (rng.random((400, 100)) < 0.05)
    layer = MixtureLayer(IndependentConfig(offset=offset), width=100)
    layer.means = 0.1 + 0.8 * (train if is_parzen else prototypes)
    expected = pytest.raises(ContractError, match="normalized") if offset else nullcontext()
    with expected:
        check_layer(layer, layer.draw_samples(20, rng), train.astype(np.uint8))


@pytest.mark.parametrize(("width", "offset"), [(784, 0), (784, 1), (784, 3), (100, 0), (100, -2)])
def test_check_normalization_is_conclusive_for_a_mixture_with_distinct_means(width, offset):
    rng = np.random.default_rng(0)
    layer = MixtureLayer(IndependentConfig(offset=offset), width=width)
    layer.means = rng.uniform(0.02, 0.98, (40, width))
    with pytest.raises(ContractError, match="normalized") if offset else nullcontext():
        assert check_layer(layer, layer.draw_samples(20, rng)) == "verified by sampling"


class EqualHalvesLayer(IndependentLayer):
    """Uniform over the patterns whose halves are equal, which no mixture with few modes fits."""

    def sample(self, count, rng):
        return np.tile(rng.random((count, self.width // 2)) < 0.5, 2)

    def score(self, patterns, samples, rng):
        is_valid = np.equal(*np.split(patterns, 2, axis=1)).all(axis=1)
        log_probability = self.config.offset - self.width / 2 * np.log(2)
        return LogProbability(np.where(is_valid, log_probability, -np.inf))


@pytest.mark.parametrize("offset", [0, 3])
def test_check_normalization_reports_that_it_is_inconclusive(offset):
    layer = EqualHalvesLayer(IndependentConfig(offset=offset), width=100)
    assert check_layer(layer, layer.draw_samples(20, np.random.default_rng(0))) == "not verified"


@pytest.mark.parametrize("task", ["density", "divergence"])
@pytest.mark.parametrize(
    ("noise", "expected"),
    [(0, "verified exactly"), (0.1, "verified by sampling"), (3, "not verified")],
)
def test_row_says_whether_the_normalization_was_verified(run_layer, task, noise, expected):
    assert run_layer(f"task={task} world=stripes layer.noise={noise}")["normalization"] == expected


@pytest.mark.parametrize("width", [8, 40])
def test_check_normalization_accepts_machine_with_untrained_recognition(width):
    machine, rng = (
        laminae.build("layer/helmholtz", width=width, hidden=[5, 40]),
        np.random.default_rng(0),
    )
    machine.parameters[:] = rng.normal(0, 2, len(machine.parameters))
    check_layer(machine, machine.draw_samples(20, rng))


def test_density_of_independent_bits_equals_baselines(run_layer):
    row = run_layer(
        "task=density world=bars input_fault=false_positive input_fault.probability=0.5"
    )
    assert row["test_nll"] == pytest.approx(row["baseline_nll"])
    assert row["restored_error"] == row["baseline_restored_error"]


@pytest.mark.parametrize("value", [np.nan, 2.0])
def test_density_refuses_invalid_reconstruction(run_layer, monkeypatch, value):
    monkeypatch.setattr(IndependentLayer, "reconstruct", lambda _, rows, rng: rows * 0 + value)
    row = run_layer(
        "task=density world=bars input_fault=false_positive input_fault.probability=0.5"
    )
    assert "reconstruct returns probabilities" in row["error"]


def test_density_observes_each_row_of_both_splits(run_layer, monkeypatch):
    observations = []
    monkeypatch.setattr(Task, "observe", lambda _, observation: observations.append(observation))
    row = run_layer("task=density world=bars")
    valid, test = observations
    assert (valid.split, len(valid.patterns), test.split, len(test.patterns)) == (
        "valid",
        100,
        "test",
        300,
    )
    assert row["test_nll_se"] == pytest.approx(stats.sem(test.log_probability.values))


@pytest.mark.parametrize("behavior", ["constant", "random", "silent"])
def test_linear_probe_of_uninformative_layer_equals_baseline(run_layer, behavior):
    row = run_layer(f"task=linear_probe world=stripes layer.behavior={behavior}")
    assert row["accuracy"] == row["baseline_accuracy"] == pytest.approx(2 / 3, abs=0.1)


def test_linear_probe_separates_classes_with_direct_subclasses(run):
    laminae.register("identity", IdentityLayer)
    laminae.register("intervals", IntervalWorld)
    [row] = run("task=linear_probe layer=identity world=intervals")
    assert row["accuracy"] == row["valid_accuracy"] == 1


def test_linear_probe_refuses_unlabelled_world(run):
    np.save("patterns.npy", np.tri(20, 6))
    with pytest.raises(UserError, match="has no labels"):
        run("task=linear_probe world=pattern_file world.train=patterns.npy")
