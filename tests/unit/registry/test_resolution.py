"""Slots belong to their owner: they nest, hold lists, and differ by index."""

import json
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field

import laminae
from laminae import Metric, Result, Slot, UserError
from laminae._config.command import Command
from laminae._config.composer import open_composer
from laminae._config.jobs import Job
from laminae._config.plan import make_plan
from laminae_plugins.helmholtz import Helmholtz

TEACHER = Slot("teacher", laminae.GenerativeLayer, "helmholtz")
STUDENT = Slot("student", laminae.GenerativeLayer, "helmholtz")
PATTERNS = np.eye(4, dtype=np.uint8)


class TwoLayers(laminae.Task):
    slots = (TEACHER, STUDENT)
    metrics = (Metric("teacher_sum", "Teacher", headline=True), Metric("student_sum", "Student"))

    def setup(self):
        self.teacher, self.student = (self.build(slot, width=4) for slot in self.slots)

    def train(self):
        self.teacher.learn(PATTERNS)
        self.student.learn(PATTERNS)

    def evaluate(self):
        layers = {"teacher_sum": self.teacher, "student_sum": self.student}
        return Result({name: layer.parameters.sum() for name, layer in layers.items()})


class Wrapper(laminae.Selector):
    slots = (Slot("selector", laminae.Selector, "standard"), Slot("noise", laminae.Fault, "none"))

    def setup(self):
        self.inner, self.noise = self.build(self.slots[0], **self.shape), self.build(self.slots[1])


class OtherPackage(laminae.Encoder):
    slots = (Slot("noise", laminae.Placement, "greedy"),)
    width, code_size = 100, 30


class Constant(laminae.Config):
    type: Literal["constant"] = "constant"
    value: float = 1.0


class Cosine(BaseModel):
    type: Literal["cosine"]
    period: int = 10


class ScheduledConfig(laminae.Config):
    schedule: Annotated[Constant | Cosine, Field(discriminator="type")] = Constant()
    stages: dict[str, Annotated[Constant | Cosine, Field(discriminator="type")]] = Field(
        {"first": Constant()}
    )


class Scheduled(laminae.Task[ScheduledConfig]):
    metrics = (Metric("y", "Y", headline=True),)

    def train(self): ...

    def evaluate(self): ...


@pytest.fixture(autouse=True)
def _register_components():
    laminae.register("two", TwoLayers)
    laminae.register("wrapper", Wrapper)
    laminae.register("other", OtherPackage)
    laminae.register("scheduled", Scheduled)


def plan_configs(command, files=None):
    """Return each job's stored config, after checking that it plans the same job again."""
    for name, text in (files or {}).items():
        Path("conf", name).parent.mkdir(parents=True, exist_ok=True)
        Path("conf", name).write_text(text)
    directories = [Path("conf")] if files else []
    with open_composer(directories) as composer:
        jobs = make_plan(composer, Command(command.split(), directories).read(composer).axes).jobs
    configs = [json.loads(job.text) for job in jobs]
    assert [Job.from_config(config).text for config in configs] == [job.text for job in jobs]
    return configs


def select(config, *addresses):
    return tuple(config[key][field] for key, _, field in (a.rpartition(".") for a in addresses))


FT = "experiment=fault_tolerance"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "task=two teacher.rule=rws teacher.rule.epochs=3 student.rule=wake_sleep",
            {"teacher.rule.name": "rws", "teacher.rule.epochs": 3, "student.rule.rate": 0.01},
        ),
        (
            "task=two student.rule.cycles=5 rule.cycles=9",
            {"teacher.rule.cycles": 9, "student.rule.cycles": 5},
        ),
        (
            "task=two rule=rws student.rule=wake_sleep",
            {"teacher.rule.rate": 0.003, "student.rule.rate": 0.01},
        ),
        (
            "task=two warm_start=wake_sleep student.warm_start=null teacher={rule:{cycles:4}}",
            {"teacher.warm_start.name": "wake_sleep", "teacher.rule.cycles": 4},
        ),
        (
            f"{FT} selector=wrapper selector.selector=evidence selector.threshold=5 "
            "selector.selector.lapse=0.1",
            {"selector.threshold": 5, "selector.selector.threshold": 13, "noise.name": "none"},
        ),
        (
            f"{FT} selector=wrapper selector.selector=wrapper selector.selector.selector=evidence",
            {"selector.selector.selector.name": "evidence", "noise.name": "none"},
        ),
        (
            f"{FT} selector=wrapper encoder=other selector.noise=mixed encoder.noise=random",
            {"selector.noise.name": "mixed", "encoder.noise.name": "random"},
        ),
        (
            f"{FT} selector.1=evidence selector.1.lapse=0.01 selector.sample_size=30",
            {"selector.name": "standard", "selector.1.lapse": 0.01, "selector.1.sample_size": 30},
        ),
        (
            f"{FT} fault=[false_negative,false_positive] fault.false_positive.probability=0.01 "
            "fault.probability=0.3",
            {"fault.false_negative.probability": 0.3, "fault.false_positive.probability": 0.01},
        ),
        (
            f"{FT} layer.selector=evidence fault.2=[mixed] fault=extend_list(mixed)",
            {"selector.name": "evidence", "fault.name": ["false_negative", "mixed"]},
        ),
        (
            "task=two teacher.rule.cycles=7 student.rule.cycles=${teacher.rule.cycles}",
            {"student.rule.cycles": 7},
        ),
        (
            "task=scheduled task.schedule.period=5 task.schedule.type=cosine",
            {"task.schedule": {"type": "cosine", "period": 5}},
        ),
        (
            "task=scheduled task.schedule.value=2 task.stages.first={period:3,type:cosine}",
            {
                "task.schedule": {"type": "constant", "value": 2},
                "task.stages": {"first": {"type": "cosine", "period": 3}},
            },
        ),
    ],
)
def test_address_reaches_its_slots(command, expected):
    [config] = plan_configs(command)
    assert select(config, *expected) == tuple(expected.values())


def test_nested_slot_is_swept():
    configs = plan_configs("task=two teacher.rule=glob(*) teacher.rule.epochs=2,3")
    assert [tuple(map(config["teacher.rule"].get, ("name", "epochs"))) for config in configs] == [
        ("rws", 2),
        ("rws", 3),
        ("rws", 2),  # the preset rws_auto
        ("rws", 3),
        ("wake_sleep", None),
    ]


def test_experiment_file_configures_nested_slots_lists_and_presets():
    files = {
        "rule/quick.yaml": "defaults: [rws]\nepochs: 2",
        "experiment/mine.yaml": (
            "# @package _global_\n"
            "defaults:\n"
            "  - override /task: two\n"
            "  - override /callbacks: [early_stopping, csv_logger]\n"
            "teacher: {rule: quick}\n"
            "student: {rule: {name: rws, samples: 7}}\n"
            "callbacks: {early_stopping: {patience: 2}}\n"
        ),
    }
    [config] = plan_configs("experiment=mine", files)
    addresses = "teacher.rule.epochs", "student.rule.samples", "callbacks.early_stopping.patience"
    assert select(config, *addresses) == (2, 7, 2)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("task=two teacher.rule.epochs=3", "belongs to rule=rws"),
        ("task=two teacher.rul=rws", "Did you mean teacher.rule?"),
        ("task=two teacher.rule=rsw", "Did you mean rws?"),
        ("task=two teacher.selector=evidence", "has no selector"),
        ("task=two rule=rws teacher.rule=rws student.rule=rws", "longer path"),
        (f"{FT} selector=wrapper selector.quorum=0.3", "Did you mean selector.selector.quorum?"),
        (f"{FT} selector.3=evidence", "no selector is built with the index 3"),
        (f"{FT} world.0.objects=3", "no world is built with the index 0"),
        (f"{FT} fault=[mixed,mixed]", "twice"),
        (f"{FT} fault=[mixed] fault.false_positive.probability=0.1", "false_positive"),
        (f"{FT} selector=[standard,evidence]", "takes one option"),
        ("task=scheduled task.schedule={type:cosine,perod:3}", "Cosine has no field perod"),
        ("task=scheduled task.schedule.value=true", "not a boolean"),
    ],
)
def test_address_without_effect_is_refused(command, message):
    with pytest.raises(UserError) as error:
        plan_configs(command)
    assert message in str(error.value)


def test_after_training_part_changes_no_key_of_trained_part():
    class Scorer(laminae.Scorer):
        slots, metrics = (Slot("fault", laminae.Fault, "none"),), (Metric("extra", ""),)

        def score(self, task): ...

    class Placement(laminae.Placement):
        slots = (Slot("encoder", laminae.Encoder, "random"),)

        def place(self, points, sensors, touches, rng): ...

    laminae.register("mine", Scorer)
    laminae.register("mine", Placement)
    [plain], [extended] = plan_configs(FT), plan_configs(f"{FT} scorers=mine placement=mine")
    assert extended.keys() - plain.keys() == {"scorers", "scorers.fault", "placement.encoder"}
    assert plain.keys() <= extended.keys()


def test_option_goes_only_to_slots_of_its_kind():
    [config] = plan_configs(f"{FT} selector=wrapper encoder=other noise=mixed")
    assert select(config, "selector.noise.name", "encoder.noise.name") == ("mixed", "greedy")
    with pytest.raises(UserError, match="no effect"):
        plan_configs(f"{FT} encoder=other noise=mixed")


def test_slot_nested_in_itself_is_refused():
    class Endless(Wrapper):
        slots = (Slot("selector", laminae.Selector, "endless"),)

    laminae.register("endless", Endless)
    with pytest.raises(UserError, match="nested in itself"):
        plan_configs(f"{FT} selector=endless")


def test_two_layers_have_independent_seeds_and_checkpoints(run, monkeypatch):
    command = "task=two rule.cycles=200"
    [expected] = run(command)
    assert expected["teacher_sum"] != expected["student_sum"]
    monkeypatch.setattr("laminae._storage.checkpoint.INTERVAL_SECONDS", 0)
    [row] = run(command)
    assert (row["teacher_sum"], row["student_sum"]) == (
        expected["teacher_sum"],
        expected["student_sum"],
    )
    [row] = run(command, "student.rule.cycles=50")
    assert row["teacher_sum"] == expected["teacher_sum"]


def test_second_training_does_not_resume_from_checkpoint_of_first(run, monkeypatch):
    class Retraining(TwoLayers):
        def train(self):
            super().train()
            self.student.learn(PATTERNS)
            self.teacher = self.build(TEACHER, width=4)
            self.teacher.learn(1 - PATTERNS)

    laminae.register("retraining", Retraining)
    [expected] = run("task=retraining rule.cycles=200")
    monkeypatch.setattr("laminae._storage.checkpoint.INTERVAL_SECONDS", 0)
    [row] = run("task=retraining rule.cycles=200")
    assert row | {"seconds": 0} == expected | {"seconds": 0}
    assert row["status"] == "ok"


def test_column_override_with_same_option_changes_no_result(run):
    command = f"{FT} world.objects=3 fault.probability=0.3"
    assert run(command)[0]["mean_correct"] == run(command, "selector.1=standard")[0]["mean_correct"]


def test_fault_list_applies_items_in_order():
    drop, add = ({"probability": 1} for _ in range(2))
    outputs = []
    for names in (["false_negative", "false_positive"], ["false_positive", "false_negative"]):
        fault = {"name": names, "false_negative": drop, "false_positive": add}
        layer = laminae.build("layer/columns", cell_count=100, fault=fault)
        outputs.append(len(layer.parts["fault.0"].apply([1, 2])))
    assert outputs == [100, 0]


def test_nested_and_indexed_slots_are_saved():
    selector = {"name": "wrapper", "selector": "published", 1: "evidence"}
    layer = laminae.build("layer/columns", columns=2, selector=selector, fault=["mixed"])
    laminae.save(layer, "a.npz")
    loaded = laminae.load("a.npz")
    assert [(part.label, part.seed) for _, part in loaded.iter_parts()] == [
        (part.label, part.seed) for _, part in layer.iter_parts()
    ]
    assert loaded.parts["selector.0"].inner.label == "selector/published"
    assert loaded.parts["selector.1"].label == "selector/evidence"


def test_build_takes_classes_and_numpy_values():
    machine = laminae.build(
        Helmholtz, seed=np.int64(3), width=np.int32(9), hidden=np.array([2, 6]), rule="rws"
    )
    assert type(machine) is Helmholtz
    assert (machine.width, machine.config.hidden) == (9, (2, 6))
    assert machine.seed == laminae.build("layer/helmholtz", seed=3, width=9).seed


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 9.5}, "width=9.5"),
        ({"width": 0}, "width=0"),
        ({"width": 9, "seed": 1.5}, "seed=1.5"),
        ({"width": 9, "hidden": np.array([True])}, "not a boolean"),
        ({"width": 9, "rule": {"cycle": 5}}, "Did you mean rule.cycles?"),
        ({"width": 9, "selector": "standard"}, "takes no selector"),
        ({"width": 9, "rule": 3}, "rule=3"),
    ],
)
def test_build_refuses_invalid_setting(settings, message):
    with pytest.raises(UserError) as error:
        laminae.build(Helmholtz, **settings)
    assert message in str(error.value)


@pytest.mark.parametrize("name", ["status", "seed", "error", "seconds", "teacher", "layer_file"])
def test_metric_named_like_column_is_refused_at_registration(name):
    task = type("Mine", (TwoLayers,), {"metrics": (Metric(name, "", headline=True),)})
    with pytest.raises(UserError, match=f"metric '{name}'"):
        laminae.register("mine", task)


def test_metric_named_like_field_is_refused_before_any_job():
    metrics = (Metric("teacher.hidden", "", headline=True),)
    laminae.register("mine", type("Mine", (TwoLayers,), {"metrics": metrics}))
    with pytest.raises(UserError, match="another column"):
        plan_configs("task=mine")
