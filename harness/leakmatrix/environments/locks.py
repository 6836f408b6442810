"""A lock is a requirements file, with a header that says what it was made for."""

from datetime import date

from leakmatrix.host import platform_name


def lock_header(python: str, source: str, as_of: date | None) -> str:
    dated = f"# as of: {as_of}\n" if as_of else ""
    return f"# python: {python} ({source})\n# platform: {platform_name()}\n{dated}"
