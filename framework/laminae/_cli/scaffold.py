"""``laminae new-plugin``: writes an installable package with one small working component."""

import shlex
from pathlib import Path

import jinja2

from laminae._components.errors import UserError, format_suggestion
from laminae._registry.hooks import API_VERSION
from laminae._registry.registry import get_registry
from laminae._registry.validation import check_name

_PACKAGE_TEMPLATES = {
    "pyproject.toml": "pyproject.toml.jinja",
    "README.md": "README.md.jinja",
    "src/{module}/__init__.py": "init.py.jinja",
    "tests/test_{name}.py": "test.py.jinja",
}


def _find_template(kind: str, variant: str | None) -> Path:
    """Return the component template of `kind`, or of one of its variants."""
    kinds = get_registry().kinds
    if kind not in kinds:
        raise UserError(f"There is no kind {kind}. {format_suggestion(kind, kinds)}")
    variants = kinds[kind].scaffold_variants
    if variant is not None:
        if variant not in variants:
            hint = format_suggestion(variant, variants) if variants else "Omit --variant."
            raise UserError(f"The kind {kind} has no variant {variant}. {hint}")
        return variants[variant]
    if (template := kinds[kind].scaffold) is None:
        hint = f" Pass --variant with one of: {', '.join(variants)}." if variants else ""
        raise UserError(f"The package that defines the kind {kind} has no default scaffold.{hint}")
    return template


def _render_files(template: Path, kind: str, name: str) -> tuple[dict[str, str], str]:
    """Return the package's text by relative path, and the example command of `template`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("laminae._cli"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    # These names include the kind, so they are neither keywords nor names of other packages.
    variables = {
        "kind": kind,
        "name": name,
        "module": f"laminae_{name}_{kind}",
        "cls": f"{name}_{kind}".title().replace("_", ""),
        "api": API_VERSION,
    }
    component = environment.from_string(template.read_text("utf-8")).make_module(variables)
    variables["command"] = command = vars(component)["command"]
    files = {
        path: environment.get_template(template_name).render(variables)
        for path, template_name in _PACKAGE_TEMPLATES.items()
    }
    files |= {"src/{module}/{kind}.py": str(component).lstrip(), "src/{module}/py.typed": ""}
    return {path.format_map(variables): text for path, text in files.items()}, command


def write_package(directory: Path, kind: str, name: str, variant: str | None = None) -> str:
    """Write a package that registers the component `kind`/`name`.

    Args:
        directory: A new or empty directory.
        kind: The component's kind.
        name: The component's name.
        variant: A key of the kind's `scaffold_variants`, or None for its default scaffold.

    Returns:
        A message with the commands that install, check and run the component.

    Raises:
        UserError: An argument is invalid, the component exists, or `directory` is not empty.
    """
    template = _find_template(kind, variant)
    check_name(name)
    if entry := get_registry().options(kind).get(name):
        raise UserError(f"The {kind} {name} exists already, in {entry.package}.")
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UserError(f"{directory} exists already. Name a new or empty directory.")
    files, command = _render_files(template, kind, name)
    for relative_path, text in files.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    variants = get_registry().kinds[kind].scaffold_variants
    hint = f" (Other templates: --variant {', '.join(variants)}.)" if variants else ""
    return (
        f"Wrote {directory}.{hint if variant is None else ''}\n"
        f"The component is in src/laminae_{name}_{kind}/{kind}.py. Next:\n"
        f"  pip install -e {shlex.quote(str(directory.absolute()))}\n"
        f"  laminae check {kind}/{name}\n"
        f"  {command}"
    )
