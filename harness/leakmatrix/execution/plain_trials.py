"""Runs a cell again without collecting or trimming, where that may have hidden what its owner sees."""

from leakmatrix.analysis.cells import judge_cell
from leakmatrix.analysis.plain import REMEDIES, may_hide_memory
from leakmatrix.cases.stepping import Stepping
from leakmatrix.execution.trial import TrialRunner


def try_without_us(runner: TrialRunner, stepping: Stepping) -> None:
    cell, line = runner.cell, runner.executor.plan.spec.trickle_line
    stored, first = runner.load(), cell.trials[0]
    if first.has_failed or not may_hide_memory(first, stored.curves[0]):
        return
    host = judge_cell(stored, line, None).host
    if host is None or (host.verdict == "leak" and host.source not in ("heap_size", "anonymous_memory")):
        return
    runner.executor.observer.notice(f"{cell.case}: running it again, without collecting or trimming.")
    runner.run(stepping, role="plain")
    for remedy in REMEDIES if first.allocator == "glibc" else ():
        freed = judge_cell(runner.load(), line, None).freed
        spent = sum(trial.seconds or 0 for trial in cell.trials if trial.remedy)
        if not freed or freed.cure or spent + (first.seconds or 0) > first.timeout:
            return
        if not remedy.keys() & first.variables.keys():
            runner.run(stepping, role="plain", remedy=remedy)
