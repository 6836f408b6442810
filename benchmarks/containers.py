"""Times the same short cell locally and in a warm container, in turns.

`python benchmarks/containers.py [TARGET...]`. The cell imports the target's package and takes no steps
to speak of, so the difference is what a container adds to any cell.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from datetime import datetime
from itertools import pairwise
from pathlib import Path

ROUNDS, TRIALS = 3, 5


def seconds_per_trial(target: str, backend: str) -> list[float]:
    """From one trial's start to the next one's, which takes in making and removing the container."""
    with tempfile.TemporaryDirectory() as folder:
        imports = "import tensorflow\n" if target.startswith("tf-") else ""
        Path(folder, "cell.py").write_text(f"{imports}for step in range(1):\n    pass\n")
        options = [f"--on={target}", f"--backend={backend}", f"--repeat={TRIALS}", "--out=run"]
        command = [sys.executable, "-m", "leakmatrix", "run", "cell.py", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        (record,) = Path(folder).glob("run/cells/*/cell.json")
        starts = [
            datetime.fromisoformat(trial["started"]) for trial in json.loads(record.read_text())["trials"]
        ]
    return [(after - before).total_seconds() for before, after in pairwise(starts)]


def main() -> None:
    for target in sys.argv[1:] or ["python==3.8", "tf-2.0", "tf-2.3"]:
        times: dict[str, list[float]] = {"local": [], "docker": []}
        for _ in range(ROUNDS):
            for backend, seconds in times.items():
                seconds += seconds_per_trial(target, backend)
        local, docker = map(statistics.median, times.values())
        difference = f"{docker - local:+.2f} s, {docker / local:.2f}x"
        print(f"{target}: {local:.2f} s local, {docker:.2f} s in Docker ({difference})")


if __name__ == "__main__":
    main()
