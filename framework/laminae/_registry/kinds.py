"""Kinds of component, and those that the framework defines."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from laminae._components.component import Component
from laminae._interfaces.callback import Callback
from laminae._interfaces.encoder import Encoder
from laminae._interfaces.fault import Fault
from laminae._interfaces.layer import Layer
from laminae._interfaces.placement import Placement
from laminae._interfaces.pooler import Pooler
from laminae._interfaces.scorer import Scorer
from laminae._interfaces.selector import Selector
from laminae._interfaces.task import Task
from laminae._interfaces.world import World

_SCAFFOLD_DIRECTORY = Path(__file__).with_name("scaffolds")


@dataclass(frozen=True)
class Kind:
    """A kind of component.

    Attributes:
        interface: The base class. Its `kind` attribute is the kind's name.
        checks: Where its conformance checks are, as ``"module:NAME"``, so that they are imported
            only when needed. NAME is a sequence of `laminae.testing.Check`.
        scaffold: The Jinja template of a small working component, for ``laminae new-plugin``.
        scaffold_variants: Further templates, by the name that ``--variant`` takes.
    """

    interface: type[Component[Any]]
    checks: str | None = None
    scaffold: Path | None = None
    scaffold_variants: Mapping[str, Path] = field(default_factory=dict)


def _create_kind(interface: Any, *variants: str) -> Kind:
    """Return the `Kind` of `interface`, with its checks and a scaffold for each of `variants`."""
    name = interface.kind
    return Kind(
        interface,
        f"laminae.testing._kinds.{name}:CHECKS",
        _SCAFFOLD_DIRECTORY / f"{name}.py.jinja",
        {variant: _SCAFFOLD_DIRECTORY / f"{name}_{variant}.py.jinja" for variant in variants},
    )


FRAMEWORK_KINDS = (
    _create_kind(Task, "sensorimotor"),
    _create_kind(World, "object"),
    _create_kind(Layer, "sensorimotor"),
    _create_kind(Encoder),
    _create_kind(Pooler),
    _create_kind(Selector),
    _create_kind(Placement, "closed_loop"),
    _create_kind(Fault),
    _create_kind(Scorer),
    _create_kind(Callback),
)
