"""GPUs on the host side: which cards there are, who gets one, and whether a target can use it."""
