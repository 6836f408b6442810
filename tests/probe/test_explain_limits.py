"""`--explain` shows what it found when a limit is met, or when its trial differs from the measured one."""

import json

import pytest

from support import LEAKING, Page

pytestmark = pytest.mark.slow

# Lets a script behave in another way when it is inspected.
AGAIN = "import os, time\nis_again = os.path.exists('ran')\nopen('ran', 'w').close()\n"
SERVICE = """
import threading, time
kept = {}
def serve():
    while True:
        kept[len(kept)] = [[n] for n in range(50)]
        time.sleep(0.002)
"""


def explain(cli, source, *options, target="current"):
    return cli.cell(cli.script(source), "--on", target, "--explain", *options)


def found(cell):
    return [holder["path"] for holder in cell["holders"]], cell["explanation"]["limits"]


def edit_inspection(cli, cell, **changes):
    path = cli.stored(cell, "cell.json")
    record = json.loads(path.read_text())
    record["trials"][-1]["inspection"].update(changes)
    path.write_text(json.dumps(record))
    (cell,) = json.loads(cli("report", "results/latest", "--json").stdout)["cells"]
    return cell


@pytest.mark.parametrize(
    ("target", "start"),
    [
        ("current", "serve()"),
        ("python==3.6", "serve()"),
        ("current", "threading.Thread(target=serve).start()"),
    ],
)
def test_a_service_that_only_the_timeout_ends(cli, target, start):
    cell = explain(cli, SERVICE + start, "--by-time", "--timeout=10", target=target)
    assert (cell["status"], found(cell)) == ("timeout", (["__main__.kept"], []))
    (holder,) = cell["holders"]
    assert holder["share"] > 0.9
    assert [line["line"] for line in holder["lines"]] == [6]
    # It would be off if the service had run on during the walks.
    lists = next(entry for entry in cell["explanation"]["types"] if entry["type"] == "list")
    assert lists["objects_per_step"] == pytest.approx(51 * holder["items_per_step"], rel=0.02)


@pytest.mark.parametrize("target", ["python==3.6", "current"])
def test_a_holder_in_a_coroutine_that_waits(cli, target):
    source = """
import asyncio
async def main():
    waiters = set()
    def tick():
        waiters.add(loop.create_future())
        loop.call_soon(tick) if len(waiters) % 20 else loop.call_later(0.002, tick)
    tick()
    await asyncio.sleep(3600)
loop = asyncio.new_event_loop()
loop.run_until_complete(main())
"""
    cell = explain(cli, source, "--by-time", "--timeout=8", target=target)
    assert found(cell)[0] == ["__main__.main.<locals>.waiters"]


def test_a_holder_whose_path_changes_between_the_looks(cli):
    source = """
def work(log): log[0].append(bytes(10_000))
def warm_up(log):
    for _ in range(EARLY): work(log)
    return log
def train(state):
    for _ in range(400 - EARLY): work(state)
train(warm_up([[0]]))
"""
    first, _ = explain(cli, "EARLY = 0" + source, "--step=__main__:work")["explanation"]["steps"]
    cell = explain(cli, f"EARLY = {first:.0f} + 18" + source, "--step=__main__:work")
    assert found(cell) == (["__main__.train.<locals>.state[0]"], [])


@pytest.mark.parametrize(("size", "limits"), [(50_000, []), (2000, ["slower_growth"])])
def test_shares_are_of_the_inspected_trials_growth(cli, size, limits):
    loop = f"kept = []\nfor step in range(400):\n    kept.append(bytes({size} if is_again else 100_000))\n"
    cell = explain(cli, AGAIN + loop)
    assert found(cell) == (["__main__.kept"], limits)
    assert cell["holders"][0]["share"] > 0.95


def test_a_list_of_losses_is_not_blamed_for_growth_that_did_not_recur(cli):
    loop = """
kept, losses = [], []
for step in range(400):
    losses.append(step / 3)
    if not is_again: kept.append(bytes(100_000))
"""
    cell = explain(cli, AGAIN + loop)
    assert found(cell) == ([], ["slower_growth"])
    assert "did not recur" in cell["explanation"]["finding"]


def test_steps_that_are_too_slow_to_reach_are_not_waited_for(cli):
    loop = """
kept = []
for step in range(2000):
    kept.append(bytes(50_000))
    time.sleep(0.1 * is_again)
"""
    cell = explain(cli, AGAIN + loop, "--timeout=6")
    paths, limits = found(cell)
    assert (paths, limits[0]) == (["__main__.kept"], "timeout")
    assert cell["holders"][0]["bytes_per_step"] == pytest.approx(50_000, rel=0.02)


def test_a_script_that_ends_between_the_looks(cli):
    loop = "kept = []\nfor step in range(LAST if is_again else 400):\n    kept.append(bytes(50_000))\n"
    first, _ = explain(cli, AGAIN + loop.replace("LAST", "400"))["explanation"]["steps"]
    (cli.folder / "ran").unlink()
    cell = explain(cli, AGAIN + loop.replace("LAST", str(int(first) + 20)))
    assert found(cell) == (["__main__.kept"], ["script_ended"])


@pytest.mark.parametrize(
    ("ending", "limit", "words"),
    [
        ("time.sleep(60)", "timeout", "raise --timeout"),
        ("os.abort()", "crash", "trial crashed"),
        ("b'x' * 2**30", "memory_limit", "raise --memory-limit"),
    ],
)
def test_a_holder_that_could_not_be_emptied_reaches_every_reader(cli, ending, limit, words):
    """Nearly all of its memory is native, and so would be counted only by emptying it."""
    source = f"""
import ctypes, os, time
class Handle:
    def __init__(self): ctypes.CDLL(None).malloc(100_000)
    def __del__(self):
        if not has_ended: {ending}
handles, has_ended = [], False
for step in range(200):
    handles.append(Handle())
has_ended = True
"""
    options = ["--on", "current", "--explain", "--timeout=6", "--memory-limit=300MiB"]
    shown = cli("run", cli.script(source), *options).stdout
    run = cli.folder / "results/latest"
    (cell,) = json.loads((run / "summary.json").read_text())["cells"]
    assert found(cell) == (["__main__.handles"], [limit])
    assert (cell["holders"][0]["partial"], cell["explanation"]["remainder"]) == (True, "unknown")
    cli("issue", run, "--out", "bundle")
    for text in (shown, Page(run / "report.html").text, (cli.folder / "bundle/issue.md").read_text()):
        plain = " ".join(text.replace("`", "").replace("\\", "").split())
        assert "Partial: __main__.handles holds" in plain
        assert words in plain


@pytest.mark.parametrize(
    ("setup", "statement"),
    [
        ("kept = list(range(300_000))", "kept.append(bytes(100_000))"),
        ("kept = dict.fromkeys(range(200_000))", "kept[-1 - step] = bytes(100_000)"),
    ],
)
@pytest.mark.full
def test_a_holder_too_large_to_open(cli, setup, statement):
    cell = explain(cli, f"{setup}\nfor step in range(100):\n    {statement}\n", "--memory-limit=300MiB")
    assert found(cell) == (["__main__.kept"], ["memory_limit"])
    assert cell["holders"][0]["bytes_per_step"] == pytest.approx(100_000, rel=0.05)


def test_a_holder_beside_more_items_than_a_walk_takes(cli):
    cell = explain(cli, "table = [None] * 1_000_000\n" + LEAKING, "--memory-limit=8GiB")
    assert found(cell) == (["__main__.kept"], ["objects"])


@pytest.mark.parametrize(
    ("option", "limit"), [("--timeout=8", "timeout"), ("--memory-limit=400MiB", "memory_limit")]
)
@pytest.mark.full
def test_a_holder_whose_items_the_walk_did_not_reach(cli, option, limit):
    source = """
data = [list(range(1000, 3000)) for _ in range(1500)]
kept = {}
for step in range(100):
    kept[step] = [[bytes(100_000)]]
"""
    paths, limits = found(explain(cli, source, option))
    assert (paths, limits[0]) == (["__main__.kept"], limit)


def test_growth_spread_over_many_places_names_the_largest(cli):
    names = [f"kept{number}" for number in range(22)]
    setup = "".join(f"{name} = []\n" for name in names)
    loop = f"for step in range(200):\n    for kept in ({', '.join(names)}): kept.append(bytes(2000))\n"
    shown = cli("run", cli.script(setup + loop), "--on", "current", "--explain", "--loop=23").stdout
    assert "The largest of the many places:\n    __main__.kept" in shown


def test_an_older_runs_partial_walk_is_still_partial(cli):
    cell = edit_inspection(cli, explain(cli, LEAKING), is_whole=False, limits={})
    assert found(cell) == (["__main__.kept"], ["walk"])


def test_findings_are_shown_though_the_curve_is_lost(cli):
    cell = explain(cli, LEAKING)
    curve = cli.stored(cell, "trial-1.csv")
    curve.write_text("".join(curve.read_text().splitlines(keepends=True)[:3]))
    assert found(edit_inspection(cli, cell))[0] == ["__main__.kept"]
