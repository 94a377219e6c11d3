"""The errors that laminae reports as one message, without a traceback."""

from collections.abc import Iterable
lazy import difflib


class UserError(ValueError):
    """Invalid input in a command, config, file or call. The message names the cause."""


class ContractError(Exception):
    """A component violated the contract of its kind. The message names both."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Build the second sentence of an error message about an unknown name.

    Args:
        name: The name that was not recognized.
        valid_names: The names that would have been.

    Returns:
        A question that suggests the closest valid name, or a list of them if none is close.
    """
    candidates = sorted(valid_names)
    if matches := difflib.get_close_matches(name.lower(), candidates, n=1):
        return f"Did you mean {matches[0]}?"
    if candidates:
        return f"Choose from: {', '.join(candidates)}."
    return "There is nothing to choose from."
