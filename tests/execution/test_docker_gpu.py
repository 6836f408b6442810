"""GPUs in containers: a real engine of the tests' own, with a stand-in for NVIDIA's runtime hook."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import docker
import pytest

from leakmatrix.units import MIB
from stand_in_gpu import RAW_LEAK, TURING
from support import wait_until

pytestmark = pytest.mark.full

# Like the real hook, it puts the driver into the container, with the cards that the engine names.
HOOK = """#!{python}
import json, pathlib, shutil, sys
config = json.load(open(json.load(sys.stdin)["bundle"] + "/config.json"))
variables = dict(setting.split("=", 1) for setting in config["process"]["env"])
assert "utility" in variables["NVIDIA_DRIVER_CAPABILITIES"]
root, wanted = pathlib.Path(config["root"]["path"]), variables["NVIDIA_VISIBLE_DEVICES"]
shutil.copytree("{driver}", root / "usr/lib", dirs_exist_ok=True, copy_function=shutil.copy)
(root / "usr/lib").chmod(0o755)
state = root / "var/stand-in-gpu"
state.mkdir()
state.chmod(0o777)
(state / "cards").write_text("".join(line for line in open("{cards}") if wanted in ("all", line.split()[0])))
(state / "quirk").write_text("host-pids")
"""


@pytest.fixture
def start_engine(docked, engine, base_image):
    """In a network namespace of its own, so that it cannot touch the machine's bridge or firewall."""
    if os.geteuid() or not shutil.which("dockerd"):
        pytest.skip("an engine of the tests' own needs root and dockerd")
    # A socket's path must be short.
    folder = Path(tempfile.mkdtemp())
    daemons = []

    def start(hook=None):
        (folder / "daemon.json").write_text("{}")
        if hook:
            (folder / "nvidia-container-runtime-hook").write_text(hook)
            (folder / "nvidia-container-runtime-hook").chmod(0o755)
        address = f"unix://{folder}/socket"
        settings = {
            "host": address,
            "config-file": folder / "daemon.json",
            "data-root": folder / "data",
            "exec-root": folder / "run",
            "pidfile": folder / "pid",
            "storage-driver": engine.info()["Driver"],
            "bridge": "none",
            "iptables": "false",
        }
        command = [
            "unshare",
            "--net",
            "--mount",
            "dockerd",
            *(f"--{key}={value}" for key, value in settings.items()),
        ]
        daemons.append(subprocess.Popen(command, env={"PATH": f"{folder}:{os.environ['PATH']}"}))
        wait_until((folder / "socket").exists)
        docker.DockerClient(address).images.load(engine.images.get(base_image).save(named=True))
        docked.variables["DOCKER_HOST"] = address
        return str(folder / "socket")

    yield start
    for daemon in daemons:
        daemon.terminate()
        daemon.wait()
    shutil.rmtree(folder)


def test_a_cell_gets_its_card_in_a_container_here_or_on_another_machine(
    docked, gpus, gpu_driver, start_engine, ssh
):
    gpus.install(TURING, ("Tesla V100", "7.0"))
    engine_socket = start_engine(
        HOOK.format(python=sys.executable, driver=gpu_driver, cards=gpus.state / "cards")
    )
    arguments = docked.script(RAW_LEAK), "--on=python==3.12", "--backend=docker", "--gpu-device=1"
    here = docked.cell(*arguments)
    assert "containers can be given a GPU" in docked("doctor").stdout
    ssh(engine_socket)
    del docked.variables["LD_LIBRARY_PATH"]
    for cell in (here, docked.cell(*arguments)):
        assert (cell["backend"], cell["verdict"], cell["bytes_per_step"]) == ("docker", "leak", 4 * MIB)
        assert (cell["gpu"]["name"], cell["gpu"]["driver_scope"]) == ("Tesla V100", "device")


def test_an_engine_without_the_runtime_is_refused_or_left_for_the_local_backend(docked, gpus, start_engine):
    start_engine()
    arguments = "run", "keras_repeated_fit", "--on=python==3.7", "--gpu"
    assert "NVIDIA Container Toolkit" in docked(*arguments, "--backend=docker", status=2).stderr
    assert "Running locally. The Docker engine cannot attach a GPU" in docked(*arguments, status=3).stderr
