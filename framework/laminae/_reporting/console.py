"""The summary on the terminal: one screen that starts with the conclusion."""

import itertools
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from laminae._interfaces.result import Table
from laminae._reporting.analysis import analyze_task
from laminae._reporting.failures import FAILURES_FILENAME, create_failure_table
from laminae._reporting.files import PAGE_FILENAME
from laminae._reporting.labels import format_count
from laminae._reporting.summary import Block, Statement, create_summary
from laminae._reporting.tables import LazyTable, wrap_table
from laminae._reporting.task_results import split_by_task
from laminae._storage.results import Results
from laminae._storage.text import escape_control_characters, format_value

_DEFAULT_SCREEN_HEIGHT = 30  # lines, if the output is not a terminal
_MIN_SCREEN_HEIGHT, _MAX_SCREEN_HEIGHT = 24, 50
_REDIRECTED_WIDTH = 400  # columns: a file or a pipe gets unwrapped rows
_MAX_FAILURE_CAUSES = 4
_MIN_OPTIONAL_ROWS = 5

type _Lines = list[Text | rich.table.Table]


def _create_console(stream: TextIO) -> Console:
    return Console(file=stream, width=None if stream.isatty() else _REDIRECTED_WIDTH)


def _create_text(text: object, style: str = "") -> Text:
    """Return `text` as plain text, in which neither Rich nor the terminal interprets anything."""
    return Text(escape_control_characters(text), style)


def _format_table(table: Table) -> _Lines:
    """Return a blank line, the title, the rows and the note of `table`."""
    lines: _Lines = [Text(), _create_text(table.title, "bold")]
    if table.rows:
        grid = rich.table.Table(
            box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for column in table.columns:
            grid.add_column(_create_text(column), overflow="fold")
        for row in table.rows:
            grid.add_row(*(Text(format_value(cell)) for cell in row))
        lines.append(grid)
    if table.note:
        lines.append(_create_text(table.note, "dim"))
    return lines


def _format_block(block: Block, max_rows: int, location: str) -> _Lines:
    """Format a statement, or a table truncated to `max_rows` that refers to `location`."""
    if isinstance(block, Statement):
        overrides = [_create_text(f"  {block.overrides}", "bold cyan")] if block.overrides else []
        details = (_create_text(f"  {detail}") for detail in block.details)
        return [Text(), _create_text(block.text, "bold"), *overrides, *details]
    return _format_table(block.truncate(max_rows, location))


def _count_rendered_lines(console: Console, lines: _Lines) -> int:
    return sum(len(console.render_lines(line, pad=False)) for line in lines)


def _print_lines(console: Console, lines: _Lines) -> None:
    for line in lines:
        # The terminal wraps text itself, so that overrides can be copied as one line.
        console.print(line, soft_wrap=isinstance(line, Text))


def print_table(table: Table) -> None:
    """Print all of `table` to standard output."""
    _print_lines(_create_console(sys.stdout), _format_table(table))


def _fit_blocks(console: Console, blocks: Sequence[Block], max_height: int) -> dict[int, _Lines]:
    """Format `blocks` with the largest common row limit that fits in `max_height` lines.

    Returns:
        The lines of each block, by its `id`.
    """
    longest = max((len(b.items) for b in blocks if isinstance(b, LazyTable)), default=1)
    max_rows = max(1, min(longest, max_height))
    while True:
        lines = {id(block): _format_block(block, max_rows, PAGE_FILENAME) for block in blocks}
        excess = _count_rendered_lines(console, [*itertools.chain(*lines.values())]) - max_height
        if excess <= 0 or max_rows == 1:
            return lines
        max_rows = max(1, max_rows - max(1, excess // (2 * len(blocks))))


def _fit_optional_table(
    console: Console, table: LazyTable[Any], min_rows: int, max_height: int
) -> _Lines:
    """Format `table` in `max_height` lines, or return [] if `min_rows` rows do not fit."""
    min_rows = min(min_rows, len(table.items))
    if min_rows > max_height or (
        _count_rendered_lines(console, _format_block(table, min_rows, PAGE_FILENAME)) > max_height
    ):
        return []
    return _fit_blocks(console, [table], max_height)[id(table)]


@dataclass
class _Layout:
    """The blocks of all tasks, by priority.

    Attributes:
        blocks: Every block that the terminal may show, in display order.
        required_blocks: The statements, and the first table of each task.
        optional_tables: The other tables of `blocks`, in the order in which they get space, each
            with the fewest rows that are worth showing.
        appendix: The tables that only the page shows.
    """

    blocks: list[Block] = field(default_factory=list)
    required_blocks: list[Block] = field(default_factory=list)
    optional_tables: list[tuple[LazyTable[Any], int]] = field(default_factory=list)
    appendix: list[LazyTable[Any]] = field(default_factory=list)


def _create_layout(results: Results) -> _Layout:
    """Summarize each task of `results`, and prioritize the blocks."""
    layout, supplements = _Layout(), []
    tasks = split_by_task(results)
    for task_results in tasks:
        summary = create_summary(analyze_task(task_results), all_metrics=False)
        heading = [Statement(f"task={task_results.task}")] if len(tasks) > 1 else []
        blocks = [*heading, *summary.conclusions]
        tables = [block for block in blocks if isinstance(block, LazyTable)]
        layout.blocks += blocks
        layout.required_blocks += [b for b in blocks if isinstance(b, Statement)] + tables[:1]
        for table in tables[1:]:
            if table is summary.exclusion_table:
                layout.optional_tables.insert(0, (table, 1))
            else:
                layout.optional_tables.append((table, _MIN_OPTIONAL_ROWS))
        layout.appendix += summary.appendix
        supplements += summary.supplements
        if len(task_results.rows) == 1:
            exhibits = task_results.read_exhibits(task_results.rows[0])
            supplements += [wrap_table(table) for table in exhibits if isinstance(table, Table)]
    layout.blocks += supplements
    # Part of a job's own table is informative. An arbitrary part of a sweep is not.
    layout.optional_tables += [
        (table, _MIN_OPTIONAL_ROWS if len(results) == 1 else len(table.items))
        for table in supplements
    ]
    return layout


def _format_failure_line(console: Console, table: LazyTable[Any]) -> Text:
    """Return the failure count and the most frequent cause in `table`, truncated to one line."""
    cause = format_value(table.format_row(table.items[0])[table.columns.index("cause")])
    line = _create_text(f"{table.title} (see {FAILURES_FILENAME}): {cause}", "bold")
    line.truncate(console.width, overflow="ellipsis")
    return line


def _format_footer(
    results: Results, directory: Path, omitted_tables: Sequence[LazyTable[Any]]
) -> Iterator[Text]:
    """Yield the lines that count what is omitted, and say where the output is."""
    yield Text()
    if len(results) < results.expected:
        yield Text(f"Only {len(results)} of {results.expected} jobs have finished.", "bold")
    if omitted_tables:
        tables = format_count(len(omitted_tables), "more table")
        rows = format_count(sum(len(table.items) for table in omitted_tables), "row")
        yield Text(f"{tables} ({rows}): see {PAGE_FILENAME}.", "dim")
    if not (directory / PAGE_FILENAME).is_file():
        command = shlex.join(["laminae", "report", str(results.output)])
        yield _create_text(f"To write {PAGE_FILENAME}: {command}", "dim")
    yield _create_text(f"Written to {directory}")


def print_summary(results: Results, directory: Path | None = None) -> None:
    """Print the summary of `results` to standard output, and its failures to standard error.

    The statements and the first table of each task get the space of one screen first. That table is
    truncated only if it does not fit alone, and never so that it omits an option.

    Args:
        results: The run.
        directory: The directory of its report. By default the run's output directory.
    """
    directory = directory or results.output
    console, error_console = _create_console(sys.stdout), _create_console(sys.stderr)
    height = _DEFAULT_SCREEN_HEIGHT
    if sys.stdout.isatty():
        terminal_height = shutil.get_terminal_size().lines
        # The prompt takes one line, and the blank first line may scroll off the screen.
        height = min(max(terminal_height, _MIN_SCREEN_HEIGHT), _MAX_SCREEN_HEIGHT)

    layout, failure_table = _create_layout(results), create_failure_table(results)
    failure_lines: _Lines = []
    if failure_table is not None:
        failure_lines = [_format_failure_line(error_console, failure_table)]
    optional_tables = [table for table, _ in layout.optional_tables]
    height -= len(failure_lines) + _count_rendered_lines(
        console, [*_format_footer(results, directory, optional_tables + layout.appendix)]
    )
    lines_by_block = _fit_blocks(console, layout.required_blocks, height)
    height -= _count_rendered_lines(console, [*itertools.chain(*lines_by_block.values())])

    if failure_table is not None:
        table_lines = _format_block(failure_table, _MAX_FAILURE_CAUSES, PAGE_FILENAME)
        extra_height = _count_rendered_lines(error_console, table_lines) - len(failure_lines)
        if extra_height <= height or not layout.blocks:
            failure_lines, height = table_lines, height - extra_height
    for table, min_rows in layout.optional_tables:
        lines_by_block[id(table)] = _fit_optional_table(console, table, min_rows, height)
        height -= _count_rendered_lines(console, lines_by_block[id(table)])

    for block in layout.blocks:
        _print_lines(console, lines_by_block[id(block)])
    _print_lines(error_console, failure_lines)
    omitted_tables = [table for table in optional_tables if not lines_by_block[id(table)]]
    _print_lines(console, [*_format_footer(results, directory, omitted_tables + layout.appendix)])
