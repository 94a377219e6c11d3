"""What an executor needs to run jobs in any process, and the order in which to run them."""

import functools
import heapq
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from laminae._components.slots import ComponentSpec
from laminae._config.jobs import Job, JobSpec, compute_digest
from laminae._execution.pickling import GeneratorAwarePickler, discard_caches_of_other_runs
from laminae._storage.store import CacheKey, Outcome

if TYPE_CHECKING:
    from laminae._execution.hydra_callbacks import JobCallbacks


@dataclass(frozen=True)
class RunContext:
    """What all jobs of a run share.

    Attributes:
        run_id: A random identifier.
        output: The output directory.
        start_ns: When the run started, in nanoseconds since the epoch.
        package_digests: The digest of each top-level package that the jobs use, by name.
        stateless_packages: The packages whose reads in earlier runs cannot affect this one.
        builtin_packages: The top-level packages of the framework and its built-in components.
        attribute_digests: The digest of the module attributes of each plugin package, by name.
        job_timeout: The time limit of each job, in seconds.
        job_callbacks: The Hydra callbacks to notify of each job.
        is_reusable: False if the process that runs the jobs may hold outdated code or data.
        attribute_file: The main process's module attributes, if the jobs run in another.
    """

    run_id: str
    output: Path
    start_ns: int
    package_digests: Mapping[str, str]
    stateless_packages: frozenset[str] = frozenset()
    builtin_packages: frozenset[str] = frozenset()
    attribute_digests: Mapping[str, str] = frozendict()
    job_timeout: float | None = None
    job_callbacks: JobCallbacks | None = None
    is_reusable: bool = True
    attribute_file: Path | None = None


class JobRequest(NamedTuple):
    """A job with all that is needed to run it without the registry or Hydra.

    Attributes:
        job: The spec and the seed.
        key: The cache key.
        position: The index of the job in its run.
        revision: Distinguishes results with the same `key` but different dependencies.
        training_key: Equal for jobs that may share a training.
        input_files: The files that `Path` fields name.
        input_digest: The digest of those files at the start of the run.
        tracked_packages: The top-level packages whose reads are dependencies of the job.
    """

    job: Job
    key: CacheKey
    position: int
    revision: int
    training_key: str
    input_files: Sequence[Path]
    input_digest: str
    tracked_packages: frozenset[str]

    @property
    def stem(self) -> str:
        """The name of the job's files, without a suffix."""
        return f"seed{self.job.seed}-{compute_digest(*self.key, self.revision)[:12]}"

    @property
    def checkpoint_directory(self) -> str:
        """The directory of the job's checkpoints, relative to the output directory."""
        return f"checkpoints/{self.stem}"

    @property
    def output_files(self) -> dict[str, str]:
        """The files that the job writes, relative to the output directory, by result column."""
        files = {}
        if self.job.spec.save:
            files["layer_file"] = f"layers/{self.stem}.npz"
        if self.job.spec.record:
            files["signal_file"] = f"signals/{self.stem}.npz"
        return files

    def create_failure(self, error: str, traceback: str = "", seconds: float = 0.0) -> Outcome:
        """Return a failed outcome of this job."""
        error, traceback = (  # SQLite refuses lone surrogates
            text.encode(errors="backslashreplace").decode() for text in (error, traceback)
        )
        return Outcome(*self.key, self.job.text, "failed", error, traceback, seconds)


def group_by_training(requests: Sequence[JobRequest], min_groups: int) -> list[list[JobRequest]]:
    """Group jobs that share a training, then halve the largest groups to reach `min_groups`."""
    groups: dict[str, list[JobRequest]] = {}
    for request in requests:
        groups.setdefault(request.training_key, []).append(request)
    heap: list[tuple[int, tuple[int, ...], list[JobRequest]]]
    heap = [(-len(group), (index,), group) for index, group in enumerate(groups.values())]
    heapq.heapify(heap)
    while len(heap) < min(min_groups, len(requests)):
        _, order, group = heapq.heappop(heap)
        for half in (0, 1):  # alternate jobs, since their cost often drifts along a sweep
            heapq.heappush(heap, (-len(group[half::2]), (*order, half), group[half::2]))
    return [group for _, _, group in sorted(heap, key=lambda entry: entry[1])]


class JobSerializer:
    """Pickles the requests of one run. A component that many jobs share is pickled once."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._pickle_cached: Callable[[object], bytes] = functools.lru_cache(1024)(
            GeneratorAwarePickler.serialize
        )

    def serialize(self, request: JobRequest) -> bytes:
        """Pickle `request` for `deserialize_request`, reusing the pickles of its components."""
        spec, *job_fields = request.job
        components = {key: self._pickle_cached(value) for key, value in spec.components.items()}
        classes = self._pickle_cached(tuple(value.cls for value in spec.components.values()))
        settings = {"record": spec.record, "save": spec.save, "load": spec.load}
        return pickle.dumps((self._run_id, components, classes, settings, job_fields, request[1:]))


def deserialize_request(payload: bytes) -> JobRequest:
    """Return the request that `JobSerializer.serialize` was given."""
    run_id, pickled_components, classes, settings, job_fields, other_fields = pickle.loads(payload)
    discard_caches_of_other_runs(run_id)
    components = {key: _load_component(run_id, data) for key, data in pickled_components.items()}
    _load_classes(classes, _load_component.cache_info().misses)
    return JobRequest(Job(JobSpec(components, **settings), *job_fields), *other_fields)


@functools.lru_cache(1024)
def _load_component(run_id: str, data: bytes) -> ComponentSpec:
    """Unpickle the `ComponentSpec` in `data`. `run_id` is only part of the cache key."""
    # Unpickling a notebook's class modifies it in place, so a new run must miss this cache.
    component: ComponentSpec = pickle.loads(data)
    return component


@functools.lru_cache(1)
def _load_classes(data: bytes, loaded_component_count: int) -> None:
    """Make the classes of a job share a script's globals, which each separate pickle duplicates.

    Loading a component undoes this, so `loaded_component_count` is in the key of the cache.
    """
    pickle.loads(data)
