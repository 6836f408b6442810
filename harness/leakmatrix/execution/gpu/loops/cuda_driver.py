"""Allocates through CUDA's driver API, so that only the driver's figure can show it."""

# /// script
# [tool.leakmatrix]
# variants.freed = { KEEP = false }
# ///

import ctypes

SIZE = 4 * 2**20
KEEP = True

cuda = ctypes.CDLL("libcuda.so.1")
context, block = ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == 0, "CUDA does not start"
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0, "CUDA gives no context"
assert cuda.cuCtxSetCurrent(context) == 0, "CUDA does not take its context"

for _ in range(200):
    status = cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(SIZE))
    assert status == 0, "CUDA out of memory" if status == 2 else f"CUDA error {status}"
    if not KEEP:
        cuda.cuMemFree_v2(block)
