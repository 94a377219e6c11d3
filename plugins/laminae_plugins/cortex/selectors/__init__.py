"""Selectors, which choose the active cells of a column."""
