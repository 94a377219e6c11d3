"""Annotations that tell the report how to treat a config field."""

import enum


class _ReportMarker(enum.Enum):
    CONDITION = enum.auto()


CONDITION = _ReportMarker.CONDITION
"""Marks a field that sets the problem, and not the model: ``Annotated[float, CONDITION]``.

A report treats it as it treats the fields of worlds and faults: it never selects a best value.
"""
