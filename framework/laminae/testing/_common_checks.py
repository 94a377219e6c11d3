"""The checks that all kinds share. Each takes a harness, and is named after what it asserts."""

import contextlib
import copy
import dataclasses
import functools
import pickle
import random
import typing
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from laminae._components.errors import ContractError, UserError
from laminae._components.object_graph import UncopyableError, copy_graph
from laminae._components.state import export_state, restore_state
from laminae.testing._harness import (
    Check,
    CheckHarness,
    ComponentUnderTest,
    NotApplicableError,
    are_equal,
    require,
)

_EPISODES = (3, 0, 7)
_USE_SEED = "Draw from the rng that it is given, or from self.seed.generator()."


def create_common_checks(harness_type: type[CheckHarness], *, episodic: bool = True) -> list[Check]:
    """Return the shared checks, for components that `harness_type` can run.

    Args:
        harness_type: The kind's harness.
        episodic: Whether to add the checks on empty input, resets and batches.
    """

    def bind_harness(harness_check: Callable[[CheckHarness], None]) -> Check:
        """Return a `Check` that calls `harness_check` with a new harness for its target."""

        @functools.wraps(harness_check)
        def run_check(target: ComponentUnderTest) -> None:
            harness_check(harness_type(target))

        return run_check

    return list(
        map(bind_harness, _GENERAL_CHECKS + _EPISODIC_CHECKS if episodic else _GENERAL_CHECKS)
    )


def output_is_valid(harness: CheckHarness) -> None:
    """Check that the trained component's output passes the validation of its interface."""
    harness.run(harness.build_trained(), _EPISODES)


def inputs_are_left_unchanged(harness: CheckHarness) -> None:
    """Check that neither training nor inference writes to an input."""
    harness.run(harness.build_trained(), _EPISODES)
    require(harness.are_inputs_unchanged(), "It writes to its input. Work on a copy.")


def same_seed_gives_same_result(harness: CheckHarness) -> None:
    """Check that two runs with one seed agree, and use no global random generator."""
    initial_state = _get_global_random_state()
    first, second = (harness.run(harness.build_trained(5), _EPISODES) for _ in range(2))
    require(initial_state == _get_global_random_state(), f"It uses a global generator. {_USE_SEED}")
    require(are_equal(first, second), f"Two runs with one seed differ. {_USE_SEED}")


def export_and_restore_change_nothing(harness: CheckHarness) -> None:
    """Check that a new component behaves like the trained one after restoring its state."""
    original, restored = harness.build_trained(), harness.build()
    state = copy.deepcopy(export_state(original))
    require(
        not any(array.dtype.hasobject for array in state.values()),
        "`learned` names something other than numbers. Override export and restore.",
    )
    restore_state(restored, state)
    require(are_equal(export_state(restored), state), "restore omits some of what export returned.")
    require(
        are_equal(harness.run(original, _EPISODES), harness.run(restored, _EPISODES)),
        "Once restored, it behaves differently. Name all that it learns in `learned`.",
    )


def a_copy_behaves_the_same(harness: CheckHarness) -> None:
    """Check that a deep copy of the trained component gives the same output."""
    original = harness.build_trained()
    try:
        duplicate = copy.deepcopy(original)
        with contextlib.suppress(UncopyableError):  # such a component is trained for each job
            duplicate = copy_graph(original, {})
    except TypeError as error:
        raise ContractError(
            f"copy.deepcopy fails, so jobs cannot share its training: {error}."
        ) from error
    require(
        are_equal(harness.run(original, _EPISODES), harness.run(duplicate, _EPISODES)),
        "A copy of it behaves differently. Keep no state outside the instance.",
    )


def training_ignores_marked_fields(harness: CheckHarness) -> None:
    """Check that changing a field marked `AFTER_TRAINING` does not change what is learned."""
    marked_fields = sorted(harness.target.cls.config_type.get_after_training_fields())
    if not marked_fields:
        raise NotApplicableError("no field is marked AFTER_TRAINING")
    original = harness.build_trained()
    expected, untested_fields = harness.get_training_effect(original), []
    for name in marked_fields:
        actual = _train_with_other_value(harness, name, getattr(original.config, name))
        if actual is None:
            untested_fields.append(name)
        else:
            require(
                are_equal(expected, actual),
                f"{name} is marked AFTER_TRAINING, but changes what is learned. Unmark it.",
            )
    if untested_fields:
        raise NotApplicableError(f"no other valid value was found for {untested_fields[0]}")


def empty_input_is_ordinary(harness: CheckHarness) -> None:
    """Check that the component accepts empty input without an error."""
    harness.run(harness.build_trained(), _EPISODES, empty=True)


def reset_forgets(harness: CheckHarness) -> None:
    """Check that the output after a reset does not depend on earlier episodes."""
    component = harness.build_trained()
    expected = harness.run(component, _EPISODES)
    harness.run(component, (1, 2, 4))
    require(
        are_equal(expected, harness.run(component, _EPISODES)),
        "Earlier episodes affect later ones. Clear that state in forget(), or use step.state.",
    )


def batch_equals_single_episodes(harness: CheckHarness) -> None:
    """Check that each episode gives the same output in a batch as it does alone."""
    batched, component = harness.run(harness.build_trained(), _EPISODES), harness.build_trained()
    require(
        are_equal(batched, [harness.run(component, [episode])[0] for episode in _EPISODES]),
        "An episode depends on the rest of its batch. Give each its own state and generator.",
    )


def chance_follows_the_seed(harness: CheckHarness) -> None:
    """Check that a component whose output is random depends on the job's seed."""
    expected, *others = (harness.run(harness.build_trained(seed), _EPISODES) for seed in range(3))
    if not all(are_equal(expected, other) for other in others):
        return
    # The seed changes nothing, so the number of an episode must not either.
    renumbered = harness.build_trained()
    reset = renumbered.reset
    renumbered.reset = lambda episodes: reset([episode + 100 for episode in episodes])
    require(
        are_equal(expected, harness.run(renumbered, _EPISODES)),
        f"Its random draws ignore the job's seed. {_USE_SEED}",
    )


_GENERAL_CHECKS = [
    output_is_valid,
    inputs_are_left_unchanged,
    same_seed_gives_same_result,
    export_and_restore_change_nothing,
    a_copy_behaves_the_same,
    training_ignores_marked_fields,
]
_EPISODIC_CHECKS = [
    empty_input_is_ordinary,
    reset_forgets,
    batch_equals_single_episodes,
    chance_follows_the_seed,
]


def _get_global_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


def _train_with_other_value(harness: CheckHarness, name: str, value: Any) -> Any:
    """Return the training effect with another value of a field, or None if none is valid."""
    target = harness.target
    for other_value in _iter_other_values(
        value, target.cls.config_type.model_fields[name].annotation
    ):
        settings = {**target.settings, name: other_value}
        other_harness = type(harness)(dataclasses.replace(target, settings=settings))
        with contextlib.suppress(UserError):  # out of bounds: try the next value
            return other_harness.get_training_effect(other_harness.build_trained())
    return None


def _iter_other_values(value: Any, annotation: Any) -> Iterator[Any]:
    """Yield values of the same type as `value` that differ from it."""
    if typing.get_origin(annotation) is typing.Literal:
        yield from (other for other in typing.get_args(annotation) if other != value)
    elif isinstance(value, tuple | list):
        yield from (value[:-1], [*value, *value[-1:]]) if value else ([1],)
    elif isinstance(value, str):
        yield value + "x"
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield from (2 * value + 1, value + 1, value - 1)
    elif isinstance(value, float):
        yield from (2 * value + 0.25, value / 2, value + 0.01)
    elif value is None:
        yield from (7, 0.5)
