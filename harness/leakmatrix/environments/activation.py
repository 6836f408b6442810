"""The variables that put a built environment, and its CUDA libraries, to use."""

import os
from collections.abc import Mapping
from pathlib import Path

from leakmatrix.environments.families import family_of

NVIDIA_WHEELS = "venv/lib/python3*/site-packages/nvidia"


def activate(
    folder: Path, package: str, inherited: Mapping[str, str], *, moved_to: Path | None = None
) -> dict[str, str]:
    def found(*patterns: str) -> list[str]:
        paths = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
        return [str((moved_to or folder) / path.relative_to(folder)) for path in paths]

    variables = dict(family_of(package).variables)
    programs = found("venv/bin", f"{NVIDIA_WHEELS}/cuda_nvcc/bin")
    variables["PATH"] = os.pathsep.join([*programs, inherited.get("PATH", os.defpath)])
    # Ahead of the machine's own CUDA. Some releases do not find even their own wheels without this.
    if libraries := found("cuda/lib", f"{NVIDIA_WHEELS}/*/lib"):
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(
            filter(None, [*libraries, inherited.get("LD_LIBRARY_PATH")])
        )
    # XLA splits its flags at spaces, and aborts on a piece that it does not know.
    for toolkit in [path for path in found("cuda") if len(path.split()) == 1]:
        variables["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={toolkit} {inherited.get('XLA_FLAGS', '')}".strip()
    return variables
