"""The JSON Schema of experiment files."""

import importlib.resources
import json

import jsonschema
import pytest
import yaml

from laminae._cli.schema import format_schema
from laminae._config.composer import open_composer

VALID = """
defaults: [fault_tolerance, _self_, override /selector: evidence, override /fault: [mixed, none]]
---
defaults: [override /hydra/sweeper: basic, /rule@teacher.rule: rws, override /task: voting]
---
task: {mode: unanimous, weights: [0.5, "${_weight}"]}
_weight: 2
---
teacher: {hidden: [2, 3], rule: {name: rws, epochs: 2}}
student: {rule: rws}
---
selector: {threshold: "${pooler.threshold}", "1": {name: evidence}, "2": published}
---
fault: {name: [mixed, false_positive], mixed: {false_negative: 0.1}}
callbacks: [early_stopping]
---
{record: active, job_timeout: 5, output: "out/${seed}", world: {train: "???"}}
---
sweep: [{seed: range(3), teacher.rule: [rws], selector.1.threshold: [3], fault: [[mixed, none]]}]
"""

INVALID = """
selecter: {threshold: 3}
selector: {treshold: 3}
selector: {threshold: many}
selector: standard
selector: [standard, evidence]
fault: {probability: 2}
fault: {mixed: {probabilty: 0}}
task: {mode: plurality}
teacher: {rule: {epocs: 2}}
selector: {"1": {name: evidense}}
workers: -1
defaults: [fault_tolerence]
defaults: [override /selector: standrd]
defaults: [override /selectr: standard]
defaults: [selector: standard]
sweep: {seed: [1]}
sweep: [{layer.colums: [1]}]
sweep: [{selector: [standrd]}]
sweep: [{fault.probability: [2]}]
sweep: [{teacher.rule.epocs: [1]}]
sweep: [{output: [a]}]
figures: [{name: a, line: seed}]
"""


@pytest.fixture
def validator(voting_task, cli):
    return jsonschema.Draft202012Validator(json.loads(cli("schema").stdout))


def test_builtin_experiments_validate(validator):
    directory = importlib.resources.files("laminae_conf") / "experiment"
    with open_composer() as composer:  # which parses YAML as Hydra does
        names = [path.stem for path in directory.iterdir()]
        documents = [composer.load_file(f"experiment/{name}")[0] for name in names]
    assert documents
    for document in documents:
        validator.validate(document)


def test_valid_files_validate(validator):
    for document in yaml.safe_load_all(VALID):
        validator.validate(document)


def test_mistakes_do_not_validate(validator):
    lines = INVALID.strip().splitlines()
    assert [line for line in lines if validator.is_valid(yaml.safe_load(line))] == []


def test_schema_includes_a_config_directory(write_config, tmp_path):
    write_config("conf/experiment/mine.yaml", "defaults: [fault_tolerance]")
    write_config("conf/selector/strict.yaml", "defaults: [standard]")
    schema = json.loads(format_schema([tmp_path / "conf"]))
    jsonschema.Draft202012Validator(schema).validate(
        {"defaults": ["mine", {"override /selector": "strict"}]}
    )
