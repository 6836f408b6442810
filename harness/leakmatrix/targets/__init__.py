"""Targets: from what the user typed to one release, its date and the Pythons it runs on."""
