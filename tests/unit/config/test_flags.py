"""Hydra's flags and search path on laminae's command line."""

import logging
from pathlib import Path

import pytest
import yaml
from hydra._internal.utils import get_args_parser

from laminae._cli.experiment import _create_parser

pytestmark = pytest.mark.filterwarnings("error")

FT = "experiment=fault_tolerance"
MINE = "defaults: [fault_tolerance]\nlayer: {columns: 2}"
STRICT = "defaults: [standard]\nthreshold: 17"


@pytest.fixture
def load_config(cli):
    def load_config(arguments):
        process = cli(arguments)
        assert process.returncode == 0, process.stderr
        return yaml.safe_load(process.stdout)

    return load_config


def test_parser_has_every_flag_of_hydra():
    flags = {flag for action in get_args_parser()._actions for flag in action.option_strings}
    assert flags <= set(_create_parser().flags)


def test_flags_may_stand_between_overrides(load_config):
    config = load_config(f"seed=4,5 -m {FT} --cfg job job_timeout=9")
    assert (config["seed"], config["job_timeout"], config["layer"]["columns"]) == (4, 9, 3)
    assert "hydra" not in config


def test_cfg_hydra_shows_settings_and_resolves_on_request(load_config):
    arguments = "--cfg hydra hydra.job.name=study"
    assert load_config(arguments)["hydra"]["help"]["app_name"] == "${hydra.job.name}"
    assert load_config(f"{arguments} --resolve -p hydra.help.app_name") == "study"


def test_cfg_resolves_interpolations_only_on_request(load_config):
    arguments = f"{FT} pooler.sample_size=${{selector.sample_size}} -c job -p pooler"
    assert load_config(arguments)["sample_size"] == "${selector.sample_size}"
    assert load_config(f"{arguments} --resolve")["sample_size"] == 20


def test_cfg_shows_required_fields_as_missing(cli):
    arguments = (
        "experiment=density_nips world.valid=${world.train} seed=${layer.hidden[0]} --cfg job"
    )
    assert "  train: ???\n" in cli(arguments).stdout
    config = yaml.safe_load(cli(arguments, "--resolve").stdout)
    assert (config["seed"], config["world"]["valid"]) == (10, "???")
    assert "Did you mean world.train?" in cli(arguments, "world.trian=a").stderr


def test_nested_cfg_output_is_a_valid_primary_config(cli, load_config):
    text = cli(f"{FT} fault=[false_negative,mixed] selector.1=evidence --cfg job").stdout
    config = yaml.safe_load(text)
    assert config["selector"]["1"]["name"] == "evidence"
    assert config["fault"]["mixed"]["name"] == "mixed"
    Path("config.yaml").write_text(text)
    assert load_config("--config-path . --cfg job") == config


def test_info_defaults_lists_the_chosen_options(cli, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    level = logging.root.level
    output = cli(f"{FT} --info defaults selector=evidence").stdout
    logging.root.setLevel(level)
    assert "selector/evidence" in output
    assert "experiment/fault_tolerance" in output


def test_hydra_help_lists_flags_and_groups(cli):
    output = cli("--hydra-help").stdout
    assert "--config-name" in output
    assert "hydra/sweeper: basic, laminae" in output


@pytest.mark.parametrize("entry", ["file://{}/lab_conf", "file://lab_conf", "pkg://lab_conf"])
def test_searchpath_adds_experiments_and_presets(entry, load_config, write_config, monkeypatch):
    write_config("lab_conf/experiment/mine.yaml", MINE)
    write_config("lab_conf/selector/strict.yaml", STRICT)
    write_config("lab_conf/__init__.py", "")
    monkeypatch.syspath_prepend(Path.cwd())
    searchpath = f"hydra.searchpath=[{entry.format(Path.cwd())}]"
    config = load_config(f"experiment=mine selector.1=strict {searchpath} --cfg job")
    assert config["layer"]["columns"] == 2
    assert (config["selector"]["threshold"], config["selector"]["1"]["threshold"]) == (13, 17)


@pytest.mark.parametrize(
    "defaults",
    [
        "[experiment: mine, selector: strict, _self_]",
        "[config, override experiment: mine, override selector: strict]",
    ],
)
def test_config_name_selects_a_primary_config(defaults, load_config, write_config):
    write_config("lab/experiment/mine.yaml", MINE)
    write_config("lab/selector/strict.yaml", STRICT)
    write_config(
        "conf/study.yaml",
        f"defaults: {defaults}\nseed: 7\nselector: {{sample_size: 30}}\n"
        "hydra: {searchpath: ['file://lab']}",
    )
    config = load_config("-cd conf -cn study selector.1=strict --cfg all")
    assert (config["seed"], config["layer"]["columns"]) == (7, 2)
    assert (config["selector"]["threshold"], config["selector"]["sample_size"]) == (17, 30)
    assert config["hydra"]["job"]["config_name"] == "study"


def test_config_name_may_be_an_experiment(load_config):
    expected = load_config("experiment=object_switch --cfg job")
    assert load_config("--config-name experiment/object_switch --cfg job") == expected


def test_experiment_overrides_the_sweeper_and_the_launcher(load_config, write_config):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    write_config(
        "conf/experiment/tuned.yaml",
        "defaults: [fault_tolerance, override /hydra/sweeper: optuna, "
        "override /hydra/launcher: joblib]\nhydra: {sweeper: {n_trials: 3}, launcher: {n_jobs: 1}}",
    )
    write_config("conf/experiment/typed.yaml", f"{MINE}\nhydra: {{sweeper: {{n_trials: 3}}}}")
    hydra = load_config("-cd conf experiment=tuned --cfg all")["hydra"]
    assert (hydra["sweeper"]["n_trials"], hydra["launcher"]["n_jobs"]) == (3, 1)
    config = load_config("-cd conf experiment=typed hydra/sweeper=optuna --cfg all")
    assert config["hydra"]["sweeper"]["n_trials"] == 3


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (f"{FT} --run -m", "--run and --multirun cannot be combined"),
        (f"{FT} --cfg job --info", "--cfg and --info cannot be combined"),
        (f"{FT} --resolve", "only to --cfg"),
        (f"{FT} -p layer", "only to --cfg"),
        (f"{FT} -c job -p layr", "Did you mean layer?"),
        ("--experimental-rerun out", "laminae repeat out"),
        ("-sc install=ksh", "bash, fish, zsh"),
        ("-cn absent", "There is no config absent"),
        ("-cp absent", "--config-path absent: no such directory"),
        ("--help hydra.help.header=x", "no effect"),
        (f"{FT} hydra.searchpath=[file://absent]", "no such directory"),
        (f"{FT} hydra.searchpath=[pkg://absent]", "no such Python package"),
        (f"{FT} hydra.searchpath=conf", "expected a list"),
        ("-cd conf -cn aliased", "hydra.aliases is not supported"),
        (f"-cd conf {FT} selector.1=wide", "sets layer, outside its slot"),
        ("-cd conf -m experiment=fault_tolerance,verbose", "hydra.verbose holds for a whole run"),
    ],
)
def test_ineffective_argument_is_refused(cli, write_config, arguments, expected):
    write_config("conf/aliased.yaml", "hydra: {aliases: {s: seed}}")
    write_config("conf/experiment/verbose.yaml", f"{MINE}\nhydra: {{verbose: true}}")
    write_config(
        "conf/selector/wide.yaml",
        "# @package _global_\nselector: {name: standard}\nlayer: {columns: 5}",
    )
    process = cli(arguments)
    assert process.returncode == 2
    assert expected in process.stderr
