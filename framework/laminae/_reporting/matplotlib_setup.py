"""Matplotlib, isolated from the user's environment variables, matplotlibrc and rcParams.

Import this module before any part of Matplotlib.
"""

import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

_STYLE = {
    "figure.dpi": 200,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.markersize": 3.5,
    "lines.linewidth": 1.4,
    "svg.fonttype": "none",  # text stays editable
    "svg.hashsalt": "laminae",  # element identifiers are reproducible
    "text.hinting": "no_hinting",  # needless at this resolution, and slow
    "text.parse_math": False,  # a $ in a label is a literal character
}


def _import_matplotlib() -> Any:
    """Import Matplotlib, which fails by itself if MPLBACKEND names a missing backend.

    Figures are drawn without a backend. A valid MPLBACKEND still applies to the user's own.
    """
    if "matplotlib" in sys.modules or not (backend := os.environ.get("MPLBACKEND")):
        return importlib.import_module("matplotlib")
    del os.environ["MPLBACKEND"]
    try:
        module = importlib.import_module("matplotlib")
    finally:
        os.environ["MPLBACKEND"] = backend
    with contextlib.suppress(ValueError):
        module.rcParams["backend"] = backend
    return module


matplotlib = _import_matplotlib()


@contextlib.contextmanager
def use_report_style() -> Iterator[None]:
    """Replace every rcParam with Matplotlib's default or the report's value, temporarily."""
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG still has the character
        yield
