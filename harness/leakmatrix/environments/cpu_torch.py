"""PyTorch's CPU builds, which are a fraction of the size, and are published only on its own index."""

import re
from collections.abc import Collection

from leakmatrix.environments.index_settings import IndexSettings

# uv knows that index's address.
OPTION = "--torch-backend=cpu"
PINS = re.compile(r"(?m)^(torch|torchvision|torchaudio)==([\w.]+)(?![\w.+])")
# A closed network should not be waited for.
IMPATIENT = {"UV_HTTP_RETRIES": "0", "UV_HTTP_CONNECT_TIMEOUT": "5"}


def releases_to_swap(pins: str, index: IndexSettings) -> dict[str, str]:
    """The dated releases in a lock that have CPU builds. None for a user who has chosen the indexes."""
    return {} if index.default_index or index.extra_indexes else dict(PINS.findall(pins))


def swapped_in(lock: str) -> list[str]:
    return re.findall(r"(?m)^(torch|torchvision|torchaudio)==", lock) if OPTION in lock else []


def options(releases: Collection[str]) -> list[str]:
    """That index has not always given upload times, and a file without one would count as too new."""
    return [OPTION, *(f"--exclude-newer-package={name}=false" for name in releases)] if releases else []
