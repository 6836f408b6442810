import json
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

from fake_index import FakeIndex
from leakmatrix.environments.cache import Cache
from leakmatrix.environments.pythons import get_python
from leakmatrix.environments.tools import Tools
from leakmatrix.targets.index_settings import IndexSettings


class Cli:
    """Runs the real command in a scratch folder."""

    def __init__(self, folder):
        self.folder = folder
        self.program = [sys.executable, "-m", "leakmatrix"]
        self.variables = {**os.environ, "LEAKMATRIX_BACKEND": "local", "COLUMNS": "120", "NO_COLOR": "1"}

    def script(self, source, name="script.py"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return name

    def start(self, *arguments, **options):
        return subprocess.Popen(
            [*self.program, *map(str, arguments)],
            cwd=self.folder,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def __call__(self, *arguments, status=0):
        process = self.start(*arguments)
        stdout, stderr = process.communicate()
        assert "Traceback" not in stderr, stderr
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def summary(self, *arguments, status=0):
        return json.loads(self("run", *arguments, "--json", status=status).stdout)

    def cell(self, *arguments, status=0):
        (cell,) = self.summary(*arguments, status=status)["cells"]
        return cell

    def stored(self, cell, name):
        return self.folder / "results/latest/cells" / cell["id"] / name

    def environment(self, cell):
        return json.loads(self.stored(cell, "cell.json").read_text())["environment"]


@pytest.fixture
def cli(tmp_path):
    """Uses the user's own cache and index."""
    return Cli(tmp_path)


@pytest.fixture(scope="session")
def old_python():
    tools = Tools(Cache(), IndexSettings.load(), threading.Event())
    return lambda version: get_python(version, tools).executable


@pytest.fixture
def index():
    with FakeIndex() as server:
        yield server


@pytest.fixture
def isolated(cli, index, old_python):
    """The command with the fake index, no settings of the user's, and a cache that holds only Python 3.7."""
    old_python("3.7")
    cli.cache = cli.folder / "cache" / "leakmatrix"
    (cli.cache / "pythons").mkdir(parents=True)
    (cli.cache / "pythons" / "3.7").symlink_to(Cache().find("pythons", "3.7"))
    cli.variables = {
        name: value for name, value in cli.variables.items() if not name.startswith(("UV_", "PIP_"))
    }
    cli.variables |= {
        "XDG_CACHE_HOME": str(cli.cache.parent),
        "XDG_CONFIG_HOME": str(cli.folder / "config"),
        "MPLCONFIGDIR": os.environ.get("MPLCONFIGDIR", str(Path.home() / ".cache" / "matplotlib")),
        "PIP_CONFIG_FILE": os.devnull,
        "UV_DEFAULT_INDEX": index.url,
        "UV_HTTP_RETRIES": "0",
        "NO_PROXY": "127.0.0.1",
    }
    return cli
