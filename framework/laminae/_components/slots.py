"""Slots, which a component declares, and the specs that say what fills them in one job."""

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from laminae._components.config import Config

if TYPE_CHECKING:
    from laminae._components.component import Component


@dataclass(frozen=True)
class Slot[T: Component[Any]]:
    """Declares a child component. List it in the owner's `slots`, and fill it with `build`.

    A slot belongs to its owner: other components may declare slots of the same name.

    Attributes:
        name: The name in overrides, which is also a Hydra config group.
        interface: The required base class: a kind's interface, or a subclass of one.
        default: The option that fills the slot unless another is chosen.
        optional: Whether the slot may stay empty.
        after_training: Whether training does not use it. Jobs that differ only in such slots
            share one training.
    """

    name: str
    interface: type[T]
    default: str | None = None
    optional: bool = False
    after_training: bool = False


@dataclass(frozen=True, eq=False)
class ComponentSpec:
    """The validated choice for one slot. A job maps a unique key to each of its specs.

    Attributes:
        name: The option's name, or the names of the items if the slot holds a list.
        cls: The class to instantiate.
        config: Its validated config.
        children: The key of each filled slot of `cls`, or of each list item, by name.
        variants: The key of the spec that replaces this one at an index, such as a column.
    """

    name: str | tuple[str, ...]
    cls: type[Component[Any]]
    config: Config
    children: Mapping[str, str] = field(default_factory=dict)
    variants: Mapping[int, str] = field(default_factory=dict)

    @functools.cached_property
    def values(self) -> dict[str, Any]:
        """The name and every field, as plain data."""
        fields = self.config.model_dump(mode="json", by_alias=False, exclude_computed_fields=True)
        for name, value in self.config:
            if isinstance(value, set | frozenset):  # whose order differs between processes
                fields[name].sort(key=repr)
        return {"name": self.name if isinstance(self.name, str) else list(self.name), **fields}

    @functools.cached_property
    def text(self) -> str:
        """`values` as JSON."""
        return json.dumps(self.values)

    @functools.cached_property
    def training_values(self) -> dict[str, Any]:
        """`values` without the fields that are marked `AFTER_TRAINING`."""
        marked = self.config.get_after_training_fields()
        return {name: value for name, value in self.values.items() if name not in marked}

    @functools.cached_property
    def training_text(self) -> str:
        """`training_values` and the names of the filled slots, as JSON."""
        return json.dumps([self.training_values, list(self.children)])

    @functools.cached_property
    def after_training_slots(self) -> frozenset[str]:
        """The names of the slots of `cls` that training does not use."""
        return frozenset(slot.name for slot in self.cls.get_slots() if slot.after_training)

    def copy_config(self) -> Config:
        """Return a config for one instance, so that no change to it reaches another instance."""
        has_containers = any(isinstance(value, list | dict) for value in self.values.values())
        return self.config.model_copy(deep=has_containers)


type ComponentSpecs = Mapping[str, ComponentSpec]
"""The specs of a tree of components, by key, with the root first."""


def iter_keys(
    components: ComponentSpecs, root_key: str, *, training_only: bool = False
) -> Iterator[str]:
    """Yield `root_key` and the key of every spec under it, breadth first.

    Args:
        components: The specs of the job.
        root_key: Where to start.
        training_only: Whether to skip after-training slots and everything under them.
    """
    keys = [root_key]
    for key in keys:
        yield key
        spec = components[key]
        skipped = spec.after_training_slots if training_only else ()
        keys += spec.variants.values()
        keys += (child for name, child in spec.children.items() if name not in skipped)


def flatten_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Convert ``{key: {"name": option, field: value}}`` to ``{key: option, key.field: value}``."""
    return {
        key if name == "name" else f"{key}.{name}": value
        for key, values in config.items()
        for name, value in values.items()
    }
