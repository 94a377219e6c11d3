import shlex

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from laminae._reporting.keys import drop_dependent_keys, find_swept_keys, is_condition_key
from laminae._reporting.labels import format_overrides, format_setting, get_key_label


@pytest.mark.parametrize("slot", ["s", "teacher.rule", "selector.1"])
def test_field_that_follows_its_option_is_not_swept(slot):
    rows = [
        {slot: option, f"{slot}.k": k, "p": p, "q": 2 * p}
        for option, k in (("a", 1), ("b", 2))
        for p in (0, 1)
    ]
    swept_keys = find_swept_keys(rows, list(rows[0]))
    assert swept_keys == [slot, "p", "q"]
    assert drop_dependent_keys(rows, swept_keys) == [slot, "p"]


def test_field_that_a_grid_sets_for_one_option_is_swept():
    rows = [
        {"selector": "standard", "selector.sample_size": 20, "selector.connect_at_equal": False},
        {"selector": "published", "selector.sample_size": 35, "selector.connect_at_equal": True},
    ]
    assert find_swept_keys(rows, list(rows[0])) == ["selector", "selector.sample_size"]


def test_key_that_is_only_present_or_absent_is_swept_unless_another_explains_it():
    rows = [{"layer": "a", "rule": "r"}, {"layer": "b"}, {"layer": "c"}]
    assert find_swept_keys(rows, ["layer", "rule"]) == ["layer"]
    rows = [{"selector": "a"}, {"selector": "a", "selector.1": "b"}]
    assert find_swept_keys(rows, ["selector", "selector.1"]) == ["selector.1"]


def test_keys_of_worlds_and_faults_are_conditions():
    conditions = ["world", "world.train", "input_fault", "fault.false_positive.probability"]
    assert all(is_condition_key([], key) for key in conditions)
    model_keys = ["layer.hidden", "teacher.rule.epochs", "selector.1"]
    assert not any(is_condition_key([], key) for key in model_keys)


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 1e-05, 0.1 + 0.2, [1, [2]], {"kind": "a", "sizes": [1, 2]}),
        *("", "null", "1", "a,b", "/my data/it's.csv", 'a "b"', "C:\\data\\"),
    ],
)
def test_formatted_override_parses_to_its_value(value):
    [argument] = shlex.split(format_overrides({"rule.field": value}, ["rule.field", "absent"]))
    assert OverridesParser.create().parse_override(argument).value() == value


def test_close_settings_have_distinct_labels():
    assert [format_setting({"x": x}, "x") for x in (0.1234561, 0.1234562, None)] == [
        "0.1234561",
        "0.1234562",
        "null",
    ]


def test_key_label_falls_back_to_the_words_of_the_key():
    assert get_key_label([], "teacher.rule.batch_size") == "Teacher rule batch size"
    assert get_key_label([], "layer.columns") == "Columns"
