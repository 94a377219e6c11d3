"""The training algorithms of a Helmholtz machine."""
