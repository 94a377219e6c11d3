"""Validation that all interfaces with sparse input and output share."""

from collections.abc import Iterable
from typing import Any

from laminae._components.component import Component
from laminae._components.errors import UserError
from laminae._sparse.activity import Activity, IndexLike, to_activity


def collect_output(
    component: Component[Any], method_name: str, rows: Iterable[IndexLike], width: int
) -> Activity:
    """Create a batch from the indices that a component's method returned for each episode.

    Raises:
        ContractError: A row is not a collection of indices below `width`.
    """
    rows = list(rows)  # outside the `try`, since this runs the component's own code
    try:
        return Activity.of(rows, width)
    except UserError as error:
        contract = f"{method_name} gives indices below {width}"
        raise component.create_contract_error(contract, error) from None


def validate_output(
    component: Component[Any], method_name: str, output: object, episode_count: int, width: int
) -> Activity:
    """Return the `output` of a component's batch method.

    Raises:
        ContractError: `output` is not an `Activity` with `episode_count` episodes and `width`.
    """
    if isinstance(output, Activity) and output.width == width and output.episodes == episode_count:
        return output
    contract = f"{method_name} gives an Activity of {episode_count} episodes, width {width}"
    raise component.create_contract_error(contract, f"It returned {output!r}.")


def to_current_batch(
    component: Component[Any], signal: Activity | IndexLike, width: int, name: str
) -> Activity:
    """Return `signal` as a batch of the episodes that the last `reset` of `component` started.

    Raises:
        UserError: `signal` has another width or number of episodes, or has invalid indices.
    """
    if type(signal) is not Activity or signal.width != width:
        signal = to_activity(signal, width, name)
    if signal.episodes != len(component.episodes):
        validate_batch_size(component, signal.episodes)
    return signal


def validate_batch_size(component: Component[Any], episode_count: int) -> None:
    """Raise `UserError` unless the last `reset` started `episode_count` episodes."""
    if episode_count != len(component.episodes):
        raise UserError(
            f"{component.label} is in a batch of {len(component.episodes)} episodes, but received "
            f"{episode_count}. Call reset(range({episode_count})) first. A wrapper that calls its "
            "part for one episode at a time must define the batch method, such as choose_batch."
        )
