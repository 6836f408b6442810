"""Makes a tensor on the GPU with TensorFlow, and keeps it or lets it go."""

# /// script
# [tool.leakmatrix]
# needs = "tensorflow>=2.4"
# variants.freed = { KEEP = false }
# ///

import tensorflow as tf

SIZE = 4 * 2**20
KEEP = True

kept = []
for step in range(200):
    tensor = tf.ones(SIZE // 4) * step
    if KEEP:
        kept.append(tensor)
