"""Rendering of charts, curves and images as PNG and SVG."""

import io
import itertools
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from laminae._reporting.matplotlib_setup import matplotlib, use_report_style

# isort: split
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from laminae._interfaces.result import Curves, Images
from laminae._reporting.charts import Chart, Series
from laminae._reporting.labels import format_count
from laminae._reporting.statistics import Estimate, is_finite_number
from laminae._storage.text import escape_control_characters, format_value

# Okabe and Ito's palette, which is distinguishable with color blindness.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_MARKERS = "osD^vP<>"
_DASH_PATTERNS = ("-", "--", ":", "-.")
_FIGURE_WIDTH = 6.4  # inches
_LEGEND_ROWS = 14
_MAX_MARKED_POINTS = 40
_MAX_ANNOTATED_POINTS = 12
_MAX_VECTOR_POINTS = 2000
_BAND_OPACITY, _OVERLAPPING_BAND_OPACITY = 0.2, 0.07
_PUBLISHED_STYLE: Any = {"linestyle": "", "marker": "o", "markersize": 8, "fillstyle": "none"}
_BEST_STYLE: Any = {"linestyle": "", "marker": "*", "markersize": 10, "color": "black"}
_INCOMPLETE_STYLE: Any = {"linestyle": "", "marker": "x", "markersize": 7}

type _LegendEntry = tuple[Any, str]


def render_figure(content: Chart | Curves | Images) -> dict[str, bytes]:
    """Render `content`, and return the bytes of its files by suffix: "png" and "svg"."""
    with use_report_style():
        match content:
            case Chart():
                figure = _draw_chart(content)
            case Curves():
                figure = _draw_curves(content)
            case Images():
                figure = _draw_images(content)
        png, svg = io.BytesIO(), io.BytesIO()
        canvas: Any = FigureCanvasAgg(figure)
        canvas.print_png(png, pil_kwargs={"compress_level": 2})
        figure.set_layout_engine(None)  # reuse the layout that was computed for the PNG
        figure.savefig(svg, format="svg", backend="svg", metadata={"Date": None})
    return {"png": png.getvalue(), "svg": svg.getvalue()}


def _get_line_style(index: int, line_count: int, point_count: int = 0) -> dict[str, Any]:
    """Return the color and marker of line `index`. A line with many points has no marker."""
    marker = _MARKERS[index % len(_MARKERS)] if point_count <= _MAX_MARKED_POINTS else ""
    if line_count > len(_COLORS):
        color = matplotlib.colormaps["viridis"](0.9 * index / (line_count - 1))
        return {"color": color, "marker": marker}
    return {"color": _COLORS[index], "marker": marker}


def _truncate_label(label: str, max_length: int = 48) -> str:
    """Escape `label`, and replace its middle with an ellipsis if it exceeds `max_length`."""
    label = escape_control_characters(label)
    if len(label) <= max_length:
        return label
    head_length = max_length // 3
    return f"{label[:head_length]}\N{HORIZONTAL ELLIPSIS}{label[head_length + 1 - max_length :]}"


def _add_legend(
    axes: Axes, entries: Sequence[_LegendEntry], symbols: Sequence[_LegendEntry], chart: Chart
) -> None:
    """Add a legend of the lines in `entries`, and of the other markers in `symbols`.

    Many lines with numeric labels form a color scale, of which only some are listed.
    """
    entries = [(handle, label) for handle, label in entries if label]
    if all(re.fullmatch(r"[-+.e\d]+", label) for _, label in entries):
        entries = entries[:: math.ceil(len(entries) / _LEGEND_ROWS) or 1]
    elif (omitted_count := len(entries) - 3 * _LEGEND_ROWS) > 0:
        entries = entries[:-omitted_count]
        symbols = [(Line2D([], [], linestyle=""), f"{omitted_count} more"), *symbols]
    if not entries and not symbols:
        return
    column_count = math.ceil(len(entries) / _LEGEND_ROWS) or 1
    handles, labels = zip(*entries, *symbols, strict=True)
    if chart.is_learning_curve:
        texts = [textwrap.fill(_truncate_label(label, 64), 32) for label in labels]
    else:
        texts = [_truncate_label(label, 48 // column_count) for label in labels]
    axes.legend(
        handles,
        texts,
        title=escape_control_characters(chart.legend_title),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
        ncols=column_count,
        fontsize=8,
    )


def _set_x_scale(axes: Axes, x_values: Sequence[Any]) -> None:
    """Use a log scale for values that are spaced by ratio, and integer ticks for counts."""
    if not all(map(is_finite_number, x_values)):
        return
    values = np.unique(np.asarray(x_values, float))
    if len(values) > 2 and 0 < 10 * values[0] <= values[-1]:
        # Choose the scale on which the median is nearer to the middle of the axis.
        offsets = [abs((np.median(v) - v[0]) / np.ptp(v) - 0.5) for v in (values, np.log(values))]
        if offsets[1] < offsets[0]:
            axes.set_xscale("log")
            if np.diff(np.log(values)).min() > 0.12 * np.ptp(np.log(values)):  # labels fit
                axes.set_xticks(values)
            elif values[-1] < 300 * values[0]:
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:.4g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
            return
    if all(x.is_integer() for x in x_values):  # counts from a float array are floats
        locator = MaxNLocator(nbins=7, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        axes.xaxis.set_major_locator(locator)


def _fit_y_range_to_means(axes: Axes, estimates: Sequence[Estimate]) -> None:
    """Narrow the y range to the means and a margin, so that wide intervals do not flatten them."""
    means = [estimate.mean for estimate in estimates if estimate.used_count]
    if means and (margin := 0.15 * (max(means) - min(means))) > 0:
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, min(means) - margin), min(top, max(means) + margin))


def _set_y_scale(axes: Axes, estimates: Sequence[Estimate]) -> None:
    """Use a log scale if a few huge means, as from diverged jobs, would flatten the others."""
    means = np.sort([estimate.mean for estimate in estimates if estimate.used_count])
    if len(means) and means[0] > 0 and means[-1] > 100 * means[(len(means) - 1) // 2]:
        axes.set_yscale("log")
        axes.set_ylim(bottom=means[0] / 2)
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())


def _draw_series(
    axes: Axes, series: Series, positions: Sequence[float], style: dict[str, Any], connected: bool
) -> tuple[Any, list[tuple[float, float, int]]]:
    """Draw `series` with its points at `positions` on the x axis.

    Returns:
        The legend handle, and the x, y and seed count of each point that is marked as incomplete.
    """
    color, handle = style["color"], Line2D([], [], **style)
    if series.level is not None and series.level.used_count:
        handle = axes.axhline(series.level.mean, color=color, linestyle="--")
        if series.level.used_count > 1:
            axes.axhspan(
                series.level.low, series.level.high, color=color, alpha=_BAND_OPACITY, linewidth=0
            )
    if not series.points:
        return handle, []
    order = np.argsort(positions, kind="stable")
    x = np.asarray(positions, float)[order]
    mean, low, high, used_count, total_count = np.array([e for _, e in series.points]).T[:, order]
    rasterized = len(x) > _MAX_VECTOR_POINTS
    has_interval = np.isfinite(low).any()
    # A point without a value is NaN, which leaves a gap in the line.
    if connected and len(x) > 1:
        [handle] = axes.plot(x, mean, **style)
        if has_interval:
            alpha = _BAND_OPACITY if series.style is None else _OVERLAPPING_BAND_OPACITY
            axes.fill_between(x, low, high, color=color, alpha=alpha, linewidth=0)
    else:
        marker = style["marker"] or "o"
        [handle] = axes.plot(x, mean, marker, color=color, rasterized=rasterized)
        if has_interval:
            axes.vlines(x, low, high, color=color, linewidth=1, rasterized=rasterized)
    incomplete = np.flatnonzero((used_count > 0) & (used_count < total_count))
    if connected and len(x) > _MAX_MARKED_POINTS:  # mark only where the count changes
        incomplete = np.intersect1d(incomplete, np.flatnonzero(np.diff(used_count, prepend=0)))
    if len(incomplete):
        axes.plot(x[incomplete], mean[incomplete], color=color, **_INCOMPLETE_STYLE)
    return handle, [(x[i], mean[i], int(used_count[i])) for i in incomplete]


def _describe_exclusions(estimates: Sequence[Estimate]) -> str:
    """Return the footnote that counts the excluded seeds, or "" if there are none."""
    partial = [e for e in estimates if e.used_count and not e.is_complete]
    sentences = []
    if partial:
        used = _format_range([estimate.used_count for estimate in partial])
        total = _format_range([estimate.total_count for estimate in partial])
        sentences.append(f"\N{MULTIPLICATION SIGN} Mean over only {used} of {total} seeds.")
    if missing_count := sum(estimate.used_count == 0 for estimate in estimates):
        sentences.append(f"Not drawn: {format_count(missing_count, 'point')} without a value.")
    return " ".join(sentences)


def _format_range(counts: Sequence[int]) -> str:
    return str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


def create_caption(chart: Chart) -> str:
    """Return the caption of `chart`, which states the number of seeds in its means."""
    counts = [estimate.used_count for estimate in chart.estimates if estimate.used_count]
    if max(counts, default=0) <= 1:
        return "Each point is one seed."
    return f"Means over {_format_range(counts)} seeds, with 95% confidence intervals."


def _draw_chart(chart: Chart) -> Figure:
    figure = Figure((_FIGURE_WIDTH, 3.7), layout="constrained")
    axes = figure.add_subplot()
    x_values = list(dict.fromkeys(x for series in chart.series for x, _ in series.points))
    is_numeric = all(map(is_finite_number, x_values))
    category_positions = {} if is_numeric else {x: index for index, x in enumerate(x_values)}
    entries, symbols, colors, annotations = [], [], {}, []
    best_position = None
    for index, series in enumerate(chart.series):
        point_count = len(series.points) if chart.connected else 0
        if series.style is None:
            style = _get_line_style(index, len(chart.series), point_count)
        else:
            color_index, dash_index = series.style
            dash_pattern = _DASH_PATTERNS[dash_index % len(_DASH_PATTERNS)]
            style = {"color": _COLORS[color_index], "marker": "", "linestyle": dash_pattern}
        offset = 0.4 * ((index + 0.5) / len(chart.series) - 0.5)
        positions = [x if is_numeric else category_positions[x] + offset for x, _ in series.points]
        handle, incomplete_points = _draw_series(
            axes, series, positions, style, connected=is_numeric and chart.connected
        )
        label = series.label
        if label and not any(estimate.used_count for estimate in series.estimates):
            label += " (no value)"
        elif series.level is not None and not series.level.is_complete:
            label += f" (n={series.level.format_count()})"
        entries.append((handle, label))
        annotations += [(*point, style["color"]) for point in incomplete_points]
        colors[series.label] = style["color"]
        for position, (x, estimate) in zip(positions, series.points, strict=True):
            if best_position is None and (x, estimate.mean) == chart.best_point:
                best_position = position, estimate.mean

    if len(annotations) <= _MAX_ANNOTATED_POINTS:
        for x, y, count, color in annotations:
            axes.annotate(
                f"n={count}", (x, y), (4, 5), textcoords="offset points", color=color, size=7
            )
    if published := [values for values in chart.published if values.label in colors]:
        for values in published:
            axes.plot(values.x, values.y, color=colors[values.label], **_PUBLISHED_STYLE)
        symbols.append((Line2D([], [], color="black", **_PUBLISHED_STYLE), "published"))
    estimates = chart.estimates
    if best_position is not None:
        symbols.append((axes.plot(*best_position, **_BEST_STYLE)[0], "best config"))
        _set_y_scale(axes, estimates)
    if chart.is_learning_curve:
        _fit_y_range_to_means(axes, estimates)
    if is_numeric:
        _set_x_scale(axes, [x for s in chart.series for x, e in s.points if e.used_count])
    else:
        labels = [_truncate_label(format_value(x), 24) for x in x_values]
        is_crowded = len(labels) * max(map(len, labels)) > 64
        rotation: Any = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(labels)), labels, **(rotation if is_crowded else {}))
        axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.set(
        title=escape_control_characters(chart.title),
        xlabel=escape_control_characters(chart.x_label),
        ylabel=escape_control_characters(chart.y_label),
        axisbelow=True,
    )
    axes.grid(axis="y", color="0.92")
    _add_legend(axes, entries, symbols, chart)
    if footnote := _describe_exclusions(estimates):  # in the figure, so that a copy keeps it
        figure.supxlabel(footnote, size=7, color="0.3")
    return figure


def _draw_curves(curves: Curves) -> Figure:
    panels = list(dict.fromkeys(line.panel for line in curves.lines)) or [""]
    labels = list(dict.fromkeys(line.label for line in curves.lines))
    figure = Figure((_FIGURE_WIDTH, max(3.5, 0.9 + 1.2 * len(panels))), layout="constrained")
    panel_axes = figure.subplots(len(panels), sharex=True, sharey=True, squeeze=False)[:, 0]
    handles = {}
    for line in curves.lines:
        index = labels.index(line.label)
        style = _get_line_style(index, len(labels), np.size(line.x))
        axes = panel_axes[panels.index(line.panel)]
        [handles[line.label]] = axes.plot(line.x, line.y, zorder=3 - index / len(labels), **style)
        axes.set_title(escape_control_characters(line.panel), loc="left", fontsize=9)
    _set_x_scale(panel_axes[-1], [x for line in curves.lines for x in np.ravel(line.x).tolist()])
    figure.suptitle(escape_control_characters(curves.title), fontsize=10)
    figure.supylabel(escape_control_characters(curves.y_label), fontsize=9)
    panel_axes[-1].set_xlabel(escape_control_characters(curves.x_label))
    handles.pop("", None)
    if handles:
        figure.legend(handles.values(), map(_truncate_label, handles), loc="outside right center")
    return figure


def _draw_images(images: Images) -> Figure:
    """Draw each strip as one mosaic, since an Axes for each small image would be slow."""
    margin, label_height, title_height = 0.1, 0.3, 0.4  # inches
    width = _FIGURE_WIDTH - 2 * margin
    mosaics = {label: _tile_images(np.asarray(s, float)) for label, s in images.strips.items()}
    heights = [width * mosaic.shape[0] / mosaic.shape[1] for mosaic in mosaics.values()]
    figure_height = title_height + sum(height + label_height for height in heights)
    figure = Figure((_FIGURE_WIDTH, figure_height))
    title = escape_control_characters(images.title)
    figure.text(0.5, 1 - title_height / 2 / figure_height, title, ha="center", va="center", size=10)
    tops = itertools.accumulate((height + label_height for height in heights), initial=0.6)
    left = margin / _FIGURE_WIDTH
    for (label, mosaic), height, top in zip(mosaics.items(), heights, tops, strict=False):
        if images.signed:
            high = np.abs(np.nan_to_num(mosaic)).max() or 1
            low, color_map = -high, matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.25")
        else:
            low, high, color_map = 0, 1, matplotlib.colormaps["Greys"].with_extremes(bad="#c9d7e4")
        bottom = 1 - (top + height) / figure_height
        axes = figure.add_axes((left, bottom, 1 - 2 * left, height / figure_height))
        # Matplotlib would enlarge the mosaic first, and then look up the color of every pixel.
        axes.imshow(color_map(Normalize(low, high)(mosaic), bytes=True), interpolation="none")
        axes.set_axis_off()
        figure.text(left, 1 - (top - 0.05) / figure_height, escape_control_characters(label))
    return figure


def _tile_images(strip: Any) -> Any:
    """Arrange images of shape (count, height, width) in a 2-D mosaic, with NaN between them."""
    if strip.shape[1] == 1 and strip.shape[2] > 50:  # one row would be as thin as the borders
        strip = strip.repeat(3, axis=1)
    count, height, width = strip.shape
    column_count = 12 if width < 3 * height else max(1, min(12, 100 // width))
    row_count = max(1, math.ceil(count / column_count))
    tiles = np.full((row_count * column_count, height + 1, width + 1), np.nan)
    tiles[:count, 1:, 1:] = strip
    grid = tiles.reshape(row_count, column_count, height + 1, width + 1).swapaxes(1, 2)
    return np.pad(grid.reshape(row_count * (height + 1), -1), (0, 1), constant_values=np.nan)
