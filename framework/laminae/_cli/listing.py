"""``laminae plugins``: tables of the registered components, generated from their configs."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import MISSING

from laminae._components.component import Component
from laminae._components.slots import Slot
from laminae._interfaces.result import Table
from laminae._registry.registry import get_registry
from laminae._storage.text import format_override_value

type _Schema = Mapping[str, Any]
type _FieldRow = tuple[str, str, str, str]

_BOUND_OPERATORS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
}


def _get_docstring_summary(cls: type) -> str:
    """Return the first paragraph of the docstring of `cls`, on one line."""
    return " ".join((inspect.getdoc(cls) or "").partition("\n\n")[0].split())


def create_component_table(kind: str) -> Table:
    """Create a table of the components of `kind`, or of every kind if it is ""."""
    registry = get_registry()
    rows = [
        ("/".join(key), entry.package, _get_docstring_summary(entry.cls))
        for key in registry.select(kind)
        for entry in registry.claims[key]
    ]
    conflicts = [
        f"{'/'.join(key)} cannot be used: it is registered by "
        f"{' and '.join(entry.package for entry in entries)}."
        for key, entries in registry.claims.items()
        if len(entries) > 1
    ]
    note = " ".join([*conflicts, "For a component's fields: laminae plugins KIND/NAME"])
    return Table("Components", ("component", "package", "description"), rows, note)


def create_field_table(kind: str, name: str) -> Table:
    """Create a table of a component's fields. Its note lists the slots and metrics."""
    cls = get_registry().find(kind, name).cls
    schema = cls.config_type.model_json_schema(by_alias=False)
    definitions = schema.get("$defs", {})
    rows = _describe_fields(
        _resolve_reference(schema, definitions), definitions, cls.config_type.get_defaults()
    )
    title = f"{kind}/{name}: {_get_docstring_summary(cls)}"
    columns = "field", "default", "allowed", "description"
    return Table(title, columns, list(rows), " ".join(_describe_slots_and_metrics(cls)))


def _resolve_reference(schema: _Schema, definitions: _Schema) -> _Schema:
    """Return `schema` merged with the definition that its ``$ref`` names, if it has one."""
    if "$ref" not in schema:
        return schema
    definition = _resolve_reference(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {**definition, **{key: value for key, value in schema.items() if key != "$ref"}}


def _get_alternatives(schema: _Schema) -> list[_Schema]:
    """Return the members of a union, or [] for any other schema."""
    return [*schema.get("anyOf", ()), *schema.get("oneOf", ())]


def _find_models(schema: _Schema, definitions: _Schema) -> Iterator[tuple[str, _Schema]]:
    """Yield each nested model that `schema` allows, and the discriminator value that selects it."""
    schema = _resolve_reference(schema, definitions)
    if "properties" in schema:
        yield "", schema
    tag = schema.get("discriminator", {}).get("propertyName")
    for alternative in _get_alternatives(schema):
        for selector, model in _find_models(alternative, definitions):
            if tag in model["properties"]:
                properties = dict(model["properties"])
                selector = f"{tag}={_describe_type(properties.pop(tag), definitions)}"
                model = {**model, "properties": properties}
            yield selector, model


def _describe_fields(
    model: _Schema, definitions: _Schema, defaults: _Schema, ancestors: tuple[str, ...] = ()
) -> Iterator[_FieldRow]:
    """Yield a row for each field of `model`, followed by rows for the fields of nested models.

    Args:
        model: The JSON Schema of a pydantic model.
        definitions: The ``$defs`` of the root schema.
        defaults: Defaults that take precedence over the schema's.
        ancestors: The titles of the enclosing models, to stop at a recursive one.
    """
    ancestors = (*ancestors, model.get("title", ""))
    for name, schema in model.get("properties", {}).items():
        default = defaults.get(name, schema.get("default", MISSING))
        default_text = format_override_value(default) or ('""' if default == "" else "null")
        if default == MISSING:
            default_text = "required" if name in model.get("required", ()) else "computed"
        yield name, default_text, _describe_type(schema, definitions), schema.get("description", "")
        for selector, nested_model in _find_models(schema, definitions):
            if nested_model.get("title") in ancestors:
                continue
            nested_defaults = default if isinstance(default, dict) and not selector else {}
            condition = f"With {name}.{selector}. " if selector else ""
            for field, *cells, description in _describe_fields(
                nested_model, definitions, nested_defaults, ancestors
            ):
                yield f"{name}.{field}", cells[0], cells[1], f"{condition}{description}".strip()


def _describe_type(schema: _Schema, definitions: _Schema, depth: int = 0) -> str:
    """Describe the values that `schema` allows. `depth` limits a recursive type."""
    schema = _resolve_reference(schema, definitions)
    if depth > 4:
        return "..."

    def describe(inner_schema: _Schema) -> str:
        return _describe_type(inner_schema, definitions, depth + 1)

    if discriminator := schema.get("discriminator"):
        return (
            f"mapping with {discriminator['propertyName']}: {', '.join(discriminator['mapping'])}"
        )
    if alternatives := _get_alternatives(schema):
        return " or ".join(dict.fromkeys(map(describe, alternatives)))
    if "enum" in schema or "const" in schema:
        values = schema.get("enum") or [schema["const"]]
        return ", ".join(format_override_value(value) or "null" for value in values)
    if "prefixItems" in schema:
        return f"[{'; '.join(map(describe, schema['prefixItems']))}]"
    if isinstance(schema.get("items"), dict):
        return f"list of {describe(schema['items'])}"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"mapping to {describe(schema['additionalProperties'])}"
    if schema.get("type") == "object":
        return "mapping"
    bounds = [f"{sign} {schema[key]}" for key, sign in _BOUND_OPERATORS.items() if key in schema]
    return f"{schema.get('format') or schema.get('type', 'any')} {', '.join(bounds)}".strip()


def _format_slot(slot: Slot[Any]) -> str:
    if slot.default:
        return f"{slot.name}={slot.default}"
    return f"{slot.name} (optional)" if slot.optional else slot.name


def _describe_slots_and_metrics(cls: type[Component[Any]]) -> Iterator[str]:
    """Yield a sentence each on the own slots, the kind's slots and the metrics of `cls`."""
    if cls.slots:
        yield f"Slots: {', '.join(map(_format_slot, cls.slots))}."
    if implicit_slots := [slot for slot in cls.get_slots() if slot not in cls.slots]:
        yield f"Slots of every {cls.kind}: {', '.join(map(_format_slot, implicit_slots))}."
    if metrics := getattr(cls, "metrics", ()):
        yield f"Metrics: {'; '.join(f'{metric.name} ({metric.label})' for metric in metrics)}."


def _format_markdown_row(cells: list[str]) -> str:
    escaped_cells = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(escaped_cells)} |"


def format_reference(pattern: str = "") -> str:
    """Return the Markdown reference of the components that "", "KIND" or "KIND/NAME" matches."""
    lines = ["# Components", "", "Generated by `laminae plugins --markdown`."]
    for kind, name in get_registry().select(pattern):
        table = create_field_table(kind, name)
        lines += ["", f"## {kind}/{name}", "", table.title.partition(": ")[2]]
        if table.rows:
            lines += ["", _format_markdown_row([*table.columns]), "|---|---|---|---|"]
        for field, default, *cells in table.rows:
            lines.append(_format_markdown_row([f"`{field}`", f"`{default}`", *cells]))
        if table.note:
            lines += ["", table.note]
    return "\n".join(lines)
