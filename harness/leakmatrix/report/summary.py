"""A run's `summary.json`."""

import json
from typing import Any

from leakmatrix.analysis.cells import JudgedCell
from leakmatrix.analysis.changes import Change
from leakmatrix.analysis.filling import memory_in
from leakmatrix.analysis.forecast import Forecast
from leakmatrix.analysis.gpu import driver_witness, late_rate, witness
from leakmatrix.analysis.judgement import Judgement
from leakmatrix.report.explanations import account
from leakmatrix.report.history import summarise_timeline
from leakmatrix.report.judged import JudgedRun
from leakmatrix.runs.curves import is_empty
from leakmatrix.runs.records import FORMAT


def summary_text(run: JudgedRun) -> str:
    return json.dumps(_summarise(run), indent=1, allow_nan=False) + "\n"


def _summarise(run: JudgedRun) -> dict[str, Any]:
    boundaries = {
        id(found.change): found.summary() for timeline in run.timelines for found in run.boundaries(timeline)
    }
    return {
        "format": FORMAT,
        "cells": [_summarise_cell(cell) for cell in run.cells],
        "changes": [_summarise_change(change) | boundaries.get(id(change), {}) for change in run.changes],
        "history": _summarise_history(run),
        "missing": run.missing,
        "caveats": run.caveats,
    }


def _summarise_history(run: JudgedRun) -> dict[str, Any] | None:
    if (history := run.manifest.history) is None:
        return None
    return {
        **history.model_dump(exclude={"is_finished"}),
        "finished": history.is_finished,
        "cases": list(map(summarise_timeline, run.timelines)),
        "crossed_cells": list(map(_summarise_cell, run.crossed)),
    }


def rounded(number: float | None, digits: int = 2) -> float | None:
    return None if number is None else round(number, digits) + 0


def _summarise_cell(cell: JudgedCell) -> dict[str, Any]:
    record, judgement, explained = cell.stored.record, cell.judgement, account(cell)
    return {
        "id": record.id,
        "case": record.case,
        "variant": record.variant,
        "target": record.target,
        "version": record.version,
        "backend": record.backend,
        "host": record.worker and record.worker.host,
        "worker": record.worker and record.worker.address,
        "reused": record.reused,
        "status": record.ending()[0],
        **summarise_judgement(judgement),
        "live_bytes_per_step": _live_rate(cell),
        "gpu": _summarise_gpu(cell),
        "step_unit": cell.axis.unit,
        "loop_line": record.loop_line,
        "step_function": record.function,
        "loop_seconds": rounded(cell.loop_seconds, 4),
        "loop_cpu_seconds": rounded(cell.loop_cpu_seconds, 4),
        "reason": cell.reason,
        "holders": explained and explained.holders_summary(),
        "explanation": explained and explained.summary(),
        "forecast_bytes": cell.forecast and round(cell.forecast.size),
        "forecast": cell.forecast and _summarise_forecast(cell.forecast),
    }


def _live_rate(cell: JudgedCell) -> float | None:
    """What is kept on the host, where the verdict's rate also counts holes or other memory."""
    if cell.host is None or cell.host.source == "live_bytes":
        return rounded(cell.host.rate) if cell.host else None
    memory = memory_in(cell.stored.curves[0], False)
    return rounded(memory.pace(memory.exact)) if memory and memory.exact.values.any() else None


def _summarise_forecast(forecast: Forecast) -> dict[str, Any]:
    exhaustion = forecast.exhaustion
    return {
        "constant": forecast.capacity.name,
        "capacity": forecast.capacity.value,
        "measured_capacities": forecast.line.capacities,
        "memory": "gpu" if forecast.line.on_gpu else "host",
        "bytes_per_item": rounded(forecast.line.item),
        "peak_bytes_per_item": rounded(forecast.line.item + forecast.line.passing),
        "interval": list(map(round, forecast.interval)),
        "filling_bytes_per_step": rounded(forecast.pace) if forecast.full_step else None,
        "full_at_step": forecast.full_step and round(forecast.full_step),
        "budget_bytes": forecast.budget and forecast.budget.size,
        "fits": forecast.fits,
        "largest_capacity": forecast.largest_capacity,
        "runs_out_at_step": exhaustion and round(exhaustion.steps),
    }


def summarise_judgement(judgement: Judgement | None) -> dict[str, Any]:
    plateau = judgement.plateau if judgement and judgement.verdict != "inconclusive" else None
    exhaustion = judgement.exhaustion if judgement else None
    return {
        "verdict": judgement and judgement.verdict,
        "kinds": judgement.kinds if judgement else [],
        **_summarise_rate(judgement),
        "steps": judgement and (int(judgement.steps) if judgement.steps.is_integer() else judgement.steps),
        "smallest_rate": rounded(judgement.smallest_rate, 4) if judgement else None,
        "plateau_bytes": plateau and round(plateau.gained),
        "exhaustion": exhaustion
        and {
            "memory_bytes": exhaustion.memory,
            "steps": round(exhaustion.steps),
            "seconds": rounded(exhaustion.seconds, 1),
        },
    }


def _summarise_rate(judgement: Judgement | None) -> dict[str, Any]:
    return {
        "bytes_per_step": rounded(judgement.rate) if judgement else None,
        "interval": list(map(rounded, judgement.interval)) if judgement and judgement.interval else None,
        "rate_source": judgement and judgement.source,
    }


def _summarise_gpu(cell: JudgedCell) -> dict[str, Any] | None:
    if not (cell.gpu and cell.host):
        return None
    trials = zip(cell.stored.record.trials, cell.stored.curves, strict=True)
    card, curve = next(
        (trial.gpu, curve) for trial, curve in trials if trial.device == "gpu" and not is_empty(curve)
    )
    allocator, driver = witness(curve, "gpu_allocator"), driver_witness(curve)
    return {
        "name": card and card.name,
        "verdict": cell.gpu.verdict,
        **_summarise_rate(cell.gpu),
        "allocator_bytes_per_step": rounded(late_rate(curve, allocator)),
        "driver_bytes_per_step": rounded(late_rate(curve, driver)),
        "driver_scope": driver and driver.source.removeprefix("gpu_"),
        "host": {"verdict": cell.host.verdict, **_summarise_rate(cell.host)},
    }


def _summarise_change(change: Change) -> dict[str, Any]:
    older, newer = change.older.stored.record, change.newer.stored.record
    return {
        "case": older.case,
        "variant": older.variant,
        "from": older.version,
        "to": newer.version,
        "from_id": older.id,
        "to_id": newer.id,
        "direction": change.direction,
        "quantity": change.quantity,
    }
