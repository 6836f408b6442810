"""Scripts that each keep 2,000 bytes a step in one known place."""

LOOP = "for step in range(400):\n    {}\n"
ITEM = "bytes(2000)"


def planted(setup, statement):
    return f"{setup}\n{LOOP.format(statement.replace('ITEM', ITEM))}"


AGENT = """
class Memory:
    __slots__ = ("frames",)
    def __init__(self): self.frames = []
class Agent:
    def __init__(self): self.memory = Memory()
    def remember(self, frame):
        self.memory.frames.append(frame)
"""
HANDLER = """
import logging
class Keeper(logging.Handler):
    def __init__(self):
        super().__init__()
        self.records = []
    def emit(self, record): self.records.append(record)
logging.getLogger().addHandler(Keeper())
"""
FAILING = """
def fail(payload):
    raise ValueError
def attempt(payload):
    try:
        fail(payload)
    except ValueError as error:
        return error
"""
RAISED_AGAIN = """
NOT_FOUND = KeyError()
def look_up(payload):
    try:
        raise NOT_FOUND
    except KeyError:
        pass
"""
CLOSURE = """
def make():
    seen = []
    def note(item): seen.append(item)
    return note
note = make()
"""
GENERATOR = """
def batches():
    served = []
    while True:
        served.append(bytes(2000))
        yield
"""
WORKER = """
import queue, threading
tasks = queue.Queue()
def work():
    done = []
    while True:
        done.append(bytes(tasks.get()))
        tasks.task_done()
threading.Thread(target=work, daemon=True).start()
"""
IN_MAIN = """
def main():
    history = []
    for step in range(400):
        history.append(bytes(2000))
main()
"""
RING_BESIDE = """
import collections
ring = collections.deque(([bytes(2000)] for _ in range(300)), maxlen=300)
kept = []
"""

# The script, and the path of its holder.
PLANTED = {
    "global": (planted("kept = []", "kept.append(ITEM)"), "__main__.kept"),
    "attribute": (planted(AGENT + "agent = Agent()", "agent.remember(ITEM)"), "__main__.agent.memory.frames"),
    "class_attribute": (
        planted("class Job:\n    registry = {}", "Job.registry[str(step)] = ITEM"),
        "__main__.Job.registry",
    ),
    "closure": (planted(CLOSURE, "note(ITEM)"), "__main__.note.__closure__[seen]"),
    "default_argument": (
        planted("def add(item, scale=1, cache=[]):\n    cache.append(item)", "add(ITEM)"),
        "__main__.add.__defaults__[cache]",
    ),
    "bound_method": (
        planted(AGENT + "callback = Agent().remember", "callback(ITEM)"),
        "__main__.callback.__self__.memory.frames",
    ),
    "thread_local": (
        planted("import threading\nlocal = threading.local()\nlocal.items = []", "local.items.append(ITEM)"),
        "__main__.local.items",
    ),
    "logging_handler": (planted(HANDLER, "logging.warning('%r', ITEM)"), "logging.root.handlers[0].records"),
    "logging_stream": (
        planted(
            "import io, logging\nlogging.basicConfig(stream=io.StringIO())",
            "logging.warning('x' * 2000 + str(step))",
        ),
        "logging.root.handlers[0].stream",
    ),
    "tracebacks": (planted(FAILING + "errors = []", "errors.append(attempt(ITEM))"), "__main__.errors"),
    "behind_a_traceback": (
        planted(
            FAILING + "error = attempt([])", "error.__traceback__.tb_frame.f_locals['payload'].append(ITEM)"
        ),
        "__main__.error.__traceback__.tb_frame.<locals>.payload",
    ),
    "raised_again": (planted(RAISED_AGAIN, "look_up(ITEM)"), "__main__.NOT_FOUND.__traceback__"),
    "local": (
        IN_MAIN,
        "__main__.main.<locals>.history",
    ),
    "generator": (
        GENERATOR + "for step, _ in zip(range(400), batches()):\n    pass\n",
        "__main__.batches.<locals>.served",
    ),
    "another_thread": (planted(WORKER, "tasks.put(2000); tasks.join()"), "__main__.work.<locals>.done"),
    "replaced": (planted("log = b''", "log = log + ITEM"), "__main__.log"),
    "preallocated": (planted("results = [None] * 400", "results[step] = ITEM"), "__main__.results"),
    "lists_in_a_dict": (
        planted("groups = {n: [] for n in range(3)}", "groups[step % 3].append(ITEM)"),
        "__main__.groups[*]",
    ),
    "named_key": (
        planted("state = {'frames': []}", "state['frames'].append(ITEM)"),
        "__main__.state['frames']",
    ),
    "linked_list": (planted("head = None", "head = (ITEM, head)"), "__main__.head"),
    "cache": (
        planted(
            "import functools\n@functools.lru_cache(None)\ndef load(n): return bytes(2000)", "load(step)"
        ),
        "__main__.load",
    ),
    "beside_a_full_ring": (planted(RING_BESIDE, "kept.append([ITEM]); ring.append([ITEM])"), "__main__.kept"),
}
