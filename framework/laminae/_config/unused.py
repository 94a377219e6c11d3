"""Refusal of overrides and file entries that would have no effect, with the likely intent."""

from collections.abc import Sequence

from laminae._components.errors import UserError, format_suggestion
from laminae._config.axes import Axis
from laminae._config.interpolation import find_references
from laminae._config.settings import DEFAULTS
from laminae._config.template import PlanState, Template
from laminae._registry.assignments import Address, iter_unapplied


class UsageChecker:
    """Checks the keys of one command against the slots and references that its jobs have."""

    def __init__(self, state: PlanState) -> None:
        self._state, self._slot_options = state, state.composer.slot_options

    def check_spelling(self, axes: Sequence[Axis], templates: Sequence[Template]) -> None:
        """Refuse keys that no job could use. This needs only one job of each template resolved."""
        file_contents = [[t.file_values, [a.value for a in t.file_assignments]] for t in templates]
        references = find_references([file_contents, [axis.line for axis in axes]])
        references |= self._state.references | find_references(self._state.run_values)
        slot_names = {node.slot_name for node in self._state.nodes.values()}
        for template in templates:
            for key in sorted(map(str, template.file_values.keys() - DEFAULTS.keys())):
                if "." in key:
                    example = f"{key.replace('.', ': {', 1)}: ...}}"
                    raise UserError(f"In an experiment file, nest {key}: {example}")
                self._check_referenced(key, references)
            for item in template.file_assignments:
                if item.address[0] in slot_names:
                    self._check_addresses(item.address, item.value)
        for axis in axes:
            if axis.is_group:
                continue
            if axis.root in self._slot_options:
                for value in axis.values if axis.has_mapping else [None]:
                    self._check_no_name_key(axis, value)
                    self._check_addresses(axis.address, value)
            elif axis.root not in DEFAULTS:
                self._check_referenced(axis.key, references)

    def check_effects(self, axes: Sequence[Axis]) -> None:
        """Refuse overrides that changed none of the jobs. Call this after creating them all."""
        applied = self._state.resolver.applied
        for axis in axes:
            if axis.root not in self._slot_options:
                is_own_key = not axis.is_group and axis.root not in DEFAULTS
                if is_own_key and not _is_referenced(axis.key, self._state.references):
                    raise UserError(f"{axis.line} would have no effect: no job refers to it.")
            elif axis.is_group:
                empties_slot = axis.override.is_delete() or axis.values == [None]
                if not empties_slot and (*axis.address, "name") not in applied:
                    raise self._create_error(axis.address, axis.line)
            else:
                for value in axis.values if axis.has_mapping else [None]:
                    if address := next(iter_unapplied(axis.address, value, applied), None):
                        raise self._create_error(address, axis.line)

    def is_possible(self, address: Address) -> bool:
        """Return whether some choice of installed options would have a slot or field there."""
        if not address or address[0] not in self._slot_options:
            return False
        options = self._slot_options[address[0]]
        for part in address[1:]:
            if any(part in cls.config_type.model_fields for _, cls in options):
                return True
            if part in self._slot_options:
                options = self._slot_options[part]
            elif not (part == "name" or part.isdecimal() or part in dict(options)):
                return False
        return True

    def suggest_key(self, key: str) -> str:
        """Return a sentence on which key a misspelled one may have meant."""
        nodes = self._state.nodes.values()
        fields = list({f"{node.key}.{name}": None for node in nodes for name in node.values})
        if matches := [field for field in fields if field.endswith(f".{key}")]:
            return f"Did you mean {' or '.join(matches)}?"
        slot_keys = [name for node in nodes for name in (node.key, node.slot_name)]
        short_fields = [f"{node.slot_name}.{name}" for node in nodes for name in node.values]
        hint = format_suggestion(
            key,
            {*DEFAULTS, "experiment", "scorers", "callbacks", *slot_keys, *fields, *short_fields},
        )
        return hint if hint.endswith("?") else "Add --cfg job to see the keys."

    def _check_referenced(self, key: str, references: set[str]) -> None:
        """Users may add keys of their own, but one that nothing interpolates is a mistake."""
        if not _is_referenced(key, references):
            raise UserError(f"There is no key {key}. {self.suggest_key(key)}")

    def _check_addresses(self, address: Address, value: object) -> None:
        """Refuse an unapplied address in an assignment if no installed option could have it."""
        for unapplied in iter_unapplied(address, value, self._state.resolver.applied):
            if not self.is_possible(unapplied):
                raise self._create_error(unapplied, ".".join(unapplied))

    def _check_no_name_key(self, axis: Axis, value: object) -> None:
        """Raise `UserError` if `axis` selects a component by `SLOT.name=`, not `SLOT=`."""
        for *owners, last_part in iter_unapplied(axis.address, value, ()):
            if last_part == "name" and owners[-1] in self._slot_options:
                key = ".".join(owners)
                raise UserError(f"{axis.line}: choose the {owners[-1]} with {key}=NAME.")

    def _create_error(self, address: Address, line: str) -> UserError:
        """Return the error that explains why the override `line` has no effect at `address`."""
        key, nodes = ".".join(address), list(self._state.nodes.values())
        if address in self._state.resolver.shadowed:
            return UserError(
                f"{line} would have no effect: a longer path sets {address[-1]} in every job. "
                "Add --cfg job to see the keys."
            )
        slot_names = [part for part in address if part in self._slot_options]
        if missing := [n for n in slot_names if all(node.slot_name != n for node in nodes)]:
            return UserError(f"{line} would have no effect: this experiment has no {missing[0]}.")
        slot_name, last_part = slot_names[-1], address[-1]
        if last_part == slot_name or last_part.isdecimal():
            return UserError(
                f"{line} would have no effect: no job has a slot {key} that a longer path does "
                "not override and that takes this option. Add --cfg job to see the keys."
            )
        chosen = sorted({str(node.name) for node in nodes if node.slot_name == slot_name})
        inner_keys = sorted(
            {
                f"{n.key}.{last_part}"
                for n in nodes
                if last_part in n.values and n.key.startswith(f"{address[0]}.")
            }
        )
        owners = [
            name
            for name, cls in self._slot_options[slot_name]
            if last_part in cls.config_type.model_fields
        ]
        if inner_keys:
            hint = f"Did you mean {' or '.join(inner_keys)}?"
        elif owners:
            hint = f"It belongs to {slot_name}={' and '.join(owners)}."
        else:
            hint = self.suggest_key(key)
        return UserError(f"There is no key {key} for {slot_name}={','.join(chosen)}. {hint}")


def _is_referenced(key: str, references: set[str]) -> bool:
    """Return whether an interpolation names `key`, a key above or below it, or its last part."""
    return any(
        f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.") or key.endswith(f".{name}")
        for name in references
    )
