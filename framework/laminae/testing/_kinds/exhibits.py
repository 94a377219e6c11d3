"""The check of exhibits, which layers, tasks and scorers share."""

from collections.abc import Sequence

import numpy as np

from laminae._interfaces.result import Curves, Images, Metric, Result, Table, to_json
from laminae.testing._harness import require


def require_drawable(exhibits: Sequence[object]) -> None:
    """Fail the check unless the report could show every exhibit."""
    for exhibit in exhibits:
        require(
            isinstance(exhibit, Table | Curves | Images),
            "An exhibit must be a Table, Curves or Images.",
        )
        if isinstance(exhibit, Images):
            require(
                all(np.ndim(strip) == 3 for strip in exhibit.strips.values()),
                "A strip of Images must be (images, height, width).",
            )


def serialize_result(result: Result, metrics: Sequence[Metric]) -> list[str]:
    """Check a result's exhibits, and return it as the store would hold it, without timings."""
    require_drawable(result.exhibits)
    timings = {metric.name for metric in metrics if metric.timing}
    values = {name: value for name, value in result.metrics.items() if name not in timings}
    return [to_json(values), to_json(list(result.exhibits))]
