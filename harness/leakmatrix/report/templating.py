"""The templates, which escape all text that they are given."""

import re

import jinja2

TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Those that steer a terminal or reverse the text after them, and those that UTF-8 cannot hold.
UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def readable(text: str) -> str:
    return UNPRINTABLE.sub("\ufffd", TERMINAL_CODE.sub("", text))


def _finalize(value: object) -> object:
    return readable(value) if type(value) is str else value


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("leakmatrix.report"),
    autoescape=True,
    finalize=_finalize,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
