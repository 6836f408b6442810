"""Makes a tensor on the GPU with JAX, and keeps it or lets it go."""

# /// script
# [tool.leakmatrix]
# needs = "jax>=0.4.26"
# variants.freed = { KEEP = false }
# ///

import jax.numpy as jnp

SIZE = 4 * 2**20
KEEP = True

kept = []
for step in range(200):
    tensor = jnp.ones(SIZE // 4, "float32") * step
    if KEEP:
        kept.append(tensor)
