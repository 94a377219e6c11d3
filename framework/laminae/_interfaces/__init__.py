"""The interface of each kind of component, with its contract."""
