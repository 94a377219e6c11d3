"""Reports as files: the page in a browser, and the figures in any environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import laminae
from laminae import Curves, Line, Metric, Result, Table

MARKUP_TEXT = "=1+1<script>document.title='x'</script>[bold]$\\frac$\x1b[2J"
MARKUP_OVERRIDE = f'task.note="{MARKUP_TEXT}"'


class EchoConfig(laminae.Config):
    x: float = 0
    z: int = 0
    note: str = ""


class Echo(laminae.Task[EchoConfig]):
    metrics = (Metric("y", "Y", better="higher", headline=True),)

    def train(self):
        pass

    def evaluate(self):
        note = self.config.note
        exhibits = [
            Table(note, [note], [[note]], note),
            Curves(note, note, note, [Line(note, [1, 2], [1, 2])]),
        ]
        return Result({"y": self.config.x + self.config.z * self.context.seed**2}, exhibits)


@pytest.fixture(autouse=True)
def _register_echo():
    laminae.register("echo", Echo)


def read_labels(path):
    return {text.text for text in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")}


def test_new_run_replaces_the_report_but_not_the_users_files(run):
    run("task=echo task.x=0,1,2 seed=1,3 task.z=1 report=true output=out")
    assert {"Task x", "Y"} <= read_labels("out/figures/y.svg")
    assert Path("out/figures/y.png").read_bytes().startswith(b"\x89PNG")
    Path("out/figures/mine.png").touch()
    run("task=echo output=out")
    assert [path.name for path in Path("out/figures").iterdir()] == ["mine.png"]
    assert not Path("out/report.html").exists()


def test_markup_in_users_text_is_not_interpreted(cli, read_csv):
    process = cli("task=echo workers=0 output=out", MARKUP_OVERRIDE)
    escaped_text = MARKUP_TEXT.replace("\x1b", "\\x1b")
    assert escaped_text in process.stdout
    assert "\x1b" not in process.stdout
    [svg_path] = Path("out/figures").glob("*.svg")
    assert escaped_text in read_labels(svg_path)
    assert read_csv("out")[0]["task.note"] == f"'{MARKUP_TEXT}"
    assert laminae.Results("out")[0]["task.note"] == MARKUP_TEXT
    assert "<script" not in Path("out/report.html").read_text()


def test_page_opens_with_the_conclusion_in_a_browser_without_a_network(run):
    browser_path = shutil.which("chromium")
    if browser_path is None:
        assert "LAMINAE_REQUIRE_BROWSER" not in os.environ
        pytest.skip("chromium is not on the PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    results = run("task=echo task.x=0,1 seed=0,1 report=true", MARKUP_OVERRIDE)
    page_uri = (results.output / "report.html").absolute().as_uri()
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=browser_path, args=["--disable-quic"])
        page, requests = browser.new_page(viewport={"width": 400, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(page_uri)
        assert [url for url in requests if not url.startswith("data:")] == [page_uri]
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 6  # the objective, the learning curves, and each job's curves
        assert min(widths) > 300
        assert page.title() == "laminae"
        text = page.inner_text("body")
        assert " ".join(text.split()).startswith("laminae Best of 2 configs, by y: task.x=1.0")
        assert MARKUP_TEXT[:40] in text
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        browser.close()


def test_main_command_draws_four_figures_and_starts_with_the_tolerated_levels(cli):
    process = cli(
        "-m experiment=fault_tolerance_figures fault.probability=0,0.5 workers=0 output=o"
    )
    assert process.stdout.lstrip().startswith("Tolerated")
    assert process.stdout.count("\n") <= 30
    paths = sorted(Path("o/figures").glob("*.svg"))
    assert len(paths) == 4
    assert {"13", "20", "30", "40", "Success rate", "Fault probability"} <= read_labels(paths[1])


@pytest.mark.parametrize(
    ("backend", "expected_backend"),
    [("module://matplotlib_inline.backend_inline", None), ("pdf", "pdf")],
)
def test_figures_ignore_and_preserve_the_matplotlib_environment(run, backend, expected_backend):
    run("task=echo task.x=0,1,2 seed=0,1 report=true output=out")
    expected = {path.name: path.read_bytes() for path in Path("out/figures").iterdir()}
    Path("matplotlibrc").write_text("axes.formatter.use_mathtext: True\nfont.size: 30\n")
    program = f"""
import os
from laminae._cli.main import execute
assert execute(["report", "out"]) == 0
import matplotlib
assert os.environ["MPLBACKEND"] == {backend!r}
assert matplotlib.rcParams["font.size"] == 30
assert {expected_backend!r} in (None, matplotlib.get_backend(auto_select=False))
"""
    process = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"MPLBACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert {path.name: path.read_bytes() for path in Path("out/figures").iterdir()} == expected
