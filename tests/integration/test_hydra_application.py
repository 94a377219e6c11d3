"""laminae inside a user's own Hydra application, beside another one, and under a real shell."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DEMO = "experiment=helmholtz_demo rule.cycles=100"

APPLICATION = """
import json, logging
import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
import laminae

store = ConfigStore.instance()
store.store("mine", {"depth": 1}, group="selector")
laminae.store_configs()

def get_state():
    groups = {name: list(node) for name, node in store.repo.items() if isinstance(node, dict)}
    return list(store.repo), groups, JobRuntime().get("name"), HydraConfig.get().job.num

@hydra.main(config_path=".", config_name="config", execution_whitelist=[])
def main(cfg):
    state = get_state()
    [row] = laminae.run(cfg)
    assert get_state() == state
    logging.getLogger("application").info("depth %d", cfg.selector.depth)
    with open("rows.jsonl", "a") as file:
        print(json.dumps([row["world"], row["seed"], row["kl"]]), file=file)

main()
"""

CONFIG = """
defaults:
  - selector: mine
  - laminae/config
  - _self_
  - override laminae/experiment: helmholtz_demo
laminae: {report: false, rule: {cycles: 100}}
hydra: {sweep: {dir: sweep}}
"""


def run_python(*arguments):
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_multirun_application_gets_the_results_of_the_command(run):
    Path("application.py").write_text(APPLICATION)
    Path("config.yaml").write_text(CONFIG)
    run_python(
        "-W", "error", "application.py", "-m", "laminae/world=stripes,bars", "laminae.seed=1"
    )
    rows = list(map(json.loads, Path("rows.jsonl").read_text().splitlines()))
    expected = run(f"{DEMO} world=stripes,bars seed=1")
    assert rows == [[row["world"], row["seed"], row["kl"]] for row in expected]
    for job_number in range(2):
        assert "depth 1" in Path(f"sweep/{job_number}/application.log").read_text()


def test_other_application_imports_nothing_of_laminae():
    source = (
        "import sys, hydra\nwith hydra.initialize(): hydra.compose()\n"
        "print(*(name.partition('.')[0] for name in sys.modules))"
    )
    Path("other.py").write_text(source)
    modules = set(run_python("-W", "error", "other.py").split())
    assert "hydra_plugins" in modules
    assert not modules & {"laminae", "laminae_plugins", "pydantic", "numba", "loky"}


@pytest.mark.filterwarnings("error")
def test_hydra_directory_settings_name_the_output(cli):
    Path("out/study/seed=3/.hydra").mkdir(parents=True)
    dirname = "${hydra_override_dirname:{exclude_keys:[experiment,rule.cycles]}}"
    setting = f"hydra.sweep.dir='out/${{hydra.job.name}}/{dirname}'"
    for seed in (3, 4):
        process = cli(f"-m {DEMO} workers=0 report=false hydra.job.name=study seed={seed}", setting)
        assert process.returncode == 0, process.stderr
        assert Path(f"out/study/seed={seed}/results.csv").is_file()


@pytest.mark.filterwarnings("error")
def test_experiment_file_selects_optuna(run):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/tuned.yaml").write_text(
        "# @package _global_\ndefaults: [helmholtz_demo, override /hydra/sweeper: optuna]\n"
        "hydra: {sweeper: {n_trials: 3, params: {rule.cycles: 'range(100,2000,10)'}}}"
    )
    results = run("experiment=tuned hydra.sweeper.sampler.seed=0", config_dir="conf")
    assert results.description["search"]["keys"] == ["rule.cycles"]
    assert len(results) == 3


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_bash_completes_the_option_of_an_installed_package(probe):
    script = """
    eval "$(laminae -sc install=bash)"
    complete -p laminae
    COMP_LINE="laminae -m task=pr" COMP_CWORD=2
    hydra_bash_completion
    echo "${COMPREPLY[@]}"
    """
    environment = probe.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    process = subprocess.run(
        ["bash", "-c", script], env=environment, capture_output=True, text=True
    )
    registration, candidates = process.stdout.splitlines()
    assert registration.endswith("-F hydra_bash_completion laminae")
    assert candidates == "task=probe"
