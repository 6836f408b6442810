"""The modules that a script imports, and the strings that may name its files."""

import ast
import contextlib
import warnings
from importlib.util import resolve_name


def parse_or_empty(source: str) -> ast.Module:
    """A stored script may be damaged, or written for a newer Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.parse("")


def imported_modules(source: str, package: str = "") -> set[str]:
    """Dotted names, of which the last part may be no module. `package` is where relative imports start."""
    modules: set[str] = set()
    for node in ast.walk(parse_or_empty(source)):
        match node:
            case ast.Import(names=names):
                modules.update(alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                with contextlib.suppress(ImportError):
                    parent = resolve_name("." * level + (module or ""), package)
                    modules.update(f"{parent}.{alias.name}" for alias in names)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name))],
            ) if all(map(str.isidentifier, name.split("."))):
                modules.add(name)
    return modules


def imported_names(source: str) -> set[str]:
    return {module.partition(".")[0] for module in imported_modules(source)}


def strings_in(source: str) -> list[str]:
    nodes = ast.walk(parse_or_empty(source))
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
