"""`nox -s gpu-check`: measures CUDA loops whose rates are known, and compares."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from leakmatrix.cli.exits import Exit
from leakmatrix.cli.results import exit_status
from leakmatrix.cli.run import run_matrix
from leakmatrix.cli.sessions import call_for_nox, parse_flags
from leakmatrix.cli.terminal import show
from leakmatrix.output.summary import summarise
from leakmatrix.units import MIB, format_bytes

LOOPS = Path(__file__).parents[1] / "execution/gpu/loops"
# The only loop without a framework, and so without an allocator.
DRIVER_LOOP = "cuda_driver"
BYTES_PER_STEP = 4 * MIB
TOLERANCE = 0.05
# A framework's pool grows in stairs, which give the rate only roughly.
POOL_RANGE = (0.5, 2.0)


def check_gpu(arguments: Sequence[str]) -> bool:
    """The arguments are an interpreter, if the first is no option, and then options of `run`."""
    is_named = bool(arguments) and not arguments[0].startswith("-")
    interpreter, options = (arguments[0], arguments[1:]) if is_named else (_users_python(), arguments)
    fixed = ["--gpu", "--backend=local", "--variant=all", f"--set=SIZE={BYTES_PER_STEP}"]
    loops = [str(path) for path in sorted(LOOPS.glob("*.py"))]
    words = [*loops, f"--on={shutil.which(interpreter) or interpreter}", *fixed, *options]
    outcomes: list[bool] = []

    def check() -> Exit:
        spec = parse_flags(words, "gpu-check")
        judged = run_matrix(spec)
        # A framework that is not installed is skipped. The driver's loop applies to every interpreter.
        outcomes.extend(
            _check(cell) for cell in summarise(judged, judged)["cells"] if cell["status"] != "skipped"
        )
        return exit_status(judged.cells, spec.fail_on)

    return call_for_nox(check) == Exit.MEASURED and bool(outcomes) and all(outcomes)


def _users_python() -> str:
    """nox may have moved into an environment of its own, which has no frameworks."""
    if "_nox_script_mode" not in Path(sys.prefix).parts:
        return sys.executable
    outside = [folder for folder in os.get_exec_path() if "_nox_script_mode" not in Path(folder).parts]
    return shutil.which("python3", path=os.pathsep.join(outside)) or sys.executable


def _check(cell: dict[str, Any]) -> bool:
    problem = _problem(cell)
    gpu = cell["gpu"] or {}
    rates = [
        f"{counter} {'unread' if rate is None else format_bytes(rate) + '/step'}"
        for counter in ("allocator", "driver")
        for rate in [gpu.get(f"{counter}_bytes_per_step")]
    ]
    line = f"{cell['case']} [{cell['variant']}]: {', '.join(rates)} ({gpu.get('driver_scope') or 'no'} scope)"
    show(f"FAILED  {line}: {problem}" if problem else f"ok      {line}", "red" if problem else "")
    return not problem


def _problem(cell: dict[str, Any]) -> str | None:
    gpu, leaks = cell["gpu"], cell["variant"] == "default"
    if cell["status"] != "ok" or gpu is None:
        return str(cell["reason"])
    if gpu["verdict"] not in (["leak"] if leaks else ["flat", "bounded"]):
        return f"the verdict is {gpu['verdict']}"
    exact = (leaks - TOLERANCE, leaks + TOLERANCE)
    expected = {"driver": exact}
    if cell["case"] != DRIVER_LOOP:
        expected = {"allocator": exact, "driver": POOL_RANGE if leaks else exact}
    for counter, (low, high) in expected.items():
        rate = gpu[f"{counter}_bytes_per_step"]
        if rate is None or not low <= rate / BYTES_PER_STEP <= high:
            return f"the {counter} should show {format_bytes(BYTES_PER_STEP * leaks)}/step"
    return None
