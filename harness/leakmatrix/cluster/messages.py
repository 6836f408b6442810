"""What a run asks of a worker, and what it gets back. They travel as JSON."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from leakmatrix.backends.options import Wishes
from leakmatrix.backends.protocol import Setting
from leakmatrix.cases.stepping import StepOptions
from leakmatrix.environments.locks import Locked
from leakmatrix.errors import InputError, Interrupted, LeakmatrixError, NetworkError, SetupError
from leakmatrix.matrix.limits import Limits
from leakmatrix.runs.records import Cell, PrivateNames, Thresholds
from leakmatrix.targets.spec import Adjustments, ImageTarget, InterpreterTarget, PackageTarget, PythonTarget

# The more special before the more general.
ERRORS = {kind.__name__: kind for kind in (Interrupted, InputError, NetworkError, SetupError)}


class Trials(BaseModel):
    cell: Cell
    wanted: int
    max_steps: int | None
    step_options: StepOptions
    # None for a target that is used as it is.
    locked: Locked | None


class Order(BaseModel):
    """Without `trials`, it asks only that the target be locked and built."""

    target: PackageTarget | PythonTarget | InterpreterTarget | ImageTarget
    adjustments: Adjustments
    # By name: a built-in case's own name, or a path in the luggage.
    cases: dict[str, str]
    working_folder: Path
    wishes: Wishes
    limits: Limits
    thresholds: Thresholds
    explain: bool
    variables: dict[str, str]
    # A history's environments are kept within a budget, by default the worker's own.
    is_history: bool
    disk: int | None
    trials: Trials | None = None


class Failure(BaseModel):
    kind: str
    message: str

    @classmethod
    def of(cls, error: LeakmatrixError) -> "Failure":
        kind = next((name for name, kind in ERRORS.items() if isinstance(error, kind)), SetupError.__name__)
        return cls(kind=kind, message=str(error))

    def on(self, host: str) -> LeakmatrixError:
        return ERRORS[self.kind](f"On {host}: {self.message}")


class Built(BaseModel):
    setting: Setting
    # Its name in the worker's cache, unless it is used as it is.
    key: str | None


class Reply(BaseModel):
    outcomes: dict[str, Built | Failure]
    names: PrivateNames = {}
    was_stopped: bool = False
    cell: Cell | None = None
    # For each new trial's number, its curve and its log.
    trials: dict[int, tuple[str, str]] = {}

    @property
    def is_refusal(self) -> bool:
        return all(isinstance(outcome, Failure) for outcome in self.outcomes.values())


class Progress(BaseModel):
    kind: Literal["notice", "step", "building", "built", "sample"]
    text: str = ""
    step: float = 0
    memory: int | None = None
