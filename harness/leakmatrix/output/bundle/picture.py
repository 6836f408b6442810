"""`curves.png`, since GitHub shows a picture inline but not a page."""

import io
import warnings
from collections.abc import Sequence

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leakmatrix.output.bundle.topic import Topic
from leakmatrix.output.html.charts import draw_case
from leakmatrix.output.html.page import drawn_grid
from leakmatrix.output.html.plot import Chart, Line, printable
from leakmatrix.output.html.timelines import draw_timeline

MOST_COLUMNS, MOST_ROWS = 3, 3
MOST_IN_A_LEGEND = 30
PANEL_INCHES = (5, 3.6)
# A name with dollar signs is no formula.
STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def _rows(topic: Topic) -> list[list[Chart]]:
    record, drawn = topic.suspect.record, drawn_grid(topic.run)
    variants = sorted(drawn.cases.get(record.case, {}).items(), key=lambda row: row[0] != record.variant)
    rows = draw_case(dict(variants[:MOST_COLUMNS]), drawn)
    # A forecast comes last, and matters most.
    rows = rows[-1:] + rows[:1] if topic.suspect.cell.forecast else rows[:2]
    if rows and all(len(row) == 1 for row in rows):
        rows = [[chart for (chart,) in rows]]
    timelines = [timeline for timeline in topic.run.timelines if timeline.variant == record.variant]
    return [*([chart] for timeline in timelines for chart in draw_timeline(timeline)), *rows][:MOST_ROWS]


def draw_picture(topic: Topic) -> bytes:
    rows, (width, height) = _rows(topic), PANEL_INCHES
    columns = max([2, *map(len, rows)])
    # The font lacks some scripts' letters, and warns of each.
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(width * columns, height * max(1, len(rows))), layout="constrained")
        figure.suptitle(printable(topic.suspect.record.case), fontweight="bold")
        places = figure.add_gridspec(max(1, len(rows)), columns)
        for down, row in enumerate(rows):
            for across, chart in enumerate(row):
                _draw(figure.add_subplot(places[down, :] if chart.is_wide else places[down, across]), chart)
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=110, metadata={"Software": None})
    return picture.getvalue()


def _draw(axes: Axes, chart: Chart) -> None:
    x, y = chart.x, chart.y
    axes.set(title=printable(chart.title), xlabel=x.title, ylabel=y.title, xlim=(0, 1.03), ylim=(0, 1))
    axes.set_xticks(x.share(x.ticks()), list(map(x.name, x.ticks())))
    axes.set_yticks(y.share(y.ticks()), list(map(y.name, y.ticks())))
    axes.grid(axis="y", color="#e5e5e5")
    legend = [(_draw_series(axes, chart, lines), lines[0].name) for lines in chart.series]
    if named := [entry for entry in legend if entry[1]][:MOST_IN_A_LEGEND]:
        handles, labels = zip(*named, strict=True)
        axes.legend(handles, labels, fontsize=9 if len(named) < 8 else 6, ncols=1 + len(named) // 16)


def _draw_series(axes: Axes, chart: Chart, lines: Sequence[Line]) -> object:
    for line in lines:
        xs, ys = chart.x.share(line.x), chart.y.share(line.y)
        dashes = (0, [length / line.width for length in line.dashes]) if line.dashes else "-"
        (drawn,) = axes.plot(
            xs,
            ys,
            color=line.colour,
            linewidth=line.width,
            linestyle="none" if line.style == "dots" else dashes,
            marker=line.marker,
            markevery=None if line.style == "dots" else [] if line.ending else [-1],
        )
        if line.ending:
            axes.plot(xs[-1], ys[-1], "x", color=line.colour, markersize=11, markeredgewidth=3)
            axes.annotate(line.ending, (xs[-1], ys[-1]), (-9, 0), textcoords="offset points", ha="right")
    return drawn
