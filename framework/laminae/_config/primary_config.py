"""A user's primary config, chosen with ``--config-name`` or ``--config-path``."""

from collections.abc import Collection
from typing import Any

from hydra.core.config_store import ConfigStore

from laminae._components.errors import UserError

CONFIG_NAME = "config"
BASE_NAME = "laminae_base"
_HYDRA_DEFAULTS_NAME = "laminae_hydra"
_PRIMARY_NAME = "laminae_primary"


def store_primary_config(name: str, content: Any, slot_names: Collection[str]) -> str:
    """Store a copy of a primary config that has laminae's defaults beneath its own.

    Args:
        name: The config's path in the search path, without a suffix.
        content: Its content as plain data.
        slot_names: The groups that `BASE_NAME` lists.

    Returns:
        The name of the copy.

    Raises:
        UserError: `content` is not a mapping, or defines ``hydra.aliases``.
    """
    if not isinstance(content, dict) or not isinstance(content.get("defaults", []), list):
        raise UserError(f"--config-name {name}: expected a mapping, whose `defaults` is a list.")
    if (content.get("hydra") or {}).get("aliases"):
        raise UserError(
            f"{name}: hydra.aliases is not supported, because laminae parses overrides itself. "
            "Define a key of your own, and interpolate it."
        )
    directory = name.rpartition("/")[0]
    entries: list[Any] = []
    overrides: list[Any] = []
    has_experiment = False
    for entry in content.get("defaults", []):
        if not isinstance(entry, dict):
            if str(entry).lstrip("/") not in (CONFIG_NAME, BASE_NAME, _HYDRA_DEFAULTS_NAME):
                is_relative = directory and entry != "_self_" and not str(entry).startswith("/")
                entries.append(f"{directory}/{entry}@_global_" if is_relative else entry)
            continue
        for key, option in entry.items():
            group = str(key).split()[-1].lstrip("/")
            if group in slot_names or str(key).startswith("override "):
                overrides.append({f"override {group}": option})
            else:
                entries.append({key: option})
                has_experiment |= group == "experiment"
    defaults_list = [
        BASE_NAME,
        _HYDRA_DEFAULTS_NAME,
        *([] if has_experiment else [{"experiment": None}]),
        *entries,
        *([] if "_self_" in entries else ["_self_"]),
        *overrides,
    ]
    node = content | {"defaults": defaults_list}
    ConfigStore.instance().store(_PRIMARY_NAME, node, provider="laminae", replace=True)
    return _PRIMARY_NAME
