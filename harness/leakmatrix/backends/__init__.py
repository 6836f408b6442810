"""Backends: the places where the probe can run a trial."""
