"""The built-in components. They use only what any other package can."""
