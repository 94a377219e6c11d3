"""The harnesses and checks of the kinds that the framework defines: a module for each."""
