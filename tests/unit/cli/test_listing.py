from typing import Annotated, Literal

from pydantic import Field

import laminae
from laminae._cli.listing import create_field_table, format_reference


class Constant(laminae.Config):
    type: Literal["constant"] = "constant"
    value: float = Field(0.5, gt=0, description="The rate | always.")


class Decay(laminae.Config):
    type: Literal["decay"] = "decay"
    half_life: int = Field(ge=1)


class Tree(laminae.Config):
    depth: int = 1
    child: Tree | None = None


class NestedConfig(laminae.Config):
    schedule: Annotated[Constant | Decay, Field(discriminator="type")] = Constant()
    tree: Tree = Tree(depth=3)
    pair: tuple[int, str] = (1, "a")


class Nested(laminae.Fault[NestedConfig]):
    """Has nested models in its config."""

    def corrupt_batch(self, signal):
        return signal


def test_field_table_expands_nested_models_and_unions():
    laminae.register("nested", Nested)
    rows = {field: cells for field, *cells in create_field_table("fault", "nested").rows}
    assert list(rows) == [
        *("schedule", "schedule.value", "schedule.half_life"),
        *("tree", "tree.depth", "tree.child", "pair"),
    ]
    assert rows["schedule"][1] == "mapping with type: constant, decay"
    assert rows["schedule.half_life"] == ["required", "integer >= 1", "With schedule.type=decay."]
    assert rows["tree.depth"][0] == "3"
    assert rows["tree.child"][:2] == ["null", "mapping or null"]
    assert rows["pair"][1] == "[integer; string]"


def test_reference_selects_components_and_escapes_table_cells():
    laminae.register("nested", Nested)
    reference = format_reference("fault/nested")
    assert reference.count("\n## ") == 1
    assert r"The rate \| always." in reference


def test_implicit_slots_are_listed_apart_from_declared_ones():
    declared, _, implicit = create_field_table("task", "density").note.partition("of every task")
    assert "input_fault=none" in declared
    assert "scorers" in implicit
    assert "scorers" not in declared
