"""Preloaded allocators: Debian's jemalloc and tcmalloc, and one that has no counters."""

import ctypes.util
import subprocess

import pytest

SCRIPT = """
import ctypes
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
data = b"x" * 100_000_000
for step in range(600):
    block = libc.malloc({size})
    ctypes.memset(block, 1, {size})
    {then}
"""
NEVER_FREES = """
#include <string.h>
#include <sys/mman.h>
static char *next;
void *memalign(size_t alignment, size_t size) {
    if (!next) next = mmap(0, 1L << 33, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t *block = (size_t *)(((size_t)next + 16 + alignment - 1) / alignment * alignment);
    block[-1] = size;
    next = (char *)block + size;
    return block;
}
void *malloc(size_t size) { return memalign(16, size); }
void *calloc(size_t count, size_t size) { return memalign(16, count * size); }
void free(void *block) {}
void *realloc(void *old, size_t size) {
    size_t had = old ? ((size_t *)old)[-1] : 0;
    return memcpy(malloc(size), old, had < size ? had : size);
}
"""


@pytest.fixture(params=["jemalloc", "tcmalloc_minimal"])
def allocator(request, cli):
    if not (library := ctypes.util.find_library(request.param)):
        pytest.skip(f"lib{request.param} is not installed")
    cli.variables["LD_PRELOAD"] = library
    return request.param.removesuffix("_minimal")


def test_a_small_leak_is_read_from_the_allocators_own_counter(cli, allocator):
    cell = cli.cell(cli.script(SCRIPT.format(size=1024, then="")))
    assert (cell["allocator"], cell["verdict"], cell["rate_source"]) == (allocator, "leak", "live_bytes")
    assert cell["bytes_per_step"] == pytest.approx(1024, rel=0.05)


def test_memory_that_is_freed_is_flat(cli, allocator):
    cell = cli.cell(cli.script(SCRIPT.format(size=50_000, then="libc.free(ctypes.c_void_p(block))")))
    assert (cell["allocator"], cell["verdict"]) == (allocator, "flat")


def test_an_unknown_allocator_leaves_live_bytes_unknown(cli):
    library = cli.folder / "bump.so"
    compiler = ["cc", "-shared", "-fPIC", "-fno-builtin", "-x", "c", "-", "-o", library]
    subprocess.run(compiler, input=NEVER_FREES, text=True, check=True)
    preload = f"# /// script\n# [tool.leakmatrix]\n# variants.odd.environ.LD_PRELOAD = '{library}'\n# ///"
    cell = cli.cell(cli.script(preload + SCRIPT.format(size=50_000, then="")), "--variant", "odd")
    assert (cell["allocator"], cell["live_bytes_per_step"], cell["verdict"]) == ("unknown", None, "leak")
    assert cell["bytes_per_step"] == pytest.approx(50_000, rel=0.1)
