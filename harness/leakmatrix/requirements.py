"""Requirements and package names. `packaging` is slow to import, and many runs can do without it."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet


def parse_requirement(text: str) -> "Requirement":
    """Raises ValueError."""
    from packaging.requirements import Requirement

    return Requirement(text)


def parse_specifier(text: str) -> "SpecifierSet":
    """Raises ValueError."""
    from packaging.specifiers import SpecifierSet

    return SpecifierSet(text)


def normal_name(name: str) -> str:
    """As PEP 503 has it."""
    return re.sub(r"[-_.]+", "-", name).lower()
