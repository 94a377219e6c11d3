"""Shell completion, through Hydra's query protocol."""

from pathlib import Path

import pytest

FT = "experiment=fault_tolerance"


@pytest.fixture
def complete(cli, monkeypatch):
    def complete(line, shell="bash"):
        monkeypatch.setenv("COMP_LINE", f"laminae {line}")
        process = cli(f"-sc query={shell}")
        assert (process.returncode, process.stderr) == (0, "")
        return process.stdout.rstrip("\n").split("\n" if shell == "fish" else " ")

    return complete


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("exp", "experiment="),
        ("sche", "schema"),
        ("--config-n", "--config-name"),
        ("--cfg h", "hydra"),
        ("experiment=object_s", "experiment=object_switch"),
        ("hydra/sweeper=l", "hydra/sweeper=laminae"),
        ("hydra.job.env_s", "hydra.job.env_set="),
        ("selector.thr", "selector.threshold="),
        (f"{FT} sel", "selector. selector="),
        (f"{FT} world=st", ""),
        (f"{FT} save=", "save=false save=if_possible save=true"),
        (f"{FT} layer.columns=", "layer.columns=3"),
        (f"-m {FT} selector=standard,fa", "selector=standard,fault_tolerant"),
        (f"{FT} selector.1=ev", "selector.1=evidence"),
        (f"{FT} selector.1.thr", "selector.1.threshold="),
        (f"{FT} fault=none fault.pr", ""),
        (f"-m {FT} fault=none,false_positive fault.pr", "fault.probability="),
        (f"{FT} fault=[mixed,false_positive] fault.mixed.du", "fault.mixed.duration="),
        ("experiment=density world.train=./pat", "world.train=./patterns.csv"),
        ("experiment=density warm_start=r", "warm_start=rws"),
        ("task=vo", "task=voting"),
        ("task=voting task.mode=", "task.mode=majority task.mode=unanimous"),
        ("task=voting teacher.rule=r", "teacher.rule=rws teacher.rule=rws_auto"),
        ("task=voting teacher.rule=rws teacher.rule.epo", "teacher.rule.epochs="),
        ("task=voting teacher.rule=rws student.rule.epo", ""),
        ("-cd conf experiment=mi", "experiment=mine"),
        ("hydra.searchpath=[file://conf] experiment=mi", "experiment=mine"),
    ],
)
def test_query_lists_candidates(complete, voting_task, write_config, line, expected):
    write_config("conf/experiment/mine.yaml", "defaults: [fault_tolerance]")
    Path("patterns.csv").touch()
    Path("pat$(date)").touch()  # bash would expand this name
    assert " ".join(complete(line)) == expected


def test_fish_gets_one_candidate_on_each_line(complete):
    assert complete("save=", "fish") == ["save=false", "save=if_possible", "save=true"]
