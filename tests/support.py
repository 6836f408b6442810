import functools
import html
import json
import os
import re
import runpy
import subprocess
import sys
import textwrap
import time
from html.parser import HTMLParser
from pathlib import Path

import psutil

from leakmatrix.cases.script import builtin_cases

ROOT = Path(__file__).parents[1]
IDLE = "for step in range(50):\n    pass\n"
LEAKING = "kept = []\nSIZE = 20_000\nfor step in range(200):\n    kept.append(b'x' * SIZE)\n"
HOSTILE = "<img src=x onerror=alert(1)> $x^$ [bold] `a|b` @octocat #12 \x1b[2J"


def cases_of(framework):
    return [name for name in builtin_cases() if name.startswith(framework)]


@functools.cache
def all_sessions():
    # Once, since nox objects to a session that is registered twice.
    return runpy.run_path(str(ROOT / "noxfile.py"))["TARGETS"]


def sessions_of(framework):
    return [name for name in all_sessions() if name.startswith(framework)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.source = [], "", path.read_text()
        self.feed(self.source)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]

    def chart_texts(self):
        figures = re.findall(r"<figure.*?</figure>", self.source, re.DOTALL)
        return [" ".join(html.unescape(re.sub("<[^>]*>", " ", figure)).split()) for figure in figures]


class Cli:
    """Runs the real command in a scratch folder."""

    def __init__(self, folder):
        self.folder = folder
        self.program = [sys.executable, "-m", "leakmatrix"]
        self.variables = {**os.environ, "LEAKMATRIX_BACKEND": "local", "COLUMNS": "120", "NO_COLOR": "1"}
        # Only the tests of containers may reach the engine, or `clean` would sweep it under them.
        self.variables["DOCKER_HOST"] = f"unix://{folder}/none"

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
