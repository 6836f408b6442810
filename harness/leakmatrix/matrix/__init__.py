"""The matrix: plans the cells of a run and measures them."""
