"""What the user can ask of the backends. Kept apart, so that naming it needs no Docker SDK."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class Backend(StrEnum):
    AUTO = "auto"
    LOCAL = "local"
    DOCKER = "docker"


@dataclass(frozen=True)
class DockerOptions:
    base_image: str | None = None
    includes: Sequence[Path] = ()
    network: bool = False
    gpu: bool = False


@dataclass(frozen=True)
class Wishes:
    """Each machine that measures turns these into its own placement and cards."""

    backend: Backend
    docker: DockerOptions
    card_names: Sequence[str]
