"""The templates, which escape all text that they are given."""

import contextlib
import pickle
import re
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from leakmatrix import __version__
from leakmatrix.environments.cache import Cache

TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Those that steer a terminal or reverse the text after them, and those that UTF-8 cannot hold.
UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def readable(text: str) -> str:
    return UNPRINTABLE.sub("\ufffd", TERMINAL_CODE.sub("", text))


def _finalize(value: object) -> object:
    return readable(value) if type(value) is str else value


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling would be a tenth of a short run's cost. A cache that is absent or broken costs only that."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            Path(self.directory).mkdir(exist_ok=True)
            super().dump_bytecode(bucket)


templates = jinja2.Environment(
    bytecode_cache=_CompiledTemplates(str(Cache().place("templates")), f"{__version__}-%s"),
    loader=jinja2.PackageLoader("leakmatrix.output.html"),
    autoescape=True,
    finalize=_finalize,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
