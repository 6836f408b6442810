"""The options that `run` and `history` share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from leakmatrix.backends.options import Backend
from leakmatrix.cli.options import (
    TRICKLE_PER_CPU_HOUR,
    TRICKLE_PER_STEP,
    AsJson,
    Gate,
    TricklePerCpuHour,
    TricklePerStep,
)
from leakmatrix.matrix.limits import DEFAULT_TIMEOUT

SCRIPT_ARGUMENTS = "leakmatrix.script_arguments"
Cases = Annotated[
    list[str],
    Argument(metavar="CASE...", help="A built-in case's name, or the path of a script or notebook."),
]


class MeasuringCommand(TyperCommand):
    """What follows `--` is the script's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta[SCRIPT_ARGUMENTS] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


@dataclass(frozen=True)
class Measuring:
    requirements: Annotated[
        list[str] | None, Option("--with", metavar="REQUIREMENT", help="An extra package. Repeatable.")
    ] = None
    python: Annotated[str | None, Option(metavar="X.Y", help="Use this Python.")] = None
    as_of: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Resolve packages as of this day.")] = None
    variants: Annotated[
        list[str] | None, Option("--variant", metavar="NAME", help="A variant, or all. Repeatable.")
    ] = None
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Change a top-level constant. Repeatable."),
    ] = None
    loop: Annotated[
        int | None, Option(metavar="LINE", help="The loop to measure, in place of the one found.")
    ] = None
    step: Annotated[
        str | None, Option(metavar="MODULE:QUALNAME", help="Count each call of this function as a step.")
    ] = None
    by_time: Annotated[bool, Option("--by-time", help="Sample by time, and count a second as a step.")] = (
        False
    )
    steps: Annotated[int | None, Option(min=1, metavar="N", help="Steps per cell.")] = None
    repeat: Annotated[int, Option(min=1, metavar="N", help="Trials per cell.")] = 1
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Cells at once.")] = None
    backend: Annotated[Backend, Option(envvar="LEAKMATRIX_BACKEND", help="Where cells run.")] = Backend.AUTO
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Run cells on a Dask cluster. A scheduler file will do too."),
    ] = None
    worker_wait: Annotated[
        float | None,
        Option(min=0, metavar="SECONDS", help="How long to wait for a worker that can take a cell."),
    ] = None
    base_image: Annotated[
        str | None, Option(metavar="IMAGE", help="The image that environments are added to.")
    ] = None
    includes: Annotated[
        list[Path] | None,
        Option(
            "--include", metavar="PATH", help="A file or folder to copy to containers or workers. Repeatable."
        ),
    ] = None
    network: Annotated[bool, Option("--network", help="Give containers a network.")] = False
    gpu: Annotated[bool, Option("--gpu", help="Give each cell a GPU, and measure its memory too.")] = False
    gpu_devices: Annotated[
        list[str] | None,
        Option("--gpu-device", metavar="INDEX|UUID", help="A GPU to use; implies --gpu. Repeatable."),
    ] = None
    memory_limit: Annotated[
        str | None,
        Option(metavar="SIZE", help="Per trial. By default 4GiB, 8GiB with --gpu, or what there is."),
    ] = None
    timeout: Annotated[float, Option(metavar="SECONDS", help="Per trial.")] = DEFAULT_TIMEOUT
    trickle_per_step: TricklePerStep = TRICKLE_PER_STEP
    trickle_per_cpu_hour: TricklePerCpuHour = TRICKLE_PER_CPU_HOUR
    capacity: Annotated[
        str | None,
        Option(metavar="NAME", help="The constant that caps a buffer. Forecasts what it will need."),
    ] = None
    budget: Annotated[
        str | None,
        Option(metavar="SIZE", help="What a forecast must fit in. By default the machine or card."),
    ] = None
    explain: Annotated[bool, Option("--explain", help="Also find what holds the memory.")] = False
    fail_on: Annotated[list[Gate] | None, Option(help="Exit with status 1 on this finding. Repeatable.")] = (
        None
    )
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder, instead of one in results/.")
    ] = None
    as_json: AsJson = False

    def for_one_cell(self) -> list[str]:
        """The options that would measure any one of the cells again."""
        values: dict[str, object] = {
            "--with": self.requirements,
            "--python": self.python,
            "--as-of": self.as_of,
            "--loop": self.loop,
            "--step": self.step,
            "--by-time": self.by_time,
            "--steps": self.steps,
            "--backend": self.backend != Backend.AUTO and self.backend,
            "--base-image": self.base_image,
            "--include": self.includes,
            "--network": self.network,
            "--gpu": self.gpu or bool(self.gpu_devices),
            "--memory-limit": self.memory_limit,
            "--timeout": self.timeout != DEFAULT_TIMEOUT and f"{self.timeout:g}",
            "--trickle-per-step": self.trickle_per_step != TRICKLE_PER_STEP and self.trickle_per_step,
            "--trickle-per-cpu-hour": self.trickle_per_cpu_hour != TRICKLE_PER_CPU_HOUR
            and self.trickle_per_cpu_hour,
        }
        words = []
        for option, given in values.items():
            for value in filter(None, given if isinstance(given, list) else [given]):
                words += [option] if value is True else [option, str(value)]
        return words


def with_measuring_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer each field of `Measuring` in place of the command's parameter `options`."""
    shared = inspect.signature(Measuring).parameters
    own = [
        parameter for name, parameter in inspect.signature(command).parameters.items() if name != "options"
    ]
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]

    @functools.wraps(command)
    def call(**values: Any) -> None:
        options = Measuring(**{name: values.pop(name) for name in shared})
        command(**values, options=options)

    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call
