"""Installs packages from conda-forge. Run by path: `python conda_install.py PREFIX CACHE SPEC...`.

It gets a process of its own because rattler's downloads cannot be cancelled from another thread.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, cache: Path, specs: list[str]) -> None:
    # The configuration that rattler's tools share is where users name their mirrors.
    config = rattler.Config.load_from_default_locations("leakmatrix")
    client = rattler.Client.from_config(config, timeout=600)
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway.from_config(config, cache_dir=cache / "repodata", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", client=client, show_progress=False)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:
        status = 1
        os.write(2, str(error).encode())
    # rattler's threads sometimes crash the interpreter while it shuts down.
    os._exit(status)
