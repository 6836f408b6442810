"""Small programs whose rate or shape is known from their text."""

from dataclasses import dataclass

PAGE = 4096
RATES = (32, 128, 512, 4096, 65536, 1_048_576, 10_485_760)
TOTAL_BYTES = 600_000_000
SET_UP = """import collections, ctypes, functools, mmap, multiprocessing, os, random, threading, time
libc, kept = ctypes.CDLL(None), []
libc.malloc.restype = ctypes.c_void_p
random.seed(1)
"""
# Each step also works for its share of this, so that a sampler in another process can see the loop.
LOOP_SECONDS = 1.5
CHILD = """def serve(pipe):
    for size in iter(pipe.recv, None):
        kept.append(b"x" * size)
        pipe.send(0)
ours, theirs = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=serve, args=(theirs,), daemon=True).start()"""


@dataclass(frozen=True)
class Program:
    name: str
    step: str
    leaks: bool = False
    rate: int | None = None
    set_up: str = ""
    steps: int = 3000

    @property
    def source(self) -> str:
        pause = f"until = time.process_time() + {LOOP_SECONDS / self.steps}"
        pause += "\n    while time.process_time() < until: pass"
        return f"{SET_UP}{self.set_up}\nfor i in range({self.steps}):\n    {self.step}\n    {pause}\n"


def _leaks_at(rate: int) -> list[Program]:
    # malloc adds 8 bytes to a request, an int takes 32, and a bytes object 33 more than its length.
    thing = f"b'x' * ({rate} - 33 + 0 * i)" if rate > 32 else "1000 + i"
    steps = {
        "malloc": f"ctypes.memset(ctypes.c_void_p(libc.malloc({rate - 8})), 1, {rate - 8})",
        "objects": f"ctypes.pythonapi.Py_IncRef(ctypes.py_object({thing}))",
    }
    if rate >= PAGE:
        steps["mapped"] = f"kept.append(mmap.mmap(-1, {rate})); kept[-1].write(b'x' * {rate})"
        steps["child"] = f"ours.send({rate} - 48); ours.recv()"
    count = min(3000, TOTAL_BYTES // rate)
    return [
        Program(f"{kind}_{rate}", step, True, rate, CHILD if kind == "child" else "", count)
        for kind, step in steps.items()
    ]


PROGRAMS = [
    *(program for rate in RATES for program in _leaks_at(rate)),
    Program("stairs", "i % 250 or kept.append(b'x' * 5_000_000)", True, 20_000),
    Program(
        "leak_under_sawtooth",
        "kept.append(b'x' * 10_000); batch.append(b'x' * 50_000); i % 170 or batch.clear()",
        True,
        10_000,
        "batch = []",
    ),
    Program(
        "leak_under_noise",
        "kept.append(b'x' * 10_000); last = b'x' * random.randrange(3_000_000)",
        True,
        10_000,
    ),
    Program(
        "leak_after_ring",
        "kept.append(b'x' * 5000); ring.append(b'x' * 99_000)",
        True,
        5000,
        "ring = collections.deque(maxlen=500)",
    ),
    Program(
        "threads", "threading.Thread(target=time.sleep, args=(600,), daemon=True).start()", True, steps=200
    ),
    Program("descriptors", "os.dup(0)", True, steps=200),
    Program("idle", "pass"),
    Program("ring", "ring.append(b'x' * 50_000)", set_up="ring = collections.deque(maxlen=1000)"),
    Program("late_ring", "ring.append(b'x' * 50_000)", set_up="ring = collections.deque(maxlen=2000)"),
    Program("lru_cache", "load(i)", set_up="load = functools.lru_cache(1200)(lambda key: b'x' * 30_000)"),
    Program("filling_cache", "cache[random.randrange(300)] = b'x' * 100_000", set_up="cache = {}"),
    Program("sawtooth", "kept.append(b'x' * 100_000); i % 400 or kept.clear()"),
    Program("one_jump", "i == 1800 and kept.append(b'x' * 80_000_000)"),
    Program("noise", "last = b'x' * random.randrange(3_000_000)"),
    Program(
        "late_garbage",
        "cycle = [b'x' * 100_000]; cycle.append(cycle); ring.append(cycle)",
        set_up="ring = collections.deque(maxlen=200)",
    ),
    Program(
        "replaced_cycles",
        "kept[i] = cycle()",
        set_up="def cycle():\n    made = [b'x' * 20_000]\n    made.append(made)\n    return made\n"
        "kept = [cycle() for _ in range(3000)]",
    ),
    Program(
        "mixed_sizes",
        "ring.append(b'x' * random.randrange(120_000))",
        set_up="ring = collections.deque(maxlen=300)",
    ),
    Program(
        "thread_pool",
        "pool.submit(time.sleep, 0.003)",
        set_up="import concurrent.futures\npool = concurrent.futures.ThreadPoolExecutor(16)",
    ),
]
