"""The manual's Python runs, its commands are valid, its links resolve, and it is current."""

import functools
import importlib
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

import laminae

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = [page for page in PAGES if page.name.startswith("tutorial-")]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if find_code_blocks(p, "python")], ids=lambda p: p.name
)
def test_python_examples_run(page):
    Path("example.py").write_text("\n".join(find_code_blocks(page, "python")), "utf-8")
    process = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def write_example_files(page):
    for name, text in re.findall(
        r"<!-- file: (\S+) -->\n```\w+\n(.*?)```", page.read_text("utf-8"), re.DOTALL
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def list_commands(page):
    """Return the lines of the shell blocks, and the laminae commands in table cells."""
    cells = re.findall(r"\| `(laminae [^`]+)` \|", page.read_text("utf-8"))
    lines = "".join(find_code_blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True) for line in [*lines, *cells] if line]


def list_anchors(page):
    """Return the anchors that GitHub gives to the headings. It numbers repeated ones."""
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    counts = Counter(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings)
    return {*counts, *(f"{name}-{i}" for name, count in counts.items() for i in range(1, count))}


def expand_glob(pattern):
    return [str(path) for path in Path().glob(pattern)] if "*" in pattern else [pattern]


def read_prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_tutorial_runs_and_writes_the_files_that_it_names(page, cli):
    write_example_files(page)
    for program, *arguments in list_commands(page):
        if program == "python":
            runpy.run_path(*arguments, run_name="__main__")
        else:
            assert program == "laminae"
            process = cli("", *(item for pattern in arguments for item in expand_glob(pattern)))
            assert process.returncode == 0, process.stderr
    paths = re.findall(r"`([\w/]+\.(?:svg|html|csv))`", read_prose(page))
    assert any(path.endswith(".svg") for path in paths)
    assert [path for path in paths if not Path(path).is_file()] == []
    for directory in {Path(path).parent for path in paths if path.endswith("report.html")}:
        assert laminae.Results(directory).ok


@pytest.mark.parametrize("page", [p for p in PAGES if p not in TUTORIALS], ids=lambda p: p.name)
def test_commands_are_valid(page, cli):
    write_example_files(page)
    for name in ("patterns.csv", "a.csv", "b.csv", "c.csv"):
        Path(name).write_text("0,1,1\n" * 10)
    laminae.register("mine", type("Mine", (laminae.Selector,), {}))
    for program, *arguments in list_commands(page):
        if program == "laminae" and any(item.startswith("experiment=") for item in arguments):
            # Other launchers and sweepers are extras, and are run in test_launchers.py.
            overrides = [item for item in arguments if not re.match(r"hydra|.*interval\(", item)]
            process = cli("--cfg job", *(item.replace("range(100)", "0") for item in overrides))
            assert process.returncode == 0, f"{shlex.join(arguments)}: {process.stderr}"


@pages
def test_links_resolve(page):
    anchors = functools.cache(list_anchors)
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", read_prose(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in anchors(path), f"{target}#{anchor}"


def test_component_reference_is_current(shell):
    process = shell("plugins --markdown", env={"LAMINAE_DISABLE": "laminae-example"})
    assert process.stdout == (ROOT / "docs/components.md").read_text("utf-8")


@pytest.fixture(scope="module")
def api_generator():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "docs/generate_api.py")))


@pytest.fixture(scope="module")
def api_entries(api_generator):
    return api_generator.collect_entries()


def test_api_reference_is_current(api_generator, api_entries):
    is_current = api_generator.render_page(api_entries) == api_generator.PAGE_PATH.read_text(
        "utf-8"
    )
    assert is_current, "docs/api.md is out of date. Run: python docs/generate_api.py"


def test_api_reference_shows_the_values_of_private_constants_and_aliases(api_entries):
    declarations = {entry.name: entry.declaration for entry in api_entries[laminae]}
    assert "steps: int = 3, batch_size: int = 64" in " ".join(
        declarations["laminae.run_episodes"].split()
    )
    assert "Overrides" not in declarations["laminae.run"]
    assert "*overrides: str | " in declarations["laminae.run"]


def test_every_exported_name_and_public_method_has_a_docstring(api_generator, api_entries):
    assert api_generator.find_undocumented_names(api_entries) == []


def test_api_generator_reports_a_method_without_a_docstring(api_generator, tmp_path, monkeypatch):
    source = """
        from laminae import Task

        class Example(Task):
            def train(self): ...  # an override has the docstring of the interface
            def count_rows(self): ...
            def _count_columns(self): ...
        """
    Path("laminae_api_example.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    cls = importlib.import_module("laminae_api_example").Example
    members = api_generator.iter_members(cls, [laminae.Task])
    assert [(entry.name, entry.docstring) for entry in members] == [("Example.count_rows", "")]


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [p.name for p in (ROOT / "docs").glob("*.md") if f"(docs/{p.name})" not in readme] == []
