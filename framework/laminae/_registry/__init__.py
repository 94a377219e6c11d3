"""Finding components: the hooks that packages implement, and the registry they fill."""
