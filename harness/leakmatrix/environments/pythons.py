"""Gets a Python of a given version: from uv, else from conda-forge, else one already installed."""

import os
from pathlib import Path

from msgspec import Struct

from leakmatrix.environments.tools import ToolFailed, Tools
from leakmatrix.errors import InputError, NetworkError

INSTALLED_HERE = "this machine"


class NoSuchPython(ToolFailed, InputError):
    pass


class Python(Struct, frozen=True):
    executable: Path
    source: str


def get_python(version: str, tools: Tools) -> Python:
    try:
        folder = tools.cache.get_or_build(
            "pythons",
            version,
            build=lambda folder: _download(version, folder, tools),
            is_intact=lambda folder: _find_in(folder) is not None,
            stop=tools.stop,
        )
    except (ToolFailed, NetworkError) as error:
        if installed := _find_installed(version, tools):
            return installed
        if isinstance(error, NetworkError):
            raise NetworkError(
                f"Python {version} cannot be downloaded: neither uv's source nor conda-forge can be reached. "
                f"Check the network and SSL_CERT_FILE, or put a Python {version} on PATH."
            ) from error
        if "No candidates were found" in str(error):
            raise NoSuchPython(
                f"Neither uv nor conda-forge has Python {version}. Choose another, or put one on PATH."
            ) from error
        raise ToolFailed(
            f"Installing Python {version} failed: {error}. Try again, or put one on PATH."
        ) from error
    if python := _find_in(folder):
        return python
    raise ToolFailed(f"The download of Python {version} holds no interpreter. Run `leakmatrix clean`.")


def _download(version: str, folder: Path, tools: Tools) -> None:
    try:
        # These downloads come from no package index, so on a closed network retries only waste time.
        impatient = {"UV_HTTP_RETRIES": "0", "UV_HTTP_CONNECT_TIMEOUT": "5"}
        destination = f"--install-dir={folder / 'uv'}"
        tools.uv("python", "install", f"cpython@{version}", "--no-bin", destination, variables=impatient)
    except (ToolFailed, NetworkError):
        wanted = f"=={version}" if version.count(".") == 2 else f"{version}.*"
        # The build pattern leaves out PyPy, GraalPy and the free-threaded builds.
        spec = f"python[version='{wanted}', build='^(?!.*(pypy|graalpy|debug|t$)).*$']"
        tools.conda_install(folder / "conda-forge", spec)


def _find_in(folder: Path) -> Python | None:
    for source, pattern in (("conda-forge", "bin/python3"), ("uv", "cpython-*/bin/python3")):
        for executable in sorted((folder / source).glob(pattern)):
            if executable.exists():
                return Python(executable, source)
    return None


def _find_installed(version: str, tools: Tools) -> Python | None:
    # pyenv puts only its active Python on PATH.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    if (executable := pyenv / "versions" / version / "bin/python3").exists():
        return Python(executable, INSTALLED_HERE)
    try:
        found = tools.uv("python", "find", f"cpython@{version}", "--system", "--no-python-downloads")
    except ToolFailed:
        return None
    return Python(Path(found.strip()), INSTALLED_HERE)
