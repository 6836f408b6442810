"""Verdicts on files from elsewhere, in the form of a run's summary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from leakmatrix.analysis.gpu import join, judge_gpu
from leakmatrix.analysis.judgement import Judgement
from leakmatrix.analysis.recorded import judge_recorded, thinned
from leakmatrix.analysis.verdict import Context, judge_curve
from leakmatrix.recordings.recording import Recording
from leakmatrix.report.summary import rounded, summarise_judgement
from leakmatrix.runs.curves import Curve
from leakmatrix.runs.records import FORMAT, Thresholds

# More than the probe takes in a billion steps.
MOST_SAMPLES_OF_A_TRIAL = 2000


@dataclass(frozen=True)
class JudgedRecording:
    path: Path
    by_time: bool
    judgement: Judgement
    seconds: float | None
    cpu_seconds: float | None


def judge_recording(path: Path, recording: Recording, thresholds: Thresholds, memory: int) -> JudgedRecording:
    curve = {str(name): column.to_numpy(dtype=np.float64) for name, column in recording.curve.items()}
    context = Context(thresholds, recording.by_time, memory)
    judgement = (
        _judge_trial(curve, context) if recording.format == "leakmatrix" else judge_recorded(curve, context)
    )
    judgement = replace(judgement, reason=" ".join([judgement.reason, *recording.notes]))
    return JudgedRecording(
        path, recording.by_time, judgement, _last(curve, "seconds"), _last(curve, "cpu_seconds")
    )


def _judge_trial(curve: Curve, context: Context) -> Judgement:
    curve = thinned(curve) if len(curve["step"]) > MOST_SAMPLES_OF_A_TRIAL else curve
    host = judge_curve(curve, context)
    assert host is not None
    gpu = judge_gpu(curve, replace(context, memory=None)) if "gpu_pooled" in curve else None
    return join(host, gpu) if gpu else host


def _last(curve: Curve, name: str) -> float | None:
    return float(curve[name][-1]) if name in curve and np.isfinite(curve[name][-1]) else None


def summarise_recordings(judged: Sequence[JudgedRecording]) -> dict[str, Any]:
    cells = [
        {
            "id": str(entry.path),
            "case": entry.path.stem,
            "variant": "default",
            **dict.fromkeys(["target", "version", "backend", "host", "worker"]),
            "reused": False,
            "status": "ok",
            **summarise_judgement(entry.judgement),
            **dict.fromkeys(["live_bytes_per_step", "gpu"]),
            "step_unit": "second" if entry.by_time else "step",
            **dict.fromkeys(["loop_line", "step_function"]),
            "loop_seconds": rounded(entry.seconds, 4),
            "loop_cpu_seconds": rounded(entry.cpu_seconds, 4),
            "reason": entry.judgement.reason,
            **dict.fromkeys(["holders", "explanation", "forecast_bytes", "forecast"]),
        }
        for entry in judged
    ]
    return {"format": FORMAT, "cells": cells, "changes": [], "history": None, "missing": [], "caveats": []}
