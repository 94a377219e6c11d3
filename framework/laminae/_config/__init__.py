"""Conversion of overrides to validated jobs: composition and sweep expansion."""
