"""Verdicts and changes, as pure functions of stored trials. Nothing here does I/O."""
