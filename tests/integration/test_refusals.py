"""A mistake gets one short message and a non-zero exit, and nothing is run."""

from pathlib import Path

import pytest

FT, DEMO = "experiment=fault_tolerance", "experiment=helmholtz_demo"


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("experiment=fault_tolerence", "Did you mean fault_tolerance?"),
        (f"{FT} selector=standrd", "Did you mean standard?"),
        (f"{FT} selctor=standard", "Did you mean selector?"),
        (f"{FT} selector.sample_sise=30", "Did you mean selector.sample_size?"),
        (f"{FT} +selector.sample_sise=30", "Did you mean selector.sample_size?"),
        (f"{FT} selecter.sample_size=30", "Did you mean selector.sample_size?"),
        (f"{FT} columns=2", "Did you mean layer.columns?"),
        (f"{FT} sed=1", "Did you mean seed?"),
        (f"{FT} --multirn", "Did you mean --multirun?"),
        (f"{FT} record=[activ]", "Did you mean active?"),
        ("plugin", "Did you mean plugins?"),
        ("plugins selector/standrd", "Did you mean standard?"),
        (f"{FT} fault.probability=1.5", "less than or equal to 1"),
        (f"{FT} fault.probability=nan", "fault.probability=nan"),
        (f"{DEMO} rule.rate=inf", "finite"),
        (f"{FT} selector.threshold=true", "not a boolean"),
        (f"{FT} selector.sample_size=true", "selector.sample_size=True"),
        (f"{DEMO} layer.hidden=[1,true]", "not a boolean"),
        (f"{DEMO} seed=true", "not a boolean"),
        (f"{DEMO} seed=1.5", "integer"),
        (f"{FT} layer.columns=11", "more sensors than locations"),
        (f"{FT} layer.cell_count=30", "does not fit"),
        (f"{FT} encoder.width=30", "does not fit"),
        (f"{FT} selector.sample_size=12", "can never be reached"),
        (f"{FT} encoder.code_size=5", "can never be reached"),
        (f"{FT} layer.code_size=20", "can never be reached"),
        (f"{FT} world=stripes", "does not suit"),
        (f"{DEMO} world=random_objects", "does not suit"),
        (f"{DEMO} layer=columns", "does not suit"),
        (f"{DEMO} selector=standard", "no effect"),
        (f"{FT} selector.name=fault_tolerant", "selector=NAME"),
        (f"{FT} selector=[standard,evidence]", "one option"),
        (f"{FT} fault=none fault.probability=0.1", "belongs to fault=false_negative"),
        (f"{FT} seed=1,2", "add -m"),
        (f"-m {FT} seed=range(3) fault.probability=0,0.5,2", "fault.probability=2"),
        (f"-m {FT} fault.probability=interval(0,1)", "optuna"),
        (f"-m {FT} seed=range(0)", "no values"),
        (f"-m {FT} seed=range(0,5,0)", "seed=range(0,5,0)"),
        (f"-m {FT} selector=glob(z*)", "matches no option"),
        (f"-m {FT} workers=1,2", "cannot be swept"),
        (f"-m {FT} seed=range(1", "Cannot read"),
        (f"{FT} seed=${{nowhere}}", "nowhere"),
        (f"{FT} hydra/launcher=slurm", "hydra/launcher=slurm"),
        (f"{FT} --config-dir nowhere", "no such directory"),
        ("experiment=density", "world.train is required"),
        ("experiment=density world.train=absent.csv", "no such file"),
        ("seed=1", "experiment=NAME"),
        ("report nowhere", "not the output directory of a run"),
        (f"{DEMO} layer.hidden={{a:1}}", "valid list"),
        ("experiment=density world.train=~nobody_at_all/x", "no such file"),
        # Limits
        (f"{FT} layer.cell_count=1000000000", "less than or equal"),
        (f"{FT} layer.cell_count=1000000 layer.columns=10", "limit"),
        (f"{DEMO} layer.hidden=[100000,100000]", "limit"),
        (f"-m {FT} seed=range(1000000000)", "1,000,000,000 jobs"),
        (f"-m {FT} seed=shuffle(range(1000000000))", "limit"),
        (f"-m {FT} fault.probability=range(0,1,1e-9)", "limit"),
        ("-m experiment=fault_tolerance_figures seed=range(10000)", "limit"),
    ],
)
def test_mistake_is_refused(cli, command, expected_message):
    done = cli(command)
    assert done.returncode == 2
    assert expected_message in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert len(done.stderr) < 400
    assert not list(Path().iterdir())


HEAD = "# @package _global_\ndefaults: [fault_tolerance]\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (HEAD + "selector: {treshold: 3}", "Did you mean selector.threshold?"),
        (HEAD + "selecter: {threshold: 3}", "Did you mean selector?"),
        (HEAD + "selector: {name: fault_tolerant}", "override /selector"),
        (HEAD + "selector: fault_tolerant", "selector"),
        (HEAD + "layer: {columns: [", "line 4"),
        (HEAD + "sweep: [{layer.colums: [1, 2]}]", "Did you mean layer.columns?"),
        (HEAD + "figures: [{name: a, x: layer.colums}]", "Did you mean layer.columns?"),
        (HEAD + "figures: [{name: ../a, x: seed}]", "figures"),
        (HEAD + "a: &a [*a]", "mine.yaml"),
        (HEAD + "seed: ${a}\na: ${seed}", "ecursive"),
        (HEAD + BOMB, "mine.yaml"),
        (HEAD + "sweep: [{output: [a, b]}]", "whole run"),
        (HEAD + "sweep: {seed: [0, 1]}", "are lists"),
        (HEAD + "fault.probability: 0.3", "nest"),
        (
            "# @package _global_\ndefaults: [fault_tolerance, selector: evidence]",
            "override /selector",
        ),
        ("layer: {columns: 2}", "@package _global_"),
        ("# @package _global_\ndefaults: [fault_tolerence]", "Did you mean fault_tolerance?"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistake_in_an_experiment_file_is_refused(cli, text, expected_message):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(text + "\n")
    done = cli("--config-dir conf experiment=mine")
    assert done.returncode == 2
    assert expected_message in done.stderr
    assert len(done.stderr) < 700
