"""The results that a `functools.cache` holds, each with a snapshot from when it was computed."""

import collections
import functools
import gc
import sys
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

from laminae._components.component import Component
from laminae._components.global_generators import get_global_generator_states
from laminae._components.snapshots import SCALAR_TYPES, Snapshot, restore_snapshots

_EVENTS = sys.monitoring.events
_UNRESERVED_TOOL_IDS = (4, 3)
_observers: dict[CodeType, weakref.WeakSet[CacheSnapshot]] = collections.defaultdict(
    weakref.WeakSet
)


class CacheSnapshot:
    """Detects a change to any result of a cached function, including those of later calls.

    A caller may modify a result as soon as it is returned. So `sys.monitoring` reports each return
    from the wrapped function, which only runs on a cache miss.

    Args:
        function: The result of `functools.cache` or `functools.lru_cache`.
        take_snapshots: Returns the snapshots of everything that a labelled value refers to.
    """

    def __init__(self, function: Any, take_snapshots: Callable[[str, Any], list[Snapshot]]) -> None:
        self.target, self._take_snapshots = function, take_snapshots
        self.label = f"the cached result of {getattr(function, '__qualname__', function)}"
        self._results: dict[int, tuple[object, list[Snapshot]]] = {}
        self._generator_states: list[object] = []  # at the start of each call in progress
        self._has_new_results = self._must_clear = False
        for result in self._list_entries()[1]:
            self._add_result(result)
        code = getattr(function.__wrapped__, "__code__", None)
        if isinstance(code, CodeType) and (tool_id := _register_monitoring_tool()):
            _observers[code].add(self)
            sys.monitoring.set_local_events(tool_id, code, _EVENTS.PY_START | _EVENTS.PY_RETURN)

    def record_call(self) -> None:
        """Note that the wrapped function has been called."""
        self._generator_states.append(get_global_generator_states())

    def record_return(self, result: object) -> None:
        """Take the snapshot of a `result` that the wrapped function is about to return."""
        states = self._generator_states
        self._must_clear |= not states or states.pop() != get_global_generator_states()
        self._has_new_results = True
        if len(self._results) > 2 * self.target.cache_info().currsize + 64:
            self._discard_evicted_results()
        self._add_result(result)

    def _add_result(self, result: object) -> None:
        """Take snapshots of a cached `result`, unless it is a scalar or already has them."""
        if type(result) not in SCALAR_TYPES and id(result) not in self._results:
            self._results[id(result)] = result, self._take_snapshots(self.label, result)

    def _list_entries(self) -> tuple[list[Any], list[Any]]:
        """Return the keys and the results in the cache, which only the garbage collector sees."""
        referents, statistics = gc.get_referents(self.target)[1:], self.target.cache_info()
        if statistics.maxsize is None:
            return list(referents[0]), list(referents[0].values())
        links = referents[: 3 * statistics.currsize]  # each has a key, a result and its own type
        return links[0::3], links[1::3]

    def _discard_evicted_results(self) -> None:
        ids = set(map(id, self._list_entries()[1]))
        self._results = {key: entry for key, entry in self._results.copy().items() if key in ids}

    def _list_snapshots(self) -> list[Snapshot]:
        self._discard_evicted_results()
        return [snapshot for _, snapshots in self._results.values() for snapshot in snapshots]

    def _has_unobserved_result(self) -> bool:
        """Return whether the cache holds a non-scalar result that has no snapshots."""
        results = self._list_entries()[1]
        return any(type(r) not in SCALAR_TYPES and id(r) not in self._results for r in results)

    def find_changes(self) -> list[str]:
        is_changed = any(snapshot.find_changes() for snapshot in self._list_snapshots())
        return [self.label] if is_changed or self._has_unobserved_result() else []

    def restore(self) -> bool:
        is_restored = not restore_snapshots(self._list_snapshots())[1]
        return is_restored and not self._has_unobserved_result()

    def finish_job(self, *, has_other_changes: bool) -> None:
        """Restore the results, or clear the cache if they cannot serve another job.

        Args:
            has_other_changes: Whether the job changed other static state. A new result may depend
                on that change, or computing it may have made the change.
        """
        keys = (key if isinstance(key, tuple) else () for key in self._list_entries()[0])
        if (
            self._must_clear
            or (has_other_changes and self._has_new_results)
            or any(issubclass(type(argument), Component) for key in keys for argument in key)
            or not self.restore()
        ):
            self.target.cache_clear()
            self._results.clear()
        self._has_new_results = self._must_clear = False


@functools.cache
def _register_monitoring_tool() -> int | None:
    """Return the tool ID whose events reach `_observers`, or None if other tools use all IDs."""

    def notify_call(code: CodeType, offset: int) -> None:
        for observer in list(_observers[code]):
            observer.record_call()

    def notify_return(code: CodeType, offset: int, result: object) -> None:
        for observer in list(_observers[code]):
            observer.record_return(result)

    for tool_id in _UNRESERVED_TOOL_IDS:
        if sys.monitoring.get_tool(tool_id) is None:
            sys.monitoring.use_tool_id(tool_id, "laminae")
            sys.monitoring.register_callback(tool_id, _EVENTS.PY_START, notify_call)
            sys.monitoring.register_callback(tool_id, _EVENTS.PY_RETURN, notify_return)
            return tool_id
    return None
