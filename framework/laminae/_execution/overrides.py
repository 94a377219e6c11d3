"""Converting the arguments of `laminae.run` to override lines."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from laminae._components.errors import UserError
from laminae._config.axes import quote_value

type Overrides = str | Mapping[Any, Any] | Iterable[Overrides]
"""An override line, a nested mapping of keys to values, or any number of those."""

_UNQUOTED_STRING = re.compile(r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z_]\w*", re.ASCII)


def iter_override_lines(overrides: object) -> Iterator[str]:
    """Yield the override lines that `overrides` stands for.

    Raises:
        UserError: If `overrides` is not of the type `Overrides`, or cannot be resolved.
    """
    overrides = _to_plain_value(overrides)
    if isinstance(overrides, str):
        yield overrides
    elif isinstance(overrides, Mapping):
        yield from _iter_mapping_lines(overrides, "")
    elif isinstance(overrides, Iterable) and not isinstance(overrides, bytes):
        for item in overrides:
            yield from iter_override_lines(item)
    else:
        raise UserError(
            f"overrides has {overrides!r}: expected a string such as 'seed=1', a mapping such as "
            "{'seed': 1}, or a list of those."
        )


def _iter_mapping_lines(mapping: Mapping[Any, Any], parent_key: str) -> Iterator[str]:
    """Yield an override line for each leaf of `mapping`, with its key under `parent_key`."""
    for name, item in mapping.items():
        value = _to_plain_value(item)
        # As in a stored config, `name` selects the option of a slot.
        is_option = name == "name" and parent_key and not parent_key.startswith(("hydra", "+"))
        key = parent_key if is_option else ".".join(filter(None, (parent_key, str(name))))
        if isinstance(value, Mapping):
            yield from _iter_mapping_lines(value, key)
        elif isinstance(value, range):
            yield f"{key}=range({value.start},{value.stop},{value.step})"
        elif value != MISSING:
            yield f"{key}={_format_value(key, value)}"


def _format_value(key: str, value: object) -> str:
    """Return `value` in Hydra's override grammar. `key` is for the error message."""
    value = _to_plain_value(value)
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, str | os.PathLike):
        text = os.fsdecode(value)
        return text if _UNQUOTED_STRING.fullmatch(text) else quote_value(text)
    if isinstance(value, list | tuple):
        return f"[{','.join(_format_value(key, item) for item in value)}]"
    if isinstance(value, Mapping):
        items = (f"{name}:{_format_value(key, item)}" for name, item in value.items())
        return f"{{{','.join(items)}}}"
    raise UserError(
        f"{key}={value!r}: expected None, a boolean, number, string, path, list, mapping or range."
    )


def _to_plain_value(value: object) -> object:
    """Convert NumPy values and OmegaConf containers to Python's own types."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if OmegaConf.is_config(value):
        try:
            return OmegaConf.to_container(value, resolve=True, enum_to_str=True)
        except OmegaConfBaseException as error:
            raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    return value
