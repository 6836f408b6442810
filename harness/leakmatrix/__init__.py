"""Reproduce memory leaks across framework versions.

The command line, its JSON and the run folder are the public interface. The modules here are internal.
"""

__version__ = "0.1.0"
