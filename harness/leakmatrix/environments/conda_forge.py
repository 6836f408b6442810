"""Asks conda-forge. Run by path, with `install CACHE PREFIX SPEC...` or `versions CACHE NAME`.

It gets a process of its own because rattler's downloads cannot be cancelled from another thread.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler

CHANNEL = "conda-forge"


def connect(cache: Path) -> tuple[rattler.Client, rattler.Gateway]:
    # The configuration that rattler's tools share is where users name their mirrors.
    config = rattler.Config.load_from_default_locations("leakmatrix")
    client = rattler.Client.from_config(config, timeout=600)
    return client, rattler.Gateway.from_config(config, cache_dir=cache / "repodata", client=client)


async def install(cache: Path, arguments: list[str]) -> None:
    (prefix, *specs), (client, gateway) = arguments, connect(cache)
    virtual = rattler.VirtualPackage.detect()
    records = await rattler.solve([CHANNEL], specs, gateway=gateway, virtual_packages=virtual)
    await rattler.install(records, prefix, cache_dir=cache / "packages", client=client, show_progress=False)


async def versions(cache: Path, names: list[str]) -> None:
    found = await connect(cache)[1].query([CHANNEL], [rattler.Platform.current()], names, recursive=False)
    os.write(1, " ".join({str(record.version) for records in found for record in records}).encode())


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run({"install": install, "versions": versions}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:
        status = 1
        os.write(2, str(error).encode())
    # rattler's threads sometimes crash the interpreter while it shuts down.
    os._exit(status)
