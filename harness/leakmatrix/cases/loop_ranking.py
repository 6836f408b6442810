"""Guesses from a script's text which of its loops does the work."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from leakmatrix.cases.loops import Loop, last_name

FEWEST_USEFUL_PASSES = 8
# A loop of no more passes than this is measured by the loop inside it, if it has one.
MOST_EPOCHS = 12
ASSUMED_PASSES = 300
MOST_RANKED = 50
WORK_WORDS = re.compile(r"train|epoch|episode|step|iteration|batch|trial|tqdm|trange", re.IGNORECASE)
FILLING_CALLS = {"add", "append", "appendleft", "extend", "insert", "put", "setdefault", "write"}
# Calls that wait for, show or tidy up the work of others.
CHORES = frozenset(
    "cancel close debug format info items join kill len log max min plot print remove result round sleep "  # noqa: SIM905
    "start str sum terminate unlink wait write writerow Process Thread".split()
)
SHOWING_OR_WAITING = CHORES - {"format", "items", "len", "max", "min", "round", "str", "sum"}


class Role(IntEnum):
    CHORE = 0
    SET_UP = 1
    WORK = 2


@dataclass(frozen=True)
class Ranked:
    loop: Loop
    role: Role


def rank_loops(loops: Sequence[Loop]) -> list[Ranked]:
    """The likeliest first, and of equals the last."""
    loops = loops[-MOST_RANKED:]
    ranked = [Ranked(loop, _role(loop, loops[index + 1 :])) for index, loop in enumerate(loops)]
    ranked.sort(key=lambda entry: (_repeats_enough(entry.loop), entry.role, _weight(entry.loop)))
    return ranked[::-1]


def busiest_inner(loop: Loop) -> Loop | None:
    usable = [entry.loop for entry in rank_loops(loop.inner) if entry.role > Role.CHORE]
    return next(filter(_repeats_enough, usable), None)


def is_over_epochs(loop: Loop) -> bool:
    return loop.passes is not None and loop.passes <= MOST_EPOCHS and busiest_inner(loop) is not None


def _repeats_enough(loop: Loop) -> bool:
    return loop.passes is None or loop.passes >= FEWEST_USEFUL_PASSES or bool(loop.inner)


def _body(loop: Loop) -> Iterator[ast.AST]:
    return (node for statement in loop.node.body for node in ast.walk(statement))


def _calls(loop: Loop) -> list[str]:
    return [last_name(node) for node in _body(loop) if isinstance(node, ast.Call)]


def _sounds_like_work(loop: Loop) -> bool:
    node = loop.node
    header = [node.test] if isinstance(node, ast.While) else [node.target, node.iter]
    names = [last_name(part) for expression in header for part in ast.walk(expression)]
    return any(map(WORK_WORDS.search, [*names, getattr(loop.scope, "name", "")]))


def _weight(loop: Loop) -> float:
    passes = ASSUMED_PASSES if loop.passes is None else loop.passes
    work = 1 + len(_calls(loop)) + 20 * len(loop.inner)
    return math.sqrt(min(passes, 10**6)) * work * (30 if _sounds_like_work(loop) else 1)


def _is_chore(loop: Loop) -> bool:
    calls = set(_calls(loop))
    grows_something = any(isinstance(node, ast.AugAssign) for node in _body(loop)) or _filled_names(loop)
    if calls & {"start", "Process", "Thread"}:
        return calls <= CHORES | FILLING_CALLS
    return calls <= CHORES and bool(calls & SHOWING_OR_WAITING) and not grows_something


def _filled_names(loop: Loop) -> set[str]:
    names = set()
    for node in _body(loop):
        match node:
            case ast.Call(func=ast.Attribute(value=container, attr=method)) if method in FILLING_CALLS:
                names.add(last_name(container))
            case ast.Subscript(value=container, ctx=ast.Store()):
                names.add(last_name(container))
    return names - {""}


def _only_fills(loop: Loop) -> bool:
    for node in _body(loop):
        match node:
            case ast.Expr(value=ast.Call() as call) if last_name(call) not in FILLING_CALLS | CHORES:
                return False
    return True


def _role(loop: Loop, later: Sequence[Loop]) -> Role:
    """Set-up builds what later code works on. Its growth is intended, and would look like a leak."""
    if _is_chore(loop):
        return Role.CHORE
    filled = _filled_names(loop)
    if not filled or not _only_fills(loop) or _sounds_like_work(loop):
        return Role.WORK
    end = loop.node.end_lineno or loop.line
    is_used = any(
        last_name(node) in filled and getattr(node, "lineno", 0) > end for node in ast.walk(loop.scope)
    ) or any(last_name(node) in filled for other in later for node in ast.walk(other.node))
    return Role.SET_UP if is_used or getattr(loop.scope, "name", "") == "__init__" else Role.WORK
