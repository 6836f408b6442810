"""What a run shows: its summary, its report and its bundle."""
