"""The `leakmatrix` command. Each subcommand imports what it needs, so that the others start fast."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer

from leakmatrix import __version__
from leakmatrix.cli.exits import errors_as_messages
from leakmatrix.cli.history import history
from leakmatrix.cli.issue import issue
from leakmatrix.cli.judge import judge
from leakmatrix.cli.measuring import MeasuringCommand
from leakmatrix.cli.options import AsJson
from leakmatrix.cli.run import run
from leakmatrix.cli.terminal import say, stdout

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command(cls=MeasuringCommand)(run)
app.command(cls=MeasuringCommand)(history)
app.command()(judge)
app.command()(issue)


@app.callback(invoke_without_command=True)
def options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Reproduce memory leaks across framework versions."""
    if version:
        say(f"leakmatrix {__version__}", console=stdout)
        raise typer.Exit


@app.command()
def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="A run's folder, such as results/latest.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a new run here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Judge and render a stored run again. Several runs are copied into one, and compared."""
    from leakmatrix.cli.results import show_results
    from leakmatrix.report.publish import publish
    from leakmatrix.runs.combine import combine
    from leakmatrix.runs.folder import RunFolder

    # Resolved now, because a new run moves results/latest.
    sources = [RunFolder(path.resolve()) for path in runs]
    folder = sources[0]
    if out or len(sources) > 1:
        with RunFolder.claim(out) as folder:
            combine(sources, folder)
    show_results(publish(folder), folder, as_json=as_json)


@app.command("list")
def list_cases() -> None:
    """Show the built-in cases and their variants."""
    from leakmatrix.cases.script import builtin_cases, load_case

    for case in map(load_case, builtin_cases()):
        say(case.name, "bold", stdout)
        say(f"  {case.description.splitlines()[0]}", console=stdout)
        say(f"  needs {case.metadata.needs}; variants: {', '.join(case.variants)}", "dim", stdout)


@app.command()
def doctor() -> None:
    """Check that this machine can build environments and measure."""
    from leakmatrix.cli.doctor import diagnose

    diagnose()


@app.command()
def clean(
    containers: Annotated[
        bool, typer.Option("--containers", help="Remove only orphaned containers.")
    ] = False,
) -> None:
    """Remove orphaned containers, our images and the cache. Runs, stored or in progress, are left alone."""
    from leakmatrix.cli.clean import clean_up

    clean_up(only_containers=containers)


def main() -> None:
    # Collecting among the libraries' objects, at import and at exit, would be a fifth of a short run's cost.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with errors_as_messages():
        app(prog_name="leakmatrix")
