"""`build`: constructing a component from Python, outside a run."""

import inspect
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any, overload

import numpy as np
from pydantic import BaseModel

from laminae._components.component import Component
from laminae._components.context import Context
from laminae._components.errors import UserError, format_suggestion
from laminae._components.slots import ComponentSpecs, Slot
from laminae._components.static_state import StaticState
from laminae._registry.assignments import Assignment, iter_unapplied
from laminae._registry.registry import find_builtin_packages, get_registry
from laminae._registry.resolution import SlotResolver
from laminae._registry.validation import check_class

MAX_SEED = 2**63 - 1


@overload
def build[T: Component[Any]](component: type[T], /, *, seed: int = 0, **settings: Any) -> T: ...
@overload
def build(component: str, /, *, seed: int = 0, **settings: Any) -> Any: ...
def build(component: str | type[Component[Any]], /, *, seed: int = 0, **settings: Any) -> Any:
    """Build one component with its parts, to use by hand.

    Args:
        component: A class, or the kind and name of one, such as "selector/standard".
        seed: Decides every random draw.
        **settings: Fields of its config; sizes that its interface takes, such as `cell_count`;
            and slots under it. A slot takes an option's name or class, a list of these, or a dict
            of fields and further slots with an optional "name".

    Returns:
        The component, after its `setup`.

    Raises:
        UserError: A setting is unknown, missing or invalid.

    Example:
        >>> layer = build("layer/columns", columns=2, selector={"name": "evidence", "lapse": 0.01})
    """
    if (
        isinstance(seed, bool)
        or not isinstance(seed, numbers.Integral)
        or not 0 <= seed <= MAX_SEED
    ):
        raise UserError(f"seed={seed!r} is invalid; expected an integer from 0 to {MAX_SEED}.")
    if isinstance(component, str):
        kind, _, name = component.partition("/")
        cls, label = get_registry().find(kind, name).cls, component
    else:
        check_class(component)
        cls, label = component, component.__name__
    values = to_plain_data(settings)
    parameters = [
        parameter
        for parameter in inspect.signature(cls).parameters.values()
        if parameter.kind is parameter.KEYWORD_ONLY
    ]
    arguments = {}
    for parameter in parameters:
        if parameter.name in values:
            arguments[parameter.name] = _validate_size(parameter, values.pop(parameter.name))
        elif parameter.default is parameter.empty:
            raise UserError(f"{label} needs {parameter.name}=...")

    resolver, root_key = SlotResolver(), cls.kind
    assignment = Assignment((root_key,), values, is_override=True)
    nodes = list(resolver.resolve(Slot(root_key, cls), [assignment], cls).iter_nodes())
    if isinstance(component, str):
        nodes[0].name = name  # a class may be registered under several names
    if address := next(iter_unapplied((root_key,), values, resolver.applied), None):
        valid_names = [*nodes[0].values, *(parameter.name for parameter in parameters)]
        valid_names += [f"{node.key}.{field}" for node in nodes[1:] for field in node.values]
        valid_names += [node.key for node in nodes[1:]]
        key = ".".join(address[1:]).removesuffix(".name")
        raise UserError(f"{label} takes no {key}. {format_suggestion(key, valid_names)}")
    specs = {node.key: node.create_spec(node.values) for node in nodes if node.name is not None}
    instance = Context(int(seed), specs).create(root_key, **arguments)
    check_variants_used(specs, {part.context.key for part in _iter_all_parts(instance)})
    record_static_state(instance)
    return instance


def record_static_state(component: Component[Any]) -> None:
    """Take the snapshot with which `save` detects trained state outside the new `component`."""
    classes = {spec.cls for spec in component.context.components.values()}
    component.context.job_state.static_state = StaticState(classes, find_builtin_packages())


def _validate_size(parameter: inspect.Parameter, value: Any) -> Any:
    """Check an argument of an interface that is annotated as an int, such as `width`."""
    is_size = parameter.annotation is int
    if is_size and (type(value) is not int or value < 1):
        raise UserError(
            f"{parameter.name}={value!r} is invalid; expected an integer of at least 1."
        )
    return value


def _iter_all_parts(component: Component[Any]) -> Iterable[Component[Any]]:
    yield component
    for part in component.parts.values():
        yield from _iter_all_parts(part)


def check_variants_used(specs: ComponentSpecs, built_keys: Collection[str]) -> None:
    """Raise `UserError` for a setting such as ``selector.5`` whose index is never built."""
    for slot_key, spec in specs.items():
        for index, key in spec.variants.items():
            if key not in built_keys:
                raise UserError(
                    f"{key} would have no effect: no {slot_key} is built with the index {index}. "
                    "Indices start at 0."
                )


def to_plain_data(value: Any) -> Any:
    """Convert NumPy values, other collections, configs and registered classes, recursively."""
    if isinstance(value, type) and issubclass(value, Component):
        if (name := get_registry().find_name(value)) is None:
            raise UserError(f"{value.__name__} is not registered. Call laminae.register first.")
        return name
    if isinstance(value, BaseModel):
        return value
    if isinstance(value, Mapping):
        return {to_plain_data(key): to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | range) or type(value) is tuple:
        items = [to_plain_data(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if np.ma.is_masked(value):
        raise UserError(f"{value!r} has masked values; expected plain numbers.")
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value
