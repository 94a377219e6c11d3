"""Pairing components with the checks of their kind, for ``laminae check`` and for pytest."""

import pkgutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

lazy import pytest

from laminae._components.errors import ContractError, UserError
from laminae._registry.registry import get_registry
from laminae._storage.text import escape_control_characters
from laminae.testing._harness import Check, ComponentUnderTest, NotApplicableError


@dataclass(frozen=True)
class Case:
    """One check of one component. Calling it runs the check as a pytest test.

    Attributes:
        target: The component.
        check: The check.
    """

    target: ComponentUnderTest
    check: Check

    def run_check(self) -> tuple[Literal["passed", "failed", "skipped"], str]:
        """Return the verdict, and the reason for a failure or a skip."""
        try:
            self._run()
        except NotApplicableError as error:
            return "skipped", str(error)
        except AssertionError as error:
            return "failed", str(error)
        return "passed", ""

    def __call__(self) -> None:
        """Raise AssertionError if the check fails, and skip the test if it does not apply."""
        try:
            self._run()
        except NotApplicableError as error:
            pytest.skip(str(error))

    def _run(self) -> None:
        """Run the check with the component's example config. Raise AssertionError if it fails."""
        target = self.target
        try:
            with tempfile.TemporaryDirectory() as directory:
                settings = {**target.cls.example_config(Path(directory)), **target.settings}
                self.check(ComponentUnderTest(target.kind, target.name, settings))
        except NotApplicableError:
            raise
        except (ContractError, UserError) as error:
            raise AssertionError(str(error)) from error
        except Exception as error:
            if "read-only" in str(error):
                raise AssertionError("It writes to its input. Work on a copy.") from error
            raise AssertionError(f"It raised {error!r} on input that it must accept.") from error

    def __str__(self) -> str:
        return f"{self.target.kind}/{self.target.name} {self.check.__name__}"


def kind_has_checks(target: ComponentUnderTest) -> None:
    """Fail. This stands in for the checks of a kind that has none, so that nothing passes."""
    raise ContractError(f"The kind {target.kind} has no checks. Pass some to laminae.Kind.")


def conformance_checks(pattern: str = "", /, **settings: Any) -> list[Case]:
    """Return a `Case` for each check of each component that `pattern` matches.

    Args:
        pattern: "KIND/NAME", a whole "KIND", or "" for every component.
        **settings: Fields and slots to check them with.

    Raises:
        UserError: `pattern` matches no component.
    """
    registry, cases = get_registry(), []
    if not (matches := registry.select(pattern)):
        raise UserError(f"pattern={pattern!r} matches no installed component.")
    for kind, name in matches:
        location = registry.kinds[kind].checks
        checks = (pkgutil.resolve_name(location) if location else ()) or [kind_has_checks]
        cases += [Case(ComponentUnderTest(kind, name, settings), check) for check in checks]
    return cases


def check(pattern: str = "", /, **settings: Any) -> bool:
    """Run the cases of `conformance_checks` and print their verdicts, as ``laminae check`` does.

    Args:
        pattern: "KIND/NAME", a whole "KIND", or "" for every component.
        **settings: Fields and slots to check them with.

    Returns:
        True if none failed and at least one passed.
    """
    counts = {"passed": 0, "failed": 0, "skipped": 0}
    for case in conformance_checks(pattern, **settings):
        verdict, message = case.run_check()
        counts[verdict] += 1
        print(escape_control_characters(f"{verdict:8}{case}" + (f": {message}" if message else "")))
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return counts["failed"] == 0 and counts["passed"] > 0


def parametrize_with_checks(*patterns: str, **settings: Any) -> pytest.MarkDecorator:
    """Return a pytest mark that runs a test once for each case, which it passes as `check`.

    Args:
        *patterns: As for `conformance_checks`. By default, every component.
        **settings: Fields and slots to check them with.
    """
    cases = [
        case for pattern in patterns or ("",) for case in conformance_checks(pattern, **settings)
    ]
    return pytest.mark.parametrize("check", cases, ids=str)
