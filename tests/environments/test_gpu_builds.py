"""The GPU builds of real frameworks, resolved and installed for real, on the stand-in driver."""

import shutil
import subprocess
import threading

import pytest

from leakmatrix.cases.script import load_case
from leakmatrix.environments.cache import Cache
from leakmatrix.environments.index_settings import IndexSettings
from leakmatrix.environments.prepare import prepare
from leakmatrix.environments.targets import Adjustments, parse_target
from leakmatrix.environments.tools import Tools
from leakmatrix.execution.dependencies import adjusted_for
from support import IDLE

pytestmark = pytest.mark.slow

LISTS_THE_CARD = """
import tensorflow as tf
assert len(tf.config.experimental.list_physical_devices("GPU")) == 1
"""
READINGS = """
from _leakmatrix_probe import frameworks
import {module}
assert frameworks.{reader}() is None
assert not ({is_initialised})
{work}
assert frameworks.{reader}() == {afterwards}
"""
FRAMEWORKS = {
    "tf": {
        "module": "tensorflow as tf; from tensorflow.python.eager import context",
        "is_initialised": "context._context and context._context._context_handle",
        "work": "tf.ones(3) + 1",
        "reader": "_tensorflow",
        "afterwards": (None, None),
    },
    "jax": {
        "module": "jax, jax._src.xla_bridge as bridge",
        "is_initialised": "bridge.backends_are_initialized()",
        "work": "jax.numpy.ones(3)",
        "reader": "_jax",
        "afterwards": (None, None),
    },
    "torch": {
        "module": "torch",
        "is_initialised": "torch.cuda._initialized",
        "work": "torch.ones(3), torch.cuda.memory_allocated, torch.cuda.max_memory_allocated",
        "reader": "_torch",
        "afterwards": None,
    },
}


@pytest.fixture
def own_cache(cli):
    """Each of these takes gigabytes."""
    cli.variables["XDG_CACHE_HOME"] = str(cli.folder / "cache")
    yield cli.folder / "cache/leakmatrix"
    shutil.rmtree(cli.folder / "cache")


@pytest.mark.parametrize(
    "target",
    [
        "tf-2.0",
        "tf-2.3",
        pytest.param("tf-latest", marks=pytest.mark.full),
        pytest.param("jax==0.6.2", marks=pytest.mark.full),
        pytest.param("torch==1.7.1", marks=pytest.mark.full),
    ],
)
def test_reading_does_not_initialise_a_real_framework_or_take_its_cpu_for_a_gpu(cli, target):
    source = READINGS.format(**FRAMEWORKS[target.replace("==", "-").partition("-")[0]])
    assert cli.cell(cli.script(source + IDLE), "--on", target)["status"] == "ok"


@pytest.mark.full
@pytest.mark.parametrize("target", ["tf-2.0", "tf-2.3", "tf-2.4", "tf-2.11", "tf-2.13", "tf-latest"])
def test_a_gpu_build_loads_all_its_cuda_libraries(cli, gpus, own_cache, monkeypatch, target):
    # The stand-in cannot compute, so the command must build the environment and then refuse to measure.
    cell = cli.cell("keras_repeated_fit", "--on", target, "--gpu", status=3)
    assert (cell["status"], cell["verdict"]) == ("env_failed", None)
    assert cell["reason"].startswith("tensorflow cannot use GPU 0")

    for name, value in cli.variables.items():
        monkeypatch.setenv(name, value)
    tools = Tools(Cache(), IndexSettings.load(), threading.Event())
    adjustments = adjusted_for(load_case("keras_repeated_fit"), parse_target(target), Adjustments(gpu=True))
    installed = prepare(parse_target(target), adjustments, tools, pytest.fail)
    variables = installed.variables | {"CUDA_VISIBLE_DEVICES": gpus.uuid(0)}
    assert (
        subprocess.run([installed.executable, "-c", LISTS_THE_CARD], env=variables, check=False).returncode
        == 0
    )
