"""Writes report.html and figures/. The page embeds its figures, and needs no network."""

import base64
import functools
import importlib
import logging
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

import jinja2

from laminae._interfaces.result import Curves, Images, Table
from laminae._reporting.analysis import Analysis, analyze_task
from laminae._reporting.charts import Chart, create_charts
from laminae._reporting.drawing import create_caption, render_figure
from laminae._reporting.failures import create_failure_table
from laminae._reporting.files import PAGE_FILENAME, clear_report, register_figure_file
from laminae._reporting.labels import format_settings
from laminae._reporting.summary import Block, Statement, create_summary
from laminae._reporting.tables import wrap_table
from laminae._reporting.task_results import split_by_task
from laminae._storage.archive import open_atomic
from laminae._storage.results import Results
from laminae._storage.text import format_value

logger = logging.getLogger("laminae")

_MAX_TABLE_ROWS = 400
_MAX_ILLUSTRATED_JOBS = 4  # a larger sweep shows the tables of one job, and no job's figures


@dataclass(frozen=True)
class _EmbeddedFigure:
    """A figure on the page, and the stem of its files."""

    stem: str
    title: str
    svg_base64: str
    caption: str


@dataclass
class _Section:
    """A part of the page. Its attributes are in the order of display."""

    title: str
    conclusions: list[Statement | Table] = field(default_factory=list)
    figures: list[_EmbeddedFigure] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    tables: list[Statement | Table] = field(default_factory=list)


class _FigureWriter:
    """Writes the figures of one report under unique file names."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._stems: set[str] = set()

    def add_figure(
        self, section: _Section, content: Chart | Curves | Images, subtitle: str = ""
    ) -> None:
        """Write `content` to files, with `subtitle` below its title, and add it to `section`."""
        name = content.name if isinstance(content, Chart) else content.title.lower()
        stem = self._reserve_stem(re.sub(r"[^\w-]+", "_", name).strip("_")[:80] or "figure")
        if subtitle:
            content = replace(content, title=f"{content.title}\n{subtitle}")
        try:
            files = render_figure(content)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            # A plugin's malformed exhibit must not cost the user the rest of the report.
            section.notices.append(f"Figure {stem} could not be drawn: {error}")
            logger.warning("%s", section.notices[-1])
            return
        for suffix, data in files.items():
            with open_atomic(register_figure_file(self._directory, f"{stem}.{suffix}")) as file:
                file.write(data)
        caption = create_caption(content) if isinstance(content, Chart) else ""
        svg_base64 = base64.b64encode(files["svg"]).decode()
        section.figures.append(_EmbeddedFigure(stem, content.title or stem, svg_base64, caption))

    def _reserve_stem(self, name: str) -> str:
        """Return `name`, numbered if it is taken. Some file systems ignore case."""
        stem, number = name, 1
        while stem.lower() in self._stems:
            number += 1
            stem = f"{name}_{number}"
        self._stems.add(stem.lower())
        return stem


def write_report(results: Results, directory: Path | None = None) -> None:
    """Write the page and the figures of `results`, replacing any earlier report.

    Args:
        results: The run.
        directory: Where to write. By default the run's output directory.
    """
    directory = directory or results.output
    clear_report(directory)
    figure_writer = _FigureWriter(directory)
    sections = []
    for task_results in split_by_task(results):
        analysis = analyze_task(task_results)
        overview = _create_overview(analysis, figure_writer)
        sections += [overview, *_add_job_exhibits(overview, analysis, figure_writer)]
    failure_table = create_failure_table(results)
    page = _load_template().render(
        results=results,
        description=results.description,
        command=shlex.join(results.description.get("command", ())),
        failure_table=failure_table and _truncate_block(failure_table),
        sections=sections,
    )
    with open_atomic(directory / PAGE_FILENAME) as file:
        file.write(page.encode(errors="backslashreplace"))


def preload_report(*, has_intervals: bool) -> None:
    """Load what `write_report` needs, so that this can overlap with the jobs.

    Args:
        has_intervals: Whether the report may have confidence intervals.
    """
    _load_template()
    importlib.import_module("matplotlib.backends.backend_svg")
    if has_intervals:
        importlib.import_module("scipy.special")


@functools.cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("laminae._reporting"), autoescape=True, trim_blocks=True
    )
    environment.filters["format_value"] = format_value
    return environment.get_template("report.html.jinja")


def _truncate_block(block: Block, max_rows: int = _MAX_TABLE_ROWS) -> Statement | Table:
    if isinstance(block, Statement):
        return block
    return block.truncate(max_rows, "results.csv, which has every job")


def _create_overview(analysis: Analysis, figure_writer: _FigureWriter) -> _Section:
    """Create the section with the conclusions, figures and tables of one task."""
    task_results = analysis.task_results
    section = _Section(task_results.task if len(task_results.results.metrics) > 1 else "")
    summary = create_summary(analysis, all_metrics=True)
    # The task's own tables come first. No other file has their rows, so they are not truncated.
    max_rows = max([_MAX_TABLE_ROWS, *(len(table.rows) for table in analysis.task_tables)])
    section.conclusions += [_truncate_block(block, max_rows) for block in summary.conclusions]
    section.tables += map(_truncate_block, [*summary.supplements, *summary.appendix])
    chart_set = create_charts(analysis)
    section.notices += chart_set.notices
    for chart in chart_set.charts:
        figure_writer.add_figure(section, chart)
    return section


def _add_job_exhibits(
    overview: _Section, analysis: Analysis, figure_writer: _FigureWriter
) -> list[_Section]:
    """Return sections with the jobs' own exhibits. A single job's are added to `overview`."""
    task_results = analysis.task_results
    rows, heading = task_results.successful_rows, "One job"
    has_figures = len(rows) <= _MAX_ILLUSTRATED_JOBS
    if not has_figures:
        if analysis.tuning is not None:
            best_rows = analysis.tuning.rankings[0].ranked[0].rows
            rows, heading = [row for row in best_rows if row["status"] == "ok"], "Best config"
        rows = rows[:1]
    sections = []
    for row in rows:
        section, settings = overview, ""
        if len(task_results.rows) > 1:
            settings = format_settings(row, [*task_results.swept_keys, "seed"])
            sections.append(section := _Section(f"{heading}: {settings}"))
        for exhibit in task_results.read_exhibits(row):
            if isinstance(exhibit, Table):
                table = wrap_table(exhibit).truncate(_MAX_TABLE_ROWS, "Results.exhibits()")
                section.tables.append(table)
            elif has_figures:
                figure_writer.add_figure(section, exhibit, settings)
    return sections
