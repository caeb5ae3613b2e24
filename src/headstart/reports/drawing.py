"""Styling a figure and saving it. It avoids pyplot, so that a caller's backend and style stay as they are."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from headstart.reports.output import FIGURE_FORMATS, figure_signature
from headstart.statistics.intervals import median_band

BASELINE_COLOUR = "#55606e"
GUIDE_COLOUR = "#8a93a0"
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MORE_COLOURS = ("#7a4fb5", "#8c6d31", "#b2182b", "#9acd32", "#001f5b", "#ff6ec7")
MARKERS, DASHES = "os^Dv<PX>*hd", ("-", "--", "-.", ":")
WIDTH, PLOT_HEIGHT, LEGEND_ROW_HEIGHT = 5.4, 3.3, 0.23  # inches
LEGEND_CHARACTERS = 66
BAND_POINTS = 200
STYLE = {
    "text.parse_math": False,  # a user's name may hold dollar signs
    "font.size": 10.5,
    "svg.hashsalt": "headstart",  # the same report gives the same file
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GUIDE_COLOUR,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.01,
    "grid.color": "#eceef1",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Picture:
    name: str  # of its files, without the suffix
    title: str
    caption: str
    files: dict[str, bytes]  # by format

    @property
    def png(self) -> bytes:
        return self.files["png"]


def picture(name: str, title: str, caption: str, draw: Callable[[Axes], object], legend: dict[str, str]) -> Picture:
    """`legend` gives each label's colour."""
    labels = [textwrap.fill(label, LEGEND_CHARACTERS - 8) for label in legend]
    columns = max(1, min(4, LEGEND_CHARACTERS // (max(map(len, labels), default=0) + 8)))
    legend_height = LEGEND_ROW_HEIGHT * -(-sum(label.count("\n") + 1 for label in labels) // columns)
    height = PLOT_HEIGHT + legend_height
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(WIDTH, height))
        # Fixed margins, since a layout engine would draw every figure twice more.
        axes = figure.add_axes((0.125, 0.5 / height, 0.845, (PLOT_HEIGHT - 0.65) / height))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(FuncFormatter(_short_number))
        draw(axes)
        handles = [axes.plot([], [], **pen(colour))[0] for colour in legend.values()]
        figure.legend(
            handles, labels, loc="upper center", ncols=columns, borderaxespad=0.1, handlelength=2.6, columnspacing=1.2
        )
        signature, files = figure_signature(name), {}
        metadata: dict[str, dict[str, str | None]] = {
            "png": {"Software": signature},
            "pdf": {"Creator": signature, "CreationDate": None},
            "svg": {"Creator": signature, "Date": None},
        }
        for kind in FIGURE_FORMATS:
            figure.savefig(content := io.BytesIO(), format=kind, dpi=170, metadata=metadata[kind])
            files[kind] = content.getvalue()
    return Picture(name, title, caption, files)


def pen(colour: str) -> dict[str, Any]:
    """Each colour has a dash and a marker of its own, so that lines can be told apart in grey."""
    if colour == BASELINE_COLOUR:
        return {"color": colour, "linewidth": 2.6, "zorder": 3}
    place = (COLOURS + MORE_COLOURS).index(colour)
    marks = {"marker": MARKERS[place], "markersize": 5, "markevery": (place % 6 / 30, 0.2)}  # staggered along the lines
    return {"color": colour, "linewidth": 1.5, "linestyle": DASHES[place % len(DASHES)], **marks}


def band(axes: Axes, lines: Sequence[tuple[np.ndarray, np.ndarray]], colour: str, shaded: bool = True) -> float:
    """Draw the seeds' median and its interval, and return its last value. A shorter line keeps its last value."""
    at = np.unique(np.concatenate([x for x, _ in lines]))
    if len(at) > BAND_POINTS:
        at = np.linspace(at[0], at[-1], BAND_POINTS)
    middle, low, high, _ = median_band([np.interp(at, x, y) for x, y in lines])
    if shaded:
        axes.fill_between(at, low, high, color=colour, alpha=0.14, linewidth=0)
    axes.plot(at, middle, **pen(colour))
    return float(middle[-1])


def guide(axes: Axes, height: float, text: str) -> None:
    axes.axhline(height, color=GUIDE_COLOUR, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)
    where = axes.get_yaxis_transform()
    axes.annotate(text, (1, height), (0, -2), where, "offset points", ha="right", va="top", size=8, color="#667080")


def _short_number(value: float, _position: int) -> str:
    scale, suffix = (1e6, "M") if abs(value) >= 1e6 else (1e3, "k") if abs(value) >= 1e3 else (1, "")
    return f"{value / scale + 0:.5g}{suffix}"
