"""The building blocks of a conformance check: the component under test, and its harness."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from laminae._components.component import Component
from laminae._components.errors import ContractError
from laminae._components.state import export_state
from laminae._registry.construction import build
from laminae._registry.registry import get_registry


class NotApplicableError(Exception):
    """Raised by a check that does not apply to a component. The check is then skipped."""


@dataclass(frozen=True)
class ComponentUnderTest:
    """A registered component, and the settings to check it with.

    Attributes:
        kind: The name of its kind.
        name: The name that it is registered under.
        settings: Fields and slots, as `laminae.build` takes them.
    """

    kind: str
    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def cls(self) -> type[Component[Any]]:
        """The component class that is registered under `kind` and `name`."""
        return get_registry().find(self.kind, self.name).cls

    def build(self, seed: int = 0, **arguments: Any) -> Any:
        """Return a new instance, with the default option in each slot that `settings` omits.

        Args:
            seed: The job's seed.
            **arguments: The sizes that its interface takes.

        Raises:
            NotApplicableError: A required field is not among the `settings`.
        """
        for name, field_info in self.cls.config_type.model_fields.items():
            if field_info.is_required() and name not in self.settings:
                raise NotApplicableError(
                    f"it needs {name}. Give it a value in the class's example_config"
                )
        return build(f"{self.kind}/{self.name}", seed=seed, **self.settings, **arguments)


type Check = Callable[[ComponentUnderTest], None]
"""A function that raises `ContractError` if a component violates one clause of its contract."""


def require(condition: object, message: str) -> None:
    """Fail the current check if `condition` is false.

    Args:
        condition: What the contract requires.
        message: Tells the component's author what to fix.

    Raises:
        ContractError: `condition` is false.
    """
    if not condition:
        raise ContractError(message)


def are_equal(first: Any, second: Any) -> bool:
    """Compare two results, recursing through lists, mappings, dataclasses and arrays.

    Args:
        first: A result of any type.
        second: The result to compare it with.

    Returns:
        Whether they are equal. In float arrays, NaN equals NaN.
    """
    if dataclasses.is_dataclass(first) and dataclasses.is_dataclass(second):
        names = [item.name for item in dataclasses.fields(first)]
        return all(are_equal(getattr(first, name), getattr(second, name, None)) for name in names)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(are_equal(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(are_equal, first, second, strict=True))
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        are_floats = all(np.asarray(array).dtype.kind == "f" for array in (first, second))
        return np.array_equal(first, second, equal_nan=are_floats)
    return bool(first == second)


class CheckHarness:
    """Builds, trains and runs components of one kind. Each check creates a new harness.

    Subclasses write `run`, and pass every input through `watch`.

    Attributes:
        target: The component under test.
    """

    def __init__(self, target: ComponentUnderTest) -> None:
        self.target = target
        self._watched_inputs: list[tuple[Any, Any]] = []

    def build(self, seed: int = 0) -> Any:
        """Return a new, untrained component.

        Args:
            seed: The job's seed.
        """
        return self.target.build(seed)

    def train(self, component: Any) -> None:
        """Train a component, on the same data at each call. By default, do nothing.

        Args:
            component: A component from `build`.
        """

    def run(self, component: Any, episodes: Sequence[int], *, empty: bool = False) -> list[Any]:
        """Reset `component`, and run a batch of episodes.

        Args:
            component: A trained component.
            episodes: Their numbers. An episode's input depends on its number alone.
            empty: Whether to give it empty input.

        Returns:
            The output of each episode.

        Raises:
            NotImplementedError: The subclass does not override this method.
        """
        raise NotImplementedError

    def build_trained(self, seed: int = 0) -> Any:
        """Return a new component, trained.

        Args:
            seed: The job's seed.
        """
        component = self.build(seed)
        self.train(component)
        return component

    def get_training_effect(self, component: Any) -> Any:
        """Return the data that a field marked `AFTER_TRAINING` must not affect.

        By default that is the learned state. For a component that supplies input to training, such
        as a world, an override returns that input.

        Args:
            component: A trained component.
        """
        return export_state(component)

    def watch[T](self, value: T) -> T:
        """Keep a copy of an input, so that `are_inputs_unchanged` can detect writes to it.

        Args:
            value: An input that is about to be passed to the component.

        Returns:
            `value` itself.
        """
        self._watched_inputs.append((value, copy.deepcopy(value)))
        return value

    def are_inputs_unchanged(self) -> bool:
        """Return whether every watched input still equals its copy."""
        return all(are_equal(value, original) for value, original in self._watched_inputs)
