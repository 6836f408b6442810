"""What a warm cell costs, beside the release of format 1. Both are installed as a user would."""

import os
import statistics
import sys
from pathlib import Path

from rich.table import Table

from commands import execute, tools

ROOT = Path(__file__).parents[1]
RELEASE = "44b34125633907df16cf8744e0ed6494d3f8a0ee"
PAIRS = 21


def _install(requirement: str, folder: Path) -> Path:
    uv, python = tools().uv, folder / "bin/python"
    uv("venv", f"--python={sys.executable}", folder)
    uv(
        "pip",
        "install",
        f"--python={python}",
        "--compile-bytecode",
        "--reinstall-package=leakmatrix",
        requirement,
    )
    return folder / "bin/leakmatrix"


def harness_cost(folder: Path) -> Table:
    programs = (
        _install(f"git+{ROOT.as_uri()}@{RELEASE}", folder / "released"),
        _install(str(ROOT), folder / "now"),
    )
    script = folder / "empty.py"
    script.write_text("for step in range(1000):\n    pass\n")

    def cpu_seconds(program: Path, options: list[str]) -> float:
        out = folder / os.urandom(4).hex()
        finished = execute([program, "run", script, "--backend=local", f"--out={out}", *options])
        assert (out / "report.html").exists()
        return finished.cpu_seconds

    title = f"CPU-s for one cell of an empty loop, in {PAIRS} pairs"
    table = Table("Options", "Released", "Now", "Median pair", "Middle half", title=title)
    for options in (["--on=current"], ["--on=current", "--json"], ["--on=python==3.8"]):
        # The first pair warms the caches.
        _, *pairs = ([cpu_seconds(program, options) for program in programs] for _ in range(PAIRS + 1))
        before, now = map(statistics.median, zip(*pairs, strict=True))
        low, median, high = statistics.quantiles(now / before for before, now in pairs)
        table.add_row(
            " ".join(options), f"{before:.2f}", f"{now:.2f}", f"{median:.2f}x", f"{low:.2f} to {high:.2f}"
        )
    return table
