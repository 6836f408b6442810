"""Loads a case, built in or the user's own."""

import ast
import difflib
import importlib.util
import warnings
from pathlib import Path

from msgspec import Struct

from leakmatrix.cases.constants import find_constants
from leakmatrix.cases.metadata import ENVIRON, Metadata, read_block
from leakmatrix.cases.notebook import convert_notebook
from leakmatrix.errors import InputError
from leakmatrix.units import MIB, format_limit

LARGEST_SCRIPT = 2 * MIB
# Most of a notebook is its stored output.
LARGEST_NOTEBOOK = 64 * MIB


class Case(Struct, frozen=True):
    name: str
    path: Path
    source: str
    description: str
    metadata: Metadata
    constants: dict[str, ast.expr]
    dependencies: list[str]
    requires_python: str
    # A notebook's IPython commands that do not run.
    left_out: list[str]

    @property
    def is_notebook(self) -> bool:
        return _is_notebook(self.path)

    @property
    def is_builtin(self) -> bool:
        return self.path.resolve() in builtin_cases().values()

    @property
    def variants(self) -> dict[str, dict[str, str]]:
        """Each variant's constants, as Python source."""
        declared = {"default": {}, **self.metadata.variants}
        return {
            name: {key: repr(value) for key, value in values.items() if key != ENVIRON}
            for name, values in declared.items()
        }

    def environ(self, variant: str) -> dict[str, str]:
        variables = self.metadata.variants.get(variant, {}).get(ENVIRON, {})
        return {name: str(value) for name, value in variables.items()}


def builtin_cases() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    in_wheel, in_checkout = package / "repro_cases", package.parents[1] / "repro_cases"
    folder = in_wheel if in_wheel.is_dir() else in_checkout
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load_case(name_or_path: str) -> Case:
    path = _locate(name_or_path)
    source, tree, left_out = _parse(path)
    block = read_block(source, path.name)
    metadata = block.metadata
    constants = find_constants(tree)
    named = [metadata.steps, metadata.capacity]
    named += [key for values in metadata.variants.values() for key in values if key != ENVIRON]
    if missing := [key for key in named if key and key not in constants]:
        raise InputError(
            f"{path.name}: its metadata names {missing[0]}, which is not a top-level constant. "
            f"Add a line `{missing[0]} = ...`, or correct the name."
        )
    return Case(
        name=path.stem,
        path=path.absolute(),
        source=source,
        description=ast.get_docstring(tree) or "",
        metadata=metadata,
        constants=constants,
        dependencies=block.dependencies,
        requires_python=block.requires_python,
        left_out=left_out,
    )


def _locate(name_or_path: str) -> Path:
    builtins = builtin_cases()
    if name_or_path in builtins:
        return builtins[name_or_path]
    path = Path(name_or_path)
    if path.is_file():
        return path
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the path of a script or a notebook.")
    similar = difflib.get_close_matches(path.stem, builtins, n=1)
    advice = f"Did you mean {similar[0]}?" if similar else "`leakmatrix list` shows the built-in cases."
    raise InputError(f"{name_or_path} is neither a built-in case nor a file. {advice}")


def _is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def _read(path: Path) -> tuple[str, list[str]]:
    if not _is_notebook(path):
        if path.stat().st_size > LARGEST_SCRIPT:
            raise InputError(f"{path} is over {format_limit(LARGEST_SCRIPT)}. Move its data to another file.")
        return importlib.util.decode_source(path.read_bytes()), []
    if path.stat().st_size > LARGEST_NOTEBOOK:
        raise InputError(f"{path} is over {format_limit(LARGEST_NOTEBOOK)}. Clear its outputs.")
    converted = convert_notebook(path.read_bytes(), str(path), LARGEST_SCRIPT)
    return converted.source, converted.left_out


def _parse(path: Path) -> tuple[str, ast.Module, list[str]]:
    try:
        source, left_out = _read(path)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if _is_notebook(path) else 0
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, str(path))
            # Some errors, such as a `return` outside a function, appear only in compiling.
            compile(tree, str(path), "exec", flags, dont_inherit=True)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except (SyntaxError, ValueError, RecursionError) as error:
        if isinstance(error, SyntaxError) and error.lineno:
            raise InputError(
                f"{path} has a syntax error on line {error.lineno}: {error.msg}. Correct it and run again."
            ) from error
        raise InputError(f"{path} is not readable as Python ({error}). Save it as UTF-8 text.") from error
    return source, tree, left_out
