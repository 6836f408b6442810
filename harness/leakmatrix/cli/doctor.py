"""`leakmatrix doctor`: tries each thing that a run depends on."""

import platform
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import typer

from leakmatrix import __version__, host
from leakmatrix.backends import local
from leakmatrix.cli.exits import Exit
from leakmatrix.cli.terminal import say, stdout
from leakmatrix.environments.cache import Cache
from leakmatrix.environments.tools import Tools, own_variables
from leakmatrix.errors import FULL_DISK_ADVICE, LeakmatrixError, SetupError, describe_os_error
from leakmatrix.matrix.limits import DEFAULT_TIMEOUT, choose_limits
from leakmatrix.targets.families import TENSORFLOW
from leakmatrix.targets.index import list_releases
from leakmatrix.targets.index_settings import IndexSettings
from leakmatrix.units import GIB, format_bytes, format_limit

ROOM_FOR_AN_ENVIRONMENT = 2 * GIB


def _machine() -> str:
    available, cores = host.available_memory(), host.available_cores()
    limits, _ = choose_limits(None, DEFAULT_TIMEOUT, None, available=available, cores=cores)
    return (
        f"{host.platform_name()}, {cores} cores, {format_limit(available)} available; "
        f"by default {limits.jobs} at once, each limited to {format_limit(limits.memory)}"
    )


def _cache() -> str:
    cache = Cache()
    with cache.in_use(), tempfile.TemporaryFile(dir=cache.root):
        free = shutil.disk_usage(cache.root).free
    if free < ROOM_FOR_AN_ENVIRONMENT:
        raise SetupError(
            f"{cache.root} has {format_bytes(free)} free, too little for TensorFlow. {FULL_DISK_ADVICE}"
        )
    return f"{cache.root} holds {format_bytes(cache.size())}, with {format_bytes(free)} free"


def _probe() -> str:
    job = local.Job("doctor.py", "for _ in range(1):\n    pass", 1, None, memory_limit=GIB, timeout=30)
    events = local.run_probe(Path(sys.executable), own_variables(), job, threading.Event())
    samples = [event["sample"] for event in events if event["event"] == "sample"]
    if not samples:
        raise SetupError("It took no samples. Check that /proc is mounted and that Python has ctypes.")
    if unread := [name for name, value in samples[-1].items() if value is None]:
        return f"works, but cannot read {', '.join(unread)} here; verdicts will rest on anonymous memory"
    return "reads every signal"


def _uv() -> str:
    return Tools(Cache(), IndexSettings.load(), threading.Event()).uv_version()


def _index() -> str:
    releases = list_releases(TENSORFLOW.package, IndexSettings.load())
    if not releases:
        raise SetupError(f"It answers, but has no {TENSORFLOW.package}. Check your index settings.")
    if not any(file.upload_time for files in releases.values() for file in files):
        raise SetupError(
            "It gives no upload times, so releases cannot be dated. Use one that does (PEP 700)."
        )
    return f"lists {len(releases)} releases of {TENSORFLOW.package}, with upload times"


CHECKS: dict[str, Callable[[], str]] = {
    "machine": _machine,
    "cache": _cache,
    "probe": _probe,
    "uv": _uv,
    "index": _index,
}


def diagnose() -> None:
    say(f"leakmatrix {__version__} on Python {platform.python_version()}", console=stdout)
    failed = False
    for name, check in CHECKS.items():
        try:
            say(f"ok      {name}: {check()}", console=stdout)
        except (LeakmatrixError, OSError) as error:
            failed = True
            cause = describe_os_error(error) if isinstance(error, OSError) else error
            say(f"FAILED  {name}: {cause}", "red", stdout)
    raise typer.Exit(Exit.NOT_MEASURED if failed else Exit.MEASURED)
