"""Makes a tensor on the GPU with PyTorch, and keeps it or lets it go."""

# /// script
# [tool.leakmatrix]
# needs = "torch"
# variants.freed = { KEEP = false }
# ///

import torch

SIZE = 4 * 2**20
KEEP = True

kept = []
for step in range(200):
    tensor = torch.ones(SIZE // 4, device="cuda") * step
    if KEEP:
        kept.append(tensor)
