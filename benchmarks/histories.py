"""Runs `history` on each corpus script, between the oldest and newest release that its label names."""

import json
import sys
from pathlib import Path
from typing import Any

from packaging.version import Version
from rich.table import Table

from commands import Subject, execute

LONGEST_SECONDS = 3600


def trace(script: Path, entry: dict[str, Any], out: Path) -> dict[str, Any]:
    labelled = sorted(entry["leaking"] + entry["clean"], key=Version)
    options = Subject(script, "", entry["requirements"], entry["python"], entry["as_of"]).options()
    options += [f"--package={entry['package']}", f"--range=>={labelled[0]},<={labelled[-1]}"]
    command = [sys.executable, "-m", "leakmatrix", "history", str(script), *options]
    finished = execute([*command, "--backend=local", f"--out={out}", "--json"], seconds=LONGEST_SECONDS)
    return json.loads(finished.output)


def _unyanked(release: str | None, history: dict[str, Any]) -> str | None:
    return release and next(name for name in history["releases"] if Version(name) >= Version(release))


def score_histories(entries: list[dict[str, Any]], corpus: Path, folder: Path) -> Table:
    table = Table("Script", "Labelled", "Found", "Agrees", "Measured", "Crossed", "Changes")
    for entry in entries:
        summary = trace(corpus / f"{entry['name']}.py", entry, folder / entry["name"])
        history = summary["history"]
        found = [
            (avoid["safe_below"] and avoid["first_leaking"], avoid["safe_above"])
            for avoid in history["cases"][0]["avoid"]
        ]
        labelled = tuple(_unyanked(entry[key], history) for key in ("first_bad", "first_fixed"))
        changes = [
            f"{change['to']} {change['direction']} ({change['cause']})" for change in summary["changes"]
        ]
        measured = f"{len(summary['cells'])} of {len(history['releases'])}"
        figures = labelled, found, found == [labelled], measured, len(history["crossed_cells"])
        table.add_row(entry["name"], *map(str, figures), ", ".join(changes))
    return table
