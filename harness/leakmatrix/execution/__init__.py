"""Plans the cells of a run, and runs their trials: locally, in containers or on a cluster."""
