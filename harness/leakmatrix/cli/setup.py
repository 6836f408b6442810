"""Turns the options that `run` and `history` share into a request."""

import contextlib
import importlib
import importlib.util
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from leakmatrix.backends.options import DockerOptions, Wishes
from leakmatrix.cases.stepping import StepOptions
from leakmatrix.cli.measuring import SCRIPT_ARGUMENTS, Measuring
from leakmatrix.cli.options import Gate, parse_thresholds
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import InputError
from leakmatrix.matrix.card_choice import settle
from leakmatrix.matrix.limits import choose_limits, refuse_unusable_limits
from leakmatrix.matrix.observer import Observer
from leakmatrix.matrix.placement import Placement, refuse_wrong_backend
from leakmatrix.matrix.plan import Variant, cases_of, load_cases, plan_variants
from leakmatrix.matrix.request import Request
from leakmatrix.targets.spec import Adjustments, Target, image_name, parse_adjustments
from leakmatrix.units import parse_size

if TYPE_CHECKING:
    from leakmatrix.cluster.roster import Roster


def adjustments_of(options: Measuring) -> Adjustments:
    gpu = options.gpu or bool(options.gpu_devices)
    return parse_adjustments(options.requirements or [], options.python, options.as_of, gpu=gpu)


def plan(cases: Sequence[str], options: Measuring) -> list[Variant]:
    variants = plan_variants(
        load_cases(cases),
        options.variants or ["default"],
        options.assignments or [],
        options.steps,
        StepOptions(options.loop, options.step, options.by_time),
        options.capacity,
    )
    if any(variant.capacity for variant in variants):
        import_numpy_without_threads()
    elif options.budget is not None or Gate.OVER_BUDGET in (options.fail_on or []):
        raise InputError(
            "--budget and --fail-on over-budget need a buffer to forecast. "
            "Name the constant that caps it with --capacity."
        )
    return variants


def cluster_of(
    options: Measuring, tools: Tools, observer: Observer
) -> contextlib.AbstractContextManager["Roster | None"]:
    if options.scheduler is None:
        return contextlib.nullcontext()
    if importlib.util.find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask. In the clone, run `pip install '.[cluster]'`.")
    import_numpy_without_threads()
    from leakmatrix.cluster.roster import connect

    return connect(options.scheduler, options.worker_wait, observer.notice, tools.stop)


def make_request(
    context: typer.Context,
    options: Measuring,
    variants: Sequence[Variant],
    targets: Sequence[Target],
    tools: Tools,
    observer: Observer,
    roster: "Roster | None",
) -> Request:
    adjustments, cases = adjustments_of(options), cases_of(variants)
    memory = parse_size(options.memory_limit) if options.memory_limit else None
    refuse_unusable_limits(memory, options.timeout)
    budget = None if options.budget is None else parse_size(options.budget)
    if budget == 0:
        raise InputError(f"--budget {options.budget} leaves no room. Give a size such as 64GiB.")
    thresholds = parse_thresholds(options.trickle_per_step, options.trickle_per_cpu_hour)
    base = options.base_image and image_name(options.base_image)
    docker = DockerOptions(base, options.includes or [], options.network, adjustments.gpu)

    card_names = [name.strip() for names in options.gpu_devices or [] for name in names.split(",")]
    wishes = Wishes(options.backend, docker, card_names)
    notices: list[str] = []
    if roster:
        refuse_wrong_backend(options.backend, targets)
        placement, cards = Placement(), None
        limits = roster.limits(memory, options.timeout, options.jobs, gpu=adjustments.gpu)
    else:
        placement, cards = settle(wishes, cases, targets, tools, observer.notice)
        available, cores = placement.capacity()
        limits, notices = choose_limits(
            memory, options.timeout, options.jobs, available=available, cores=cores, gpu=adjustments.gpu
        )
    for case in cases:
        if case.left_out:
            commands = "; ".join(case.left_out)[:300]
            notices.append(
                f"{case.name}: these IPython commands are left out: {commands}. Add packages with --with."
            )
    for notice in notices:
        observer.notice(notice)
    arguments = context.meta[SCRIPT_ARGUMENTS]
    return Request(
        variants,
        adjustments,
        arguments,
        wishes,
        placement,
        cards,
        limits,
        options.repeat,
        thresholds,
        budget,
        options.explain,
        options.for_one_cell(),
    )


def import_numpy_without_threads() -> None:
    """Its BLAS starts a spinning thread on every core, which costs more than all the judging."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]
