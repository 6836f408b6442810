"""Cases: plain scripts, their metadata, their constants and their loop."""
