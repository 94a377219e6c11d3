"""The ``laminae`` command."""
