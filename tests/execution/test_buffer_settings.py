"""Forecasts for buffers whose size is a keyword, a flag or a key, and for those that the machine refuses."""

import json

import pytest

pytestmark = pytest.mark.slow

ITEM = 20_000
# More than any machine's address space, whatever its policy on overcommitting.
HUGE = 10**11
AGENT = f"""
import argparse, json, sys
import numpy

class Replay:
    def __init__(self, size):
        self.frames = numpy.zeros((size, {ITEM // 2}), "uint8")
        self.next_frames = numpy.zeros((size, {ITEM // 2}), "uint8")

class Agent:
    def __init__(self, buffer_size):
        self.replay = Replay(buffer_size)

"""
LOOP = """
for step in range(600):
    row = step % len(agent.replay.frames)
    agent.replay.frames[row] = agent.replay.next_frames[row] = 1
"""
FLAG = f"""parser = argparse.ArgumentParser()
parser.add_argument("--buffer-size", type=int, default={HUGE})
agent = Agent(parser.parse_args().buffer_size)"""
SPELLINGS = {
    "keyword": (f"agent = Agent(buffer_size=int({HUGE:e}))", "buffer_size", []),
    "flag": (FLAG.replace(str(HUGE), "5"), "--buffer-size", ["--buffer-size", HUGE]),
    "default": (FLAG, "--buffer-size", []),
    "key": ("agent = Agent(**json.load(open(sys.argv[1]))['agent'])", "agent.buffer_size", ["a.json"]),
}
SETTINGS = f'{{"agent": {{"buffer_size": {HUGE}}}}}'


def measure(cli, spelling, *options, status=0):
    making, _, arguments = SPELLINGS[spelling]
    (cli.folder / "a.json").write_text(SETTINGS)
    script = cli.script(AGENT + making + LOOP)
    result = cli("run", script, "--json", *options, "--", *arguments, status=status)
    (cell,) = json.loads(result.stdout)["cells"]
    return cell


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_buffer_that_the_machine_refuses_is_forecast(cli, spelling):
    cell = measure(cli, spelling, f"--capacity={SPELLINGS[spelling][1]}")
    found = cell["forecast"]
    assert (cell["status"], cell["verdict"]) == ("memory_limit", "bounded"), cell["reason"]
    assert (cell["forecast_bytes"], found["full_at_step"]) == pytest.approx((HUGE * ITEM, HUGE), rel=0.05)
    assert (found["bytes_per_item"], found["filling_bytes_per_step"]) == pytest.approx((ITEM, ITEM), rel=0.05)
    assert "The machine refused to allocate 909 TiB" in cell["reason"]
    assert "The buffer fills by" in cell["reason"]
    assert "--capacity" not in cell["reason"]
    # No trial is wasted. Scattered peaks may call for two more capacities.
    assert found["measured_capacities"] in ([67, 133, 200], [67, 100, 133, 167, 200])
    trials = json.loads(cli.stored(cell, "cell.json").read_text())["trials"]
    assert len(trials) == 1 + len(found["measured_capacities"])
    assert (cli.folder / "a.json").read_text() == SETTINGS


def test_a_smaller_buffer_is_inspected_in_place_of_a_refused_one(cli):
    source = f"""
    import collections
    ROOM = {HUGE}
    bytes(ROOM * {ITEM} * (ROOM > 10**6))
    replay = collections.deque(maxlen=ROOM)
    for step in range(600):
        replay.append(b"x" * ({ITEM} + step % 2))
    """
    cell = cli.cell(cli.script(source), "--capacity=ROOM", "--explain")
    assert (cell["verdict"], cell["holders"][0]["path"].removeprefix("__main__.")) == ("bounded", "replay")
    assert cell["holders"][0]["share"] > 0.8
