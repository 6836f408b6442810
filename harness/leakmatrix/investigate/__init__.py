"""Investigations, each of which measures many cells and chooses the next by what it has seen."""
