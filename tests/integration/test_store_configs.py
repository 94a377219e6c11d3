"""An application's config plans the same jobs as the equivalent laminae command."""

import copy
from pathlib import Path

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

import laminae
from laminae._config.application import expand_application_configs
from laminae._config.command import Command
from laminae._config.plan import make_plan

pytestmark = pytest.mark.filterwarnings("error")

GRID = """
defaults: [fault_tolerance]
size: 25
pooler: {sample_size: "${size}"}
sweep: [{selector: [standard, published], layer.columns: [2, 3], selector.sample_size: [20, 30]}]
"""


def plan_jobs(overrides, directories):
    command = Command(overrides, directories)
    with command.open_composer() as composer:
        return [job.text for job in make_plan(composer, command.read(composer).axes).jobs]


def plan_application_jobs(config):
    [overrides], directories = expand_application_configs([config], [])
    return plan_jobs(overrides, directories)


@pytest.fixture
def compose(monkeypatch):
    """Compose the config of an application that lists laminae's, as ``@hydra.main`` does."""
    with hydra.initialize():
        store = ConfigStore.instance()
        monkeypatch.setattr(store, "repo", copy.copy(store.repo))
        monkeypatch.setattr(HydraConfig.instance(), "cfg", None)
        store.store("application", {"defaults": ["laminae/config", "_self_"], "width": 27})

        def compose(overrides):
            config = hydra.compose("application", overrides.split(), return_hydra_config=True)
            HydraConfig.instance().set_config(config)
            return OmegaConf.masked_copy(config, [key for key in config if key != "hydra"])

        yield compose


def test_overrides_without_a_package_plan_as_the_command_does(compose, write_config, voting_task):
    write_config("conf/experiment/grid.yaml", GRID)
    write_config("conf/experiment/vote.yaml", "defaults: [override /task: voting]")
    write_config("conf/selector/strict.yaml", "defaults: [standard]\nthreshold: 17")
    laminae.store_configs("", config_dir="conf")
    for overrides in [
        "experiment=convergence selector=evidence pooler.threshold=5 seed=3",
        "experiment=convergence ~selector.initial_permanence selector=strict",
        "experiment=stripes_best rule=wake_sleep layer.hidden[0]=2 ~warm_start",
        "experiment=fault_tolerance fault=[false_positive,mixed] +selector.1=evidence",
        "experiment=grid size=26",
        "experiment=grid selector=standard layer.columns=3",  # both equal the file's values
        "experiment=grid pooler.sample_size=${selector.sample_size}",
        "experiment=vote teacher.rule=rws student.rule.cycles=7",
    ]:
        expected = plan_jobs(overrides.split(), [Path("conf")])
        assert plan_application_jobs(compose(overrides)) == expected, overrides


def test_package_keeps_keys_and_interpolations_apart(compose, write_config):
    write_config("conf/experiment/grid.yaml", GRID)
    write_config("conf/experiment/broken.yaml", "defaults: [absent]")
    laminae.store_configs("lab.model", config_dir="conf")
    config = compose(
        "lab/model/experiment=grid lab/model/selector=published lab.model.size=${width} "
        "lab.model.seed=${lab.model.layer.columns}"
    )
    assert list(config) == ["lab", "width"]
    assert (config.lab.model.pooler.sample_size, config.lab.model.selector.threshold) == (27, 13)
    overrides = "experiment=grid selector=published size=27 seed=${layer.columns}"
    expected = plan_jobs(overrides.split(), [Path("conf")])
    assert plan_application_jobs(config) == plan_application_jobs(config.lab.model) == expected

    with pytest.raises(laminae.UserError, match="no config experiment/absent"):
        laminae.run(compose("lab/model/experiment=broken"))
    with pytest.raises(laminae.UserError, match="would resolve this once"):
        laminae.run(compose("lab/model/experiment=grid lab.model.seed=${width}${lab.model.size}"))
    with pytest.raises(laminae.UserError, match="choose with lab/model/selector=evidence"):
        laminae.run(compose("lab/model/experiment=grid lab.model.selector.name=evidence"))
    with pytest.raises(laminae.UserError, match=r"Did you mean layer\.columns"):
        laminae.run(compose("lab/model/experiment=grid +lab.model.layer.colums=2"))


def test_planning_restores_resolvers_and_version_base(monkeypatch):
    monkeypatch.setattr(BaseContainer, "_resolvers", dict(BaseContainer._resolvers))
    monkeypatch.setattr(VersionBase.instance(), "version_base", "1.3")
    OmegaConf.register_resolver("now", lambda pattern: "frozen", replace=True)
    plan_jobs(["experiment=helmholtz_demo"], [])
    assert OmegaConf.create({"time": "${now:%Y}"}).time == "frozen"
    assert VersionBase.instance().getbase() == "1.3"
