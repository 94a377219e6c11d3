"""The record of one point of an object, which tables and documents both hold."""

from collections.abc import Mapping

type PointRecord = tuple[str, str, str, Mapping[str, float]]
"""The object's name, the location, the feature, and the extra numeric columns by name."""

POINT_COLUMNS = ("object", "location", "feature")

# Case matters: "Na" is sodium, and "Nan" is a name.
MISSING_LABELS = frozenset(
    {"", "NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NAN"}
    | {"#N/A", "#n/a", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
)


def normalize_column_name(heading: str) -> str:
    """Return `heading` in lower case and in the singular, with "object" for "name"."""
    name = heading.strip().casefold().removesuffix("s")
    return "object" if name == "name" else name
