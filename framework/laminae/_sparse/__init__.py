"""Sparse binary signals, and the synapse engine behind `Segments`."""
