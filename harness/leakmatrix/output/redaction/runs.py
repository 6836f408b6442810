"""A run's cells and notes as they may be published."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import convert, to_builtins
from msgspec.structs import replace

from leakmatrix.analysis.runs import JudgedRun
from leakmatrix.environments.index_settings import IndexSettings
from leakmatrix.errors import InputError
from leakmatrix.output.redaction.redactor import Redactor
from leakmatrix.store.files import content_hash
from leakmatrix.store.private_names import own_names
from leakmatrix.store.records import Cell, StoredCell, StoredRun, Worker
from leakmatrix.store.secrets import HIDDEN, SECRET_VARIABLE, SHORTEST_SECRET

LOG_TAIL_CHARACTERS = 6000
# Read beyond what is shown, so that a secret is not cut in two before it is seen.
MARGIN = 4000
# Ours, and of a fixed form. Every other field counts as the user's text.
FIXED_FIELDS = {
    *("as_of", "backend", "device", "id", "lock_hash", "package", "packages", "platform", "python"),
    *("release", "role", "source_hash", "started", "status", "unmeasured", "version"),
}
# Their keys are the user's too.
TABLES = frozenset(("overrides", "environ", "variables"))


def _index_secrets() -> Iterator[str]:
    with contextlib.suppress(InputError, ValueError):
        settings = IndexSettings.load()
        for url in filter(None, [settings.default_index, *settings.extra_indexes, settings.proxy]):
            address = urlsplit(url)
            secret = address.password or address.username or ""
            # Some indexes take a token as part of the path.
            parts = [part for part in address.path.split("/") if len(part) > 2 * SHORTEST_SECRET]
            yield from (part for part in (secret, unquote(secret), *parts) if len(part) >= SHORTEST_SECRET)


def _changed(value: Any, change: Callable[[str], str], key: str = "") -> Any:
    if key in FIXED_FIELDS:
        return value
    if key in TABLES:
        pairs = {name: change(f"{name}={text}").partition("=")[2] for name, text in value.items()}
        return {name: HIDDEN if SECRET_VARIABLE.fullmatch(name) else text for name, text in pairs.items()}
    if isinstance(value, dict):
        return {name: _changed(item, change, name) for name, item in value.items()}
    if key == "arguments":
        # A secret follows its option.
        joined = [change(" ".join(pair)) for pair in itertools.pairwise(["", *value])]
        return [
            HIDDEN if both.endswith(f" {HIDDEN}") else change(word)
            for word, both in zip(value, joined, strict=True)
        ]
    if isinstance(value, list):
        return [_changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class PublicView:
    def __init__(self, run: StoredRun, kept: Collection[str] = ()) -> None:
        environments = [cell.record.environment for cell in run.cells if cell.record.environment]
        packages = {name for environment in environments for name in environment.packages}
        self.redactor = Redactor([own_names(), run.private_names], _index_secrets(), {*kept, *packages})
        self._labels: dict[str, str] = {}
        self._hosts: dict[str, int] = {}
        texts: set[str] = set()

        def note(text: str) -> str:
            texts.add(text)
            return text

        for cell in run.cells:
            _changed(to_builtins(cell.record), note)
            texts.update(
                part for log in cell.logs for part in (log[:MARGIN], log[-LOG_TAIL_CHARACTERS - MARGIN :])
            )
        for text in sorted(texts):
            self.redactor.learn(text)
        for source in {cell.source for cell in run.cells}:
            self.redactor.learn(source, is_code=True)

    def label(self, name: str) -> str:
        """Names that differ only in what is hidden must stay apart."""
        if name not in self._labels:
            hidden = self.redactor.text(name)
            numbered = (f"{hidden} ({number})" for number in itertools.count(2))
            taken = set(self._labels.values())
            self._labels[name] = next(
                label for label in itertools.chain([hidden], numbered) if label not in taken
            )
        return self._labels[name]

    def cell(self, cell: StoredCell) -> StoredCell:
        """With only the ends of its logs, and only those of trials that did not end well."""
        text, old = self.redactor.text, cell.record
        record = convert(_changed(to_builtins(old), text), Cell)
        names = old.case, old.variant, old.target
        record.case, record.variant, record.target = labels = tuple(map(self.label, names))
        if old.worker:
            number = self._hosts.setdefault(old.worker.host, len(self._hosts) + 1)
            record.worker = Worker(host=f"host {number}", address=None)
        if labels != names:
            record.id = content_hash(old.id)
        logs = [
            text(log[-LOG_TAIL_CHARACTERS - MARGIN :])[-LOG_TAIL_CHARACTERS:] if trial.status != "ok" else ""
            for trial, log in zip(old.trials, cell.logs, strict=True)
        ]
        return replace(
            cell,
            record=record,
            source=self.redactor.code(cell.source),
            lock=cell.lock and text(cell.lock),
            logs=logs,
            damage=list(map(text, cell.damage)),
        )

    def run(self, run: JudgedRun) -> JudgedRun:
        """The same verdicts. They hold no text, so whatever is worded from this is redacted."""
        cells, crossed = (
            [replace(cell, stored=self.cell(cell.stored)) for cell in part]
            for part in (run.cells, run.crossed)
        )
        pairs = zip([*run.cells, *run.crossed], [*cells, *crossed], strict=True)
        ids = {old.stored.record.id: new.stored.record.id for old, new in pairs}
        sources = [
            replace(source, cells=[ids[name] for name in source.cells if name in ids])
            for source in run.manifest.sources
        ]
        missing = list(map(self.redactor.text, run.missing))
        return JudgedRun(replace(run.manifest, sources=sources), cells, crossed, missing)
