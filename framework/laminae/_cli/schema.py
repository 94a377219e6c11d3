"""The JSON Schema of experiment files, with the options and fields of the installed plugins."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from laminae._components.config import Config
from laminae._config.composer import Composer, open_composer
from laminae._config.settings import SETTINGS, ExperimentSettings, JobSettings

type Schema = dict[str, Any]

_INTERPOLATION: Schema = {"$ref": "#/$defs/interpolation"}
_SWEEP_EXPRESSION: Schema = {"type": "string", "pattern": r"[,(]"}
_USER_KEY_PATTERN = "^_"


class _LenientGenerator(GenerateJsonSchema):
    """Accepts any value for a field whose type JSON Schema cannot express."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}


def format_schema(config_dirs: Sequence[Path] = ()) -> str:
    """Return the schema as JSON, with the experiments and presets of `config_dirs` too."""
    with open_composer(config_dirs) as composer:
        return json.dumps(_SchemaBuilder(composer).create_schema(), indent=2)


class _SchemaBuilder:
    """Builds the schema. A slot accepts the fields of all its options, since files inherit one."""

    def __init__(self, composer: Composer) -> None:
        self._composer, self._slot_options = composer, composer.slot_options
        classes = [cls for options in self._slot_options.values() for _, cls in options]
        config_types: list[type[Config]] = [*SETTINGS, *(cls.config_type for cls in classes)]
        self._references, schema = models_json_schema(
            [(config_type, "validation") for config_type in dict.fromkeys(config_types)],
            by_alias=False,
            schema_generator=_LenientGenerator,
        )
        self._definitions = {
            name: _allow_partial_values(definition) for name, definition in schema["$defs"].items()
        }
        self._fields = {name: self._merge_fields(name) for name in self._slot_options}

    def create_schema(self) -> Schema:
        """Return the schema of a whole file."""
        properties: Schema = {"defaults": self._create_defaults_schema()}
        for settings in SETTINGS:
            properties |= self._get_fields(settings)
        properties["sweep"] = {
            "description": ExperimentSettings.model_fields["sweep"].description,
            "type": ["array", "null"],
            "items": self._create_grid_schema(),
        }
        properties["hydra"] = {"description": "Hydra's own settings.", "type": "object"}
        definitions = self._definitions | {
            "interpolation": {"type": "string", "pattern": r"\$\{.*\}|^\?\?\?$"}
        }
        for name in self._slot_options:
            # At the top level, a single option is chosen in the defaults list.
            properties[name] = {"$ref": f"#/$defs/slot.{name}", "not": {"type": "string"}}
            definitions[f"option.{name}"] = self._create_option_schema(name)
            definitions[f"slot.{name}"] = self._create_slot_schema(name)
        return {
            "$schema": GenerateJsonSchema.schema_dialect,
            "title": "laminae experiment",
            **_create_object_schema(properties, {_USER_KEY_PATTERN: {}}),
            "$defs": definitions,
        }

    def _get_fields(self, config_type: type[Config]) -> Schema:
        """Return the schema of each field of `config_type`, by name."""
        name = self._references[config_type, "validation"]["$ref"].rpartition("/")[2]
        return dict(self._definitions[name].get("properties", {}))

    def _merge_fields(self, slot_name: str) -> Schema:
        """Return the schema of each field that any option of the slot has."""
        variants: dict[str, dict[str, Schema]] = {}
        for option_name, cls in self._slot_options[slot_name]:
            for name, schema in self._get_fields(cls.config_type).items():
                variants.setdefault(name, {})[option_name] = schema
        fields = {}
        for name, schemas in variants.items():
            distinct = list({json.dumps(schema): schema for schema in schemas.values()}.values())
            description = f"{distinct[0].get('description', '')} Options: {', '.join(schemas)}."
            merged = distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
            fields[name] = merged | {"description": description.strip()}
        return fields

    def _find_nested_slots(self, slot_name: str) -> list[str]:
        """Return the name of every slot that can occur at any depth below `slot_name`."""
        nested: dict[str, None] = {}
        pending = [slot_name]
        for name in pending:
            for _, cls in self._slot_options[name]:
                new_names = [slot.name for slot in cls.get_slots() if slot.name not in nested]
                nested |= dict.fromkeys(new_names)
                pending += new_names
        return list(nested)

    def _get_list_items(self, slot_name: str) -> list[str]:
        """Return the options that a list in this slot may hold."""
        takes_list = any(cls.list_type for _, cls in self._slot_options[slot_name])
        return self._composer.list_options(slot_name) if takes_list else []

    def _create_option_schema(self, slot_name: str) -> Schema:
        """Return the schema of a choice: an option, a list of options, or null."""
        items = self._get_list_items(slot_name)
        list_schema = {"type": "array", "items": {"enum": items} if items else False}
        return {"anyOf": [{"enum": [*self._composer.list_options(slot_name), None]}, list_schema]}

    def _create_slot_schema(self, slot_name: str) -> Schema:
        """Return the schema of a slot's value: a choice, or a mapping of fields and slots."""
        option, slot = ({"$ref": f"#/$defs/{prefix}.{slot_name}"} for prefix in ("option", "slot"))
        properties = (
            {name: {"$ref": f"#/$defs/slot.{name}"} for name in self._find_nested_slots(slot_name)}
            | dict.fromkeys(self._get_list_items(slot_name), slot)
            | self._fields[slot_name]
            | {"name": option}
        )
        return {"anyOf": [_create_object_schema(properties, {r"^\d+$": slot}), option]}

    def _create_defaults_schema(self) -> Schema:
        """Return the schema of Hydra's defaults list."""
        composer = self._composer
        properties: Schema = {}
        patterns: Schema = {}
        groups = [*composer.loader.list_groups(""), *self._slot_options]
        groups += (f"hydra/{name}" for name in composer.loader.list_groups("hydra"))
        for group in sorted(set(groups) - {"hydra"}):
            options = composer.list_options(group)
            choice = {"enum": [*options, None]}
            schema = {"anyOf": [choice, {"type": "array", "items": choice}, _INTERPOLATION]}
            properties[f"override /{group}"] = schema
            patterns[f"^(override |optional )?/{re.escape(group)}@"] = schema
            if group not in self._slot_options:
                patterns[f"^(optional )?/{re.escape(group)}$"] = schema
        entries = [
            {"enum": ["_self_", *composer.list_options("experiment")]},
            {"type": "string", "pattern": "[/@]"},
            _create_object_schema(properties, patterns) | {"maxProperties": 1},
        ]
        return {
            "description": "Experiments to inherit from, then the option of each slot.",
            "type": "array",
            "items": {"anyOf": entries},
        }

    def _create_grid_schema(self) -> Schema:
        """Return the schema of one grid, whose keys are dotted addresses."""
        properties = {
            name: _create_axis_schema(schema)
            for name, schema in self._get_fields(JobSettings).items()
        }
        patterns: Schema = {r"^(\+|~|_)": {}}
        all_items = (item for name in self._slot_options for item in self._get_list_items(name))
        owners = rf"(({_join_alternatives([*self._slot_options, *all_items])}|\d+)\.)*"
        for slot_name, fields in self._fields.items():
            choices = _create_axis_schema({"$ref": f"#/$defs/slot.{slot_name}"})
            properties[slot_name] = {"anyOf": [choices, {"type": "object"}]}
            properties |= {
                f"{slot_name}.{name}": _create_axis_schema(schema)
                for name, schema in fields.items()
            }
            slot_pattern = rf"^{owners}{re.escape(slot_name)}"
            patterns[rf"{slot_pattern}(\.\d+)?$"] = properties[slot_name]
            if fields:
                items = _join_alternatives([*self._get_list_items(slot_name), "0"])
                names = _join_alternatives(fields)
                patterns[rf"{slot_pattern}(\.({items}|\d+))*\.({names})($|[.\[])"] = {}
        return _create_object_schema(properties, patterns)


def _join_alternatives(names: Iterable[str]) -> str:
    """Return a regular expression that matches any of `names` literally."""
    return "|".join(map(re.escape, dict.fromkeys(names)))


def _create_object_schema(properties: Schema, patterns: Schema) -> Schema:
    """Return the schema of a mapping whose only keys are `properties`, or match `patterns`."""
    return {
        "type": "object",
        "properties": properties,
        "patternProperties": patterns,
        "additionalProperties": False,
    }


def _create_axis_schema(value: Schema) -> Schema:
    """Return the schema of a list of values, one value, or a sweep in Hydra's grammar."""
    return {"anyOf": [{"type": "array", "items": value}, value, _SWEEP_EXPRESSION]}


def _allow_partial_values(schema: Any) -> Any:
    """Return a copy of `schema` in which any member may be absent, or be an interpolation."""
    if not isinstance(schema, dict):
        return schema
    result = {key: schema[key] for key in schema if key not in ("required", "discriminator")}
    for keyword in ("anyOf", "oneOf"):  # without its tag, a value may match several members
        if keyword in result:
            result["anyOf"] = list(map(_allow_partial_values, result.pop(keyword)))
    if "properties" in result:
        members = result["properties"]
        result["properties"] = {name: _allow_interpolation(members[name]) for name in members}
    if "prefixItems" in result:
        result["prefixItems"] = list(map(_allow_interpolation, result["prefixItems"]))
    for keyword in ("items", "additionalProperties"):
        if isinstance(result.get(keyword), dict):
            result[keyword] = _allow_interpolation(result[keyword])
    return result


def _allow_interpolation(schema: Schema) -> Schema:
    """Return a schema that accepts an interpolation, or a partial value of `schema`."""
    annotations = {key: schema[key] for key in ("description", "default") if key in schema}
    constraints = {key: schema[key] for key in schema if key not in (*annotations, "title")}
    return annotations | {"anyOf": [_allow_partial_values(constraints), _INTERPOLATION]}
