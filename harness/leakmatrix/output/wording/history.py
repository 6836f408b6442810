"""A history's timelines in words, as a chart and as JSON."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.timeline import Avoid, Timeline
from leakmatrix.output.grid import growth, need, outcome
from leakmatrix.units import count, listed

# Where a release that does not grow is drawn.
NO_GROWTH = 1.0


class Row(Struct, frozen=True):
    """Releases that behave alike."""

    releases: str
    cell: JudgedCell
    finding: str
    coverage: str


def _span(releases: Sequence[str]) -> str:
    return releases[0] if len(releases) == 1 else f"{releases[0]} to {releases[-1]}"


def spans(timeline: Timeline, releases: Sequence[str]) -> str:
    """Neighbours are joined, as in "1.2 to 1.5 and 2.0"."""
    chosen = set(releases)
    runs = itertools.groupby(timeline.history.releases, chosen.__contains__)
    return listed(_span(list(run)) for is_chosen, run in runs if is_chosen)


def rows(timeline: Timeline) -> Iterator[Row]:
    order = timeline.history.releases
    for stretch in timeline.stretches:
        cells = [timeline.answers[release] for release in stretch]
        middle = sorted(cells, key=drawn_rate)[len(cells) // 2]
        verdicts = " or ".join(dict.fromkeys(map(outcome, cells)))
        finding = " ".join(filter(None, [verdicts, growth(middle), need(middle)]))
        total = order.index(stretch[-1]) - order.index(stretch[0]) + 1
        yield Row(_span(stretch), middle, finding, f"{len(stretch)} of {total}")


def advice(timeline: Timeline) -> list[str]:
    package = timeline.history.package
    if not timeline.answers:
        return ["No release gave an answer."]
    sentences = [_describe_range(package, avoid) for avoid in timeline.avoid]
    if trickling := [release for release in timeline.leaking if not timeline.answers[release].leaks]:
        sentences.append(
            f"The trickle on {spans(timeline, trickling)} counts too, as it has the leak's rate."
        )
    if timeline.requirement:
        sentences.append(f"To stay clear, require {package}{timeline.requirement}")
    return sentences or [f"It leaks on none of the {count(len(timeline.answers), 'release')} that answered."]


def _describe_range(package: str, avoid: Avoid) -> str:
    leaks = f"It leaks on {package} {_span(list(dict.fromkeys([avoid.first_leaking, avoid.last_leaking])))}"
    if not (avoid.safe_below or avoid.safe_above):
        return f"{leaks}, and no release in the range was seen to be safe."
    below, above = (release or "none in the range" for release in (avoid.safe_below, avoid.safe_above))
    return f"{leaks}: avoid {avoid.specifier}. Nearest safe release below: {below}; above: {above}."


def gaps(timeline: Timeline) -> Iterator[str]:
    """What the history does not know."""
    if not timeline.history.is_finished:
        yield "The history is unfinished."
    if timeline.unanswered:
        yield f"No answer from {spans(timeline, timeline.unanswered)}."
    if timeline.unmeasured:
        yield f"Not measured: {spans(timeline, timeline.unmeasured)}."
        yield "A leak that lived for one release can hide there; --every measures all."


def left_out(timeline: Timeline) -> str:
    by_reason: dict[str, list[str]] = {}
    for release, why in timeline.history.left_out.items():
        by_reason.setdefault(why, []).append(release)
    parts = [
        f"{', '.join(releases) if len(releases) <= 6 else count(len(releases), 'release')} ({why})"
        for why, releases in by_reason.items()
    ]
    return f"Left out: {'; '.join(parts)}." if parts else ""


def drawn_rate(cell: JudgedCell) -> float:
    judgement = cell.judgement
    return max(judgement.rate or 0, NO_GROWTH) if judgement and judgement.grows_in_bytes else NO_GROWTH


def summarise_timeline(timeline: Timeline) -> dict[str, Any]:
    return {
        "case": timeline.case,
        "variant": timeline.variant,
        "avoid": [
            {
                "specifier": avoid.specifier,
                "first_leaking": avoid.first_leaking,
                "last_leaking": avoid.last_leaking,
                "safe_below": avoid.safe_below,
                "safe_above": avoid.safe_above,
            }
            for avoid in timeline.avoid
        ],
        "safe_specifier": timeline.requirement,
        "no_answer": timeline.unanswered,
        "not_measured": timeline.unmeasured,
    }
