"""Persistent data: the result store, archives and CSV export."""
