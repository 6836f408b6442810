"""A script's PEP 723 block, with its `[tool.leakmatrix]` table."""

import re
import tomllib
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError, field_validator

from leakmatrix.errors import InputError

# In a variant, the one key that is not a constant's name.
ENVIRON = "environ"


def _is_a_variable(entry: tuple[str, object]) -> bool:
    name, value = entry
    return name.isidentifier() and type(value) in (str, int) and "\0" not in str(value)


class Metadata(BaseModel):
    model_config = ConfigDict(extra="forbid")

    needs: str | None = None
    steps: str | None = None
    step_function: str | None = None
    capacity: str | None = None
    links: list[str] = []
    variants: dict[str, dict[str, Any]] = {}

    @field_validator("needs")
    @classmethod
    def _is_a_requirement(cls, needs: str) -> str:
        Requirement(needs)
        return needs

    @field_validator("variants")
    @classmethod
    def _avoids_reserved_names(cls, variants: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        if {"default", "all"} & variants.keys():
            raise ValueError("`default` and `all` are reserved names")
        for values in variants.values():
            environ = values.get(ENVIRON, {})
            if not (isinstance(environ, dict) and all(map(_is_a_variable, environ.items()))):
                raise ValueError(
                    f'`{ENVIRON}` is a table of environment variables, such as {{ NAME = "text" }}'
                )
        return variants


class Block(BaseModel):
    dependencies: list[str] = []
    requires_python: str = Field("", validation_alias="requires-python")
    metadata: Metadata = Field(Metadata(), validation_alias=AliasPath("tool", "leakmatrix"))

    @field_validator("dependencies")
    @classmethod
    def _are_requirements(cls, dependencies: list[str]) -> list[str]:
        return [str(Requirement(text)) for text in dependencies]

    @field_validator("requires_python")
    @classmethod
    def _is_a_specifier(cls, text: str) -> str:
        return str(SpecifierSet(text))


def _script_block(source: str) -> str | None:
    """The block's TOML, on the lines where it stands in the script, so that errors point there."""
    lines = [line.rstrip() for line in source.split("\n")]
    if "# /// script" not in lines:
        return None
    start = lines.index("# /// script") + 1
    for end, line in enumerate(lines[start:], start):
        if line == "# ///":
            return "\n" * start + "\n".join(re.sub(r"^# ?", "", row) for row in lines[start:end])
        if not line.startswith("#"):
            break
    raise ValueError(f"the block that opens on line {start} has no closing `# ///`")


def read_block(source: str, name: str) -> Block:
    try:
        return Block.model_validate(tomllib.loads(_script_block(source) or ""))
    except ValidationError as error:
        first = error.errors()[0]
        keys = f"; the keys are {', '.join(Metadata.model_fields)}" if first["loc"][0] == "tool" else ""
        raise InputError(
            f"{name}: {'.'.join(map(str, first['loc']))}: {first['msg'].splitlines()[0]}. "
            f"Correct its `# /// script` block{keys}."
        ) from error
    except ValueError as error:
        raise InputError(f"{name}: {error}. Correct its `# /// script` block.") from error
