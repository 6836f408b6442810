"""Finds what holds the memory, in a trial of its own that is ended once it has been inspected."""
