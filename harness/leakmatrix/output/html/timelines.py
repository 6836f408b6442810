"""The charts of a history: a rate for each release."""

import numpy as np

from leakmatrix.analysis.timeline import Timeline
from leakmatrix.output.html.plot import Chart, Line, Scale
from leakmatrix.output.wording.axis import Axis
from leakmatrix.output.wording.history import NO_GROWTH, drawn_rate
from leakmatrix.output.wording.reasons import COUNT_NAMES
from leakmatrix.units import format_bytes


def draw_timeline(timeline: Timeline) -> list[Chart]:
    order, cells = timeline.history.releases, list(timeline.answers.values())
    if not cells:
        return []
    places = np.array([order.index(release) for release in timeline.answers], dtype=np.float64)
    leaks = np.array([release in timeline.leaking for release in timeline.answers])
    releases = Scale(
        f"{timeline.history.package} release",
        -0.5,
        len(order) - 0.5,
        lambda index: order[int(index)],
        most_gaps=14,
    )
    unit = Axis.of(cells[0]).unit

    def draw(title: str, values: list[float], scale: Scale) -> Chart:
        y = np.array(values)
        lines = [Line("", 0, places, y, style="limit")]
        for column, (label, chosen) in enumerate((("leak", leaks), ("no leak", ~leaks))):
            lines += [Line(label, column, places[chosen], y[chosen], style="dots")] if chosen.any() else []
        return Chart(title, lines, releases, scale, is_wide=True)

    rates = list(map(drawn_rate, cells))
    scale = Scale(f"Growth a {unit}, log scale", 0.6, max(100, 2 * max(rates)), _name_rate, is_log=True)
    charts = [draw("Rate by release", rates, scale)]
    for kind, name in COUNT_NAMES.items():
        counts = [cell.judgement.count_rates.get(kind, 0) if cell.judgement else 0 for cell in cells]
        if top := max(counts):
            scale = Scale(f"{name} a {unit}", -0.05 * top, 1.1 * top, "{:.3g}".format, is_whole=False)
            charts.append(draw(f"{name} by release", counts, scale))
    return charts


def _name_rate(rate: float) -> str:
    return "none" if rate == NO_GROWTH else format_bytes(rate)
