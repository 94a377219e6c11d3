"""The checks that a component's name and class must pass to be registered."""

import collections
import inspect
import re
from typing import Any

from pydantic_core import PydanticSerializationError

from laminae._components.component import Component
from laminae._components.errors import UserError
from laminae._interfaces.layer import Layer
from laminae._interfaces.pattern_world import KnownWorld, KnownWorldConfig
from laminae._interfaces.placement import Placement
from laminae._interfaces.pooler import Pooler
from laminae._interfaces.result import Metric
from laminae._interfaces.rows import RESERVED_COLUMNS
from laminae._interfaces.scorer import Scorer
from laminae._interfaces.task import Task

_PLACEMENT_METHODS = ("place", "choose_points", "choose_points_batch")
_HYDRA_LITERALS = {"true", "false", "null", "inf", "nan"}
_RESERVED_SLOT_NAMES = RESERVED_COLUMNS | {
    *("name", "hydra", "defaults", "experiment", "sweep", "figures"),
    *("output", "workers", "report", "job_timeout"),
}


def check_name(name: str) -> None:
    """Raise `UserError` for an option name that could not be typed as ``slot=name``."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
        raise UserError(
            f"{name!r} cannot name a component: use up to 64 lower-case letters, digits and "
            "underscores, starting with a letter."
        )
    if name in _HYDRA_LITERALS:
        raise UserError(f"{name!r} cannot name a component: Hydra reads it as a value.")


def check_class(cls: type[Component[Any]]) -> None:
    """Raise `UserError` for a class that could not work as a component."""
    if not (isinstance(cls, type) and issubclass(cls, Component) and hasattr(cls, "kind")):
        raise UserError(f"{cls!r} must subclass an interface, such as laminae.Selector.")
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(vars(cls)["__abstractmethods__"]))
        raise UserError(f"{cls.__name__} must define {missing}.")
    if issubclass(cls, KnownWorld) and not issubclass(cls.config_type, KnownWorldConfig):
        raise UserError(f"The config of {cls.__name__} must subclass KnownWorldConfig.")
    if issubclass(cls, Placement) and all(
        getattr(cls, name) is getattr(Placement, name) for name in _PLACEMENT_METHODS
    ):
        raise UserError(f"{cls.__name__} must define {' or '.join(_PLACEMENT_METHODS)}.")
    if not {"context", "args"} & inspect.signature(cls).parameters.keys():
        raise UserError(f"{cls.__name__} must initialize in setup(self), not in __init__.")
    _check_fields(cls)
    _check_slots(cls)
    _check_learned(cls)
    if issubclass(cls, Task | Scorer):
        _check_metrics(cls, getattr(cls, "metrics", ()))


def _check_fields(cls: type[Component[Any]]) -> None:
    """Raise `UserError` for a reserved or excluded field, or a default that is not plain data."""
    config_type, subject = cls.config_type, f"The config of {cls.__name__}"
    if "name" in config_type.model_fields:
        raise UserError(f"{subject} cannot have a field called 'name'.")
    for name, field in config_type.model_fields.items():
        if field.exclude or field.exclude_if:
            raise UserError(f"{subject} cannot exclude {name}: every field identifies a job.")
    try:
        config_type.get_defaults()
    except PydanticSerializationError as error:
        raise UserError(f"{subject} needs plain data for its defaults. {error}") from None


def _check_slots(cls: type[Component[Any]]) -> None:
    """Raise `UserError` for a slot name that is repeated, reserved or not an identifier."""
    for name, count in collections.Counter(slot.name for slot in cls.get_slots()).items():
        if count > 1:
            raise UserError(f"{cls.__name__} has {count} slots called {name}. Rename one.")
        if name in _RESERVED_SLOT_NAMES or not name.isidentifier():
            raise UserError(
                f"{cls.__name__} cannot have a slot called {name!r}; expected an identifier "
                "that is not one of the framework's own keys or columns."
            )


def _check_learned(cls: type[Component[Any]]) -> None:
    """Raise `UserError` if `learned` is a string, or a layer or pooler declares no state."""
    if isinstance(cls.learned, str):
        raise UserError(f"{cls.__name__}.learned must be a tuple: learned = ({cls.learned!r},)")
    subclasses = (base for base in cls.__mro__ if base is not Component)
    declares_state = any({"learned", "export"} & vars(base).keys() for base in subclasses)
    if issubclass(cls, Layer | Pooler) and not declares_state:
        raise UserError(
            f"{cls.__name__} must name the attributes that it learns: "
            "learned = ('weights',), or learned = () if there are none."
        )


def _check_metrics(cls: type[Component[Any]], metrics: tuple[Metric, ...]) -> None:
    """Raise `UserError` for a wrong headline count, a conflicting name or an unknown reference."""
    subject, headline_count = f"{cls.__name__}.metrics", sum(m.headline for m in metrics)
    if issubclass(cls, Task) and headline_count != 1:
        raise UserError(f"{subject} must hold exactly one headline metric, not {headline_count}.")
    if issubclass(cls, Scorer) and (headline_count or not metrics):
        raise UserError(f"{subject} must hold at least one metric, and no headline.")
    names = [metric.name for metric in metrics]
    columns = {*RESERVED_COLUMNS, Task.kind, *(slot.name for slot in cls.get_slots())}
    for metric in metrics:
        if metric.name in columns or names.count(metric.name) > 1:
            raise UserError(
                f"{subject} cannot name a metric {metric.name!r}: results have another column "
                "of that name. Rename it."
            )
        for reference in (metric.tune_on, metric.baseline):
            if reference is not None and reference not in names:
                raise UserError(
                    f"{subject}: {metric.name} refers to {reference!r}, which it lacks."
                )
