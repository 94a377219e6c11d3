"""Detecting whether an owner uses one of its parts."""

from collections.abc import Iterable
from typing import Any, ClassVar

from laminae._components.component import Component

# Python looks these up on the class, so their use cannot be intercepted.
_OPERATORS = frozenset(
    {"__bool__", "__call__", "__contains__", "__getitem__", "__iter__", "__len__"}
)


class UsageMonitor:
    """Detects the first use of a part, at no cost to later ones, by swapping the part's class.

    The part's owner resets it throughout training. That is not a use: the calls are deferred.
    """

    active: ClassVar[dict[int, UsageMonitor]] = {}

    def __init__(self, part: Component[Any]) -> None:
        self.part, self.slot_key, self.was_used = part, str(part.context.seed_path[0]), False
        self._part_class = type(part)
        self._deferred_resets: list[tuple[int, ...] | None] = []

    def start(self) -> None:
        """Begin to intercept attribute access."""
        if any(_OPERATORS & vars(base).keys() for base in self._part_class.__mro__):
            self.was_used = True
            return
        try:
            self.part.__class__ = _MonitoredPart
        except TypeError:  # a class with __slots__ has another memory layout
            self.was_used = True
        else:
            self.active[id(self.part)] = self

    def stop(self) -> None:
        """Restore the part's class, and apply the deferred resets."""
        if self.active.pop(id(self.part), None):
            object.__setattr__(self.part, "__class__", self._part_class)
            self.apply_resets(self.part)

    def record_use(self) -> None:
        """Note that training uses the part, and stop intercepting."""
        self.was_used = True
        self.stop()

    def defer_reset(self, episodes: Iterable[int] | None = None) -> None:
        """Queue a `Component.reset` call. Every call is kept, since `forget` may count or draw."""
        self._deferred_resets.append(None if episodes is None else tuple(episodes))

    def apply_resets(self, part: Component[Any]) -> None:
        """Reset `part` as training would have."""
        for episodes in self._deferred_resets:
            part.reset(episodes)


class _MonitoredPart(Component[Any]):
    """The class of a part while a `UsageMonitor` is active."""

    def __getattribute__(self, name: str) -> Any:
        monitor = UsageMonitor.active[id(self)]
        if name == "reset":
            return monitor.defer_reset
        monitor.record_use()
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        UsageMonitor.active[id(self)].record_use()
        setattr(self, name, value)
