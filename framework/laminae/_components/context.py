"""The context: what a job gives to each of its components, and how they are instantiated."""

import collections
import dataclasses
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from laminae._components.checkpoint import Checkpoint
from laminae._components.slots import ComponentSpecs


@dataclass
class JobState:
    """The mutable bookkeeping that all contexts of one job share.

    Attributes:
        checkpoint_counts: How many checkpoints have been opened under each name.
        latest_checkpoints: The last one under each name, which records that component's events.
        on_create: While it is not None, it receives every component that is instantiated.
        training_dependencies: The after-training fields and slots that training did use.
        inspected_keys: The keys of the specs that components have looked up, without a part.
        last_progress_time: When the job started or last showed its progress, in monotonic seconds.
        static_state: Outside a run, the `StaticState` from when the root was built.
    """

    checkpoint_counts: collections.Counter[str] = field(default_factory=collections.Counter)
    latest_checkpoints: dict[str, Checkpoint] = field(default_factory=dict)
    on_create: Callable[[Any], None] | None = None
    training_dependencies: frozenset[str] = frozenset()
    inspected_keys: set[str] = field(default_factory=set)
    last_progress_time: float = field(default_factory=lambda: time.monotonic())
    static_state: Any = None


@dataclass(frozen=True)
class Context:
    """What a job gives to one of its components.

    Attributes:
        seed: The job's seed. A component's own `seed` derives from it.
        components: Framework bookkeeping: the spec of every slot in the job, by key.
        threads: How many cores this job may keep busy.
        record: The names of the signals that the user asked to store.
        open_checkpoint: Returns the checkpoint with a given name. None outside a run.
        job_directory: Where components may write files of this job, after creating it. None
            outside a run.
        key: The key of this component's spec.
        seed_path: The key of its slot, then the indices that it and its owners were built with.
        build_arguments: The keyword arguments that its owner passed to `build`.
        input_schema: The input schema of the saved layer that it was loaded from, or None.
        job_state: Framework bookkeeping.
    """

    seed: int = 0
    components: ComponentSpecs = field(default_factory=dict)
    threads: int = 1
    record: tuple[str, ...] = ()
    open_checkpoint: Callable[[str], Checkpoint] | None = None
    job_directory: Path | None = None
    key: str = ""
    seed_path: tuple[str | int, ...] = ()
    build_arguments: Mapping[str, Any] = field(default_factory=dict)
    input_schema: Mapping[str, Any] | None = None
    job_state: JobState = field(default_factory=JobState)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def create(self, key: str, indices: tuple[str | int, ...] = (), /, **arguments: Any) -> Any:
        """Instantiate the component of one slot.

        Args:
            key: The slot's key in `components`.
            indices: What distinguishes this instance from others of the slot, such as its column.
                The first selects a variant of the spec, if there is one.
            **arguments: The keyword arguments of the component's interface.

        Returns:
            The component, after its `setup`.
        """
        variants: Mapping[Any, str] = self.components[key].variants
        spec_key = variants.get(indices[0], key) if indices else key
        spec = self.components[spec_key]
        context = dataclasses.replace(
            self, key=spec_key, seed_path=(key, *indices), build_arguments=arguments
        )
        component = spec.cls(spec.copy_config(), context, **arguments)
        if self.job_state.on_create is not None:
            self.job_state.on_create(component)
        return component

    def create_with_instances(
        self, key: str, on_create: Callable[[Any], None] | None = None
    ) -> tuple[Any, list[Any]]:
        """Instantiate a root component as a new job would.

        Args:
            key: The root's key in `components`.
            on_create: Receives each instance, before its owner does.

        Returns:
            The component, and every instance that was created for it, with the root last.
        """
        instances: list[Any] = []

        def add_instance(component: Any) -> None:
            instances.append(component)
            if on_create is not None:
                on_create(component)

        state = JobState(on_create=add_instance)
        try:
            return dataclasses.replace(self, job_state=state).create(key), instances
        finally:
            state.on_create = None  # the reference cycle would delay freeing large arrays


def _read_specs(context: Context) -> ComponentSpecs:
    """Return `Context.components`. A read from outside the framework counts as using every spec."""
    specs: ComponentSpecs = vars(context)["components"]
    reader = str(sys._getframe(1).f_globals.get("__name__"))
    if not reader.startswith(("laminae.", "dataclasses")):
        context.job_state.inspected_keys.update(specs)
    return specs


def _write_specs(context: Context, specs: ComponentSpecs) -> None:
    """Set `context.components` to `specs` in place, although `context` is frozen."""
    vars(context)["components"] = specs


Context.components = property(_read_specs, _write_specs)  # type: ignore[assignment]
