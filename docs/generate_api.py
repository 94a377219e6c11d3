"""Generate docs/api.md from the docstrings of every exported name.

Run ``python docs/generate_api.py`` after changing a public signature or docstring.
"""

import ast
import copy
import functools
import importlib
import importlib.metadata
import inspect
import itertools
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated, NamedTuple, TypeAliasType, get_origin

import laminae

PAGE_PATH = Path(__file__).with_name("api.md")
PAGE_HEADER = """# API reference

Generated from the docstrings by `python docs/generate_api.py`. A class lists the members that it
adds to its base classes. [Contracts](contracts.md) says which methods a new component needs,
[Components](components.md) lists the fields of each option, and the [glossary](glossary.md) defines
the terms.

<!-- fmt:off -->"""
MAX_SIGNATURE_LENGTH = 100
SECTION_PATTERN = re.compile(
    r"^(Args|Attributes|Returns|Yields|Raises|Examples?):\n((?: {4}.*\n?)+)", re.M
)


@dataclass(frozen=True)
class Entry:
    """One documented name.

    Attributes:
        name: The import path of an exported name, or "Class.member".
        declaration: Its signature or assignment, as source code.
        docstring: Its docstring, or "" if it has none.
        members: For a class, the entries of its public methods and properties.
    """

    name: str
    declaration: str
    docstring: str
    members: tuple[Entry, ...] = ()


class Definition(NamedTuple):
    """The statement that defines a name, with its module's name and its docstring, or ""."""

    module_name: str
    node: ast.stmt
    docstring: str


def import_public_modules() -> list[ModuleType]:
    """Return `laminae`, `laminae.testing` and the built-in plugin packages."""
    entry_points = importlib.metadata.distribution("laminae").entry_points.select(group="laminae")
    names = ["laminae", "laminae.testing", *sorted(item.module for item in entry_points)]
    return list(map(importlib.import_module, names))


def list_exported_names(module: ModuleType) -> list[str]:
    """Return the names in `__all__`, and those of the module's own component classes."""
    component_names = [
        name
        for name, value in vars(module).items()
        if inspect.isclass(value)
        and issubclass(value, laminae.Component)
        and value.__module__.startswith(module.__name__)
    ]
    names = {*getattr(module, "__all__", ()), *component_names}
    return sorted(names, key=lambda name: (name.lower(), name))


@functools.cache
def parse_module(module_name: str) -> ast.Module:
    """Return the syntax tree of a module."""
    return ast.parse(inspect.getsource(importlib.import_module(module_name)))


@functools.cache
def find_definition(module_name: str, name: str) -> Definition:
    """Return the definition of `name`, following the module's imports."""
    tree = parse_module(module_name)
    # The search runs backward, because a function's implementation follows its overloads.
    for node, successor in reversed(list(itertools.pairwise([*tree.body, None]))):
        match node:
            case ast.ClassDef() | ast.FunctionDef() if node.name == name:
                return Definition(module_name, node, ast.get_docstring(node) or "")
            case (
                ast.Assign(targets=[ast.Name(target)])
                | ast.AnnAssign(target=ast.Name(target))
                | ast.TypeAlias(name=ast.Name(target))
            ) if target == name:
                match successor:
                    case ast.Expr(ast.Constant(str(docstring))):
                        return Definition(module_name, node, inspect.cleandoc(docstring))
                return Definition(module_name, node, "")
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return find_definition(str(node.module), name)
    raise LookupError(f"{module_name} neither defines nor imports {name}.")


@functools.cache
def get_exported_names() -> frozenset[str]:
    """Return the names that have an entry of their own, in any public module."""
    return frozenset(itertools.chain(*map(list_exported_names, import_public_modules())))


class NameExpander(ast.NodeTransformer):
    """Replaces the constants and type aliases that the page does not define by their values.

    Args:
        module_name: The module in which the visited code is defined.
        open_aliases: The aliases that are being expanded. A recursive use becomes an ellipsis.
    """

    def __init__(self, module_name: str, open_aliases: tuple[str, ...] = ()) -> None:
        self._module_name, self._open_aliases = module_name, open_aliases

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Return the expression to show in place of `node`."""
        name = node.id
        if not isinstance(node.ctx, ast.Load) or name in get_exported_names():
            return node
        if name in self._open_aliases:
            return ast.Constant(...)
        value = getattr(importlib.import_module(self._module_name), name, None)
        if name.isupper() and isinstance(value, int | float | str | tuple):
            return ast.parse(repr(value), mode="eval").body
        is_own_alias = isinstance(value, TypeAliasType) and value.__module__.startswith("laminae")
        if is_own_alias or get_origin(value) is Annotated:
            module_name, statement, _ = find_definition(self._module_name, name)
            expander = NameExpander(module_name, (*self._open_aliases, name))
            return expander.visit(copy.deepcopy(statement.value))
        return node


def format_code(node: ast.AST, module_name: str) -> str:
    """Return `node` as source code, with the private names of its module expanded."""
    return ast.unparse(NameExpander(module_name).visit(copy.deepcopy(node)))


def format_signature(function: ast.FunctionDef, module_name: str) -> str:
    """Return the decorators and the `def` statement of a function, without its body."""
    function = copy.copy(function)
    function.body = []
    *decorators, signature = format_code(function, module_name).removesuffix(":").splitlines()
    signature = re.sub(r"(: [^=:]+)=", r"\1 = ", signature)
    lines = textwrap.wrap(
        re.sub(r"(?<!,) | (?![*/]|\w+:)", "\0", signature),  # break only between parameters
        MAX_SIGNATURE_LENGTH,
        subsequent_indent=" " * 8,
        break_long_words=False,
    )
    return "\n".join([*decorators, *lines]).replace("\0", " ")


def format_class(node: ast.ClassDef, module_name: str) -> str:
    """Return the `class` statement, with the public fields and the constructor."""
    header = copy.copy(node)
    header.body = []
    body = []
    for member in node.body:
        match member:
            case ast.AnnAssign(target=ast.Name(name)) if name == "_" or name[0] != "_":
                field = format_code(member, module_name)
                is_long = len(field) > MAX_SIGNATURE_LENGTH
                body.append(f"{field.partition(' = ')[0]} = ..." if is_long else field)
            case ast.FunctionDef(name="__init__"):
                body.append(format_signature(member, module_name))
    if not body:
        return ast.unparse(header).removesuffix(":")
    return ast.unparse(header) + "\n" + textwrap.indent("\n".join(body), "    ")


def iter_members(cls: type, documented_classes: Collection[type]) -> Iterator[Entry]:
    """Yield the public methods and properties that `cls` adds to `documented_classes`."""
    documented_bases = [base for base in cls.__mro__[1:] if base in documented_classes]
    seen_names = set()
    for owner in cls.__mro__:
        is_documented = any(issubclass(base, owner) for base in documented_bases)
        if is_documented or not owner.__module__.startswith("laminae"):
            continue
        node = find_definition(owner.__module__, owner.__name__).node
        functions = {
            member.name: member  # an implementation replaces its overloads
            for member in ast.iter_child_nodes(node)
            if isinstance(member, ast.FunctionDef)
            and not any(ast.unparse(item).endswith(".setter") for item in member.decorator_list)
        }
        for name, function in functions.items():
            docstring = ast.get_docstring(function) or ""
            is_public = not name.startswith("_") or (name.endswith("__") and docstring)
            is_override = any(hasattr(base, name) for base in owner.__mro__[1:])
            if is_public and name not in seen_names and (docstring or not is_override):
                seen_names.add(name)
                signature = format_signature(function, owner.__module__)
                yield Entry(f"{cls.__name__}.{name}", signature, docstring)


def collect_entries() -> dict[ModuleType, list[Entry]]:
    """Return the entries of each public module."""
    exports = {module: list_exported_names(module) for module in import_public_modules()}
    values = [getattr(module, name) for module, names in exports.items() for name in names]
    exported_classes = set(filter(inspect.isclass, values))

    def create_entry(module: ModuleType, name: str) -> Entry:
        module_name, node, docstring = find_definition(module.__name__, name)
        path = f"{module.__name__}.{name}"
        if isinstance(node, ast.ClassDef):
            cls = getattr(module, name)
            # A built-in option's private base classes are implementation, not API.
            is_declared = name in getattr(module, "__all__", ())
            members = tuple(iter_members(cls, exported_classes if is_declared else cls.__bases__))
            return Entry(path, format_class(node, module_name), docstring, members)
        if isinstance(node, ast.FunctionDef):
            return Entry(path, format_signature(node, module_name), docstring)
        return Entry(path, format_code(node, module_name), docstring)

    return {
        module: [create_entry(module, name) for name in names] for module, names in exports.items()
    }


def find_undocumented_names(entries: dict[ModuleType, list[Entry]]) -> list[str]:
    """Return the exported names and public members that have no docstring."""
    return [
        item.name
        for entry in itertools.chain.from_iterable(entries.values())
        for item in (entry, *entry.members)
        if not item.docstring
    ]


def render_docstring(docstring: str) -> str:
    """Convert a Google-style docstring to Markdown."""

    def render_section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title in ("Returns", "Yields"):
            return f"**{title}:** {' '.join(body.split())}\n"
        if title.startswith("Example"):
            return f"**{title}:**\n\n```pycon\n{body}\n```\n"
        items = re.sub(r"\n +", " ", body)
        return f"**{title}:**\n\n" + re.sub(r"(?m)^(.+?): ", r"- `\1`: ", items) + "\n"

    return SECTION_PATTERN.sub(render_section, docstring).replace("::\n", ":\n").strip()


def render_entry(entry: Entry, level: int) -> str:
    """Return the Markdown section of `entry`, with a heading of the given `level`."""
    return "\n\n".join(
        [
            f"{'#' * level} `{entry.name}`",
            f"```py\n{entry.declaration}\n```",
            render_docstring(entry.docstring),
            *(render_entry(member, level + 1) for member in entry.members),
        ]
    )


def render_page(entries: dict[ModuleType, list[Entry]]) -> str:
    """Return the text of docs/api.md."""
    index, sections = ["| module | names |", "|---|---|"], []
    anchor_counts: Counter[str] = Counter()

    def create_link(entry: Entry) -> str:
        anchor = entry.name.replace(".", "").lower()
        suffix = f"-{anchor_counts[anchor]}" if anchor_counts[anchor] else ""  # check and Check
        anchor_counts[anchor] += 1
        return f"[{entry.name.rpartition('.')[2]}](#{anchor}{suffix})"

    for module, module_entries in entries.items():
        links = ", ".join(map(create_link, module_entries))
        index.append(f"| `{module.__name__}` | {links} |")
        sections += [f"## {module.__name__}", render_docstring(inspect.getdoc(module) or "")]
        sections += [render_entry(entry, 3) for entry in module_entries]
    return "\n\n".join([PAGE_HEADER, "\n".join(index), *sections]) + "\n"


def main() -> None:
    """Write the page, and exit with an error if a name has no docstring."""
    entries = collect_entries()
    PAGE_PATH.write_text(render_page(entries), "utf-8")
    if names := find_undocumented_names(entries):
        sys.exit(f"These names have no docstring: {', '.join(names)}")


if __name__ == "__main__":
    main()
