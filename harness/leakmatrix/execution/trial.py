"""Runs one trial, and stores its samples and its log as they arrive."""

import contextlib
import csv
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct, ValidationError, convert
from msgspec.structs import replace

from leakmatrix.cases.stepping import Stepping
from leakmatrix.errors import Interrupted
from leakmatrix.execution.endings import describe_ending, ran_out_of_gpu_memory
from leakmatrix.execution.executor import Executor
from leakmatrix.execution.gpu.cards import Card
from leakmatrix.execution.loop_check import LoopActivity
from leakmatrix.execution.runner import Event, InspectionPlan, Job, Runner
from leakmatrix.execution.variants import Variant
from leakmatrix.probe.sample import Sample
from leakmatrix.store.files import content_hash
from leakmatrix.store.inspection import Inspection
from leakmatrix.store.reading import read_cell
from leakmatrix.store.records import MEMORY_VARIABLES, Cell, StoredCell, Trial
from leakmatrix.store.secrets import without_own_secrets


class TrialRunner(Struct, frozen=True):
    """For one cell."""

    executor: Executor
    runner: Runner
    card: Card | None
    cell: Cell
    variant: Variant

    def load(self) -> StoredCell:
        return read_cell(self.executor.folder, self.cell.id)

    def run(
        self, stepping: Stepping, capacity: int | None = None, explain: InspectionPlan | None = None
    ) -> LoopActivity:
        if self.executor.tools.stop.is_set():
            raise Interrupted
        cell, folder = self.cell, self.executor.folder
        trial, job = self._trial(capacity, explain), self._job(stepping, explain)
        ending, memory_by_step = self._record(trial, job)
        if ran_out_of_gpu_memory(ending):
            trial.gpu_exhausted, trial.device = True, "gpu"
        trial.samples = len(memory_by_step)
        steps = max(memory_by_step, default=None)
        was_sampled = steps is not None or bool(explain)
        trial.status, detail = describe_ending(ending, job, was_sampled, self.runner.info)
        trial.detail = detail and without_own_secrets(detail)
        folder.save_cell(cell)
        timings = ending or {}
        return LoopActivity(
            trial.status,
            steps,
            was_shortened=steps is not None and steps == self.variant.max_steps,
            gain=_late_gain(memory_by_step),
            loop_gains=dict(timings.get("loop_gains", [])),
            loop_seconds=dict(timings.get("loop_seconds", [])),
            seconds_after_loops=timings.get("seconds_after_loops", 0),
        )

    def _trial(self, capacity: int | None, explain: InspectionPlan | None) -> Trial:
        cell, variant, info, limits = self.cell, self.variant, self.runner.info, self.executor.plan.limits
        variables = {
            name: value for name, value in info.variables.items() if MEMORY_VARIABLES.fullmatch(name)
        }
        return Trial(
            number=len(cell.trials) + 1,
            role="explanation" if explain else "capacity" if capacity else _plain_role(cell),
            capacity=capacity,
            overrides=variant.overrides,
            max_steps=variant.max_steps,
            source_hash=content_hash(variant.source),
            lock_hash=info.environment.lock_hash,
            python=info.environment.python,
            gpu=self.card.as_record() if self.card else None,
            host=info.host,
            variables=variables | cell.environ,
            memory_limit=limits.memory,
            timeout=limits.timeout,
            started=datetime.now(UTC),
        )

    def _record(self, trial: Trial, job: Job) -> tuple[Event | None, dict[float, int]]:
        """How the process ended, and the memory that it held at each sample's step."""
        cell, folder, observer = self.cell, self.executor.folder, self.executor.observer
        ending, memory_by_step = None, {}
        with (
            folder.curve(cell.id, trial.number).open("w", buffering=1, newline="") as curve,
            folder.log(cell.id, trial.number).open("w", buffering=1, encoding="utf-8") as log,
            contextlib.closing(self.runner.run_probe(job, self.executor.tools.stop)) as events,
        ):
            rows = csv.DictWriter(curve, trial.columns, lineterminator="\n")
            rows.writeheader()
            cell.trials.append(trial)
            folder.save_cell(cell)
            observer.cell_sampled(cell, 0, None)
            for event in events:
                match event:
                    case {"event": "start"}:
                        trial.huge_pages_disabled = event["huge_pages_disabled"]
                        trial.host = replace(trial.host, cpu=event["cpu"])
                    case {"event": "on_gpu"}:
                        trial.device = "gpu"
                        folder.save_cell(cell)
                    case {"event": "inspection"}:
                        # The inspection's failure must not cost the verdict.
                        with contextlib.suppress(ValidationError):
                            trial.inspection = convert(event["findings"], Inspection, strict=False)
                    case {"event": "log"}:
                        log.write(without_own_secrets(event["text"]))
                    case {"event": "sample", "sample": values}:
                        rows.writerow({name: value and round(value, 6) for name, value in values.items()})
                        sample: Sample[Any] = Sample(values)
                        trial.peak_bytes, memory_by_step[sample.step] = event["peak_bytes"], _held(sample)
                        observer.cell_sampled(
                            cell, sample.step, sample.anon_bytes + sample.children_anon_bytes
                        )
                    case {"event": "exit"}:
                        ending = event
                        trial.exit_code, trial.seconds = event["exit_code"], round(event["seconds"], 3)
        return ending, memory_by_step

    def _job(self, stepping: Stepping, explain: InspectionPlan | None) -> Job:
        cell, variant, card, limits = self.cell, self.variant, self.card, self.executor.plan.limits
        case, outer = variant.case, stepping.outer_line
        return Job(
            path=str(case.path),
            source=variant.source,
            loop_line=stepping.loop_line,
            max_steps=variant.max_steps,
            memory_limit=limits.memory,
            timeout=limits.timeout,
            gpu=card.uuid if card else None,
            function=stepping.function,
            is_nested=stepping.is_nested,
            expected_steps=min(stepping.passes, variant.max_steps or stepping.passes),
            timed_loops=tuple({outer, *variant.step_plan.choices}) if outer and not explain else (),
            arguments=tuple(cell.arguments),
            is_notebook=case.is_notebook,
            differs_from_file=case.is_notebook or bool(variant.overrides),
            environ=cell.environ,
            explain=explain,
        )


def _plain_role(cell: Cell) -> Literal["measurement", "repeat", "crossed"]:
    return "repeat" if cell.trials else "crossed" if cell.crossing else "measurement"


def _held(sample: Sample[Any]) -> int:
    live = (sample.malloc_bytes or 0) + (sample.pymalloc_bytes or 0)
    return int(max(live, sample.anon_bytes) + sample.children_anon_bytes)


def _late_gain(memory_by_step: dict[float, int]) -> int:
    last = max(memory_by_step, default=0)
    late = [memory for step, memory in memory_by_step.items() if step >= last / 2]
    return late[-1] - late[0] if late else 0
