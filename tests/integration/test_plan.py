"""From overrides to jobs. Hydra's own `compose` is the oracle."""

import json
from pathlib import Path

import hydra
import pytest
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobRuntime
from hypothesis import example, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from laminae import UserError
from laminae._config.command import Command
from laminae._config.composer import open_composer
from laminae._config.job_validation import check_jobs
from laminae._config.jobs import Job
from laminae._config.plan import make_plan

FT = "experiment=fault_tolerance"


def parse_and_plan(overrides, *more, **experiments):
    directories = [Path("conf")] if Path("conf").exists() or experiments else []
    for name, text in experiments.items():
        Path("conf/experiment").mkdir(parents=True, exist_ok=True)
        Path(f"conf/experiment/{name}.yaml").write_text(f"# @package _global_\n{text}")
    with open_composer(directories) as composer:
        parsed = Command([*overrides.split(), *more], directories).read(composer)
        return parsed, make_plan(composer, parsed.axes)


def create_plan(overrides, *more, **experiments):
    return parse_and_plan(overrides, *more, **experiments)[1]


def select_values(plan, *keys):
    configs = [OmegaConf.create(json.loads(job.text)) for job in plan.jobs]
    return [tuple(OmegaConf.select(config, key) for key in keys) for config in configs]


def compose_with_hydra(overrides):
    """Return the jobs of Hydra's basic sweeper, with each option's defaults in its group."""
    with open_composer() as composer:
        for slot_name, options in composer.slot_options.items():
            for name, cls in options:
                node = {"name": name, **cls.config_type.get_defaults()}
                ConfigStore.instance().store(name, node, group=slot_name, replace=True)
        parser, jobs = OverridesParser.create(composer.loader), [[]]
        for override in parser.parse_overrides(overrides):
            lines = [override.input_line]
            if override.is_sweep_override():
                lines = [line for [line] in BasicSweeper.split_arguments([override], None)[0]]
            jobs = [[*job, line] for job in jobs for line in lines]
        texts = []
        for job in jobs:
            config = hydra.compose("config", job, return_hydra_config=True)
            HydraConfig.instance().set_config(config)
            values = {key: config[key] for key in config if key != "hydra"}
            values = {
                key: OmegaConf.to_container(value, resolve=True)
                if OmegaConf.is_config(value)
                else value
                for key, value in values.items()
                if key != "own"
            }
            texts.append(Job.from_config(values).text)
    return list(dict.fromkeys(texts))


OVERRIDE_CHOICES = [
    ["seed=3", "seed=1,2", "seed=range(2)", "++seed=choice(4,5)", "seed=sort(9,7,reverse=true)"],
    ["selector=fault_tolerant", "selector=standard,published", "selector=glob(*ta*)"],
    ["selector={sample_size:15}", "selector={increment:0.2},{decrement:0.01}"],
    ["fault.probability=range(0.1,0.3,0.1)", "fault={probability:0.2}", "~fault.duration"],
    ["layer.columns=int(range(1.0,3.0))", "layer.columns=2", "++layer.columns=4"],
    ["layer={columns:5} layer={code_size:30}", "layer={wiring:ring}", "layer={columns:1}"],
    [
        "pooler.sample_size=${selector.sample_size}",
        "pooler.sample_size=all,25",
        "+n=15,16 pooler.sample_size=${n}",
        "+own={a:18} pooler.sample_size=${own.a}",
        "pooler.sample_size=${.threshold}",
    ],
    [
        "world.objects=${layer.columns}",
        "world.features=1${seed}",
        "+own={standard:4,published:5,fault_tolerant:6} "
        "world.objects='${own.${hydra:runtime.choices.selector}}'",
    ],
    ["record=[]", "record=[active],[sent,input]", "record=extend_list(active)"],
    ["record=extend_list(sent)", "lateral_fault=none,mixed"],
]


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(OVERRIDE_CHOICES), min_size=2, max_size=4, unique_by=id).flatmap(
        lambda choices: st.tuples(*map(st.sampled_from, choices))
    )
)
@example(
    ("selector=evidence", "selector={sample_size:15}", "layer={columns:5} layer={code_size:30}")
)
@example(("selector=standard,published", OVERRIDE_CHOICES[7][2]))
@example(("layer.columns=2", "layer={columns:1}", "layer.columns=4", "~layer.wiring=all"))
@example(("record=extend_list(active)", "record=extend_list(sent)"))
def test_jobs_equal_those_that_hydra_composes(chosen):
    overrides = [FT, *" ".join(chosen).split()]
    assert [job.text for job in create_plan(*overrides).jobs] == compose_with_hydra(overrides)


def test_field_applies_to_options_that_have_it_and_equal_jobs_run_once():
    plan = create_plan(f"{FT} fault=none,false_negative +p=0.1,0.2 fault.probability=${{p}}")
    assert select_values(plan, "fault.name", "fault.probability") == [
        ("none", None),
        ("false_negative", 0.1),
        ("false_negative", 0.2),
    ]


def test_field_in_file_is_dropped_with_its_option():
    plan = create_plan("experiment=capacity encoder=random world.objects=2")
    assert select_values(plan, "encoder.name", "encoder.threshold") == [("random", None)]


def test_deletion_gives_component_or_slot_default():
    plan = create_plan(f"{FT} ~layer.columns ~fault")
    assert select_values(plan, "layer.columns", "fault.name") == [(1, "none")]


def test_float_range_is_exact():
    plan = create_plan(f"{FT} fault.probability=range(0.1,0.4,0.1)")
    assert select_values(plan, "fault.probability") == [(0.1,), (0.2,), (0.3,)]


def test_shuffle_keeps_the_jobs():
    plan = create_plan(f"{FT} seed=shuffle(range(5))")
    assert sorted(job.seed for job in plan.jobs) == list(range(5))


def test_lists_and_their_items_are_overridden():
    plan = create_plan("+experiment=helmholtz_demo layer.hidden=[1,6],[2,3,4] layer.hidden.0=5")
    assert select_values(plan, "layer.hidden") == [([5, 6],), ([5, 3, 4],)]


@pytest.mark.parametrize(
    "name", ["résultats", "run [1] (old)", "a=b", "2024", "1e3", "it's", "run(1)", "true"]
)
def test_path_needs_no_quotes(name):
    Path(name).write_text("cup,object,location,feature\n,a,1,2\n")
    plan = create_plan(
        f"{FT} layer.columns=1 world=object_file", f"world.path={name}", f"output={name},x"
    )
    assert plan.settings.output == Path(f"{name},x")
    assert select_values(plan, "world.path") == [(str(Path(name).resolve()),)]


def test_fault_tolerance_figures_are_294_jobs_with_14_trainings():
    jobs = create_plan("experiment=fault_tolerance_figures").jobs
    assert (len(jobs), len({job.spec.training_key for job in jobs})) == (294, 14)


@pytest.mark.parametrize(
    ("override", "count"),
    [("fault.probability=0.5", 14), ("selector=evidence", 147), ("seed=0,1", 588), ("~sweep", 1)],
)
def test_override_replaces_or_adds_axis_of_grids(override, count):
    assert len(create_plan(f"experiment=fault_tolerance_figures {override}").jobs) == count


BASE = "defaults: [fault_tolerance]\n"


def test_sweeper_params_are_swept_unless_overridden():
    text = BASE + "hydra: {sweeper: {params: {seed: 'range(3)', selector: 'standard,evidence'}}}"
    assert len(create_plan("experiment=mine", mine=text).jobs) == 6
    assert select_values(create_plan("experiment=mine seed=7"), "seed", "selector.name") == [
        (7, "standard"),
        (7, "evidence"),
    ]


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        (
            "hydra: {sweeper: {params: {seed: 1}}}",
            "hydra: {sweeper: {params: {seed: 2}}}",
            "params",
        ),
        ("", "hydra: {sweeper: {params: {seed: 2}}}", "params"),
        ("workers: 1", "workers: 2", "workers"),
        ("", "job_timeout: 5", "job_timeout"),
        ("", "hydra: {job: {env_set: {A: b}}}", "hydra.job"),
    ],
)
def test_run_setting_that_differs_between_experiments_is_refused(first, second, key):
    with pytest.raises(UserError, match=f"{key} holds for a whole run"):
        create_plan("experiment=first,second", first=BASE + first, second=BASE + second)


@pytest.mark.parametrize(
    "override",
    ["output=out/${seed}", "workers=${seed}", "+hydra.job.env_set.SEED=${seed}"],
)
def test_run_setting_that_interpolates_swept_key_is_refused(override):
    with pytest.raises(UserError, match="holds for a whole run"):
        create_plan(f"{FT} seed=1,2", override)


def test_hydra_setting_interpolates_overridden_keys():
    parsed, _ = parse_and_plan(
        f"{FT} seed=1,2 workers=3 layer.columns=2",
        "hydra.sweeper.chunks=${workers}",
        "+hydra.job.env_set.SIZE=${layer.columns}x${selector.threshold}",
    )
    assert (parsed.master.hydra.sweeper.chunks, parsed.master.hydra.job.env_set.SIZE) == (3, "2x13")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("output=out/${layer.columns}", "out/3"),
        ("hydra.sweep.dir=out/${hydra.job.name}", "out/laminae"),
        ("output=${hydra_override_dirname:}", f"{FT},seed=3"),
    ],
)
def test_output_is_interpolated(override, expected):
    assert create_plan(f"{FT} seed=3", override).settings.output == Path(expected)


def test_each_job_sees_its_own_hydra_job_number():
    plan = create_plan(f"{FT} layer.columns=1,2 seed=${{hydra:job.num}}")
    assert select_values(plan, "layer.columns", "seed") == [(1, 0), (2, 1)]


def test_figure_is_interpolated():
    text = BASE + "figures: [{name: a, x: seed, title: '${layer.columns} columns'}]"
    [figure] = create_plan("experiment=mine layer.columns=2 seed=0,1", mine=text).figures
    assert figure.title == "2 columns"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+own.a=1 +own.b=2 seed=${own.a}", "no key own.b"),
        ("+n=1 fault=none,mixed fault.probability=${n}", "no job refers to it"),
        ("selector={sample_size:15,typo:1}", "no key selector.typo"),
        ("~layer.columns=7", "it is 3"),
        ("layer.columns.0=1", "has no item 0"),
        ("record.3=active", "index 3"),
        ("output=a hydra.sweep.dir=b", "both name the directory"),
    ],
)
def test_override_that_would_be_dropped_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        create_plan(f"{FT} {overrides}")


def test_preset_in_config_directory_is_composed():
    Path("conf/selector").mkdir(parents=True)
    Path("conf/selector/wide.yaml").write_text("defaults: [fault_tolerant]\nsample_size: 40")
    plan = create_plan(f"{FT} selector=wide")
    assert select_values(plan, "selector.name", "selector.sample_size") == [("fault_tolerant", 40)]


def test_density_sets_hidden_to_auto_only_for_helmholtz():
    plan = create_plan("experiment=density world=bars layer=helmholtz,helmholtz_features")
    assert [list(row) for row in select_values(plan, "layer.hidden")] == [["auto"], [[16, 64]]]


def test_planning_restores_state_of_outer_hydra_application():
    Path("outer.yaml").write_text("defaults: [selector: standard]")
    store = ConfigStore.instance()
    store.store("standard", {"owner": "outer"}, group="selector")
    try:
        with hydra.initialize_config_dir(str(Path.cwd()), job_name="outer"):
            create_plan(FT)
            assert hydra.compose("outer").selector == {"owner": "outer"}
            assert JobRuntime().get("name") == "outer"
    finally:
        del store.repo["selector"]


def test_mapping_adds_to_earlier_overrides_and_not_to_earlier_jobs():
    plan = create_plan(f"{FT} layer.columns=1,2 layer={{cell_count:2048}},{{wiring:ring}}")
    assert select_values(plan, "layer.columns", "layer.cell_count", "layer.wiring") == [
        (columns, *rest) for columns in (1, 2) for rest in ((2048, "all"), (4096, "ring"))
    ]


def test_field_override_that_a_longer_path_replaces_is_refused():
    with pytest.raises(UserError, match="a longer path sets sample_size"):
        create_plan(f"{FT} layer.selector.sample_size=15 selector.sample_size=17,19")


@pytest.mark.parametrize(
    "reference", ["layer.pooler.sample_size", "oc.select:layer.pooler.sample_size,19"]
)
def test_interpolation_addresses_a_slot_through_its_owner(reference):
    plan = create_plan(f"{FT} selector.sample_size=${{{reference}}} pooler.sample_size=15,25")
    assert select_values(plan, "selector.sample_size") == [(15,), (25,)]


def test_indexed_slot_must_be_built_by_some_job():
    check_jobs(create_plan(f"{FT} selector.1=evidence layer.columns=1,3").jobs)
    with pytest.raises(UserError, match=r"selector\.3 would have no effect"):
        check_jobs(create_plan(f"{FT} selector.3=evidence layer.columns=1,3").jobs)
