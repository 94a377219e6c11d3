"""The SQLite file that holds every run of an output directory. docs/formats.md has the schema.

Only the process that holds the directory's lock writes. It uses a rollback journal, because
write-ahead logging needs shared memory, which network file systems lack.
"""

import contextlib
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from laminae._components.errors import UserError

STORE_FILENAME = "laminae.sqlite"
FORMAT_VERSION = 2
_PAGE_ROWS = 5000
_CACHE_KIBIBYTES = 65_536  # holds the indices of a large sweep, which are read in random order
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS runs (number INTEGER PRIMARY KEY, description TEXT NOT NULL);
CREATE TABLE jobs (job TEXT PRIMARY KEY, config TEXT NOT NULL);
CREATE TABLE dependencies (id INTEGER PRIMARY KEY, states TEXT NOT NULL UNIQUE);
CREATE TABLE outcomes (
    id INTEGER PRIMARY KEY, job TEXT NOT NULL, fingerprint TEXT NOT NULL, status TEXT NOT NULL,
    error TEXT NOT NULL, traceback TEXT NOT NULL, seconds REAL NOT NULL, metrics TEXT NOT NULL,
    exhibits BLOB NOT NULL, dependencies INTEGER
);
CREATE INDEX outcomes_by_job ON outcomes (job);
CREATE TABLE run_jobs (
    run INTEGER NOT NULL, position INTEGER NOT NULL, job TEXT NOT NULL, outcome INTEGER,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT_VERSION};
"""
# The tables of format 2 as queries on format 1. They serve as views for reading, and as the source
# of the migration.
_FORMAT_1_QUERIES = {
    "jobs": """
        SELECT job, config
        FROM (SELECT job, config FROM main.latest UNION ALL SELECT job, config FROM main.outcomes)
        GROUP BY job""",
    "outcomes": """
        SELECT rowid AS id, job, fingerprint, status, error, traceback, seconds, metrics, exhibits,
            NULL AS dependencies
        FROM main.outcomes""",
    "run_jobs": """
        SELECT (SELECT max(number) FROM main.runs) AS run, position, job, stored.rowid AS outcome
        FROM main.latest LEFT JOIN main.outcomes AS stored USING (job, fingerprint)""",
}


class CacheKey(NamedTuple):
    """What identifies a result before its job runs.

    Attributes:
        job: The digest of the job's config.
        fingerprint: The digest of its source code and declared input files.
    """

    job: str
    fingerprint: str


class Outcome(NamedTuple):
    """The result of one execution of a job.

    Attributes:
        job: See `CacheKey`.
        fingerprint: See `CacheKey`.
        config: The job's config, as JSON.
        status: "ok" or "failed".
        error: The cause of a failure, in one line.
        traceback: The details of a failure.
        seconds: The wall-clock duration.
        metrics: The metrics and the paths of the job's output files, as JSON.
        dependencies: The state of everything else that the job read, as JSON.
        exhibits: The tables, curves and images, as zlib-compressed JSON.
    """

    job: str
    fingerprint: str
    config: str
    status: str
    error: str = ""
    traceback: str = ""
    seconds: float = 0.0
    metrics: str = "{}"
    dependencies: str = "{}"
    exhibits: bytes = zlib.compress(b"[]")

    @property
    def key(self) -> CacheKey:
        """The job digest and the fingerprint."""
        return CacheKey(self.job, self.fingerprint)


type StoredSuccess = tuple[int, str, int | None]
"""A successful outcome's ID, fingerprint and dependencies ID. Format 1 stored no dependencies."""


class Store:
    """The runs of an output directory, their jobs, and the outcomes, which are never replaced."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._dependencies_ids: dict[str, int] = {}

    def commit(self) -> None:
        """Write all additions to disk."""
        self._connection.commit()

    def add_run(self, description: dict[str, Any]) -> int:
        """Add a run without jobs, and return its number."""
        query = "INSERT INTO runs (description) VALUES (?) RETURNING number"
        return int(self._query_value(query, json.dumps(description)))

    def add_configs(self, configs: Iterable[tuple[str, str]]) -> None:
        """Store each (job digest, config) pair, unless the job is stored already."""
        self._connection.executemany("INSERT OR IGNORE INTO jobs VALUES (?,?)", configs)

    def add_jobs(self, run: int, jobs: Iterable[tuple[int, str, int | None]]) -> None:
        """List stored jobs in a run. Each is (position, job digest, reused outcome ID or None)."""
        self._connection.executemany(f"INSERT INTO run_jobs VALUES ({run:d},?,?,?)", jobs)

    def add_outcome(self, outcome: Outcome) -> int:
        """Add an outcome of a job that some run lists, and return its ID."""
        dependencies_id = self._add_dependencies(outcome.dependencies)
        cursor = self._connection.execute(
            "INSERT INTO outcomes VALUES (NULL,?,?,?,?,?,?,?,?,?)",
            (
                *outcome.key,
                outcome.status,
                outcome.error,
                outcome.traceback,
                outcome.seconds,
                outcome.metrics,
                outcome.exhibits,
                dependencies_id,
            ),
        )
        assert cursor.lastrowid is not None
        return cursor.lastrowid

    def set_job_outcome(self, run: int, position: int, outcome_id: int) -> None:
        """Make an outcome the result of the job at `position` in a run."""
        query = "UPDATE run_jobs SET outcome = ? WHERE run = ? AND position = ?"
        self._connection.execute(query, (outcome_id, run, position))

    def find_successes(self, jobs: Sequence[str]) -> dict[str, list[StoredSuccess]]:
        """Return, for those `jobs` that have any, the successes under any fingerprint, in order."""
        query = """
            SELECT job, id, fingerprint, dependencies FROM outcomes
            WHERE job IN (SELECT value FROM json_each(?)) AND status = 'ok' ORDER BY job, id"""
        successes: dict[str, list[StoredSuccess]] = {}
        for record in self._connection.execute(query, [json.dumps(jobs)]):
            successes.setdefault(record[0], []).append(record[1:])
        return successes

    def read_dependencies(self, dependencies_id: int) -> str:
        """Return the `Outcome.dependencies` that a `StoredSuccess` refers to."""
        query = "SELECT states FROM dependencies WHERE id = ?"
        return str(self._query_value(query, dependencies_id))

    def list_run_numbers(self) -> list[int]:
        """Return the number of each run, oldest first."""
        query = "SELECT number FROM runs ORDER BY number"
        return [number for (number,) in self._connection.execute(query)]

    def read_description(self, run: int) -> dict[str, Any]:
        """Return the command, package versions, metrics and figures of a run."""
        query = "SELECT description FROM runs WHERE number = ?"
        return dict(json.loads(self._query_value(query, run)))

    def read_configs(self, run: int) -> list[dict[str, Any]]:
        """Return the config of each job of a run, finished or not."""
        query = "SELECT config FROM run_jobs JOIN jobs USING (job) WHERE run = ? ORDER BY position"
        return [json.loads(config) for (config,) in self._connection.execute(query, [run])]

    def count_jobs(self, run: int) -> int:
        """Return the number of jobs that a run lists."""
        return int(self._query_value("SELECT count(*) FROM run_jobs WHERE run = ?", run))

    def count_omitted_jobs(self, earlier_run: int, run: int) -> int:
        """Return the number of finished jobs of `earlier_run` that `run` does not list."""
        query = """
            SELECT count(*) FROM run_jobs AS earlier
            LEFT JOIN run_jobs AS later ON later.run = ?2 AND later.position = earlier.position
            WHERE earlier.run = ?1 AND earlier.outcome IS NOT NULL AND CASE
                WHEN later.job = earlier.job THEN FALSE -- so a repeated command needs no search
                ELSE earlier.job NOT IN (SELECT job FROM run_jobs WHERE run = ?2)
            END"""
        return int(self._query_value(query, earlier_run, run))

    def iter_outcome_pages(self, run: int) -> Iterator[list[tuple[Any, ...]]]:
        """Yield the finished jobs of a run in pages, as a writer cannot commit during a query.

        A job is its position, its outcome's ID, and the config, status, error, seconds and metrics
        of `Outcome`.
        """
        query = f"""
            SELECT position, id, config, status, error, seconds, metrics
            FROM run_jobs JOIN outcomes ON id = outcome JOIN jobs ON jobs.job = run_jobs.job
            WHERE run = ? AND position > ? ORDER BY position LIMIT {_PAGE_ROWS}"""
        position = -1
        while page := self._connection.execute(query, (run, position)).fetchall():
            position = page[-1][0]
            yield page

    def read_metrics(self, outcome_id: int) -> str:
        """Return the metrics of an outcome, as JSON."""
        return str(self._query_value("SELECT metrics FROM outcomes WHERE id = ?", outcome_id))

    def read_exhibits(self, outcome_id: int) -> bytes:
        """Return the exhibits of an outcome, as JSON."""
        query = "SELECT exhibits FROM outcomes WHERE id = ?"
        return zlib.decompress(self._query_value(query, outcome_id))

    def read_traceback(self, outcome_id: int) -> str:
        """Return the traceback of an outcome."""
        return str(self._query_value("SELECT traceback FROM outcomes WHERE id = ?", outcome_id))

    def _add_dependencies(self, states: str) -> int:
        """Store `states` once, since most jobs of a sweep have the same. Return their ID."""
        if states not in self._dependencies_ids:
            self._connection.execute("INSERT OR IGNORE INTO dependencies VALUES (NULL,?)", [states])
            query = "SELECT id FROM dependencies WHERE states = ?"
            self._dependencies_ids[states] = self._query_value(query, states)
        return self._dependencies_ids[states]

    def _query_value(self, query: str, *parameters: object) -> Any:
        """Execute the SQL `query`, and return the only value of its only row."""
        [(value,)] = self._connection.execute(query, parameters)
        return value


@contextlib.contextmanager
def open_store(output_directory: Path, *, writable: bool = False) -> Iterator[Store]:
    """Open the store of an output directory.

    Args:
        output_directory: The directory that holds the store.
        writable: Whether to create a missing store and migrate an old one. Otherwise the file is
            not modified.

    Raises:
        UserError: If the store is missing, damaged, not writable, or of a newer format.
    """
    path = output_directory / STORE_FILENAME
    if not writable and not path.is_file():
        raise UserError(
            f"{output_directory} is not the output directory of a run: it has no {STORE_FILENAME}."
        )
    try:
        connection = sqlite3.connect(path, timeout=60, check_same_thread=False)
        with contextlib.closing(connection):
            [(version,)] = connection.execute("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise UserError(f"{path} has format {version}, from a newer laminae. Upgrade it.")
            connection.execute(f"PRAGMA cache_size = -{_CACHE_KIBIBYTES}")
            if version == 0 and writable:
                connection.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
            elif version == 1 and writable:
                _migrate_format_1(connection)
            elif version == 1:
                _create_format_1_views(connection)
            yield Store(connection)
    except sqlite3.Error as error:
        hint = " After fixing that, the same command runs what is missing." if writable else ""
        raise UserError(f"{path}: {error}.{hint}") from None


def _create_format_1_views(connection: sqlite3.Connection) -> None:
    """Present a store of format 1 as format 2, through views that exist only in memory."""
    connection.execute("PRAGMA temp_store = MEMORY")
    for table, query in _FORMAT_1_QUERIES.items():
        connection.execute(f"CREATE TEMP VIEW {table} AS {query}")


def _migrate_format_1(connection: sqlite3.Connection) -> None:
    """Convert a store of format 1 to format 2, in one transaction."""
    statements = [
        "BEGIN",
        *(f"CREATE TEMP TABLE new_{name} AS {query}" for name, query in _FORMAT_1_QUERIES.items()),
        "DROP TABLE latest",
        "DROP TABLE outcomes",
        _SCHEMA,
        *(f"INSERT INTO {name} SELECT * FROM new_{name}" for name in _FORMAT_1_QUERIES),
        *(f"DROP TABLE new_{name}" for name in _FORMAT_1_QUERIES),
        "COMMIT",
    ]
    connection.executescript(";\n".join(statements))
