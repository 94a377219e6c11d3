"""Validation of the `Result` that a task or scorer returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from laminae._components.component import Component
from laminae._interfaces.result import Curves, Images, Metric, Result, Table


def validate_result(
    component: Component[Any], method_name: str, result: object, metrics: Sequence[Metric]
) -> Result:
    """Return `result` if it holds only declared scalar metrics and known exhibits.

    Args:
        component: The task or scorer that returned it.
        method_name: The method that did, for messages.
        result: The returned value.
        metrics: The component's declarations.

    Raises:
        ContractError: It holds anything else.
    """
    if not isinstance(result, Result):
        raise component.create_contract_error(
            f"{method_name} returns a Result", f"It returned {type(result).__name__}."
        )
    if undeclared := result.metrics.keys() - {metric.name for metric in metrics}:
        raise component.create_contract_error(
            f"{method_name} returns only declared metrics",
            f"Add {', '.join(sorted(undeclared))} to its metrics.",
        )
    for name, value in result.metrics.items():
        if np.ma.is_masked(value) or isinstance(value, complex | np.complexfloating):
            raise component.create_contract_error(
                "a metric is a real number or a string", f"{name} is {value!r:.60}."
            )
    for exhibit in result.exhibits:
        if not isinstance(exhibit, Table | Curves | Images):
            raise component.create_contract_error(
                "exhibits, its own and its layer's, are Table, Curves or Images",
                f"One is {exhibit!r:.60}.",
            )
    return result
