"""Recording a run in its output directory: its jobs, their outcomes, and the final tables."""

import contextlib
import functools
import json
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from laminae._components.errors import UserError
from laminae._config.jobs import Job, JobSpec, compute_digest
from laminae._config.plan import Plan
from laminae._execution.dependencies import DependencyValidator
from laminae._execution.fingerprint import Fingerprints, compute_input_digest, list_input_files
from laminae._execution.job_request import JobRequest
from laminae._execution.journal import JournalReader
from laminae._execution.output_directory import lock_output_directory, write_run_metadata
from laminae._execution.progress import Progress
from laminae._registry.registry import get_registry
from laminae._reporting.failures import FAILURES_FILENAME, write_failures
from laminae._reporting.files import clear_report
from laminae._storage.csv_export import CSV_FILENAME, write_csv
from laminae._storage.results import Results, convert_to_row
from laminae._storage.store import CacheKey, Outcome, Store, StoredSuccess, open_store

log = logging.getLogger("laminae")
_COMMIT_SECONDS = 0.25


class _SpecInputs(NamedTuple):
    """What the jobs of one spec depend on. `CacheKey` and `JobRequest` describe the fields."""

    fingerprint: str
    input_files: list[Path]
    input_digest: str
    tracked_packages: frozenset[str]


class RunRecorder:
    """Lists the jobs of one run in the store, and records their outcomes as a `JobListener`.

    Attributes:
        output: The output directory.
        progress: The progress display.
        results: The rows, once the run has ended.
    """

    results: Results

    def __init__(
        self, output: Path, store: Store, description: dict[str, Any], fingerprints: Fingerprints
    ) -> None:
        self.output, self.progress = output, Progress()
        self._store, self._fingerprints = store, fingerprints
        self._environment_digest = compute_digest(description.get("environment", {}))
        self._import_journals()
        self._run = store.add_run(description)
        self._outcome_ids: dict[str, int | None] = {}  # by job digest, in order of position
        self._commit_time = 0.0
        self._reused_count = self._outdated_count = 0
        validator = DependencyValidator()
        self._is_current: Callable[[int | None], bool] = functools.cache(
            lambda dependencies_id: (
                dependencies_id is not None
                and validator.is_current(store.read_dependencies(dependencies_id))
            )
        )

    def add_jobs(self, jobs: Sequence[Job], *, reused_only: bool = False) -> list[JobRequest]:
        """List `jobs` in the run, except those that it already lists.

        Args:
            jobs: The jobs, in the order of their rows.
            reused_only: Whether to omit the jobs that have no reusable result.

        Returns:
            A request for each newly listed job that has no reusable result.
        """
        new_jobs = {
            digest: job
            for job in jobs
            if (digest := _compute_job_digest(job)) not in self._outcome_ids
        }
        successes = self._store.find_successes(list(new_jobs))
        inspect_spec = functools.cache(self._inspect_spec)
        pending, listed = [], []
        for digest, job in new_jobs.items():
            inputs, position = inspect_spec(job.spec), len(self._outcome_ids)
            revision, outcome_id = self._find_current_outcome(successes.get(digest), inputs)
            if outcome_id is None or job.spec.save or job.spec.record:
                request = _create_request(job, digest, inputs, position, revision)
                files = (self.output / name for name in request.output_files.values())
                if outcome_id is None or not all(map(Path.is_file, files)):
                    if reused_only:
                        continue
                    outcome_id = None
                    pending.append(request)
            self._outcome_ids[digest] = outcome_id
            listed.append((position, digest, outcome_id))
        self._reused_count += len(listed) - len(pending)
        self._store.add_configs((request.key.job, request.job.text) for request in pending)
        self._store.add_jobs(self._run, listed)
        self.flush()
        self.progress.add_jobs(jobs, len(pending))
        return pending

    def add_invalid_job(self, overrides: Sequence[str], error: UserError) -> None:
        """Add a failed row for `overrides` that a sweeper proposed and validation refused."""
        config = json.dumps({"overrides": " ".join(overrides)})
        if (job := compute_digest(config)) not in self._outcome_ids:
            outcome = Outcome(job, "", config, "failed", str(error))
            position = len(self._outcome_ids)
            self._store.add_configs([(job, config)])
            self._store.add_jobs(self._run, [(position, job, None)])
            self._store_outcome(position, outcome)

    def read_metrics(self, job: Job) -> dict[str, Any]:
        """Return the metrics of a listed job, which are empty unless it has succeeded."""
        outcome_id = self._outcome_ids[_compute_job_digest(job)]
        return {} if outcome_id is None else json.loads(self._store.read_metrics(outcome_id))

    def log_reuse(self) -> None:
        """Log which results of earlier runs are reused, outdated, or absent from this run."""
        if self._reused_count:
            log.info("Reusing %d of %d results.", self._reused_count, len(self._outcome_ids))
        if self._outdated_count:
            count = format_job_count(self._outdated_count)
            log.warning("Code or input files have changed: running %s again.", count)
        previous_run = self._run - 1
        if omitted_count := self._store.count_omitted_jobs(previous_run, self._run):
            log.warning(
                "results.csv and the report replace those of run %d, which has %s that this run "
                "lacks. To open it: laminae.Results(%r, run=%d)",
                previous_run,
                format_job_count(omitted_count),
                str(self.output),
                previous_run,
            )

    def start_job(self, request: JobRequest) -> None:
        """Report to the progress display that `request` has started."""
        self.progress.start_job(request)

    def finish_job(self, request: JobRequest, outcome: Outcome) -> None:
        """Store the `outcome` of `request`, and update the progress display."""
        self.progress.finish_job(request, is_repeat=self._outcome_ids[outcome.job] is not None)
        self._store_outcome(request.position, outcome)

    def flush(self) -> None:
        """Commit the stored outcomes to disk."""
        self._store.commit()
        self._commit_time = time.monotonic()

    def delete_checkpoints(self, requests: Sequence[JobRequest]) -> None:
        """Delete the checkpoints of those `requests` that have succeeded."""
        root = self.output / "checkpoints"
        if root.is_dir():
            self.flush()
            for request in requests:
                directory = self.output / request.checkpoint_directory
                if directory.is_dir() and self.read_metrics(request.job):
                    shutil.rmtree(directory)
            with contextlib.suppress(OSError):
                root.rmdir()

    def write_results(self) -> None:
        """Set `results`, and write results.csv and failures.log."""
        self.flush()
        self.results = Results(self.output)
        write_csv(self.results)
        write_failures(self.results)

    def _import_journals(self) -> None:
        """Store the successes that launched chunks wrote after their parent process had ended."""
        reader = JournalReader(self.output)
        for _, outcome in reader.read_new_records():
            if outcome and outcome.status == "ok" and not self._is_stored(outcome):
                self._store.add_outcome(outcome)
        self._store.commit()
        reader.delete_consumed_files()

    def _is_stored(self, outcome: Outcome) -> bool:
        """Return whether a stored success equals `outcome` in job, fingerprint and dependencies."""
        successes = self._store.find_successes([outcome.job]).get(outcome.job, ())
        return any(
            fingerprint == outcome.fingerprint
            and dependencies_id is not None
            and self._store.read_dependencies(dependencies_id) == outcome.dependencies
            for _, fingerprint, dependencies_id in successes
        )

    def _inspect_spec(self, spec: JobSpec) -> _SpecInputs:
        """Compute the fingerprint of `spec` from its code, input files and environment."""
        code = self._fingerprints.compute_code_fingerprint(spec)
        input_files = list_input_files(spec)
        input_digest = compute_input_digest(input_files)
        fingerprint = compute_digest(code.digest, input_digest, self._environment_digest)
        return _SpecInputs(fingerprint, input_files, input_digest, code.tracked_packages)

    def _find_current_outcome(
        self, successes: Sequence[StoredSuccess] | None, inputs: _SpecInputs
    ) -> tuple[int, int | None]:
        """Return a job's revision, and the ID of the one of its `successes` that is current."""
        if not successes:
            return 0, None
        revision = 0
        for outcome_id, fingerprint, dependencies_id in successes:
            if fingerprint == inputs.fingerprint:
                if self._is_current(dependencies_id):
                    return revision, outcome_id
                revision += 1
        self._outdated_count += 1
        return revision, None

    def _store_outcome(self, position: int, outcome: Outcome) -> None:
        outcome_id = self._outcome_ids[outcome.job] = self._store.add_outcome(outcome)
        self._store.set_job_outcome(self._run, position, outcome_id)
        # Short jobs share a commit. The result of a long one is committed at once.
        if time.monotonic() - self._commit_time + outcome.seconds > _COMMIT_SECONDS:
            self.flush()
        registry = get_registry()
        if registry.manager.hook.laminae_job_end.get_hookimpls():
            registry.notify("laminae_job_end", row=convert_to_row(outcome), output=self.output)


@contextlib.contextmanager
def record_run(
    output: Path, plan: Plan, description: dict[str, Any], fingerprints: Fingerprints
) -> Iterator[RunRecorder]:
    """Lock `output` and start a run in it. However the block ends, write the run's tables.

    Raises:
        UserError: If the directory cannot be used or written.
    """
    with lock_output_directory(output):
        try:
            with open_store(output, writable=True) as store:
                recorder = RunRecorder(output, store, description, fingerprints)
                for name in (CSV_FILENAME, FAILURES_FILENAME):
                    (output / name).unlink(missing_ok=True)
                clear_report(output)
                write_run_metadata(output, description, plan)
                registry = get_registry()
                overrides = description["overrides"]
                registry.notify("laminae_run_start", output=output, overrides=overrides)
                try:
                    yield recorder
                except KeyboardInterrupt:
                    log.warning("Stopped. The same command with output=%s runs the rest.", output)
                    raise
                finally:
                    recorder.write_results()
                    registry.notify("laminae_run_end", rows=recorder.results, output=output)
        except OSError as error:
            raise UserError(
                f"Cannot write in {output}: {error.strerror or error}. After fixing that, the "
                f"same command with output={output} runs what is missing."
            ) from None


def _create_request(
    job: Job, job_digest: str, inputs: _SpecInputs, position: int, revision: int
) -> JobRequest:
    return JobRequest(
        job=job,
        key=CacheKey(job_digest, inputs.fingerprint),
        position=position,
        revision=revision,
        training_key=f"{job.spec.training_key}/{job.seed}",
        input_files=inputs.input_files,
        input_digest=inputs.input_digest,
        tracked_packages=inputs.tracked_packages,
    )


def format_job_count(count: int) -> str:
    """Return "1 job" or "N jobs"."""
    return "1 job" if count == 1 else f"{count} jobs"


def _compute_job_digest(job: Job) -> str:
    return compute_digest(job.spec.identity, job.seed)
