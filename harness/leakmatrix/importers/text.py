"""From a file's bytes to its text."""

import re
from pathlib import Path

import chardet

from leakmatrix.errors import InputError
from leakmatrix.units import MIB, format_limit

LARGEST_RECORDING = 128 * MIB
# Left to choose among all encodings, a detector misreads files that are mostly digits.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")
COLOUR_CODE = re.compile(r"\x1b\[[\d;]*+[mK]")
PLAIN_SPELLINGS = {"\r\n": "\n", "\r": "\n", "\ufeff": "", "\u200b": "", "\u2212": "-"} | dict.fromkeys(
    "\u00a0\u2009\u202f", " "
)


def read_text(path: Path) -> str:
    content = _read_bytes(path)
    if content.startswith(WORKBOOK_MARKS):
        raise InputError("it is a workbook or an archive. Save the sheet as CSV, or unpack it.")
    # Text must not look binary for its colour codes, or for the zeros or half a character that a crash left.
    intact = content[: len(content.rstrip(b"\x00\x1a")) // 4 * 4].replace(b"\x1b", b" ")
    encoding = chardet.detect(intact, include_encodings=ENCODINGS, max_bytes=len(intact) + 1)["encoding"]
    # DOS tools end a file with Ctrl-Z.
    text = encoding and COLOUR_CODE.sub("", content.decode(encoding, "replace").rstrip("\x00\x1a"))
    if text is None or CONTROL_CHARACTER.search(text):
        raise InputError("it is a binary file. Give a CSV file, or a log from mprof or psrecord.")
    for spelling, plain in PLAIN_SPELLINGS.items():
        text = text.replace(spelling, plain)
    if not text.strip():
        raise InputError("it is empty. Check that the recording ran.")
    return text


def _read_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise InputError("it is a folder. Name the files in it, or give a run to `leakmatrix report`.")
        _refuse_if_large(path.stat().st_size)
        with path.open("rb") as file:
            # A pipe has no size until it is read.
            content = file.read(LARGEST_RECORDING + 1)
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path and its permissions.") from error
    _refuse_if_large(len(content))
    return content


def _refuse_if_large(size: int) -> None:
    if size > LARGEST_RECORDING:
        raise InputError(
            f"it is larger than {format_limit(LARGEST_RECORDING)}. Keep fewer rows, such as every tenth."
        )
