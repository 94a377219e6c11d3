"""What a task returns: metrics, and tables, curves and images as plain data."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from laminae._components.errors import UserError
from laminae._components.state import State


@dataclass(frozen=True)
class Metric:
    """The declaration of a column of results that a task or scorer fills.

    Attributes:
        name: The column's name.
        label: Its description in tables and on axes.
        unit: Shown after the label.
        better: Whether "higher" or "lower" values are better, if either is.
        headline: Whether it is the one that is plotted and optimized by default.
        tune_on: For a headline that a search must not see, such as one that is measured on test
            data, the metric to optimize instead.
        timing: Whether it may differ between two runs of one job.
        bounds: The lowest and highest possible values. Intervals stay inside them.
        baseline: The metric that holds the value of a trivial model, to compare this one with.

    Raises:
        UserError: `better` has another value.
    """

    name: str
    label: str
    _: KW_ONLY
    unit: str = ""
    better: Literal["higher", "lower"] | None = None
    headline: bool = False
    tune_on: str | None = None
    timing: bool = False
    bounds: tuple[float | None, float | None] = (None, None)
    baseline: str | None = None

    def __post_init__(self) -> None:
        if self.better not in ("higher", "lower", None):
            raise UserError(
                f"Metric {self.name} has better={self.better!r}; expected 'higher' or 'lower'."
            )
        object.__setattr__(self, "bounds", tuple(self.bounds))  # JSON gives a list

    @property
    def axis_label(self) -> str:
        """The label with its unit."""
        return f"{self.label} ({self.unit})" if self.unit else self.label


@dataclass(frozen=True)
class Table:
    """An exhibit of text and numbers.

    Attributes:
        title: Shown above the table.
        columns: The heading of each column.
        rows: The cells of each row.
        note: Shown below the table.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""


@dataclass(frozen=True)
class Line:
    """One curve of a `Curves` exhibit.

    Attributes:
        label: Its entry in the legend.
        x: The x value of each point.
        y: The y value of each point.
        panel: Lines with the same panel share a pair of axes.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    panel: str = ""


@dataclass(frozen=True)
class Curves:
    """An exhibit of lines over a common x axis.

    Attributes:
        title: Shown above the figure.
        x_label: The label of the x axis.
        y_label: The label of the y axis.
        lines: The curves.
    """

    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]


@dataclass(frozen=True)
class Images:
    """An exhibit of small images.

    Attributes:
        title: Shown above the figure.
        strips: For each label, an array (images, height, width).
        signed: Whether values lie around 0. Otherwise they run from 0 to 1.
    """

    title: str
    strips: Mapping[str, ArrayLike]
    signed: bool = False


type Exhibit = Table | Curves | Images
"""A table or a figure that a job returns for the report, as plain data."""


@dataclass(frozen=True)
class Result:
    """The measurements of one job.

    Attributes:
        metrics: A number or a string for each declared metric that applies.
        exhibits: Tables and figures for the report.
        signals: The arrays that the user asked for with ``record=[...]``.
    """

    metrics: Mapping[str, float | str]
    exhibits: Sequence[Exhibit] = ()
    signals: State = field(default_factory=dict)


def _to_plain_data(value: Any) -> Any:
    """Convert a dataclass to a dict tagged with its type, and an array or range to a list."""
    if dataclasses.is_dataclass(value):
        return {"type": type(value).__name__, **vars(value)}
    if isinstance(value, range) or hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    raise TypeError(f"{type(value).__name__} is not plain data")


def to_json(data: object) -> str:
    """Serialize metrics or a list of exhibits."""
    return json.dumps(data, default=_to_plain_data, separators=(",", ":"), check_circular=False)


def parse_exhibits(text: str | bytes) -> list[Exhibit]:
    """Invert `to_json` for a list of exhibits. Arrays come back as lists."""
    classes = {cls.__name__: cls for cls in (Table, Line, Curves, Images)}

    def decode_object(data: dict[str, Any]) -> Any:
        """Convert a JSON object to the class that its "type" names, if it has that key."""
        return classes[data.pop("type")](**data) if isinstance(data.get("type"), str) else data

    exhibits: list[Exhibit] = json.loads(text, object_hook=decode_object)
    return exhibits
