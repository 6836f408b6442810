import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
IDLE = "for step in range(50):\n    pass\n"
LEAKING = "kept = []\nSIZE = 20_000\nfor step in range(200):\n    kept.append(b'x' * SIZE)\n"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
