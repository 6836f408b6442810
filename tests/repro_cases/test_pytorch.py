"""Real PyTorch and ML-Agents releases. The figures are arithmetic, or were measured apart from us."""

import pytest

from leakmatrix.cli.sessions import session_cases
from support import sessions_of

pytestmark = pytest.mark.slow

FRAME = 300 * 300 * 3
TRANSITION = 2 * 84 * 84
RELEASES = [
    "torch-1.0",
    *(pytest.param(name, marks=pytest.mark.full) for name in ("torch-1.8", "torch-latest")),
]


def variants(cli, case, target, *options):
    cells = cli.summary(case, "--on", target, "--variant=all", *options)["cells"]
    return {cell["variant"]: cell for cell in cells}


def verdicts(cells):
    return {name: cell["verdict"].replace("trickle", "flat") for name, cell in cells.items()}


@pytest.mark.parametrize("target", RELEASES)
def test_frames_in_a_list_cost_what_they_hold(cli, target):
    cells = variants(cli, "torch_unbounded_visual_replay", target)
    ring = cells.pop("ring")
    assert (ring["verdict"], ring["forecast"]["bytes_per_item"]) == (
        "bounded",
        pytest.approx(4 * FRAME, rel=0.05),
    )
    for name, cell in cells.items():
        size = FRAME if name == "uint8" else 4 * FRAME
        assert (cell["verdict"], cell["live_bytes_per_step"]) == ("leak", pytest.approx(size, rel=0.05))


@pytest.mark.parametrize("target", RELEASES)
def test_the_list_of_frames_is_their_holder(cli, target):
    cell = cli.cell("torch_unbounded_visual_replay", "--on", target, "--steps=100", "--explain")
    assert [holder["path"] for holder in cell["holders"]] == ["__main__.replay"]
    tensors = cell["explanation"]["types"][0]
    assert (tensors["type"], tensors["device"]) == ("torch.Tensor", "cpu")
    assert tensors["bytes_per_step"] == pytest.approx(4 * FRAME, rel=0.05)


@pytest.mark.parametrize("target", RELEASES)
def test_a_replay_that_is_filling_is_bounded(cli, target):
    cell = cli.cell("torch_replay_filling", "--on", target, "--budget=32GiB", "--explain")
    assert [(holder["path"], holder["cap"]) for holder in cell["holders"]] == [("__main__.replay", 1_000_000)]
    assert (cell["verdict"], cell["forecast"]["fits"]) == ("bounded", False)
    assert cell["forecast_bytes"] == pytest.approx(1_000_000 * 4 * TRANSITION, rel=0.05)


@pytest.mark.parametrize("target", RELEASES)
def test_a_tensor_keeps_its_graph_and_a_number_does_not(cli, target):
    cells = variants(cli, "torch_graph_retained", target, "--explain")
    for name in ("default", "losses"):
        (holder,) = cells[name]["holders"]
        assert holder["path"] == "__main__.history"
        assert holder["bytes_per_step"] == pytest.approx(cells[name]["live_bytes_per_step"], rel=0.15)
        assert ".item()" in holder["fix"]
    assert verdicts(cells) == {"default": "leak", "losses": "leak", "item": "flat"}
    assert cells["default"]["live_bytes_per_step"] == pytest.approx(118_000, rel=0.2)
    assert cells["losses"]["live_bytes_per_step"] == pytest.approx(6500, rel=0.3)


@pytest.mark.parametrize("target", RELEASES)
def test_small_tensors_between_large_ones(cli, target):
    cells = variants(cli, "torch_fragmentation", target)
    assert verdicts(cells)["preallocated"] == "flat"
    assert 300 < cells["default"]["live_bytes_per_step"] < 1000
    assert cells["mmap_threshold"]["bytes_per_step"] < 1000
    if target == "torch-latest":
        assert "fragmentation" in cells["default"]["kinds"]
        assert cells["default"]["bytes_per_step"] == pytest.approx(2**20, rel=0.2)


@pytest.mark.full
@pytest.mark.parametrize(
    ("target", "need"), [("mlagents-0.17", 85e9), ("mlagents-0.27", 44e9), ("mlagents-1.1", 44e9)]
)
def test_the_sac_replay_is_forecast_and_gail_is_innocent(cli, target, need):
    cells = variants(cli, "mlagents_sac_visual", target, "--memory-limit=3GB")
    assert {(cell["status"], cell["verdict"]) for cell in cells.values()} == {("ok", "bounded")}
    for name in ("default", "no_gail"):
        assert cells[name]["forecast_bytes"] == pytest.approx(need, rel=0.15)
    assert cells["buffer_50k"]["forecast_bytes"] == pytest.approx(need / 10, rel=0.15)


@pytest.mark.full
@pytest.mark.parametrize("target", ["mlagents-0.17", "mlagents-0.22", "mlagents-0.24", "mlagents-0.27"])
def test_the_ppo_trainer_does_not_grow(cli, target):
    assert cli.cell("mlagents_ppo_vector", "--on", target)["verdict"] in ("flat", "bounded", "trickle")


@pytest.mark.full
@pytest.mark.parametrize("target", sessions_of("torch"))
def test_every_case_runs_on_every_line(cli, target):
    # All the lines together would take over 100 GB, so each has a cache of its own.
    cli.variables["XDG_CACHE_HOME"] = str(cli.folder / "cache")
    try:
        cells = cli.summary(
            *session_cases([target]), "--variant=all", "--steps=7", "--set=BATCH_SIZE=2", "--on", target
        )["cells"]
    finally:
        cli("clean")
    assert {(cell["status"], cell["steps"]) for cell in cells} == {("ok", 7)}
    assert not list(cli.folder.glob("cache/leakmatrix/*/*"))
