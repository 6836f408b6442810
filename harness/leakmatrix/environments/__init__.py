"""Environments: a Python and a locked set of packages, built once and cached."""
