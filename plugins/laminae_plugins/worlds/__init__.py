"""Synthetic worlds, and worlds that are read from users' files."""

from laminae import Registrar, hookimpl
from laminae_plugins.worlds.commands import register_commands
from laminae_plugins.worlds.grid_objects import GridObjects
from laminae_plugins.worlds.images import BundledDigits, ImageFile
from laminae_plugins.worlds.object_families import ObjectFamilies
from laminae_plugins.worlds.object_file import ObjectFile
from laminae_plugins.worlds.pattern_file import PatternFile
from laminae_plugins.worlds.random_objects import RandomObjects
from laminae_plugins.worlds.synthetic_patterns import Bars, Shifter, Stripes

LAMINAE_API = 1


@hookimpl
def laminae_register(register: Registrar) -> None:
    """Register the built-in worlds, and the subcommands that apply a layer to tables."""
    register_commands(register)
    register("object_families", ObjectFamilies)
    register("object_file", ObjectFile)
    register("random_objects", RandomObjects)
    register("pattern_file", PatternFile)
    register("bars", Bars)
    register("shifter", Shifter)
    register("stripes", Stripes)
    register("grid_objects", GridObjects)
    register("digits", BundledDigits)
    register("image_file", ImageFile)
