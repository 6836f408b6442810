"""Runs one trial, and stores its samples and its log as they arrive."""

import contextlib
import csv
import re
import signal
import threading
from dataclasses import dataclass
from datetime import UTC, datetime

from leakmatrix.backends import local
from leakmatrix.environments.prepare import Prepared
from leakmatrix.files import content_hash
from leakmatrix.matrix.limits import Limits
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.plan import Variant
from leakmatrix.runs.folder import RunFolder
from leakmatrix.runs.records import CURVE_COLUMNS, Cell, Host, Status, Trial
from leakmatrix.units import format_limit

CASE_VARIABLES = {"CUDA_VISIBLE_DEVICES": "-1", "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
# Only settings that change memory use are stored; any other could hold a secret.
RECORDED_VARIABLES = re.compile(
    r"MALLOC_\w+|GLIBC_TUNABLES|LD_PRELOAD|PYTHONMALLOC|\w+_NUM_THREADS|TF_ENABLE_ONEDNN_OPTS|TF_USE_LEGACY_KERAS"
)


@dataclass(frozen=True)
class TrialRunner:
    folder: RunFolder
    limits: Limits
    host: Host
    observer: Observer
    stop: threading.Event

    def run(self, cell: Cell, variant: Variant, prepared: Prepared) -> Trial:
        trial = Trial(
            number=len(cell.trials) + 1,
            role="repeat" if cell.trials else "measurement",
            overrides=variant.overrides,
            max_steps=variant.max_steps,
            source_hash=content_hash(variant.source),
            lock_hash=prepared.environment.lock_hash,
            python=prepared.environment.python,
            host=self.host,
            variables={
                key: value for key, value in prepared.variables.items() if RECORDED_VARIABLES.fullmatch(key)
            },
            memory_limit=self.limits.memory,
            timeout=self.limits.timeout,
            started=datetime.now(UTC),
        )
        job = local.Job(
            path=str(variant.case.path),
            source=variant.source,
            loop_line=variant.case.loop_line,
            max_steps=variant.max_steps,
            memory_limit=self.limits.memory,
            timeout=self.limits.timeout,
        )
        events = local.run_probe(prepared.executable, prepared.variables | CASE_VARIABLES, job, self.stop)
        ending, sampled = None, False
        self.observer.cell_sampled(cell, 0, None)
        with (
            self.folder.curve(cell.id, trial.number).open("w", buffering=1, newline="") as curve,
            self.folder.log(cell.id, trial.number).open("w", buffering=1, encoding="utf-8") as log,
            contextlib.closing(events),
        ):
            rows = csv.DictWriter(curve, CURVE_COLUMNS, lineterminator="\n")
            rows.writeheader()
            cell.trials.append(trial)
            self.folder.save_cell(cell)
            for event in events:
                match event:
                    case {"event": "start"}:
                        trial.huge_pages_disabled = event["huge_pages_disabled"]
                    case {"event": "log"}:
                        log.write(event["text"])
                    case {"event": "sample", "sample": sample}:
                        rows.writerow({name: value and round(value, 6) for name, value in sample.items()})
                        sampled = True
                        memory = sample["anon_bytes"] + sample["children_anon_bytes"]
                        self.observer.cell_sampled(cell, sample["step"], memory)
                    case {"event": "exit"}:
                        ending = event
                        trial.exit_code, trial.seconds = event["exit_code"], round(event["seconds"], 3)
        trial.status, trial.detail = _describe_ending(ending, job, sampled)
        self.folder.save_cell(cell)
        return trial


def _describe_ending(ending: local.Event | None, job: local.Job, sampled: bool) -> tuple[Status, str | None]:
    def before_the_loop(option: str) -> str:
        return "." if sampled else f" before the loop began. Raise {option}."

    match ending:
        case None:
            return "crashed", "The supervisor was killed or could not start. See the log."
        case {"ending": "memory_limit"}:
            limit = format_limit(job.memory_limit)
            return (
                "memory_limit",
                f"It reached the memory limit of {limit}{before_the_loop('--memory-limit')}",
            )
        case {"ending": "timeout"}:
            return "timeout", f"It reached the timeout of {job.timeout:g} s{before_the_loop('--timeout')}"
        case {"ending": "stopped"}:
            return "skipped", "It was interrupted."
    if crash := _describe_crash(ending):
        return "crashed", crash
    if sampled:
        return "ok", None
    return (
        "ok",
        f"The loop on line {job.loop_line} never ran in the main process. Choose another with --loop.",
    )


def _describe_crash(ending: local.Event) -> str | None:
    match ending:
        case {"error": {"type": "ModuleNotFoundError", "message": message}}:
            return f"The script raised ModuleNotFoundError: {message}. Add its package with --with."
        case {"error": {"type": name, "message": message}}:
            return f"The script raised {name}: {message}".rstrip(":. ") + ". See the log."
        case {"exit_code": int(code)} if code < 0:
            return f"The script was ended by signal {-code} ({signal.strsignal(-code)}). See the log."
        case {"exit_code": int(code)} if code > 0:
            return f"The script exited with status {code}. See the log."
    return None
