"""A loop that keeps one scalar tensor from each 1 MiB temporary.

Pattern: a few hundred bytes are kept at each step, and the process can grow by a megabyte.
Cause: glibc's malloc puts the small tensor into the space that the large one has just left. The next
large one no longer fits there, and the heap cannot shrink past what is kept.
Fix: write the results into a tensor that was allocated beforehand. `MALLOC_MMAP_THRESHOLD_=65536` keeps
large blocks out of the heap, which leaves only the growth of the small tensors themselves.
"""

# /// script
# dependencies = ["numpy", "torch"]
#
# [tool.leakmatrix]
# needs = "torch>=1.0"
# steps = "STEPS"
# links = ["https://man7.org/linux/man-pages/man3/mallopt.3.html"]
# variants.preallocated = { PREALLOCATE = true }
# variants.mmap_threshold = { environ = { MALLOC_MMAP_THRESHOLD_ = "65536" } }
# ///

import torch

STEPS = 1000
PREALLOCATE = False

torch.set_num_threads(1)
results = torch.zeros(STEPS) if PREALLOCATE else [None] * STEPS

for step in range(STEPS):
    results[step] = torch.rand(512, 512).sum()
