"""Times `nox -s tf-2.0 tf-2.3` against the time that its cases' own processes took.

Run it with nox on PATH, after one run has filled the cache: `python benchmarks/main_job.py [RUN OPTIONS]`.
"""

import json
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path


def covered_seconds(spans: list[tuple[float, float]]) -> float:
    """How long at least one of the spans was open."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def main() -> None:
    with tempfile.TemporaryDirectory() as run:
        began = time.monotonic()
        subprocess.run(
            ["nox", "-s", "tf-2.0", "tf-2.3", "--", "--out", run, *sys.argv[1:]],
            cwd=Path(__file__).parents[1],
            check=True,
        )
        wall = time.monotonic() - began
        trials = [
            trial
            for path in Path(run).glob("cells/*/cell.json")
            for trial in json.loads(path.read_text())["trials"]
        ]
        summary = json.loads(Path(run, "summary.json").read_text())
    starts = [datetime.fromisoformat(trial["started"]).timestamp() for trial in trials]
    spans = [(start, start + trial["seconds"]) for start, trial in zip(starts, trials, strict=True)]
    in_cases = sum(trial["seconds"] for trial in trials)
    in_loops = sum(cell["loop_cpu_seconds"] for cell in summary["cells"])
    print(f"{len(trials)} trials on {trials[0]['host']['cores']} cores took {wall:.0f} s")
    print(f"no case was running for {1 - covered_seconds(spans) / wall:.1%} of that")
    print(f"the loops' CPU time was {in_loops / in_cases:.0%} of the cases' {in_cases:.0f} s")


if __name__ == "__main__":
    main()
