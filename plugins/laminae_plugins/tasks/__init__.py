"""Tasks, scorers and callbacks, written against the public interfaces alone."""

from laminae import Registrar, hookimpl
from laminae_plugins.tasks.active_sensing import ActiveSensing
from laminae_plugins.tasks.capacity import Capacity
from laminae_plugins.tasks.classification import Classification
from laminae_plugins.tasks.convergence import Convergence
from laminae_plugins.tasks.density import Density
from laminae_plugins.tasks.divergence import Divergence
from laminae_plugins.tasks.linear_probe import LinearProbe
from laminae_plugins.tasks.location_capacity import LocationCapacity
from laminae_plugins.tasks.novelty import Novelty
from laminae_plugins.tasks.object_switch import ObjectSwitch
from laminae_plugins.tasks.path_integration import PathIntegration
from laminae_plugins.tasks.recognition import Recognition

LAMINAE_API = 1


@hookimpl
def laminae_register(register: Registrar) -> None:
    """Register the built-in tasks."""
    register("active_sensing", ActiveSensing)
    register("capacity", Capacity)
    register("convergence", Convergence)
    register("novelty", Novelty)
    register("object_switch", ObjectSwitch)
    register("recognition", Recognition)
    register("density", Density)
    register("divergence", Divergence)
    register("linear_probe", LinearProbe)
    register("path_integration", PathIntegration)
    register("location_capacity", LocationCapacity)
    register("classification", Classification)
