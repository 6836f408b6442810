"""Sends cells to the workers of a Dask cluster."""
