"""The Docker backend. Files travel as archives and never by bind mount, so the engine may be remote."""
