"""Keeps names and credentials out of what gets published."""
