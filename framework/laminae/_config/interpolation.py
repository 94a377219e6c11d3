"""Resolution of ``${...}`` against one job's config, through OmegaConf."""

import collections
import functools
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from laminae._components.errors import UserError
from laminae._registry.assignments import Address
from laminae._registry.resolution import SlotNode


def has_interpolation(value: object) -> bool:
    """Return whether plain data holds ``${`` anywhere."""
    return "${" in repr(value)


def find_references(value: object) -> set[str]:
    """Return every dotted name inside an interpolation in plain data."""
    bodies = re.findall(r"\$\{[^}]*", repr(value))
    return {name.strip(".") for body in bodies for name in re.findall(r"[\w.-]+", body)}


def nest_slots(values_by_key: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Nest each slot's values under the parts of its key. An owner must precede its slots."""
    tree: dict[str, Any] = {}
    for key, values in values_by_key.items():
        *owner_parts, last_part = key.split(".")
        functools.reduce(operator.getitem, owner_parts, tree)[last_part] = dict(values)
    return tree


def get_node_values(node: SlotNode) -> dict[str, Any]:
    """Return the name and the fields of a slot as plain data."""
    return {"name": list(node.name) if isinstance(node.name, tuple) else node.name, **node.values}


def create_slot_tree(nodes: Sequence[SlotNode], top_level: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config that interpolations see: `top_level`, and each node under its key."""
    tree = nest_slots({node.key: get_node_values(node) for node in nodes})
    by_slot_name, subtrees = collections.defaultdict(list), {}
    for node in nodes:
        subtrees[node.key] = functools.reduce(operator.getitem, node.key.split("."), tree)
        by_slot_name[node.slot_name].append(subtrees[node.key])
    for slot_name, values in by_slot_name.items():
        if slot_name.isidentifier() and all(item == values[0] for item in values):
            tree.setdefault(slot_name, values[0])  # a short name is unambiguous if they agree
    # A slot is also addressed through its owner. Conversion is slow, so add only those in use.
    references = " ".join(find_references([top_level, tree]))
    for node in nodes:
        for child in node.children:
            if f"{node.slot_name}.{child.slot_name}" in references:
                subtrees[node.key].setdefault(child.slot_name, subtrees[child.key])
    return {**top_level, **tree}


class Interpolator:
    """Holds the config of one job at a time. Only the top-level keys that change are converted."""

    def __init__(self) -> None:
        self._config = OmegaConf.create({})
        self._texts: dict[str, str] = {}

    def load(self, tree: Mapping[str, Any]) -> None:
        """Make `tree` the config that interpolations see. It includes Hydra's node, if needed."""
        for key in self._texts.keys() - tree.keys():
            del self._config[key], self._texts[key]
        for key, value in tree.items():
            if self._texts.get(key) != (text := repr(value)):
                self._config.pop(key, None)
                self._config[key], self._texts[key] = value, text

    def resolve(self, address: Address) -> Any:
        """Return the value at `address` as plain data, with its interpolations resolved.

        Raises:
            UserError: An interpolation cannot be resolved.
        """
        hydra_config: Any = HydraConfig.instance()
        outer_config, hydra_config.cfg = hydra_config.cfg, self._config  # for ${hydra:...}
        try:
            value: Any = self._config
            for part in address:
                value = value[part]
            is_container = OmegaConf.is_config(value)
            return OmegaConf.to_container(value, resolve=True) if is_container else value
        except OmegaConfBaseException as error:
            raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
        finally:
            hydra_config.cfg = outer_config
