"""From a file's bytes to its text."""

import codecs
import re
from pathlib import Path

from leakmatrix.errors import InputError
from leakmatrix.units import MIB, format_limit

LARGEST_RECORDING = 128 * MIB
# UTF-32's marks come first, as one of them starts with UTF-16's.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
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
    # A crash can leave zeros at the end, and DOS tools leave Ctrl-Z.
    text = COLOUR_CODE.sub("", _decode(content).rstrip("\x00\x1a"))
    if CONTROL_CHARACTER.search(text):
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


def _decode(content: bytes) -> str:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return content.decode(encoding, errors="replace")
    start = content[:1000]
    for high_bytes, encoding in ((start[1::2], "utf-16-le"), (start[::2], "utf-16-be")):
        if high_bytes.count(0) > 0.4 * len(start):
            return content.decode(encoding, errors="replace")
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")
