"""One training that serves several jobs, with each job's result equal to that of a job run alone.

No declaration is trusted for correctness. Training is deterministic given the state after `setup`
and what it reads. So another job may take a copy of the trained components if its own `setup`
gives the same state, and it agrees on every field that training read and every slot that training
used. The setup is run again unless the jobs differ only in the fields of parts that it does not
use. In the copy, that job's configs and after-training parts replace the originals.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from laminae._components.component import Component
from laminae._components.config import track_field_reads
from laminae._components.context import Context, JobState
from laminae._components.object_graph import GraphComparer, copy_graph, find_different_attributes
from laminae._components.slots import ComponentSpecs, iter_keys
from laminae._components.usage_monitor import UsageMonitor

type Instances = Sequence[Component[Any]]
"""Every component that the setup of a root created, in order, with the root last."""


class TrackedTraining:
    """Trains a newly built root component, and records what the training depended on.

    Args:
        instances: The result of `Context.create_with_instances`.
        train: Trains the root.

    Attributes:
        root: The trained component.
    """

    def __init__(self, instances: Instances, train: Callable[[], None]) -> None:
        self.root = instances[-1]
        self._trained_parts, after_training_parts = _partition_instances(instances)
        self._monitors = [UsageMonitor(part) for part in after_training_parts]
        self._parts_built_in_training: list[Component[Any]] = []
        job_state, field_reads = self.root.context.job_state, []
        with contextlib.ExitStack() as stack:
            for part in self._trained_parts:
                if marked := part.config.get_after_training_fields():
                    reads = stack.enter_context(track_field_reads(part.config))
                    field_reads.append((part.context.key, marked, reads))
            for monitor in self._monitors:
                monitor.start()
                stack.callback(monitor.stop)
            job_state.on_create = self._parts_built_in_training.append
            stack.callback(setattr, job_state, "on_create", None)
            job_state.inspected_keys.clear()
            train()
        self._read_fields = {
            (key, field) for key, marked, reads in field_reads for field in marked & reads
        }
        self._used_slots = {monitor.slot_key for monitor in self._monitors if monitor.was_used}
        self._used_slots |= job_state.inspected_keys
        self._used_slots.update(
            str(part.context.seed_path[0]) for part in self._parts_built_in_training
        )
        specs = self.root.context.components
        job_state.training_dependencies |= {
            *(f"{key}.{field}" for key, field in self._read_fields),
            *(key for slot_key in self._used_slots for key in iter_keys(specs, slot_key)),
        }

    def find_sharing_conflict(self, specs: ComponentSpecs) -> str | None:
        """Return why a job with `specs` cannot share this training, apart from its setup."""
        trained_specs = self.root.context.components
        for key, field in sorted(self._read_fields):
            if specs[key].values[field] != trained_specs[key].values[field]:
                return f"training reads {key}.{field}"
        for key in sorted(self._used_slots):
            if _get_subtree_texts(specs, key) != _get_subtree_texts(trained_specs, key):
                return f"training uses the slot {key}"
        return None

    def find_modified_config(self) -> str | None:
        """Return the key of a component that changed its own config, such as a list in it."""
        comparer = GraphComparer(is_strict=True)
        for part in self._trained_parts:
            original = self.root.context.components[part.context.key].config
            fields = type(original).model_fields
            values = ([vars(config)[name] for name in fields] for config in (original, part.config))
            if not comparer.are_equivalent(*values):
                return part.context.key
        return None

    def create_copy(self, context: Context, after_training_parts: Instances) -> Any:
        """Return the trained root for another job.

        Args:
            context: That job's context.
            after_training_parts: That job's new parts, from a `ReferenceSetup`.

        Raises:
            UncopyableError: A component holds something that cannot be copied, such as a lock.
        """
        old_state = self.root.context.job_state
        job_state = JobState(
            checkpoint_counts=old_state.checkpoint_counts.copy(),
            training_dependencies=old_state.training_dependencies,
        )
        replacements: dict[int, Any] = {}
        for part in self._trained_parts:
            replacements[id(part.config)] = context.components[part.context.key].copy_config()
        for part in (*self._trained_parts, *self._parts_built_in_training):
            replacements[id(part.context)] = _transfer_context(part.context, context, job_state)
        for monitor, new in zip(self._monitors, after_training_parts, strict=True):
            if not monitor.was_used:
                replacements[id(monitor.part)] = new
                monitor.apply_resets(new)
        return copy_graph(self.root, replacements)


class SetupDifferenceError(Exception):
    """A job's setup differs from the reference. The argument names the first difference."""


class ReferenceSetup:
    """An untrained root component, with which the setups of other jobs are compared.

    Args:
        context: The context of the job that trains.
        key: The root's key.

    Attributes:
        parts: The parts in its after-training slots, which the job that trains may take.
    """

    def __init__(self, context: Context, key: str) -> None:
        self._key, self._specs = key, context.components
        self._confirmed_context: Context | None = None  # of the last job whose setup was equal
        slot_keys, monitors = _partition_keys(context.components, key)[1], []
        with contextlib.ExitStack() as stack:

            def monitor_part(part: Component[Any]) -> None:
                """Start a `UsageMonitor` on `part` if it is in an after-training slot."""
                if part.context.seed_path[0] in slot_keys:
                    monitors.append(UsageMonitor(part))
                    monitors[-1].start()
                    stack.callback(monitors[-1].stop)

            self._instances = context.create_with_instances(key, monitor_part)[1]
        self.parts = _partition_instances(self._instances)[1]
        unused_slots = slot_keys - {monitor.slot_key for monitor in monitors if monitor.was_used}
        # The specs whose fields cannot have affected the setup of anything outside their slots.
        self._unused_slot_keys = {
            name for slot in unused_slots for name in iter_keys(self._specs, slot)
        } - self._instances[-1].context.job_state.inspected_keys
        self._are_parts_rebuildable = all(
            type(value) in (bool, int, float, str)
            for part in self.parts
            for value in part.context.build_arguments.values()
        ) and GraphComparer(is_strict=True).are_equivalent(self.parts, self._build_parts(context))

    def create_parts(self, context: Context) -> Instances:
        """Return the new parts in the after-training slots of the job with `context`.

        Raises:
            SetupDifferenceError: That job's setup differs in something that training may read.
        """
        if self._is_confirmed(context) and (parts := self.rebuild_parts(context)) is not None:
            return parts
        instances = context.create_with_instances(self._key)[1]
        if difference := find_setup_difference(self._instances, instances):
            raise SetupDifferenceError(difference)
        self._confirmed_context = context
        return _partition_instances(instances)[1]

    def rebuild_parts(self, context: Context) -> Instances | None:
        """Build only the after-training parts of the job with `context`.

        Returns:
            The parts, or None unless the job differs only in the fields of parts that the setup
            did not use.
        """
        specs = context.components
        is_setup_equal = specs.keys() == self._specs.keys() and all(
            spec.name == self._specs[key].name
            if key in self._unused_slot_keys
            else spec.text == self._specs[key].text
            for key, spec in specs.items()
        )
        return (
            self._build_parts(context) if self._are_parts_rebuildable and is_setup_equal else None
        )

    def _is_confirmed(self, context: Context) -> bool:
        """Return whether another job has shown that the setup stores nothing particular to a job.

        An example would be a path in `Context.job_directory`.
        """
        if (confirmed := self._confirmed_context) is None:
            return False
        return (confirmed.record, confirmed.threads) == (context.record, context.threads)

    def _build_parts(self, context: Context) -> Instances:
        """Build the after-training parts alone, with the arguments that their owners gave."""
        context = dataclasses.replace(context, job_state=JobState())
        return [
            context.create(str(key), tuple(indices), **part.context.build_arguments)
            for part in self.parts
            for key, *indices in [part.context.seed_path]
        ]


def find_setup_difference(first: Instances, second: Instances) -> str | None:
    """Return an attribute in which the setups of two jobs differ, among what training may read."""
    first_trained, first_unused = _partition_instances(first)
    second_trained, second_unused = _partition_instances(second)
    first_parts, second_parts = first_trained + first_unused, second_trained + second_unused
    if _get_seed_paths(first_parts) != _get_seed_paths(second_parts):
        return "the set of parts"
    comparer = GraphComparer(is_strict=True)
    for first_part, second_part in zip(first_parts, second_parts, strict=True):
        comparer.pair_objects(first_part, second_part)
        comparer.pair_objects(first_part.config, second_part.config)
        comparer.pair_objects(first_part.context, second_part.context)
    for first_part, second_part in zip(first_trained, second_trained, strict=True):
        if names := find_different_attributes(first_part, second_part, comparer=comparer):
            return f"the attribute {names[0]} of {first_part.label}"
    return None


def find_reset_dependence(context: Context) -> str | None:
    """Return an attribute of an after-training part that depends on how often it was reset."""
    first, second = (
        _partition_instances(context.create_with_instances(context.key)[1])[1] for _ in range(2)
    )
    for first_part, second_part in zip(first, second, strict=True):
        for part in (first_part, second_part, second_part):
            part.reset((0,))
        if names := find_different_attributes(first_part, second_part):
            return f"the attribute {names[0]} of {first_part.label}"
    return None


def _get_seed_paths(parts: Instances) -> list[object]:
    return [part.context.seed_path for part in parts]


def _get_subtree_texts(specs: ComponentSpecs, key: str) -> dict[str, str]:
    """Return the spec `text` of the component at `key` and of its descendants, by key."""
    return {name: specs[name].text for name in iter_keys(specs, key)} if key in specs else {}


def _transfer_context(old: Context, job_context: Context, job_state: JobState) -> Context:
    """Return the context of the same component in another job."""
    return dataclasses.replace(
        job_context,
        key=old.key,
        seed_path=old.seed_path,
        build_arguments=old.build_arguments,
        job_state=job_state,
    )


def _partition_keys(specs: ComponentSpecs, root_key: str) -> tuple[set[str], set[str]]:
    """Return the keys of the specs that training may use, and of their after-training slots."""
    training_keys = set(iter_keys(specs, root_key, training_only=True))
    child_keys = {child for key in training_keys for child in specs[key].children.values()}
    return training_keys, child_keys - training_keys


def _partition_instances(instances: Instances) -> tuple[list[Component[Any]], list[Component[Any]]]:
    """Return the instances that training may use, and those in their after-training slots."""
    root_context = instances[-1].context
    training_keys, after_training_keys = _partition_keys(root_context.components, root_context.key)
    return (
        [part for part in instances if part.context.key in training_keys],
        [part for part in instances if part.context.seed_path[0] in after_training_keys],
    )
