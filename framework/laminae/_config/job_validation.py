"""Validating the jobs of a run, before any of them starts."""

import collections
import contextlib
from collections.abc import Iterator, Sequence

from laminae._components.errors import UserError
from laminae._components.global_generators import preserve_global_generators
from laminae._components.sharing import ReferenceSetup
from laminae._components.static_state import IrreversibleStateError, StaticStateGuard
from laminae._config.jobs import TASK, Job
from laminae._interfaces.task import SCORERS
from laminae._registry.construction import check_variants_used
from laminae._registry.registry import find_builtin_packages

_MIN_JOBS_FOR_REFERENCE = 4  # a `ReferenceSetup` costs about as much as validating two jobs


def check_jobs(jobs: Sequence[Job]) -> None:
    """Validate each spec once. A saved layer belongs to one seed, so `load` is checked for each.

    Raises:
        UserError: A job cannot run.
    """
    distinct_jobs = {(job.spec.identity, job.spec.load and job.seed): job for job in jobs}.values()
    groups = collections.defaultdict(list)
    for job in distinct_jobs:
        groups[job.spec.training_key, job.spec.save, job.seed].append(job)
    guard = StaticStateGuard(find_builtin_packages(), restores_generators=False)
    built_keys = set()
    with preserve_global_generators():
        for group in groups.values():
            built_keys |= _validate_group(group, guard)
    for job in distinct_jobs:
        check_variants_used(job.spec.components, built_keys)


def _validate_group(jobs: Sequence[Job], guard: StaticStateGuard) -> set[str]:
    """Validate jobs that have one training key, and return the keys of the components built."""
    first_job, *other_jobs = jobs
    reference = None
    with _preserve_static_state(guard, first_job):
        built_keys = first_job.validate()
    if len(other_jobs) >= _MIN_JOBS_FOR_REFERENCE:
        with _preserve_static_state(guard, first_job):
            reference = _create_reference(first_job)
    for job in other_jobs:
        with _preserve_static_state(guard, job):
            if reference is None or not _has_valid_parts(job, reference):
                built_keys |= job.validate()
    return built_keys


@contextlib.contextmanager
def _preserve_static_state(guard: StaticStateGuard, job: Job) -> Iterator[None]:
    """Undo the block's changes to the static state of `job`'s plugins, or raise `UserError`."""
    classes = (component.cls for component in job.spec.components.values())
    try:
        with guard.preserve_state(classes, job.seed) as static_state:
            yield
        static_state.check_restorable()
    except IrreversibleStateError as error:
        raise UserError(str(error)) from None


def _create_reference(job: Job) -> ReferenceSetup | None:
    """Return the setup of a valid job, unless validation examines more than its setup."""
    spec = job.spec
    if spec.load or spec.record or SCORERS.name in spec.components[TASK.name].children:
        return None
    if any(component.variants for component in spec.components.values()):
        return None  # `check_variants_used` needs the keys that each job builds
    with contextlib.suppress(Exception):  # a bug in a plugin, which the job's row will report
        return ReferenceSetup(job.create_context(), TASK.name)
    return None


def _has_valid_parts(job: Job, reference: ReferenceSetup) -> bool:
    """Return whether `job` differs from `reference` only in parts that can be built alone."""
    with contextlib.suppress(Exception):  # `Job.validate` reports it, with its owner's context
        return reference.rebuild_parts(job.create_context()) is not None
    return False
