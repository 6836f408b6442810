"""The files and data frames that `judge` is given, each as a recording with a name."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from pandas import DataFrame

from leakmatrix.errors import InputError
from leakmatrix.importers.read import read_recording
from leakmatrix.importers.recording import Recording
from leakmatrix.spec import JudgeSpec
from leakmatrix.store.records import TRIAL_KEYS, cell_id


class NamedRecording(Struct, frozen=True):
    recording: Recording
    id: str
    case: str
    variant: str = "default"
    target: str | None = None
    trial: int = 1

    def table(self) -> DataFrame:
        """As a run's curves are laid out."""
        signals = self.recording.curve.dropna(axis="columns", how="all").reset_index(drop=True)
        return DataFrame({key: getattr(self, key) for key in TRIAL_KEYS}, signals.index).join(signals)


def read_sources(sources: Sequence[object], spec: JudgeSpec) -> list[NamedRecording]:
    if not (
        recordings := [
            each for number, source in enumerate(sources, 1) for each in _read(source, number, spec)
        ]
    ):
        raise InputError("There is no curve to judge. Give a file's path, or a data frame that has rows.")
    return recordings


def _read(source: object, number: int, spec: JudgeSpec) -> Iterator[NamedRecording]:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        yield NamedRecording(read_recording(path, spec), str(path), path.stem)
    elif not isinstance(source, DataFrame):
        raise InputError(
            f"A {type(source).__name__} cannot be judged. Give a file's path or a pandas DataFrame."
        )
    elif set(TRIAL_KEYS) <= set(source.columns):
        # A run's own curves. Read as one, its trials would be mixed.
        for _, rows in source.groupby(TRIAL_KEYS, sort=False, dropna=False):
            case, variant, target, trial = rows[TRIAL_KEYS].fillna("").iloc[0].map(str)
            signals = rows.drop(columns=[*TRIAL_KEYS, "role", "capacity"], errors="ignore")
            unused = [name for name in signals if str(name).startswith("gpu_") and signals[name].isna().all()]
            name = f"{cell_id(case, variant, target or 'none')}--trial-{trial}"
            recording = read_recording(signals.drop(columns=unused), spec)
            yield NamedRecording(recording, name, case, variant, target or None, rows["trial"].iloc[0])
    else:
        yield NamedRecording(read_recording(source, spec), f"frame-{number}", f"frame-{number}")
