"""Runs inside the target: standard library only, Python 3.6 syntax, no imports from the host side."""
