"""Which non-local and attribute names a function reads, writes and imports, from its bytecode."""

import dis
import functools
from types import CodeType
from typing import NamedTuple

_LOADS = frozenset(
    {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
)
_STORES = frozenset({"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR"})
_ITEM_STORES = frozenset({"STORE_SUBSCR", "STORE_SLICE"})
APPENDING_METHODS = frozenset({"add", "append", "extend", "update"})


class NameUsage(NamedTuple):
    """The names in a function and the functions nested in it.

    Attributes:
        read: Names whose value may flow into a computation, and all string constants.
        written: Names that are assigned, or that begin a statement that only adds to their value:
            ``x += 1``, ``x[key] = y`` or ``x.append(y)``.
        imported: The modules that it may import. A relative name starts with dots.
    """

    read: frozenset[str]
    written: frozenset[str]
    imported: frozenset[str]


@functools.lru_cache(4096)
def find_name_usage(code: CodeType) -> NameUsage:
    """Return the names that `code` uses. A use that is not certainly a write counts as a read."""
    instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
    write_starts = _find_write_starts(instructions)
    read = {constant for constant in code.co_consts if isinstance(constant, str)}
    written, imported = set(), set()
    for index, item in enumerate(instructions):
        if item.opname.endswith("_DEREF") and item.argval in code.co_cellvars:
            continue  # a local variable
        if item.opname in _STORES or (item.opname in _LOADS and _get_start(item) in write_starts):
            written.add(item.argval)
        elif item.opname in _LOADS:
            read.add(item.argval)
        elif item.opname == "IMPORT_NAME":
            level, members = instructions[index - 2].argval, instructions[index - 1].argval
            module_name = "." * level + item.argval
            prefix = f"{module_name}." if item.argval else module_name
            imported.add(module_name)
            if isinstance(members, tuple):  # each may be a submodule
                imported.update(prefix + member for member in members)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for names, nested_names in zip((read, written, imported), find_name_usage(constant)):  # noqa: B905
                names.update(nested_names)
    return NameUsage(frozenset(read), frozenset(written), frozenset(imported))


def _find_write_starts(instructions: list[dis.Instruction]) -> set[object]:
    """Return where each assignment target, and each statement that calls `append`, starts."""
    stored, appended, discarded = set(), set(), set()
    for item in instructions:
        if item.opname in _STORES or item.opname in _ITEM_STORES:
            stored.add(_get_start(item))
        elif item.opname == "LOAD_ATTR" and item.argval in APPENDING_METHODS:
            appended.add(_get_start(item))
        elif item.opname == "POP_TOP":
            discarded.add(_get_start(item))
    return (stored | (appended & discarded)) - {None}


def _get_start(instruction: dis.Instruction) -> object:
    """Return the line and column at which the expression of `instruction` starts, or None."""
    positions = instruction.positions
    if positions is None or positions.col_offset is None:
        return None
    return positions.lineno, positions.col_offset
