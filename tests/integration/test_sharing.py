"""A job that may share a training gives the result of the same job run alone."""

import collections
import copy
import functools
import logging
import random
import threading
import time
from typing import Annotated

import numpy as np
import pytest

import laminae
from laminae import AFTER_TRAINING, Metric, Result, Slot

TRAININGS = []
NOISE = Slot("noise", laminae.Fault, "constant", after_training=True)


class ConstantConfig(laminae.Config):
    level: int = 1


class Constant(laminae.Fault[ConstantConfig]):
    def setup(self):
        self.reset_count = -1

    def forget(self):
        self.reset_count += 1

    def corrupt(self, active, rng):
        return [self.config.level]


class OtherConstant(Constant): ...


class ModelConfig(laminae.Config):
    gain: Annotated[float, AFTER_TRAINING] = 1.0
    items: list[int] = []  # noqa: RUF012  (pydantic copies it)

    @functools.cached_property
    def double_gain(self):
        return 2 * self.gain


def register_task(setup=None, train=None, evaluate=None):
    """Register the task `model`, whose phases call the given functions."""

    class Model(laminae.Task[ModelConfig]):
        slots = (NOISE,)
        metrics = (Metric("y", "Y", headline=True),)

        def setup(self):
            self.noise, self.weight = self.build(NOISE), 0.0
            if setup:
                setup(self)

        def train(self):
            TRAININGS.append(self.context.seed)
            self.reset([3])
            self.weight = 7.0
            if train:
                train(self)

        def evaluate(self):
            extra = evaluate(self) if evaluate else 0
            level = self.noise.config.level + self.noise.episodes[0]
            return Result({"y": float(self.weight * self.config.gain + level + extra)})

    laminae.register("constant", Constant)
    laminae.register("other", OtherConstant)
    laminae.register("model", Model)


def compare_with_single_jobs(run, key, values):
    """Assert that a sweep equals its jobs run alone, and return its number of trainings."""
    alone = [run(f"task=model {key}={value}")[0] for value in values]
    assert [row["error"] for row in alone] == [""] * len(values)
    TRAININGS.clear()
    sweep = run(f"task=model {key}={','.join(map(str, values))}")
    assert [row.get("y") for row in sweep] == [row["y"] for row in alone]
    return len(TRAININGS)


def assign(**functions):
    def assign_attributes(task):
        for name, function in functions.items():
            setattr(task, name, function(task))

    return assign_attributes


class Holder:
    def __init__(self, value):
        self.value = value


def increment_base(task):
    task.base[:] += 1
    return task.view.sum()


SHARED = {
    "undeclared attribute": {},
    "nested object": {
        "setup": assign(holder=lambda task: Holder(collections.defaultdict(list))),
        "train": lambda task: task.holder.value["a"].append(5),
        "evaluate": lambda task: task.holder.value["a"].pop(),
    },
    "generator state": {
        "setup": assign(rng=lambda task: task.seed.generator()),
        "train": lambda task: task.rng.random(3),
        "evaluate": lambda task: task.rng.random(),
    },
    "array view": {
        "setup": assign(base=lambda task: np.zeros(4), view=lambda task: task.base[1:3]),
        "evaluate": increment_base,
    },
    "reference to the config": {
        "setup": assign(holder=lambda task: Holder(task.config)),
        "evaluate": lambda task: task.holder.value.gain,
    },
    "bound method": {
        "setup": assign(method=lambda task: task.noise.corrupt),
        "evaluate": lambda task: task.method([], None)[0],
    },
    "setup only validates": {"setup": lambda task: task.config.gain + task.noise.config.level},
}


@pytest.mark.parametrize("functions", SHARED.values(), ids=SHARED)
@pytest.mark.parametrize("key", ["task.gain", "noise.level"])
def test_sweep_trains_once_and_equals_single_jobs(run, functions, key):
    register_task(**functions)
    assert compare_with_single_jobs(run, key, [1, 2, 3]) == 1


def read_in_thread(task):
    thread = threading.Thread(target=lambda: setattr(task, "weight", task.config.gain))
    thread.start()
    thread.join()


UNSHARED = {
    "training reads the field": {"train": assign(weight=lambda task: task.config.gain)},
    "through model_dump": {"train": assign(weight=lambda task: task.config.model_dump()["gain"])},
    "through iteration": {"train": assign(weight=lambda task: dict(task.config)["gain"])},
    "through a copy": {"train": assign(weight=lambda task: copy.copy(task.config).gain)},
    "in a thread": {"train": read_in_thread},
    "through a cached property": {
        "setup": lambda task: task.config.double_gain,
        "train": assign(weight=lambda task: task.config.double_gain),
    },
    "through setup": {
        "setup": assign(rate=lambda task: task.config.gain),
        "train": assign(weight=lambda task: task.rate),
    },
    "setup caches for evaluation": {
        "setup": assign(cache=lambda task: np.full(2, task.config.gain)),
        "evaluate": lambda task: task.cache.sum(),
    },
    "closure over the task": {
        "setup": assign(read=lambda task: lambda: task.config.gain),
        "evaluate": lambda task: task.read(),
    },
    "cached closure": {
        "setup": assign(read=lambda task: functools.cache(lambda: task.config.gain)),
        "evaluate": lambda task: task.read(),
    },
    "lock": {"train": assign(lock=lambda task: threading.Lock())},
    "state in the config": {
        "train": lambda task: task.config.items.append(4),
        "evaluate": lambda task: sum(task.config.items),
    },
}


@pytest.mark.parametrize("functions", UNSHARED.values(), ids=UNSHARED)
def test_sweep_trains_each_value_when_sharing_would_be_wrong(run, functions):
    register_task(**functions)
    assert compare_with_single_jobs(run, "task.gain", [1, 2, 3]) == 3


@pytest.mark.parametrize(
    ("function", "key", "values"),
    [
        (lambda task: task.noise.corrupt([], None)[0], "noise.level", [1, 2]),
        (lambda task: task.noise.reset_count + task.noise.config.level, "noise.level", [1, 2]),
        (lambda task: isinstance(task.noise, OtherConstant), "noise", ["constant", "other"]),
        (lambda task: task.build(NOISE, 1).config.level, "noise.level", [1, 2]),
    ],
)
def test_after_training_slot_that_training_uses_is_not_shared(run, function, key, values):
    register_task(train=assign(weight=function))
    assert compare_with_single_jobs(run, key, values) == 2
    assert compare_with_single_jobs(run, "task.gain", [1, 2]) == 1


def test_setup_that_uses_a_part_is_compared_for_every_job(run):
    register_task(
        setup=assign(is_high=lambda task: task.noise.config.level > 3),
        train=assign(weight=lambda task: float(task.is_high)),
    )
    assert compare_with_single_jobs(run, "noise.level", [1, 2, 3, 4]) == 2


def read_level_from_specs(task):
    return float(task.context.components["noise"].config.level > 3)


@pytest.mark.parametrize(
    "functions",
    [
        {"setup": assign(high=read_level_from_specs), "train": assign(weight=lambda t: t.high)},
        {"train": assign(weight=read_level_from_specs)},
    ],
    ids=["setup", "training"],
)
def test_direct_read_of_another_spec_equals_single_jobs(run, functions):
    register_task(**functions)
    compare_with_single_jobs(run, "noise.level", [1, 2, 3, 4])


def test_training_that_looks_up_a_slot_class_is_not_shared(run):
    register_task(train=assign(weight=lambda task: task.get_slot_class(NOISE) is OtherConstant))
    assert compare_with_single_jobs(run, "noise", ["constant", "other"]) == 2


def test_part_that_setup_changes_is_changed_in_every_job(run):
    register_task(
        setup=lambda task: task.noise.reset(), evaluate=lambda task: task.noise.reset_count
    )
    assert compare_with_single_jobs(run, "noise.level", [1, 2, 3, 4]) == 1


def test_every_reset_in_training_reaches_the_part(run):
    register_task(
        train=lambda task: [task.reset([episode]) for episode in range(5)],
        evaluate=lambda task: 100 * task.noise.reset_count,
    )
    assert compare_with_single_jobs(run, "noise.level", [1, 2, 3, 4]) == 1


def test_load_refuses_a_part_that_counts_resets(run):
    laminae.register("constant", Constant)
    job = "experiment=fault_tolerance world.objects=2 layer.columns=1"
    saved = run(job, "save=true")
    with pytest.raises(laminae.UserError, match="the attribute reset_count of fault/constant"):
        run(job, "fault=constant", f"load={saved.output / saved[0]['layer_file']}")


class ScaleConfig(laminae.Config):
    first: Annotated[int, AFTER_TRAINING] = 1
    second: Annotated[int, AFTER_TRAINING] = 1


class Silent(laminae.Fault[laminae.Config]):
    def corrupt(self, active, rng):
        return []


class OtherSilent(Silent): ...


@pytest.mark.parametrize(
    ("compute_scale", "overrides", "message"),
    [
        (lambda task: isinstance(task.noise, OtherSilent), "noise=other", "noise=silent, not"),
        (
            lambda task: max(task.config.first, task.config.second),
            "task.first=2 task.second=2",
            "attribute scale",
        ),
        (lambda task: 1, "extra=silent", "extra=None, not extra=silent"),
        (lambda task: 1, "noise=other task.first=2", None),
        (lambda task: 1, "noise=[other,silent]", None),
    ],
)
def test_load_compares_the_setup_of_the_saved_job(run, compute_scale, overrides, message):
    world = Slot("world", laminae.World, "bars")
    layer = Slot("layer", laminae.Layer, "helmholtz")
    noise = Slot("noise", laminae.Fault, "silent", after_training=True)
    extra = Slot("extra", laminae.Fault, optional=True, after_training=True)

    class Scaled(laminae.Task[ScaleConfig]):
        slots = (world, layer, noise, extra)
        metrics = (Metric("y", "Y", headline=True),)

        def setup(self):
            self.layer = self.build_layer(layer, self.build(world))
            self.noise = self.build(noise, width=4)
            self.scale = compute_scale(self)

        def train(self): ...

        def evaluate(self):
            return Result({"y": 1.0})

    for name, cls in {"silent": Silent, "other": OtherSilent, "scaled": Scaled}.items():
        laminae.register(name, cls)
    saved = run("task=scaled save=true")
    job = f"task=scaled {overrides}", f"load={saved.output / saved[0]['layer_file']}"
    if message is None:
        assert run(*job).ok
    else:
        with pytest.raises(laminae.UserError, match=message):
            run(*job)


def test_refused_copy_leaves_the_global_generator_unchanged(run):
    register_task(
        setup=assign(offset=lambda task: task.config.gain > 1 and random.random()),
        evaluate=lambda task: task.offset,
    )
    assert compare_with_single_jobs(run, "task.gain", [1, 2]) == 2


def test_setup_that_stores_the_job_directory_is_not_shared(run):
    register_task(
        setup=assign(directory=lambda task: task.context.job_directory),
        evaluate=lambda task: task.directory == task.context.job_directory,
    )
    assert compare_with_single_jobs(run, "noise.level", [1, 2, 3, 4]) == 4


def test_training_can_call_a_callable_part(run):
    class CallableConstant(Constant):
        def __call__(self):
            return self.config.level

    register_task(train=assign(weight=lambda task: task.noise()))
    laminae.register("callable", CallableConstant)
    results = run("task=model noise=callable noise.level=1,2")
    assert [row["y"] for row in results] == [1 + 1 + 3, 2 + 2 + 3]


def test_unshared_training_is_explained(run, caplog):
    from laminae._execution.training import _log_unshared_training

    _log_unshared_training.cache_clear()
    register_task(train=assign(weight=lambda task: task.config.gain))
    with caplog.at_level(logging.INFO, "laminae"):
        logging.getLogger("laminae").addHandler(caplog.handler)
        run("task=model task.gain=1,2")
        logging.getLogger("laminae").removeHandler(caplog.handler)
    assert "training reads task.gain" in caplog.text


BUILT_IN_SWEEPS = [
    "experiment=fault_tolerance fault.probability=0,0.5 layer.synapse_lesion=0,0.2",
    "experiment=fault_tolerance layer.column_lesion=0,1 selector.quorum=0.4,0.6 task.steps=2,3",
    "experiment=fault_tolerance fault=none,[false_negative,mixed] placement=greedy,random",
    "experiment=object_switch selector=evidence selector.patience=5,9 selector.lapse=0.01,0.1",
    "experiment=convergence selector.inertia=0.5,1 task.touches=3,4",
    "experiment=helmholtz_demo rule.cycles=50 task.samples=10,20",
    "experiment=density world=bars world.train_size=50 world.valid_size=20 world.test_size=20 "
    "layer.hidden=[2] rule.epochs=1 input_fault=none,mixed task.samples=10,20",
]


@pytest.mark.parametrize("sweep", BUILT_IN_SWEEPS)
def test_built_in_sweeps_train_once(run, monkeypatch, sweep):
    calls, run_training = [], laminae.Task.run_training
    monkeypatch.setattr(laminae.Task, "run_training", lambda task: calls.append(run_training(task)))
    size = [] if "helmholtz" in sweep or "density" in sweep else ["world.objects=3"]
    results = run(sweep, *size)
    assert results.ok
    assert (len(results) > 1, len(calls)) == (True, 1)


def test_jobs_that_share_a_slow_training_show_no_progress(run, monkeypatch, caplog):
    def advance_clock(task):
        later = time.monotonic() + 60
        time.monotonic = lambda: later

    monkeypatch.setattr(time, "monotonic", time.monotonic)  # to restore it after the test
    register_task(train=advance_clock, evaluate=lambda task: task.progress("evaluating") or 0)
    with caplog.at_level(logging.INFO, "laminae"):
        assert run("task=model task.gain=1,2,3").ok
    assert len(caplog.records) > 0
    assert "evaluating" not in caplog.text
