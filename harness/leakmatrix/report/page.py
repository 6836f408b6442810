"""`report.html`: one file that needs no network and no JavaScript."""

import re
import shlex

from leakmatrix.report import grid, history
from leakmatrix.report.charts import draw_case
from leakmatrix.report.explanations import account, why_unexplained
from leakmatrix.report.findings import describe_case, describe_change
from leakmatrix.report.summary import JudgedRun
from leakmatrix.report.templating import templates
from leakmatrix.units import count, format_bytes, format_limit

LOG_TAIL_CHARACTERS = 6000


def _paragraphs(docstring: str) -> list[str]:
    """Split at blank lines, and before a line that opens with a label such as `Fix:`."""
    return [" ".join(part.split()) for part in re.split(r"\n\s*\n|\n(?=[A-Z][a-z]+: )", docstring) if part]


def render_page(run: JudgedRun) -> str:
    templates.filters.update(
        bytes=format_bytes,
        limit=format_limit,
        counted=count,
        outcome=grid.outcome,
        growth=grid.growth,
        need=grid.need,
        cut_short=grid.cut_short,
        paragraphs=_paragraphs,
        findings=describe_case,
        change=describe_change,
        advice=history.advice,
        gaps=history.gaps,
        left_out=history.left_out,
        rows=history.rows,
        draw_timeline=history.draw_timeline,
        account=account,
        why_unexplained=why_unexplained,
        command=shlex.join,
        tail=lambda log: log[-LOG_TAIL_CHARACTERS:],
    )
    arranged = grid.arrange(run.cells)
    # A history has too many releases for one chart, so each stretch of them is drawn once.
    typical = [row.cell for timeline in run.timelines for row in history.rows(timeline)]
    drawn = grid.arrange(typical) if run.timelines else arranged
    records = [cell.stored.record for cell in run.cells]
    trials = [trial for record in records for trial in record.trials]
    # A container names another platform than its machine does.
    hosts = {trial.host.model_dump_json(exclude={"platform"}): trial.host for trial in trials}
    cards = {trial.gpu.model_dump_json(exclude={"index"}): trial.gpu for trial in trials if trial.gpu}
    return templates.get_template("report.html.j2").render(
        run=run,
        grid=arranged,
        charts={case: draw_case(rows, drawn.targets) for case, rows in drawn.cases.items()},
        environments={record.environment.lock_hash: record for record in records if record.environment},
        containers={
            (record.environment.lock_hash, record.container.image_id): record.container
            for record in records
            if record.environment and record.container
        },
        backends=sorted({record.backend for record in records}),
        hosts=list(hosts.values()),
        cards=list(cards.values()),
    )
