"""Runs a script alone or under leakmatrix, and counts the CPU time that it all took."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leakmatrix.environments.cache import Cache
from leakmatrix.environments.prepare import Prepared, prepare
from leakmatrix.environments.tools import Tools
from leakmatrix.targets.index_settings import IndexSettings
from leakmatrix.targets.spec import ImageTarget, parse_adjustments, parse_target

LONGEST_SECONDS = 300


@dataclass(frozen=True)
class Finished:
    output: str
    cpu_seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Subject:
    """A script on a target."""

    script: Path
    target: str = "current"
    requirements: Sequence[str] = ()
    python: str | None = None
    as_of: str | None = None

    def environment(self) -> Prepared:
        target = parse_target(self.target)
        assert not isinstance(target, ImageTarget)
        adjustments = parse_adjustments(self.requirements, self.python, self.as_of)
        return prepare(target, adjustments, tools(), lambda _: None)

    def options(self) -> list[str]:
        named = [("on", self.target), ("python", self.python), ("as-of", self.as_of)]
        return [
            f"--{name}={value}"
            for name, value in [*named, *(("with", text) for text in self.requirements)]
            if value
        ]


def tools() -> Tools:
    return Tools(Cache(), IndexSettings.load(), threading.Event())


def execute(command: Sequence[str | Path], variables: Mapping[str, str] = os.environ) -> Finished:
    # As for an installed package, bytecode is compiled once.
    variables = {name: value for name, value in variables.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        watchdog = threading.Timer(LONGEST_SECONDS, process.kill)
        watchdog.start()
        assert process.stdout is not None
        output = process.stdout.read()
        watchdog.cancel()
        _, _, usage = os.wait4(process.pid, 0)
    return Finished(output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def run_alone(subject: Subject) -> Finished:
    prepared = subject.environment()
    return execute([prepared.executable, subject.script], prepared.variables)


def run_leakmatrix(subject: Subject, *options: str) -> tuple[dict[str, Any], Finished]:
    """The one cell, and what the script printed with what the whole command cost."""
    subject.environment()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "run"
        command = [
            sys.executable,
            "-m",
            "leakmatrix",
            "run",
            str(subject.script),
            *subject.options(),
            *options,
        ]
        finished = execute([*command, "--backend=local", f"--out={out}", "--json"])
        (cell,) = json.loads(finished.output)["cells"]
        log = "".join(path.read_text() for path in out.glob("cells/*/trial-1.log"))
    return cell, Finished(log, finished.cpu_seconds, finished.peak_bytes)
