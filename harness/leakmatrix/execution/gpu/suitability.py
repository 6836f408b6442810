"""Makes sure, before anything is measured, that a target can really work on a card."""

import threading
from collections.abc import Collection, Sequence

from packaging.version import InvalidVersion, Version

from leakmatrix.environments.families import FAMILIES, Family, family_of, installed_version
from leakmatrix.errors import InputError, Interrupted, SetupError
from leakmatrix.execution.gpu.cards import Card
from leakmatrix.execution.runner import Job, Runner
from leakmatrix.store.records import Environment

# A line that holds no loop, so that nothing is sampled.
NO_LOOP = 0
# A first run can spend minutes compiling kernels for a card that is newer than the build.
TRIAL_SECONDS = 600
# Each multiplies two matrices of ones on the card. A build that is too old can get that wrong.
PRODUCTS = {
    "tensorflow": """
import tensorflow as tf
tf.compat.v1.enable_eager_execution()
assert tf.config.experimental.list_logical_devices("GPU"), "it finds no GPU"
tf.config.set_soft_device_placement(False)
with tf.device("/GPU:0"):
    product = tf.matmul(tf.ones((64, 64)), tf.ones((64, 64))) + tf.zeros((64, 64))
values = product.numpy()
""",
    "torch": """
import torch
assert torch.cuda.is_available(), "it finds no GPU"
values = (torch.ones(64, 64, device="cuda") @ torch.ones(64, 64, device="cuda")).cpu()
""",
    "jax": """
import jax
assert jax.default_backend() == "gpu", "it finds no GPU"
values = jax.numpy.ones((64, 64)) @ jax.numpy.ones((64, 64))
""",
}
VERIFY = 'assert values.min() == values.max() == 64, "it computes wrong values"\n'


def cards_that_run(
    package: str, version: str, cards: Sequence[Card], *, from_index: bool = True
) -> list[Card]:
    """Raises if the build is known to run on none of them."""
    try:
        release = Version(version)
    except InvalidVersion:
        return list(cards)
    # A local version, such as 1.15.5+nv22.12, marks someone's own build against another CUDA.
    build = None if release.local else family_of(package).cuda_build(release)
    if not (build and build.limit) or (build.limit.is_index_only and not from_index):
        return list(cards)
    usable = [card for card in cards if card.capability < build.limit.capability]
    if not usable:
        raise InputError(
            f"{package} {version} cannot run on {cards[0].label}: {build.limit.explanation}, "
            "or leave out --gpu."
        )
    return usable


def oldest_release_for(family: Family, card: Card) -> str | None:
    """None if the card is too new for no release."""
    refused = [
        build for build in family.cuda_builds if build.limit and card.capability >= build.limit.capability
    ]
    return refused[-1].before if refused else None


def frameworks_in_use(environment: Environment, imported: Collection[str]) -> list[tuple[Family, str]]:
    """With their versions: the target's own, and any other in it that a script imports."""
    named = {environment.package, *imported}
    wanted = [family for family in FAMILIES if named & {family.package, *family.front_ends}]
    found = [(family, installed_version(family.package, environment.packages)) for family in wanted]
    return [(family, version) for family, version in found if version]


def try_on_card(
    runner: Runner, family: Family, card: Card, memory_limit: int, stop: threading.Event
) -> SetupError | None:
    """In a process of its own, so that the case still meets a device that nothing has touched."""
    job = Job(
        "/gpu_check.py",
        PRODUCTS[family.package] + VERIFY,
        NO_LOOP,
        None,
        memory_limit,
        TRIAL_SECONDS,
        card.uuid,
    )
    events = list(runner.run_probe(job, stop))
    if stop.is_set():
        raise Interrupted
    ending = next((event for event in events if event["event"] == "exit"), {})
    if ending.get("ending") == "exited" and ending["exit_code"] == 0:
        return None
    why = {"memory_limit": "starting it passes --memory-limit", "timeout": "it hangs"}.get(
        ending.get("ending", ""),
        ending.get("detail") or (ending.get("error") or {}).get("message") or "it crashes",
    )
    log = "".join(event["text"] for event in events if event["event"] == "log")
    hints = [line.split("] ")[-1][:300] for line in log.splitlines() if "cannot open shared object" in line]
    # TensorRT is optional, and TensorFlow complains of it even when all is well.
    hint = next((f" ({line})" for line in hints if "libnvinfer" not in line), "")
    return SetupError(
        f"{family.package} cannot use {card.label}: {why.rstrip('.')}{hint}. "
        f"Check that this is a GPU build that the card and driver {card.driver} can run, or leave out --gpu."
    )
