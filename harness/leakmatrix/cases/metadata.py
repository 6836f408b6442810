"""The `[tool.leakmatrix]` table of a script's PEP 723 block."""

import re
import tomllib
from typing import Any

from packaging.requirements import Requirement
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from leakmatrix.errors import InputError


class Metadata(BaseModel):
    model_config = ConfigDict(extra="forbid")

    needs: str | None = None
    steps: str | None = None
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
        return variants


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


def read_metadata(source: str, name: str) -> Metadata:
    try:
        tool = tomllib.loads(_script_block(source) or "").get("tool", {})
        return Metadata.model_validate(tool.get("leakmatrix", {}) if isinstance(tool, dict) else tool)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(["tool.leakmatrix", *map(str, first["loc"])])
        raise InputError(
            f"{name}: {key}: {first['msg'].splitlines()[0]}. "
            f"Correct its `# /// script` block; the keys are {', '.join(Metadata.model_fields)}."
        ) from error
    except ValueError as error:
        raise InputError(f"{name}: {error}. Correct its `# /// script` block.") from error
