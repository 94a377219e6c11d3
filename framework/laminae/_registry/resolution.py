"""Resolution of assignments against the tree of slots: which option and fields each slot gets.

Each part of an address names the nearest slots of that name below the previous part. So `rule`
addresses every rule that is not inside another rule, and `teacher.rule` only the teacher's. Where
several addresses reach one slot, the longer one takes precedence.
"""

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from laminae._components.component import Component
from laminae._components.config import MISSING, Config, get_discriminator_names
from laminae._components.errors import UserError
from laminae._components.slots import ComponentSpec, Slot
from laminae._registry.assignments import Address, Assignment, Operation, ValueEditor
from laminae._registry.registry import get_registry

type PresetLoader = Callable[[str, str], Mapping[str, Any] | None]
"""Given a slot's name and an unregistered option, returns the name and fields of a YAML preset."""

_MAX_DEPTH = 20
_INDEX_SPECIFICITY = 100  # an index is more specific than any path


@dataclass(eq=False)
class SlotNode:
    """A slot of one job, with its option and its fields before validation.

    Attributes:
        slot_name: The slot's name, or the option name or index within its owner.
        name: The option, the options of a list, or None if an assignment emptied the slot.
        cls: The class that fills the slot.
        values: Every field's value as plain data.
        children: The nodes of its slots, or of a list's items.
        variants: The nodes that replace this one at an index.
        is_scope: Whether keys below this node always start with its key.
        is_after_training: Whether its slot is marked as after training.
        key: Its unique name in the job.
    """

    slot_name: str
    name: str | tuple[str, ...] | None
    cls: type[Component[Any]]
    values: dict[str, Any] = field(default_factory=dict)
    children: list[SlotNode] = field(default_factory=list)
    variants: list[SlotNode] = field(default_factory=list)
    is_scope: bool = False
    is_after_training: bool = False
    key: str = ""

    def iter_nodes(self) -> Iterator[SlotNode]:
        """Yield this node and all below it, breadth first."""
        nodes = [self]
        for node in nodes:
            yield node
            nodes += node.variants + node.children

    def create_spec(self, values: Mapping[str, Any]) -> ComponentSpec:
        """Validate the node's `values`, given with any interpolations resolved.

        Raises:
            UserError: A field is missing or invalid.
        """
        fields = {name: value for name, value in values.items() if value != MISSING}
        return ComponentSpec(
            self.name or "",
            self.cls,
            self.cls.config_type.parse(fields, self.key),
            {child.slot_name: child.key for child in self.children if child.name is not None},
            {int(variant.slot_name): variant.key for variant in self.variants},
        )


class SlotResolver:
    """Builds the tree of `SlotNode`s for a list of assignments.

    Args:
        load_preset: Finds options that are YAML files, and not registered classes.

    Attributes:
        applied: The address of every assignment that has had an effect in any call of `resolve`.
        shadowed: The address of every assignment to a field that a longer path has replaced.
    """

    def __init__(self, load_preset: PresetLoader = lambda slot_name, name: None) -> None:
        self.applied: set[Address] = set()
        self.shadowed: set[Address] = set()
        self._load_preset = load_preset
        self._get_defaults = functools.cache(operator.methodcaller("get_defaults"))

    def resolve(
        self,
        root: Slot[Any],
        assignments: Sequence[Assignment],
        root_class: type[Component[Any]] | None = None,
    ) -> SlotNode:
        """Resolve `root` and every slot below it.

        Args:
            root: The top slot.
            assignments: In order: at equal specificity, a later one replaces an earlier one.
            root_class: The class of the top slot, if it is not chosen by an assignment.

        Raises:
            UserError: A required slot has no option, or an option does not suit its slot.
        """
        own, others = _split_assignments(assignments, root.name)
        if root_class is None:
            node = self._resolve_slot(root, own, others, "A run", 0)
        else:
            name = get_registry().find_name(root_class) or ""
            node = self._resolve_component(root.name, name, root_class, own, others, 0)
        assert node is not None, "the root slot is not optional"
        _assign_keys(node)
        return node

    def _resolve_slot(
        self,
        slot: Slot[Any],
        own: list[Assignment],
        inherited: list[Assignment],
        owner: str,
        depth: int,
    ) -> SlotNode | None:
        """Resolve one slot. `own` has been matched with it, and `inherited` passes through it."""
        if depth > _MAX_DEPTH:
            raise UserError(f"The slot {slot.name} is nested in itself without end, under {owner}.")
        own.sort(key=operator.attrgetter("specificity"))
        indexed = [item for item in own if item.head and item.head.isdecimal()]
        general = [item for item in own if item not in indexed]
        node = self._resolve_choice(slot, general, inherited, owner, depth)
        if node is None or node.name is None:
            return node
        for index in sorted({int(item.head or 0) for item in indexed}):
            specific = _split_assignments(indexed, str(index), _INDEX_SPECIFICITY)[0]
            variant = self._resolve_choice(slot, general + specific, inherited, owner, depth)
            if variant is None or variant.name is None:
                raise UserError(f"{slot.name}.{index} cannot be empty while {slot.name} is not.")
            node.variants.append(dataclasses.replace(variant, slot_name=str(index), is_scope=True))
        return node

    def _resolve_choice(
        self,
        slot: Slot[Any],
        own: list[Assignment],
        inherited: list[Assignment],
        owner: str,
        depth: int,
    ) -> SlotNode | None:
        """Resolve the option or list of options that `own` selects, or else the default."""
        choices = [item for item in own if item.head in (None, "name")]
        fields = [item for item in own if item not in choices]
        choices = [item for item in choices if not _belongs_to_other_kind(item.value, slot)]
        choice = self._apply_choices(choices)
        if choice is None or (choice == [] and slot.optional):
            choice = slot.default
        if choice is None and slot.optional:
            was_filled = any(item.value for item in choices)
            return SlotNode(slot.name, None, slot.interface) if was_filled else None
        if choice is None:
            raise UserError(f"{owner} needs a {slot.name}. {_format_suitable_options(slot)}")
        if not isinstance(choice, list):
            return self._resolve_option(slot, choice, fields, inherited, owner, depth)

        list_type = get_registry().get_list_type(slot.interface.kind)
        if not issubclass(list_type, slot.interface):
            raise UserError(f"The slot {slot.name} of {owner} takes one option, not {choice}.")
        items = []
        for name in choice:
            relevant = [item for item in fields if item.head == name or item.head not in choice]
            item_node = self._resolve_option(slot, name, relevant, inherited, owner, depth)
            items.append(dataclasses.replace(item_node, slot_name=str(item_node.name)))
        names = tuple(item.slot_name for item in items)
        if len(set(names)) < len(names):
            raise UserError(f"{slot.name}={choice} lists an option twice.")
        return SlotNode(slot.name, names, list_type, children=items)

    def _apply_choices(self, choices: Sequence[Assignment]) -> Any:
        """Return the option or list of options that the most specific assignment leaves."""
        choice, effective = None, []
        for item in choices:
            if item.operation is Operation.EXTEND:
                choice = [*([choice] if isinstance(choice, str) else choice or ()), *item.value]
                effective.append(item.address)
            else:
                choice = None if item.operation is Operation.DELETE else item.value
                effective = [item.address]
        self.applied.update(effective)
        return choice

    def _resolve_option(
        self,
        slot: Slot[Any],
        name: Any,
        fields: list[Assignment],
        inherited: list[Assignment],
        owner: str,
        depth: int,
    ) -> SlotNode:
        """Resolve one registered option or preset, and check that it suits `slot`."""
        registry, kind = get_registry(), slot.interface.kind
        if not isinstance(name, str):
            raise UserError(f"{slot.name}={name} is invalid. {_format_suitable_options(slot)}")
        option_name = name
        if (kind, name) not in registry.claims and (preset := self._load_preset(slot.name, name)):
            option_name = preset["name"]
            fields = [*Assignment((name,), preset).advance(0), *fields]
        cls = registry.find(kind, option_name).cls
        if not issubclass(cls, slot.interface):
            raise UserError(
                f"{slot.name}={name} does not suit {owner}, whose {slot.name} must subclass "
                f"{slot.interface.__name__}. {_format_suitable_options(slot)}"
            )
        if cls.list_type is not None and name not in cls.config_type.model_fields:
            specific, general = _split_assignments(fields, name)  # as in fault.mixed.duration
            fields = general + specific
        return self._resolve_component(slot.name, option_name, cls, fields, inherited, depth)

    def _resolve_component(
        self,
        slot_name: str,
        name: str,
        cls: type[Component[Any]],
        own: list[Assignment],
        inherited: list[Assignment],
        depth: int,
    ) -> SlotNode:
        """Apply the assignments to the fields of `cls`, and resolve its slots."""
        config_type: type[Config] = cls.config_type
        defaults, pending = self._get_defaults(config_type), list(inherited)
        editor = ValueEditor(defaults, functools.partial(get_discriminator_names, config_type))
        for index, item in enumerate(own):
            if item.head in defaults:
                editor.apply(item)
                if any(later.replaces(item) for later in own[index + 1 :]):
                    self.shadowed.add(item.address)
                else:
                    self.applied.add(item.address)
            elif item.head not in (None, "name"):
                pending.append(item)
        node, slots = SlotNode(slot_name, name, cls, editor.values), cls.get_slots()
        for slot in slots:
            matched, others = _split_assignments(pending, slot.name)
            if child := self._resolve_slot(slot, matched, others, f"{slot_name}={name}", depth + 1):
                same_kind_count = sum(s.interface.kind == slot.interface.kind for s in slots)
                child.is_scope = same_kind_count > 1 or slot.interface.list_type is not None
                child.is_after_training = slot.after_training
                node.children.append(child)
        return node


def _split_assignments(
    assignments: Sequence[Assignment], name: str, specificity: int = 1
) -> tuple[list[Assignment], list[Assignment]]:
    """Return the assignments whose next part is `name`, advanced past it, and the others."""
    matched: list[Assignment] = []
    others = []
    for item in assignments:
        if item.head == name:
            matched += item.advance(specificity)
        else:
            others.append(item)
    return matched, others


def _assign_keys(root: SlotNode) -> None:
    """Give each node its slot's name if that is unambiguous, or else its owner's key before it.

    Of slots with one name, the least nested keeps the bare name if it is alone at its depth. What
    is below an after-training slot is named last, so that it changes no key that training uses.
    """
    root.key, taken_names = root.slot_name, {root.slot_name}
    level, deferred = [(root, False)], list[tuple[SlotNode, bool]]()
    while level:
        members = [
            (node, owner, is_scoped or owner.is_scope or node in owner.variants)
            for owner, is_scoped in level
            for node in owner.variants + owner.children
        ]
        counts = collections.Counter(node.slot_name for node, _, scoped in members if not scoped)
        level = []
        for node, owner, is_scoped in members:
            is_ambiguous = is_scoped or counts[node.slot_name] > 1 or node.slot_name in taken_names
            node.key = f"{owner.key}.{node.slot_name}" if is_ambiguous else node.slot_name
            (deferred if node.is_after_training else level).append((node, is_scoped))
        taken_names.update(counts)
        if not level:
            level, deferred = deferred, []


def _belongs_to_other_kind(choice: Any, slot: Slot[Any]) -> bool:
    """Return whether a choice is meant for another package's slot of the same name."""
    registry = get_registry()
    name = choice[0] if isinstance(choice, list) and choice else choice
    if not isinstance(name, str) or (slot.interface.kind, name) in registry.claims:
        return False
    kinds = registry.get_slot_kinds().get(slot.name, ())
    return any((kind, name) in registry.claims for kind in kinds)


def _format_suitable_options(slot: Slot[Any]) -> str:
    options = get_registry().options(slot.interface.kind)
    names = [name for name, entry in options.items() if issubclass(entry.cls, slot.interface)]
    return f"Choose from: {', '.join(names)}." if names else "None is installed."
