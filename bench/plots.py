"""Draws a table as bars."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from .case import Table
from .display import number

# Text stays text, and ids are fixed, so that files are small and differ only where the figures do.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "bench", "font.size": 8}


def draw(table: Table, path: Path) -> None:
    with rc_context(_STYLE):
        thickness = 0.8 / len(table.plot)
        figure = Figure((7, 0.9 + len(table.rows) * (0.1 + 0.12 * len(table.plot))), layout="constrained")
        axes = figure.subplots()
        for offset, column in enumerate(table.plot):
            bars = {at: cells[column] for at, cells in enumerate(table.rows.values()) if column in cells}
            positions = [at - 0.4 + (offset + 0.5) * thickness for at in bars]
            container = axes.barh(positions, list(bars.values()), thickness, label=column)
            axes.bar_label(container, list(map(number, bars.values())), padding=2, fontsize=7)
        if table.log_scale:
            axes.set_xscale("log")
        axes.set_yticks(range(len(table.rows)), list(table.rows))
        axes.margins(x=0.1, y=0.02)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(table.title)
        figure.legend(loc="outside lower center", ncols=len(table.plot), frameon=False)
        figure.savefig(path, metadata={"Date": None})
