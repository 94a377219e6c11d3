"""The training phase of a job: train, load a saved layer, or share the previous job's training."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from laminae._components.context import Context
from laminae._components.global_generators import (
    get_global_generator_states,
    set_global_generator_states,
)
from laminae._components.object_graph import UncopyableError
from laminae._components.sharing import ReferenceSetup, SetupDifferenceError, TrackedTraining
from laminae._components.state import restore_state
from laminae._components.static_state import StaticState
from laminae._config.jobs import TASK, JobSpec
from laminae._interfaces.task import Task
from laminae._storage.job_layers import LAYER_SLOT, read_job_layer


class TrainingCache:
    """Holds the latest training, for later jobs that differ from it only after training."""

    def __init__(self) -> None:
        self._training_key = ""
        self._cached: tuple[TrackedTraining, ReferenceSetup] | None = None

    def get_trained_task(
        self,
        spec: JobSpec,
        context: Context,
        static_state: StaticState,
        training_key: str,
        *,
        keep: bool,
    ) -> Task[Any]:
        """Return the job's task, ready for evaluation.

        Args:
            spec: The job's spec.
            context: Its seed, components and resources.
            static_state: The snapshot from the start of the job.
            training_key: Equal for jobs whose declared training is the same.
            keep: Whether the next job has the same `training_key`.
        """
        task = None
        if training_key == self._training_key:
            generator_states = _read_generator_states(static_state)
            task = self._copy_training(context, static_state)
            if task is None and generator_states:
                set_global_generator_states(generator_states)  # training runs `setup` again
        if task is None:
            self._clear()
            task = self._train(spec, context, static_state, training_key, keep)
        elif not keep:
            self._clear()
        task.notify_training_end()
        return task

    def _clear(self) -> None:
        self._training_key, self._cached = "", None

    def _copy_training(self, context: Context, static_state: StaticState) -> Task[Any] | None:
        """Return a copy of the cached task, unless this job would train differently."""
        if self._cached is None:
            return None
        training, setup = self._cached
        if conflict := training.find_sharing_conflict(context.components):
            _log_unshared_training(conflict)
            return None
        try:
            parts = setup.create_parts(context)
        except SetupDifferenceError as error:
            _log_unshared_training(f"{error} differs after setup")
            return None
        finally:
            changes = static_state.restore()
        if changes:
            _log_static_state_change(changes[0])
            return None
        task: Task[Any] = training.create_copy(context, parts)
        return task

    def _train(
        self,
        spec: JobSpec,
        context: Context,
        static_state: StaticState,
        training_key: str,
        keep: bool,
    ) -> Task[Any]:
        """Train or load the task. With `keep`, cache it if other jobs can share it."""
        generator_states = _read_generator_states(static_state) if keep else None
        instances = context.create_with_instances(TASK.name)[1]
        task: Task[Any] = instances[-1]
        train: Callable[[], None] = task.run_training
        if spec.load:
            state = read_job_layer(task, spec.load)
            train = functools.partial(restore_state, task.parts[LAYER_SLOT], state)
        if not (keep or spec.save):  # nothing needs to know what the training depends on
            train()
            return task
        training = TrackedTraining(instances, train)
        if not keep:
            return task
        if _read_generator_states(static_state) != generator_states:
            _log_unshared_training("a component uses a global random generator")
            return task
        if changes := static_state.find_changes():
            _log_static_state_change(changes[0])
            return task
        if key := training.find_modified_config():
            _log_unshared_training(f"{key} modifies its config")
            return task
        setup = ReferenceSetup(context, TASK.name)
        try:  # evaluation may change the task, so this job gets a copy too
            duplicate: Task[Any] = training.create_copy(context, setup.parts)
        except UncopyableError as error:
            _log_unshared_training(
                f"the trained task cannot be copied ({str(error).partition(' at 0x')[0]})"
            )
            return task
        self._training_key, self._cached = training_key, (training, setup)
        return duplicate


def _read_generator_states(static_state: StaticState) -> bytes | None:
    """Return the state of the global generators, or None if no component can use them."""
    return get_global_generator_states() if static_state.has_plugin_code else None


def _log_static_state_change(name: str) -> None:
    _log_unshared_training(f"a component changes {name}, which is not on an instance")


@functools.cache  # so that each reason is given once
def _log_unshared_training(reason: str) -> None:
    logging.getLogger("laminae").info("Training jobs separately, because %s.", reason)
