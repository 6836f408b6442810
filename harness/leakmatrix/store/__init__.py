"""Runs: the stored records, and the folder that holds them."""
