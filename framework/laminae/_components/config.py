"""The base class of every component's config, and the annotations for its fields."""

import contextlib
import enum
import functools
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import to_jsonable_python

from laminae._components.errors import UserError, format_suggestion

MISSING = "???"
"""Hydra's placeholder for a value that has no default."""


class _FieldMarker(enum.Enum):
    AFTER_TRAINING = enum.auto()


AFTER_TRAINING = _FieldMarker.AFTER_TRAINING
"""Marks a field that training does not read: ``Annotated[int, AFTER_TRAINING]``.

Jobs that differ only in such fields share one training. If training does read the field, each
value is trained separately.
"""


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Convert `path` to a `Path`, with a leading ``~`` replaced by the home directory.

    Raises:
        UserError: `path` is neither a string nor a path.
    """
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"path={path!r} is invalid; expected a string or a Path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib raises for an unknown user)


def _resolve_input_file(path: Path) -> Path:
    path = expand_path(path)
    if not path.is_file():
        raise ValueError("this is a directory, not a file" if path.is_dir() else "no such file")
    return path.resolve()


InputFile = Annotated[Path, AfterValidator(_resolve_input_file)]
"""A file that must exist when the job is validated. The value is its absolute path."""

Probability = Annotated[float, Field(ge=0, le=1)]
"""A number from 0 to 1."""

# For each config that `track_field_reads` is watching, by id: the attribute names read so far.
_attribute_reads: dict[int, set[str]] = {}
_tracking_lock = threading.Lock()


class Config(BaseModel):
    """A component's settings: immutable, closed to unknown fields, and the source of its defaults.

    Hydra's group options are generated from it, so give each field bounds and a description.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        validate_default=True,
        validate_by_name=True,
        loc_by_alias=False,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], key: str = "") -> Self:
        """Validate plain data.

        Args:
            values: The value of each field that is set.
            key: The slot's key, which error messages put before a field's name.

        Returns:
            The config.

        Raises:
            UserError: A field is unknown, missing or invalid.
        """
        try:
            config = cls.model_validate(values)
        except ValidationError as error:
            # A boolean that became 1 or 0 is the cause of whatever a validator then found.
            cls._check_conversions(values, cls.get_defaults(), key)
            raise UserError(cls._format_error(error, values, key)) from None
        except PydanticUserError as error:
            reason = error.message.splitlines()[0]
            raise UserError(f"{cls.__name__} is not a valid config class: {reason}") from None
        cls._check_conversions(values, vars(config), key)
        return config

    @staticmethod
    def _check_conversions(
        raw_values: Mapping[str, Any], values: Mapping[str, Any], key: str
    ) -> None:
        """Raise `UserError` if validation has silently changed the meaning of a raw value."""
        prefix = f"{key}." if key else ""
        for name, raw_value in raw_values.items():
            if problem := _find_silent_conversion(raw_value, values.get(name)):
                raise UserError(f"{prefix}{name}={raw_value}: {problem}.")

    @classmethod
    def _format_error(cls, error: ValidationError, values: Mapping[str, Any], key: str) -> str:
        """Reduce pydantic's list of errors to one line about one field."""
        details = error.errors()
        first = next((item for item in details if item["type"] == "extra_forbidden"), details[0])
        if not first["loc"]:
            return f"{key}: {first['msg'].removeprefix('Value error, ').removesuffix('.')}."
        field, prefix = str(first["loc"][0]), f"{key}." if key else ""
        if field not in values and first["type"] == "missing":
            return f"{prefix}{field} is required. Add {prefix}{field}=VALUE."
        if field not in cls.model_fields:
            valid_keys = (prefix + name for name in cls.model_fields)
            suggestion = format_suggestion(prefix + field, valid_keys)
            return f"There is no key {prefix}{field}. {suggestion}"
        value = values.get(field, first["input"])  # if it is absent, the default is invalid
        # A union gives one error for each of its members.
        reasons = dict.fromkeys(
            item["msg"].removeprefix("Value error, ").removeprefix("Input ")
            for item in details
            if item["loc"][:1] == (field,) and item["input"] is first["input"]
        )
        is_nested = isinstance(value, Mapping) and len(first["loc"]) > 1
        location = f"{first['loc'][-1]}: " if is_nested else ""
        reason = " or ".join(reasons).replace("tuple", "list")
        return f"{prefix}{field}={value}: {location}{reason}."

    @classmethod
    def get_defaults(cls) -> dict[str, Any]:
        """Return each field's default as plain data, or ``???`` if it has no constant default."""
        return {
            name: MISSING
            if field.is_required() or field.default_factory_takes_validated_data
            else to_jsonable_python(field.get_default(call_default_factory=True))
            for name, field in cls.model_fields.items()
        }

    @classmethod
    def get_after_training_fields(cls) -> frozenset[str]:
        """Return the names of the fields that are marked `AFTER_TRAINING`."""
        fields = cls.model_fields.items()
        return frozenset(name for name, field in fields if AFTER_TRAINING in field.metadata)


def _find_silent_conversion(raw_value: object, value: object) -> str | None:
    """Describe input that pydantic accepted although it is almost certainly a mistake.

    Strict mode would reject booleans too, but also 2e5 for an int and a list for a tuple.
    """
    if isinstance(raw_value, bool) and type(value) in (int, float):
        return "expected a number, not a boolean"
    if isinstance(raw_value, Mapping) and isinstance(value, BaseModel):
        fields = type(value).model_fields
        unknown = raw_value.keys() - fields.keys() - {field.alias for field in fields.values()}
        if unknown and "extra" not in value.model_config:
            return f"{type(value).__name__} has no field {min(unknown)}"
        pairs = [(item, vars(value).get(name)) for name, item in raw_value.items()]
    elif isinstance(raw_value, Mapping) and isinstance(value, Mapping):
        pairs = list(zip(raw_value.values(), value.values(), strict=False))
    elif isinstance(raw_value, list | tuple) and isinstance(value, list | tuple):
        pairs = list(zip(raw_value, value, strict=False))
    else:
        return None
    return next(filter(None, (_find_silent_conversion(*pair) for pair in pairs)), None)


@functools.cache
def get_discriminator_names(config_type: type[Config], field_name: str) -> frozenset[str]:
    """Return the names of the tag fields of all discriminated unions in one field's type."""
    field = config_type.model_fields[field_name]
    names = {field.discriminator} if isinstance(field.discriminator, str) else set()
    pending: list[Any] = [TypeAdapter(field.rebuild_annotation()).core_schema]
    while pending:
        schema = pending.pop()
        if isinstance(schema, list | tuple):
            pending.extend(schema)
        elif isinstance(schema, dict):
            if schema.get("type") == "tagged-union" and isinstance(schema["discriminator"], str):
                names.add(schema["discriminator"])
            pending.extend(schema.values())
    return frozenset(names)


def _record_read(config: Config, name: str) -> Any:
    """Return the attribute `name` of `config`, and record it if reads are being tracked."""
    if (names := _attribute_reads.get(id(config))) is not None:
        names.add(name)
    return object.__getattribute__(config, name)


@contextlib.contextmanager
def track_field_reads(config: Config) -> Iterator[set[str]]:
    """Record which fields of `config` are read in the block, from any thread.

    Yields:
        A set that holds the field names after the block. An operation on the whole config, such
        as `model_dump`, or a read of a private or cached value, counts as reading every field.
    """
    config_type, field_names = type(config), set[str]()
    with _tracking_lock:
        _attribute_reads[id(config)] = attribute_names = set[str]()
        Config.__getattribute__ = _record_read  # type: ignore[method-assign, assignment]
    try:
        yield field_names
    finally:
        with _tracking_lock:
            del _attribute_reads[id(config)]
            if not _attribute_reads:  # the hook makes every read several times slower
                del Config.__getattribute__
        fields = config_type.model_fields.keys()
        derived = {"__dict__", *config_type.__private_attributes__, *(vars(config).keys() - fields)}
        field_names.update(fields if attribute_names & derived else attribute_names & fields)
