"""`leakmatrix issue`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from leakmatrix.cli.terminal import say, stdout
from leakmatrix.issue.forms import Form

if TYPE_CHECKING:
    from leakmatrix.issue.topic import Topic


def issue(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder, such as results/latest.")],
    case: Annotated[
        str | None, Option(metavar="NAME", help="By default, the leak that is most likely a library's.")
    ] = None,
    variant: Annotated[str | None, Option(metavar="NAME", help="By default, the first that leaks.")] = None,
    template: Annotated[
        Form | None, Option(help="Whose fields to fill in. By default, the package's.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="WORD", help="A user or host name to leave as it is. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The bundle's folder, instead of one in RUN.")
    ] = None,
) -> None:
    """Write a folder and a zip for an upstream issue about one case. Nothing is posted."""
    from leakmatrix.cli.results import show_missing
    from leakmatrix.issue.bundle import make_bundle
    from leakmatrix.issue.newest import newest_release
    from leakmatrix.issue.saving import free_folder, save_bundle, zip_of
    from leakmatrix.report.grid import in_short
    from leakmatrix.runs.folder import RunFolder
    from leakmatrix.runs.reading import read_run
    from leakmatrix.units import few

    stored = read_run(RunFolder(run.resolve()))
    bundle = make_bundle(stored, case, variant, template, keep or (), newest_release)
    suspect = bundle.topic.suspect
    folder = out or free_folder(run.resolve(), suspect.record.case)
    save_bundle(bundle.files, folder)

    about = f"{suspect.record.case} [{suspect.record.variant}] on {suspect.name}"
    say(f"{about}: {in_short(suspect.cell)}. In the {bundle.form} form.", console=stdout)
    others = [cell.record.case for cell in stored.cells if cell.record.case != suspect.record.case]
    if others and case is None:
        say(f"--case chooses another: {few(others, 12)}.", "dim", stdout)
    show_missing(stored.missing)
    _show_objections(bundle.topic)
    for warning in bundle.warnings:
        say(f"Warning: {warning}", "yellow")
    say(f"Read and paste {folder.absolute() / 'issue.md'}", "bold", stdout)
    say(f"Attach {folder.absolute() / 'curves.png'} and {zip_of(folder).absolute()}", "bold", stdout)


def _show_objections(topic: "Topic") -> None:
    from leakmatrix.report.commands import run_command

    if not topic.checks:
        say("Warning: no leak was found there, and the issue says so.", "yellow")
    doubts = [check for check in topic.checks if not check.is_met]
    for check in doubts:
        say(f"Warning: {check.question} {check.answer}. {check.text}".replace("`", ""), "yellow")
        if check.command:
            say(f"  {check.command}")
    if len(options := dict.fromkeys(tuple(check.options) for check in doubts if check.options)) > 1:
        words = [word for option in options for word in option]
        say(f"In one run: {run_command(topic.suspect.record, *words)}")
