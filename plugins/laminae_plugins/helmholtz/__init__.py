"""The Helmholtz machine (Dayan, Hinton, Neal & Zemel 1995), and the `rule` kind that trains it."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from laminae import Kind, Registrar, hookimpl
from laminae_plugins.helmholtz.features import HelmholtzFeatures
from laminae_plugins.helmholtz.machine import Helmholtz
from laminae_plugins.helmholtz.network import Network, Stage
from laminae_plugins.helmholtz.rule import Rule
from laminae_plugins.helmholtz.rules.rws import ReweightedWakeSleep
from laminae_plugins.helmholtz.rules.wake_sleep import WakeSleep

if TYPE_CHECKING:
    from laminae_plugins.helmholtz.estimators import HelmholtzEstimator, HelmholtzImputer

__all__ = [
    "Helmholtz",
    "HelmholtzEstimator",
    "HelmholtzImputer",
    "Network",
    "Rule",
    "Stage",
]

LAMINAE_API = 1


def __getattr__(name: str) -> Any:
    # A lazy import would load scikit-learn in every command: pluggy reads each name in dir().
    if name not in ("HelmholtzEstimator", "HelmholtzImputer"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.estimators"), name)


@hookimpl
def laminae_register(register: Registrar) -> None:
    """Register the `rule` kind, the machine and its rules."""
    scaffold = Path(__file__).parent / "rules" / "scaffold.py.jinja"
    register.kind(Kind(Rule, f"{__name__}.rules.checks:CHECKS", scaffold))
    register("helmholtz", Helmholtz)
    register("wake_sleep", WakeSleep)
    register("rws", ReweightedWakeSleep)
    register("helmholtz_features", HelmholtzFeatures)
