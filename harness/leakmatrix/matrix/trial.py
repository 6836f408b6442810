"""Runs one trial, and stores its samples and its log as they arrive."""

import contextlib
import csv
import threading
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from pydantic import ValidationError

from leakmatrix.backends.protocol import Event, InspectionPlan, Job, Site
from leakmatrix.cases.stepping import Stepping
from leakmatrix.files import content_hash
from leakmatrix.gpu.cards import Card
from leakmatrix.matrix.endings import describe_ending, ran_out_of_gpu_memory
from leakmatrix.matrix.limits import Limits
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.plan import Variant
from leakmatrix.matrix.second_guess import Evidence
from leakmatrix.privacy.credentials import without_own_secrets
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.inspection import Inspection
from leakmatrix.runs.records import CURVE_COLUMNS, GPU_COLUMNS, MEMORY_VARIABLES, Cell, Trial


@dataclass(frozen=True)
class TrialRunner:
    folder: RunFolder
    limits: Limits
    observer: Observer
    stop: threading.Event

    def run(
        self,
        cell: Cell,
        variant: Variant,
        stepping: Stepping,
        site: Site,
        card: Card | None,
        capacity: int | None = None,
        explain: InspectionPlan | None = None,
    ) -> Evidence:
        setting = site.setting
        trial = Trial(
            number=len(cell.trials) + 1,
            role="explanation" if explain else "capacity" if capacity else _plain_role(cell),
            capacity=capacity,
            overrides=variant.overrides,
            max_steps=variant.max_steps,
            source_hash=content_hash(variant.source),
            lock_hash=setting.environment.lock_hash,
            python=setting.environment.python,
            gpu=card.as_record() if card else None,
            host=setting.host,
            variables={
                key: value for key, value in setting.variables.items() if MEMORY_VARIABLES.fullmatch(key)
            }
            | cell.environ,
            memory_limit=self.limits.memory,
            timeout=self.limits.timeout,
            started=datetime.now(UTC),
        )
        job = self._job(cell, variant, stepping, card)
        if explain:
            job = replace(job, explain=explain, timed_loops=())
        ending: Event | None = None
        memory_by_step: dict[float, int] = {}
        with (
            self.folder.curve(cell.id, trial.number).open("w", buffering=1, newline="") as curve,
            self.folder.log(cell.id, trial.number).open("w", buffering=1, encoding="utf-8") as log,
            contextlib.closing(site.run_probe(job, self.stop)) as events,
        ):
            rows = csv.DictWriter(curve, CURVE_COLUMNS + (GPU_COLUMNS if card else ()), lineterminator="\n")
            rows.writeheader()
            cell.trials.append(trial)
            self.folder.save_cell(cell)
            self.observer.cell_sampled(cell, 0, None)
            for event in events:
                match event:
                    case {"event": "start"}:
                        trial.huge_pages_disabled = event["huge_pages_disabled"]
                        trial.host = trial.host.model_copy(update={"cpu": event["cpu"]})
                    case {"event": "on_gpu"}:
                        trial.device = "gpu"
                        self.folder.save_cell(cell)
                    case {"event": "inspection"}:
                        # The inspection's failure must not cost the verdict.
                        with contextlib.suppress(ValidationError):
                            trial.inspection = Inspection.model_validate(event["findings"])
                    case {"event": "log"}:
                        log.write(without_own_secrets(event["text"]))
                    case {"event": "sample", "sample": sample}:
                        rows.writerow({name: value and round(value, 6) for name, value in sample.items()})
                        trial.peak_bytes = event["peak_bytes"]
                        memory_by_step[sample["step"]] = _held(sample)
                        memory = sample["anon_bytes"] + sample["children_anon_bytes"]
                        self.observer.cell_sampled(cell, sample["step"], memory)
                    case {"event": "exit"}:
                        ending = event
                        trial.exit_code, trial.seconds = event["exit_code"], round(event["seconds"], 3)
        if ran_out_of_gpu_memory(ending):
            trial.gpu_exhausted, trial.device = True, "gpu"
        trial.samples = len(memory_by_step)
        steps = max(memory_by_step, default=None)
        trial.status, trial.detail = describe_ending(
            ending, job, steps is not None or bool(explain), setting.container
        )
        trial.detail = trial.detail and without_own_secrets(trial.detail)
        self.folder.save_cell(cell)
        timings = ending or {}
        return Evidence(
            trial.status,
            steps,
            was_shortened=steps is not None and steps == variant.max_steps,
            gain=_late_gain(memory_by_step),
            loop_gains=dict(timings.get("loop_gains", [])),
            loop_seconds=dict(timings.get("loop_seconds", [])),
            seconds_after_loops=timings.get("seconds_after_loops", 0),
        )

    def _job(self, cell: Cell, variant: Variant, stepping: Stepping, card: Card | None) -> Job:
        case, outer = variant.case, stepping.outer_line
        return Job(
            path=str(case.path),
            source=variant.source,
            loop_line=stepping.loop_line,
            max_steps=variant.max_steps,
            memory_limit=self.limits.memory,
            timeout=self.limits.timeout,
            gpu=card.uuid if card else None,
            function=stepping.function,
            is_nested=stepping.is_nested,
            expected_steps=min(stepping.passes, variant.max_steps or stepping.passes),
            timed_loops=tuple({outer, *variant.step_plan.choices}) if outer else (),
            arguments=tuple(cell.arguments),
            is_notebook=case.is_notebook,
            differs_from_file=case.is_notebook or bool(variant.overrides),
            environ=cell.environ,
        )


def _plain_role(cell: Cell) -> Literal["measurement", "repeat", "crossed"]:
    return "repeat" if cell.trials else "crossed" if cell.crossing else "measurement"


def _held(sample: Event) -> int:
    live = (sample["malloc_bytes"] or 0) + (sample["pymalloc_bytes"] or 0)
    return int(max(live, sample["anon_bytes"]) + sample["children_anon_bytes"])


def _late_gain(memory_by_step: dict[float, int]) -> int:
    last = max(memory_by_step, default=0)
    late = [memory for step, memory in memory_by_step.items() if step >= last / 2]
    return late[-1] - late[0] if late else 0
