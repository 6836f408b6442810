"""The top-level names that a script imports."""

import ast
import warnings


def parse_or_empty(source: str) -> ast.Module:
    """A stored script may be damaged, or written for a newer Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.parse("")


def imported_names(source: str) -> set[str]:
    modules = []
    for node in ast.walk(parse_or_empty(source)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}
