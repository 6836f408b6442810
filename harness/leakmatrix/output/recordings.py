"""The verdict on a curve from elsewhere, in the form of a run's cell."""

import numpy as np

from leakmatrix.analysis.judgement import Context
from leakmatrix.analysis.recorded import judge_lone_trial, judge_recorded
from leakmatrix.importers.sources import NamedRecording
from leakmatrix.output.summary import CellSummary, rounded, summarise_judgement
from leakmatrix.output.wording.axis import Axis
from leakmatrix.output.wording.reasons import Reasons
from leakmatrix.spec import TrickleLine
from leakmatrix.store.curves import Curve, RecordedCurve, Series


def summarise_recording(named: NamedRecording, line: TrickleLine, memory: int) -> CellSummary:
    recording = named.recording
    columns = {str(name): column.to_numpy(dtype=np.float64) for name, column in recording.curve.items()}
    context, axis, curve = Context(line, recording.by_time, memory), Axis(recording.by_time), Curve(columns)
    is_ours = recording.format == "leakmatrix"
    judgement = (
        judge_lone_trial(curve, context) if is_ours else judge_recorded(RecordedCurve(columns), context)
    )
    return CellSummary(
        id=named.id,
        case=named.case,
        variant=named.variant,
        target=named.target,
        step_unit=axis.unit,
        loop_seconds=_last(curve.seconds),
        loop_cpu_seconds=_last(curve.cpu_seconds),
        reason=" ".join([Reasons(axis).of(judgement), *recording.notes]),
        **summarise_judgement(judgement),
    )


def _last(values: Series) -> float | None:
    return rounded(values[-1], 4) if np.isfinite(values[-1]) else None
