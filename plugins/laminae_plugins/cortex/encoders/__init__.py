"""Encoders, which convert a touch to feedforward input."""
