"""An argument parser that reports mistakes as `UserError`."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from laminae._components.errors import UserError, format_suggestion


class ArgumentParser(argparse.ArgumentParser):
    """Raises `UserError` instead of exiting, and suggests a flag for an unknown one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.flags: list[str] = []
        self.flag_choices: dict[str, list[str]] = {}  # for each flag that takes a value
        super().__init__(*args, **{"allow_abbrev": False, "suggest_on_error": True, **kwargs})

    def add_argument(self, *args: Any, **kwargs: Any) -> argparse.Action:
        action = super().add_argument(*args, **kwargs)
        self.flags += action.option_strings
        if action.nargs != 0:
            choices = list(action.choices or ())
            self.flag_choices |= dict.fromkeys(action.option_strings, choices)
        return action

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")

    def reject_arguments(self, unknown_arguments: Sequence[str]) -> None:
        """Raise `UserError` if there are `unknown_arguments`, as left by `parse_known_args`."""
        flags = [item.partition("=")[0] for item in unknown_arguments if item.startswith("-")]
        if flags:
            hint = format_suggestion(flags[0], self.flags)
            raise UserError(f"There is no option {flags[0]}. {hint}")
        if unknown_arguments:
            self.error(f"unrecognized arguments: {' '.join(unknown_arguments)}")
