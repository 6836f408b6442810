"""Reading memory curves that were recorded elsewhere."""
