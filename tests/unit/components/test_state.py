"""Serialization of `learned` attributes, and of attributes that a plugin did not declare."""

import collections
import random
import threading
import types
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pytest

import laminae
from laminae import AFTER_TRAINING, Metric, Result, Slot, UserError
from laminae.testing import are_equal


class LearnedValue(laminae.Placement):
    learned = ("payload",)
    payload = None

    def place(self, points, sensors, touches, rng): ...


def create_segments():
    return laminae.Segments(2, 30, laminae.SynapseConfig(), laminae.Seed(0))


@pytest.mark.parametrize(
    ("initial", "trained"),
    [
        ([0.0, 0], [1.5, 2]),
        ([], [np.arange(3), np.ones(2)]),
        ([], [(np.arange(3), np.ones(2)), [], [[7]] * 12]),
        ([1, 2, 3], [4]),
        ([1], []),
        (None, [1, 2]),
    ],
)
def test_learned_list_is_restored_however_it_changed(initial, trained):
    original, restored = LearnedValue(), LearnedValue()
    original.payload, restored.payload = trained, initial
    restored.restore(original.export())
    assert are_equal(restored.payload, trained)


def test_get_segments_searches_nested_lists():
    component, segments = LearnedValue(), create_segments()
    component.payload = [1, [[segments]]]
    assert component.get_segments() == [segments]


def test_learned_array_keeps_its_dtype():
    original, restored = LearnedValue(), LearnedValue()
    original.payload, restored.payload = np.array([True, False]), np.zeros(2, int)
    restored.restore(original.export())
    assert restored.payload.dtype == bool


@pytest.mark.parametrize(
    ("initial", "trained", "message"),
    [
        (np.zeros(1), np.zeros(2), "payload has shape.*starts empty"),
        ([], [create_segments()], "payload.0.*in setup"),
        (0, {"a": 1}, "attribute payload is not an array"),
    ],
)
def test_save_refuses_learned_value_that_load_could_not_restore(initial, trained, message):
    laminae.register("component", type("Mine", (LearnedValue,), {"payload": initial}))
    component = laminae.build("placement/component")
    component.payload = trained
    Path("component.npz").write_text("earlier")
    with pytest.raises(UserError, match=message):
        laminae.save(component, "component.npz")
    assert Path("component.npz").read_text() == "earlier"


class Statistics:
    def __init__(self):
        self.counts = collections.Counter()


class Undeclared(laminae.Fault):
    class_default = 0

    def setup(self):
        self.weights = np.zeros(4)
        self.view = self.weights[:2]
        self.table = collections.defaultdict(list)
        self.statistics, self.rng = Statistics(), self.seed.generator()
        self.segments, self.lock = create_segments(), threading.Lock()

    def forget(self):
        self.episode_cache = None

    def corrupt(self, active, rng):
        return active


def test_save_stores_undeclared_attributes():
    laminae.register("undeclared", Undeclared)
    original = laminae.build(Undeclared)
    original.weights += 1.5
    original.table[1, "a"].append(np.float32(2))
    original.statistics.counts.update("aab")
    original.rng.random(5)
    original.segments.learn([1], range(20))
    original.class_default, original.file = 3, {"tags": {1, 2}, "pair": (None, np.arange(3))}
    original.episode_cache = object()
    laminae.save(original, "a.npz")

    loaded = laminae.load("a.npz")
    assert loaded.weights.tolist() == [1.5] * 4
    assert np.shares_memory(loaded.view, loaded.weights)
    assert (loaded.table, loaded.table["new"]) == ({(1, "a"): [2], "new": []}, [])
    assert loaded.statistics.counts == {"a": 2, "b": 1}
    assert loaded.rng.random() == original.rng.random()
    assert loaded.segments.overlaps(range(20)).tolist() == [[0, 20]]
    assert (loaded.class_default, loaded.episode_cache) == (3, None)
    assert are_equal(loaded.file, original.file)


@pytest.mark.parametrize("value", [Statistics(), [create_segments()], lambda: 1, b"bytes"])
def test_save_names_undeclared_attribute_that_it_cannot_store(value):
    laminae.register("undeclared", Undeclared)
    original = laminae.build(Undeclared)
    original.model = value
    with pytest.raises(UserError, match="attribute model of fault/undeclared"):
        laminae.save(original, "a.npz")
    assert not Path("a.npz").exists()


@pytest.mark.parametrize(
    "value",
    [
        collections.deque([1.0, 2.0], maxlen=5),
        types.SimpleNamespace(count=3),
        laminae.Line("loss", [1, 2], [3, 2]),
    ],
)
def test_save_stores_record_that_training_created(value):
    laminae.register("undeclared", Undeclared)
    original = laminae.build(Undeclared)
    original.model = value
    laminae.save(original, "a.npz")
    assert laminae.load("a.npz").model == value


class PartialPickler:
    def __init__(self):
        self.lock, self.rate = threading.Lock(), 0.5

    def __getstate__(self):
        return {}


class HiddenState(laminae.Fault):
    __slots__ = ("rate",)

    def setup(self):
        self.rate, self.helper = 0.5, PartialPickler()


def test_save_stores_slots_and_attributes_that_getstate_omits():
    laminae.register("hidden", HiddenState)
    original = laminae.build(HiddenState)
    original.rate, original.helper = 0.75, PartialPickler()
    del original.helper.lock
    original.helper.rate = 0.25
    with pytest.raises(UserError, match="attribute helper of fault/hidden"):
        laminae.save(original, "a.npz")
    original.helper = PartialPickler()
    laminae.save(original, "a.npz")
    assert laminae.load("a.npz").rate == 0.75


@pytest.mark.parametrize("value", [np.ma.array([1, 2], mask=[0, 1]), pd.Series([1, 2], [1, 0])])
def test_save_refuses_to_drop_mask_or_labels_of_learned_value(value):
    laminae.register("learned_value", LearnedValue)
    original = laminae.build(LearnedValue)
    original.payload = value
    with pytest.raises(UserError, match="attribute payload"):
        laminae.save(original, "a.npz")


def test_save_stores_what_custom_export_omits():
    class Partial(Undeclared):
        def export(self):
            return {"file": self.weights}

        def restore(self, state):
            self.weights[:] = state["file"]

    laminae.register("partial", Partial)
    original = laminae.build(Partial)
    original.weights[:], original.bias = 2, 0.5
    laminae.save(original, "a.npz")
    loaded = laminae.load("a.npz")
    assert (loaded.weights.sum(), loaded.bias) == (8, 0.5)


class ScaleConfig(laminae.Config):
    read: Annotated[float, AFTER_TRAINING] = 1.0
    cached: Annotated[float, AFTER_TRAINING] = 1.0
    gain: Annotated[float, AFTER_TRAINING] = 1.0


class Scale(laminae.Layer[ScaleConfig]):
    learned = ()

    def setup(self):
        self.weight, self.rate = 0.0, self.config.cached

    def learn_world(self, world):
        self.weight = 5 * self.config.read * self.rate


class ScaleTask(laminae.Task):
    slots = (Slot("layer", Scale, "scale"),)
    metrics = (Metric("y", "Y", headline=True),)

    def setup(self):
        self.layer = self.build(self.slots[0])

    def train(self):
        self.layer.learn_world(None)

    def evaluate(self):
        return Result({"y": self.layer.weight * self.layer.config.gain})


def save_in_run(run, task_class):
    laminae.register("scale", Scale)
    laminae.register("scale", task_class)
    results = run("task=scale save=true")
    return f"load={results.output / results[0]['layer_file']}"


def test_load_key_gives_trained_layer_despite_incomplete_learned(run):
    load = save_in_run(run, ScaleTask)
    assert [row["y"] for row in run("task=scale layer.gain=1,2", load)] == [5, 10]


@pytest.mark.parametrize("field", ["read", "cached"])
def test_load_key_is_refused_if_training_depended_on_marked_field(run, field):
    load = save_in_run(run, ScaleTask)
    with pytest.raises(UserError, match=f"layer.{field}=1.0, not layer.{field}=2.0"):
        run(f"task=scale layer.{field}=2", load)


@pytest.mark.parametrize("learned", [("offset",), ()])
def test_load_key_is_refused_if_training_changes_the_task(run, learned):
    class StatefulTask(ScaleTask):
        offset = 0

        def train(self):
            super().train()
            self.offset = 1

    StatefulTask.learned = learned
    load = save_in_run(run, StatefulTask)
    with pytest.raises(UserError, match=r"also changes \S*offset"):
        run("task=scale", load)


@pytest.mark.parametrize(("save", "status"), [("true", "failed"), ("if_possible", "ok")])
def test_unstorable_layer_fails_the_job_only_if_saving_is_required(run, save, status):
    class UnstorableTask(ScaleTask):
        def train(self):
            self.layer.model = Statistics()

    laminae.register("scale", Scale)
    laminae.register("scale", UnstorableTask)
    [row] = run(f"task=scale save={save}")
    assert (row["status"], row.get("layer_file")) == (status, None)


def test_sharing_and_saving_do_not_change_draws_from_a_global_generator(run):
    class SeededScale(Scale):
        def setup(self):
            super().setup()
            random.seed(3)

    class RandomTask(ScaleTask):
        def train(self):
            random.random()

        def evaluate(self):
            return Result({"y": random.random()})

    laminae.register("scale", SeededScale)
    laminae.register("scale", RandomTask)
    reference = random.Random(3)
    expected = [reference.random(), reference.random()][1]
    assert [row["y"] for row in run("task=scale layer.gain=1,2 save=true")] == [expected] * 2
