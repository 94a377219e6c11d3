"""Running one job: training or reusing a training, evaluating, and writing the job's files."""

import functools
import logging
import time
import traceback
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from laminae._components.checkpoint import Checkpoint
from laminae._components.component import Component
from laminae._components.context import Context
from laminae._components.errors import ContractError, UserError
from laminae._components.global_generators import preserve_global_generators
from laminae._components.object_graph import copy_graph
from laminae._components.state import State
from laminae._components.static_state import (
    StaticState,
    StaticStateGuard,
    create_static_state_error,
)
from laminae._config.jobs import JobSpec
from laminae._execution.attribute_transfer import Assignment, apply_assignments, find_assignments
from laminae._execution.dependency_tracker import DependencyTracker
from laminae._execution.job_request import JobRequest, RunContext
from laminae._execution.module_attributes import clear_outdated_caches
from laminae._execution.training import TrainingCache
from laminae._interfaces.result import to_json
from laminae._interfaces.task import Task
from laminae._storage.archive import write_archive
from laminae._storage.checkpoint import FileCheckpoint
from laminae._storage.job_layers import LAYER_SLOT, save_job_layer
from laminae._storage.store import Outcome

_MAX_ERROR_LENGTH = 500
_DEPENDENCIES_ARRAY = "laminae.dependencies"


class JobRunner:
    """Runs the jobs of one run in this process, one after another."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._trainings = TrainingCache()
        self._tracker = DependencyTracker(context)
        self._state_guard = StaticStateGuard(context.builtin_packages)
        clear_outdated_caches(context.attribute_digests)

    @functools.cached_property
    def _assignments(self) -> list[Assignment]:
        """The assignments to module attributes in the run's attribute file, if it has one."""
        path = self._context.attribute_file
        return find_assignments(path) if path else []

    def run_job(self, request: JobRequest, thread_count: int, keep_training: bool) -> Outcome:
        """Run a job. An exception in it becomes a failed outcome.

        Args:
            request: The job.
            thread_count: How many cores the job may use.
            keep_training: Whether the next job has the same training key.
        """
        run = functools.partial(self._run_and_catch, request, thread_count, keep_training)
        if callbacks := self._context.job_callbacks:
            return callbacks.run_with_notifications(request, self._context.output, run)
        return run()

    def _run_and_catch(
        self, request: JobRequest, thread_count: int, keep_training: bool
    ) -> Outcome:
        """Run one job, and return its outcome. An exception becomes a failed outcome."""
        start_time = time.perf_counter()
        try:
            classes = frozenset(component.cls for component in request.job.spec.components.values())
            with (
                self._tracker.track_job(request),
                apply_assignments(self._assignments),
                self._state_guard.preserve_state(classes, request.job.seed) as static_state,
            ):
                if static_state.has_plugin_code:
                    self._tracker.record_aliases(request, static_state.reachable_ids)
                metrics, exhibits = self._train_and_evaluate(
                    request, static_state, thread_count, keep_training
                )
            dependencies = self._tracker.collect_dependencies(request)
        except (Exception, SystemExit) as error:
            message = _describe_error(error, request.job.spec)
            seconds = time.perf_counter() - start_time
            return request.create_failure(message, traceback.format_exc(), seconds)
        return Outcome(
            *request.key,
            config=request.job.text,
            status="ok",
            seconds=round(time.perf_counter() - start_time, 6),
            metrics=metrics,
            dependencies=dependencies,
            exhibits=exhibits,
        )

    def _train_and_evaluate(
        self, request: JobRequest, static_state: StaticState, thread_count: int, keep_training: bool
    ) -> tuple[str, bytes]:
        """Return the metrics and exhibits, in the encodings of `Outcome`."""
        (spec, seed, _), output = request.job, self._context.output
        files, job_directory = request.output_files, f"jobs/{request.stem}"
        context = Context(
            seed=seed,
            components=spec.components,
            threads=thread_count,
            record=spec.record,
            open_checkpoint=lambda name: _TrackedCheckpoint(
                output / request.checkpoint_directory / f"{name}.npz", self._tracker, request
            ),
            job_directory=output / job_directory,
        )
        task = self._trainings.get_trained_task(
            spec, context, static_state, request.training_key, keep=keep_training
        )
        if "layer_file" in files:
            try:
                _save_layer(task, static_state, output / files["layer_file"])
            except UserError as error:
                if spec.save != "if_possible":
                    raise
                logging.getLogger("laminae").warning("%s", error)
                del files["layer_file"]
        result = task.run_evaluation()
        if "signal_file" in files:
            write_archive(output / files["signal_file"], "recording", {}, result.signals)
        if context.job_directory and context.job_directory.exists():
            files["job_directory"] = job_directory
        exhibits = zlib.compress(to_json(list(result.exhibits)).encode(), 1)
        return to_json({**result.metrics, **files}), exhibits


def _save_layer(task: Task[Any], static_state: StaticState, path: Path) -> None:
    """Save the layer of a trained task, unless its results depend on changed static state."""
    if changes := static_state.find_changes():
        # Only an evaluation without the changes tells a cache from trained state.
        with static_state.preserve_current_state():
            expected = _evaluate_copy(task)
        with static_state.preserve_current_state():
            task = copy_graph(task, {}, share_uncopyable=True)  # it may alias a static array
            static_state.restore()
            with preserve_global_generators():
                task.context.create_with_instances(task.context.key)  # loading runs `setup` too
            if _evaluate_copy(task) != expected:
                raise create_static_state_error(task.parts[LAYER_SLOT], changes)
            static_state.restore()
            _save_layer(task, static_state, path)
    else:
        with preserve_global_generators():  # saving runs `setup` again
            save_job_layer(task, path)


def _evaluate_copy(task: Task[Any]) -> str:
    """Return the metrics of a copy of `task` without timings, or the error that it raises."""
    try:
        with preserve_global_generators():
            metrics = copy_graph(task, {}, share_uncopyable=True).run_evaluation().metrics
    except Exception as error:
        return repr(error)
    timings = {metric.name for metric in task.metrics if metric.timing}
    return to_json({name: value for name, value in metrics.items() if name not in timings})


class _TrackedCheckpoint(FileCheckpoint):
    """A checkpoint that is discarded if anything that its training read has changed."""

    def __init__(self, path: Path, tracker: DependencyTracker, request: JobRequest) -> None:
        super().__init__(path)
        self._tracker, self._request = tracker, request

    def __deepcopy__(self, memo: dict[int, object]) -> Checkpoint:
        return Checkpoint()  # a copy of a trained component serves another job

    def _write(self, state: State) -> None:
        dependencies = self._tracker.collect_dependencies(self._request)
        super()._write({**state, _DEPENDENCIES_ARRAY: np.array(dependencies)})

    def _read(self) -> State | None:
        state = dict(super()._read() or {})
        dependencies = state.pop(_DEPENDENCIES_ARRAY, None)
        if dependencies is None or not self._tracker.adopt_dependencies(str(dependencies)):
            return None
        return state


def _describe_error(error: BaseException, spec: JobSpec) -> str:
    """Return `error` as one line that names the innermost component on its traceback."""
    message = " ".join(str(error).split())[:_MAX_ERROR_LENGTH]
    if isinstance(error, ContractError):
        return message
    if not isinstance(error, UserError):
        message = f"{type(error).__name__}: {message}"
    component_modules = {
        base.__module__ for component in spec.components.values() for base in component.cls.__mro__
    }
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__") in component_modules:
            instance = frame.f_locals.get("self")
            if isinstance(instance, Component) and hasattr(instance, "context"):
                return f"{instance.label}: {message}"
    return message
