"""Static state: what a plugin keeps outside its instances, as in globals, closures and caches.

It outlasts a job, and is neither copied nor saved with a component. So a run restores it after each
job, and fails the later jobs if that is impossible. A name that the plugin's code only writes, such
as a counter or a log, cannot affect a result, and is left alone.
"""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from laminae._components.component import Component
from laminae._components.errors import ContractError, UserError
from laminae._components.function_caches import CacheSnapshot
from laminae._components.global_generators import preserve_global_generators, seed_global_generators
from laminae._components.kernel_constants import KernelConstants
from laminae._components.name_usage import NameUsage
from laminae._components.seeds import Seed
from laminae._components.snapshots import (
    ContentSnapshot,
    OpaqueSnapshot,
    Snapshot,
    restore_snapshots,
)
from laminae._components.state_walker import StateWalker

_unrestored_objects: dict[int, object] = {}  # by id: what a job has changed irreversibly


class IrreversibleStateError(ContractError):
    """The static state in `labels` has changed, or may have, and cannot be restored."""

    def __init__(self, labels: Iterable[str]) -> None:
        super().__init__(
            f"{', '.join(dict.fromkeys(labels))} is shared by all jobs, and a change to it cannot "
            "be undone. Create it in `setup`, on self, or in a function with functools.cache."
        )


class StaticState:
    """A snapshot of the static state that the code of some component classes can reach.

    Args:
        classes: The component classes.
        stateless_packages: The top-level packages that are known to keep no static state.

    Attributes:
        has_plugin_code: Whether any of the classes is defined outside `stateless_packages`.
        reachable_ids: The ids of the objects that their code can reach.
    """

    def __init__(self, classes: Collection[type], stateless_packages: Collection[str]) -> None:
        self._arguments = classes, stateless_packages
        # Which names to follow depends on the code, and which code is reached on the names.
        usages: set[NameUsage] = set()
        while True:
            walker = StateWalker(classes, stateless_packages, usages)
            walker.find_objects(("", cls) for cls in classes)
            if walker.usages <= usages:
                break
            usages = usages | walker.usages
        self._snapshots = walker.take_snapshots()
        self.has_plugin_code, self.reachable_ids = bool(self._snapshots), walker.visited.keys()
        only_read = {name for usage in usages for name in usage.read - usage.written}
        written_names = {name for usage in usages for name in usage.written}
        self._memo_names = written_names - only_read
        self._kernel_constants = KernelConstants(walker.list_plugin_kernels(), written_names)

    def __reduce__(self) -> tuple[Any, ...]:
        return StaticState, ((), ())  # a snapshot is valid only in its own process

    def find_changes(self) -> list[str]:
        """Return the qualified name of each variable that differs from the snapshot."""
        return _find_changes(self._snapshots)

    def find_changes_outside_memos(self) -> list[str]:
        """Return what `find_changes` does, except for dicts that memoize a function.

        Such a dict only gains immutable values, and every function that reads it also writes it.
        """
        return _find_changes(
            snapshot
            for snapshot in self._snapshots
            if not (
                isinstance(snapshot, ContentSnapshot)
                and re.split(r"\W", snapshot.label)[-1] in self._memo_names
                and snapshot.has_only_new_constants()
            )
        )

    def restore(self) -> list[str]:
        """Undo every change since the snapshot, in place. Return what `find_changes` did.

        Raises:
            IrreversibleStateError: A change cannot be undone.
        """
        changes, failures = restore_snapshots(self._snapshots)
        if failures:
            raise IrreversibleStateError(_find_changes(failures))
        return changes

    def start_job(self) -> None:
        """Call `check_restorable`, and unload kernels whose compiled constants may be stale."""
        self.check_restorable()
        self._kernel_constants.start_job()

    def finish_job(self) -> None:
        """Undo every change. Make `check_restorable` fail from now on if that is impossible."""
        caches = [item for item in self._snapshots if isinstance(item, CacheSnapshot)]
        changes, failures = restore_snapshots(
            item for item in self._snapshots if not isinstance(item, CacheSnapshot)
        )
        _unrestored_objects.update({id(item.target): item.target for item in failures})
        for cache in caches:
            cache.finish_job(has_other_changes=bool(changes))
        self._kernel_constants.finish_job(has_changes=bool(changes))

    def check_restorable(self) -> None:
        """Raise `IrreversibleStateError` if a job may see what an earlier job has changed."""
        if labels := [
            item.label
            for item in self._snapshots
            if id(item.target) in _unrestored_objects or isinstance(item, OpaqueSnapshot)
        ]:
            raise IrreversibleStateError(labels)

    @contextlib.contextmanager
    def preserve_current_state(self) -> Iterator[None]:
        """Return to the current state after the block, and not to that of the snapshot."""
        current = StaticState(*self._arguments)
        try:
            yield
        finally:
            self.restore()
            current.restore()


class StaticStateGuard:
    """Restores the static state after each of many jobs, without a new snapshot for each.

    Args:
        stateless_packages: The top-level packages that are known to keep no static state.
        restores_generators: False if the caller restores the global generators itself, once after
            all jobs. Restoring them after each job takes longer than validating a small one.
    """

    def __init__(
        self, stateless_packages: Collection[str], *, restores_generators: bool = True
    ) -> None:
        self._restores_generators = restores_generators
        self._stateless_packages = stateless_packages
        self._states: dict[frozenset[type], StaticState] = {}

    @contextlib.contextmanager
    def preserve_state(self, classes: Iterable[type], seed: int) -> Iterator[StaticState]:
        """Yield a snapshot of the static state of `classes`, and restore it after the block.

        In the block, the global generators are seeded from `seed`.

        Raises:
            IrreversibleStateError: An earlier block has made a change that cannot be undone.
        """
        key = frozenset(classes)
        state = self._states.get(key)
        if state is None or state.find_changes():  # unpickling a script's class modifies it
            state = self._states[key] = StaticState(key, self._stateless_packages)
        if not state.has_plugin_code:
            yield state
            return
        state.start_job()
        try:
            with (
                preserve_global_generators()
                if self._restores_generators
                else contextlib.nullcontext()
            ):
                seed_global_generators(Seed(seed))
                yield state
        finally:
            state.finish_job()


def create_static_state_error(layer: Component[Any], changes: Iterable[str]) -> UserError:
    """Return the error for saving a `layer` that depends on the static state in `changes`."""
    return UserError(
        f"{layer.label} cannot be saved. It depends on {', '.join(dict.fromkeys(changes))}, which "
        "has changed and is not on an instance. Assign trained state to an attribute of self, and "
        "load constant data in a function with functools.cache."
    )


def _find_changes(snapshots: Iterable[Snapshot]) -> list[str]:
    return [name for snapshot in snapshots for name in snapshot.find_changes()]
