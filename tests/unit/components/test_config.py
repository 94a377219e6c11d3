"""Configs as plugins write them. These also pin what laminae assumes of pydantic."""

import math
from typing import Literal

import numpy as np
import pytest
from pydantic import Field, computed_field, create_model

import laminae
from laminae import Config, Probability, UserError
from laminae._components.slots import ComponentSpec


def create_config(**fields):
    return create_model("Mine", __base__=Config, **fields)


def dump_values(instance):
    return ComponentSpec("mine", laminae.Fault, instance).values


@pytest.mark.parametrize(
    ("field", "given", "message"),
    [
        (
            (int | Literal["all"], 1),
            {"x": "some"},
            r"x=some: should be a valid int.* or should be 'all'",
        ),
        ((dict[str, float], {}), {"x": {"a": True}}, "not a boolean"),
        ((Probability, 7), {}, "x=7: should be less than or equal to 1"),
        ((int, ...), {}, "x is required"),
        ((np.ndarray | None, None), {}, "Mine is not a valid config class"),
    ],
)
def test_bad_field_is_refused_with_its_reason(field, given, message):
    with pytest.raises(UserError, match=message):
        create_config(x=field).parse(given)


def test_default_may_derive_from_another_field():
    derived = create_config(a=(int, 1), b=(int, Field(default_factory=lambda data: 2 * data["a"])))
    assert derived.get_defaults() == {"a": 1, "b": "???"}
    assert derived.parse({"a": 4}).b == 8
    with pytest.raises(UserError, match=r"^a=x"):
        derived.parse({"a": "x"})


def test_stored_values_are_the_same_in_every_process_and_valid_as_input():
    class Unusual(Config):
        rate: float = Field(0.5, alias="lambda")
        limit: float = Field(math.inf, allow_inf_nan=True)
        tags: frozenset[str] = frozenset("dcbae")

        @computed_field
        def double_rate(self) -> float:
            return 2 * self.rate

    fields = {"rate": 0.25, "limit": math.inf, "tags": list("abcde")}
    assert dump_values(Unusual.parse(fields)) == {"name": "mine", **fields}


@pytest.mark.parametrize(
    ("field", "message"),
    [((int, Field(1, exclude=True)), "cannot exclude x"), ((float, np.float32(1)), "plain data")],
)
def test_config_that_cannot_identify_jobs_is_refused_at_registration(field, message):
    with pytest.raises(UserError, match=message):
        laminae.register(
            "mine", type("Mine", (laminae.Fault,), {"config_type": create_config(x=field)})
        )
