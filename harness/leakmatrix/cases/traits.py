"""What a maintainer would look for in a script, read from its source."""

import ast
import contextlib
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache

from msgspec import Struct

from leakmatrix.cases.constants import find_constants
from leakmatrix.cases.imports import imported_names, parse_or_empty
from leakmatrix.cases.metadata import read_block
from leakmatrix.errors import InputError

VARIABLE_READ = re.compile(r"""\b(?:environ\.get|getenv)\(['"](\w+)|\benviron\[['"](\w+)['"]\](?! *=[^=])""")
REPEATING = (ast.For, ast.AsyncFor, ast.While, ast.FunctionDef, ast.AsyncFunctionDef)


class Traits(Struct, frozen=True):
    code_lines: int
    # Imports from outside the standard library.
    libraries: list[str]
    variants: list[str]
    clears_session: bool
    variables_read: list[str]


@cache
def traits_of(source: str) -> Traits:
    tree = parse_or_empty(source)
    body = tree.body[ast.get_docstring(tree) is not None :]
    lines = source.split("\n")[body[0].lineno - 1 :] if body else []
    variants = []
    with contextlib.suppress(InputError):
        variants = list(read_block(source, "").metadata.variants)
    return Traits(
        code_lines=sum(1 for line in lines if line.strip() and not line.lstrip().startswith("#")),
        libraries=sorted(imported_names(source) - sys.stdlib_module_names),
        variants=variants,
        clears_session="clear_session" in _repeated_calls(tree, find_constants(tree)),
        variables_read=sorted({"".join(names) for names in VARIABLE_READ.findall(source)}),
    )


def _repeated_calls(tree: ast.Module, constants: Mapping[str, ast.expr]) -> Iterator[str]:
    """Those in a loop or a function, unless a constant switches them off."""
    pending: list[tuple[ast.AST, bool]] = [(tree, False)]
    for node, repeats in pending:
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if repeats:
                yield name
            case ast.If(test=ast.Name(id=name)) if isinstance(value := constants.get(name), ast.Constant):
                children = [*(node.body if value.value else node.orelse)]
        pending += [(child, repeats or isinstance(node, REPEATING)) for child in children]
