"""Conformance checks: the contract of each kind, as tests that any component can run.

In a plugin's own test suite::

    @parametrize_with_checks("selector/top_votes")
    def test_conforms(check):
        check()
"""

from laminae.testing._cases import Case, check, conformance_checks, parametrize_with_checks
from laminae.testing._common_checks import create_common_checks
from laminae.testing._harness import (
    Check,
    CheckHarness,
    ComponentUnderTest,
    NotApplicableError,
    are_equal,
    require,
)

__all__ = [
    "Case",
    "Check",
    "CheckHarness",
    "ComponentUnderTest",
    "NotApplicableError",
    "are_equal",
    "check",
    "conformance_checks",
    "create_common_checks",
    "parametrize_with_checks",
    "require",
]
