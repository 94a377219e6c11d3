"""The highest fault level that a sweep of `recognition` tolerates."""

import math
import statistics
from collections.abc import Sequence

from laminae import Row, Table, group_rows

MIN_SUCCESS_RATE = 0.9
LEVEL_FIELDS = (
    "probability",
    "false_negative",
    "false_positive",
    "synapse_lesion",
    "column_lesion",
)


def create_tolerated_level_tables(rows: Sequence[Row], axes: Sequence[str]) -> list[Table]:
    """Return a table of tolerated levels for each swept key that is a fault level.

    Args:
        rows: The result rows of the sweep, including those of failed jobs.
        axes: The keys that vary in `rows`, other than the seed.
    """
    return [
        _create_table(rows, key, [axis for axis in axes if axis != key])
        for key in axes
        if key.rpartition(".")[2] in LEVEL_FIELDS and any(_is_finite(row.get(key)) for row in rows)
    ]


def _create_table(rows: Sequence[Row], level_key: str, other_keys: Sequence[str]) -> Table:
    """Return the tolerated level of `level_key` for each setting of `other_keys`."""
    notes = [
        f"The highest level up to which the mean success rate is at least {MIN_SUCCESS_RATE}, "
        "with a result for every seed."
    ]
    body, seed_counts = [], set()
    rows = [row for row in rows if _is_finite(row.get(level_key))]
    for setting, setting_rows in group_rows(rows, other_keys).items():
        seed_counts.add(len({row.get("seed") for row in setting_rows}))
        if all(row.get("status", "ok") != "ok" for row in setting_rows):
            body.append((*setting, "failed"))
            continue
        level, problem = _find_tolerated_level(setting_rows, level_key)
        body.append((*setting, "none" if level is None else level))
        if problem:
            overrides = [f"{key}={value}" for key, value in zip(other_keys, setting, strict=True)]
            notes.append(" ".join([*overrides, problem]))
    notes.insert(1, f"Seeds for each setting: {' or '.join(map(str, sorted(seed_counts)))}.")
    columns = (*other_keys, "tolerated level")
    return Table(f"Tolerated {level_key}", columns, body, " ".join(notes))


def _find_tolerated_level(rows: Sequence[Row], level_key: str) -> tuple[float | None, str]:
    """Scan the levels of one setting upwards, until one fails or lacks the result of a seed.

    Returns:
        The last level that passed, or None, and a sentence that names any missing seeds.
    """
    seeds, tolerated_level = {row.get("seed") for row in rows}, None
    rows_by_level = group_rows(rows, [level_key])
    for (level,) in sorted(rows_by_level):
        results = [row for row in rows_by_level[level,] if _is_finite(row.get("success_rate"))]
        if missing_seeds := seeds - {row.get("seed") for row in results}:
            seed_list = ", ".join(map(str, sorted(missing_seeds, key=str)))
            return tolerated_level, f"{level_key}={level} has no result for seed {seed_list}."
        mean = statistics.fmean(row["success_rate"] for row in results)
        if mean < MIN_SUCCESS_RATE and not math.isclose(mean, MIN_SUCCESS_RATE):
            break
        tolerated_level = level
    return tolerated_level, ""


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
