"""The input schema of a layer that was trained on a table."""

from typing import Any, Self

from pydantic import BaseModel, ValidationError

from laminae import Layer, UserError
from laminae_plugins.worlds.tables.binarization import Binarization
from laminae_plugins.worlds.tables.columns import ColumnLayout

_KEY = "table"


class TableSchema(BaseModel, frozen=True):
    """How the rows of a table become the patterns of a layer.

    Attributes:
        layout: The columns of the training table.
        binarization: The conversion of their values to bits.
    """

    layout: ColumnLayout
    binarization: Binarization = Binarization()

    def to_input_schema(self) -> dict[str, Any]:
        """Return the value for `World.get_input_schema`."""
        return {_KEY: {name: value._asdict() for name, value in self}}

    @classmethod
    def from_layer(cls, layer: Layer[Any], width: int) -> Self:
        """Return the schema of a loaded layer, or else one of `width` columns of bits.

        Those have names if the layer was trained on a data frame.

        Raises:
            UserError: The layer's schema is invalid.
        """
        if _KEY not in (stored := layer.input_schema or {}):
            names = getattr(layer, "column_names", None) or None
            return cls(layout=ColumnLayout(tuple(range(width)), width, names))
        try:
            schema = cls.model_validate(stored[_KEY])
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise UserError(f"The input schema of {layer.label} is invalid: {reason}.") from None
        if len(schema.layout.indices) != width:
            raise UserError(
                f"The input schema of {layer.label} has {len(schema.layout.indices)} columns; "
                f"expected width={width}."
            )
        return schema
