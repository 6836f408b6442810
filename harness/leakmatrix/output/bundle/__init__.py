"""The bundle for an upstream issue, as a pure function of a stored run."""
