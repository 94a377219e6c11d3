"""Every built-in passes the checks, and each check fails on a component broken for the purpose."""

import threading
from typing import Annotated, Literal

import numpy as np
import pytest

import laminae
from laminae import AFTER_TRAINING, Choice, Distribution, LogProbability, Selector, SelectorConfig
from laminae._registry.registry import get_registry
from laminae.testing import conformance_checks, parametrize_with_checks
from laminae_plugins.helmholtz import Helmholtz, Rule
from laminae_plugins.helmholtz.rules.wake_sleep import WakeSleep
from laminae_plugins.worlds.synthetic_patterns import Stripes


@parametrize_with_checks()
def test_built_in_conforms(check):
    check()


class OutOfRange(Selector):
    def choose(self, step):
        return Choice(step.supported + self.cell_count)


class ReversesInPlace(Selector):
    def choose(self, step):
        step.supported[:] = step.supported[::-1]
        return Choice(step.supported)


class WritesToBatch(laminae.Fault):
    def corrupt_batch(self, signal):
        signal.indices[0] = 0
        return signal


class RaisesOnEmptyInput(Selector):
    def choose(self, step):
        return Choice([step.supported.max()])


class GlobalGenerator(Selector):
    def choose(self, step):
        return Choice(np.random.permutation(step.supported)[:5])  # noqa: NPY002


class Unseeded(Selector):
    def choose(self, step):
        return Choice(np.random.default_rng().permutation(step.supported)[:5])


class KeepsEpisodeState(Selector):
    steps = 0

    def choose(self, step):
        self.steps += 1
        return Choice([self.steps])


class SharedGenerator(Selector):
    def choose(self, step):
        return Choice(self.generator(0).permutation(step.supported)[:5])


class UndeclaredState(Selector):
    last = ()

    def begin(self, code):
        self.last = code[0]

    def choose(self, step):
        return Choice(self.last)


class MismarkedConfig(SelectorConfig):
    increment: Annotated[float, AFTER_TRAINING] = 0.01


class Mismarked(Selector[MismarkedConfig]):
    def choose(self, step):
        return Choice(step.supported)


class Unnormalized(Helmholtz):
    def score(self, patterns, samples, rng):
        return LogProbability(super().score(patterns, samples, rng).values + 0.01)


class ConstantSamples(Helmholtz):
    def sample(self, count, rng):
        return np.zeros((count, self.width), np.uint8)


class UnnormalizedWorld(Stripes):
    def distribution(self):
        patterns, probabilities = super().distribution()
        return Distribution(patterns, probabilities / 2)


class NoOpRule(Rule):
    def train(self, network, examples, rng):
        pass


class OutOfRangePlacement(laminae.Placement):
    def place(self, points, sensors, touches, rng):
        return np.full((touches, sensors), points)


class HoldsLock(Selector):
    def setup(self):
        self.lock = threading.Lock()

    def choose(self, step):
        return Choice(step.supported)


class SeededByEpisode(laminae.Fault):
    def corrupt_batch(self, signal):
        rows = [
            np.random.default_rng(episode).integers(self.width, size=5) for episode in self.episodes
        ]
        return laminae.Activity.of(rows, self.width)


class MismarkedFaultConfig(laminae.Config):
    keep: Annotated[Literal["first", "last"], AFTER_TRAINING] = "first"


class MismarkedFault(laminae.Fault[MismarkedFaultConfig]):
    def corrupt(self, active, rng):
        return active[:5] if self.config.keep == "first" else active[-5:]


class MismarkedRuleConfig(laminae.Config):
    rate: Annotated[float, AFTER_TRAINING] = 1.0


class MismarkedRule(Rule[MismarkedRuleConfig]):
    def train(self, network, examples, rng):
        network.generative[-1].bias[:] = self.config.rate * (examples.train.mean(axis=0) - 0.5)


class ConstantSampleWorld(Stripes):
    def sample(self, count, rng):
        return self.distribution().patterns[[0] * count]


class DuplicatePatterns(Stripes):
    def distribution(self):
        patterns, probabilities = super().distribution()
        return Distribution(patterns.repeat(2, axis=0), probabilities.repeat(2) / 2)


class FlatImages(Helmholtz):
    def exhibits(self):
        return [laminae.Images("Flat", {"strip": np.zeros((3, 3))})]


class WritesToEvent(laminae.Callback):
    def on_event(self, event):
        event.metrics.clear()


class NeedsMetric(laminae.Callback):
    def on_event(self, event):
        return event.metrics["valid_nll"] < 0


class ModifiesLayer(laminae.Scorer):
    metrics = (laminae.Metric("y", "Y"),)

    @classmethod
    def example_config(cls, directory):
        return {"task": {"name": "divergence", "rule": {"cycles": 10}}}

    def score(self, task):
        task.get_part("layer", Helmholtz).parameters[:] = 1
        return laminae.Result({"y": 1})


class OutOfRangePolicy(laminae.Placement):
    def choose_points(self, state):
        return [len(state.locations)] * state.sensors


class Centering(laminae.Layer):
    learned = ("mean",)

    def setup(self):
        self.mean = np.zeros(self.example_shape)

    def learn_world(self, world):
        self.mean = world.get_dataset("train").examples.mean(axis=0)

    def compute_representation(self, examples):
        return examples - self.mean


class UndeclaredMean(Centering):
    learned = ()


class Gaussians(laminae.World):
    example_spec = laminae.ExampleSpec("real", (2,))

    def create_dataset(self, split):
        return laminae.Dataset(self.seed.child(split).generator().normal(size=(9, 2)))


class WrongShapeWorld(Gaussians):
    example_spec = laminae.ExampleSpec("real", (3,))


@pytest.mark.parametrize("cls", [Centering, Gaussians])
def test_direct_subclass_of_generic_interface_conforms(cls):
    laminae.register("direct", cls)
    assert laminae.testing.check(f"{cls.kind}/direct")


def test_component_of_kind_without_checks_fails(cli, monkeypatch):
    class Gadget(laminae.Component):
        kind = "gadget"

    monkeypatch.setitem(get_registry().kinds, "gadget", laminae.Kind(Gadget))
    laminae.register("mine", Gadget)
    process = cli("check gadget/mine")
    assert (process.returncode, "has no checks" in process.stdout) == (1, True)


@pytest.mark.parametrize(
    ("cls", "check", "expected_message"),
    [
        (UndeclaredState, "training_leaves_a_code_active", "`active` is empty"),
        (WritesToEvent, "inputs_are_left_unchanged", "Work on a copy"),
        (NeedsMetric, "unknown_event_is_ordinary", "valid_nll"),
        (ModifiesLayer, "output_is_valid", "changes the trained task"),
        (OutOfRangePolicy, "output_is_valid", "integers below"),
        (UndeclaredMean, "export_and_restore_change_nothing", "`learned`"),
        (WrongShapeWorld, "output_is_valid", "example_spec"),
        (OutOfRange, "output_is_valid", "indices below 1024"),
        (OutOfRangePlacement, "output_is_valid", "integers below"),
        (ReversesInPlace, "inputs_are_left_unchanged", "Work on a copy"),
        (WritesToBatch, "inputs_are_left_unchanged", "Work on a copy"),
        (RaisesOnEmptyInput, "empty_input_is_ordinary", "zero-size array"),
        (GlobalGenerator, "same_seed_gives_same_result", "global generator"),
        (Unseeded, "same_seed_gives_same_result", "one seed differ"),
        (KeepsEpisodeState, "reset_forgets", "forget()"),
        (SharedGenerator, "batch_equals_single_episodes", "its own state and generator"),
        (UndeclaredState, "export_and_restore_change_nothing", "`learned`"),
        (Mismarked, "training_ignores_marked_fields", "increment is marked"),
        (Unnormalized, "layer_probabilities_sum_to_1", "sum to 1.01"),
        (ConstantSamples, "layer_probabilities_sum_to_1", "disagree"),
        (UnnormalizedWorld, "world_probabilities_sum_to_1", "sum to 0.5"),
        (HoldsLock, "a_copy_behaves_the_same", "copy.deepcopy"),
        (SeededByEpisode, "chance_follows_the_seed", "ignore the job's seed"),
        (MismarkedFault, "training_ignores_marked_fields", "keep is marked"),
        (MismarkedRule, "training_ignores_marked_fields", "rate is marked"),
        (MismarkedRule, "training_starts_from_the_given_weights", "discards"),
        (ConstantSampleWorld, "world_probabilities_sum_to_1", "far more often"),
        (DuplicatePatterns, "world_probabilities_sum_to_1", "twice"),
        (FlatImages, "output_is_valid", "(images, height, width)"),
        (NoOpRule, "training_raises_the_likelihood", "learns nothing"),
    ],
)
def test_check_fails_on_component_that_violates_it(cls, check, expected_message):
    laminae.register("broken", cls)
    [case] = [c for c in conformance_checks(f"{cls.kind}/broken") if c.check.__name__ == check]
    verdict, message = case.run_check()
    assert verdict == "failed"
    assert expected_message in message


def test_learned_array_may_hold_nan():
    class NanState(laminae.Fault):
        learned = ("estimates",)

        def setup(self):
            self.estimates = np.full(3, np.nan)

        def corrupt(self, active, rng):
            return active

    laminae.register("nan_state", NanState)
    assert laminae.testing.check("fault/nan_state")


def test_rule_may_refuse_autoregressive_nets():
    class Factorial(WakeSleep):
        def train(self, network, examples, rng):
            if network.autoregressive:
                raise laminae.UserError("It needs layer.autoregressive=false.")
            super().train(network, examples, rng)

    laminae.register("factorial", Factorial)
    assert laminae.testing.check("rule/factorial", cycles=500)


def test_component_that_no_check_could_build_does_not_pass():
    class RequiredFieldConfig(SelectorConfig):
        size: int

    class RequiredField(Selector[RequiredFieldConfig]): ...

    laminae.register("required_field", RequiredField)
    assert not laminae.testing.check("selector/required_field")


def test_check_command_exits_1_only_if_a_check_fails(cli):
    laminae.register("broken", KeepsEpisodeState)
    assert cli("check selector/standard").returncode == 0
    process = cli("check selector/broken")
    assert process.returncode == 1
    assert "failed  selector/broken reset_forgets" in process.stdout
