"""A read-only copy of an image's environment in a volume, for engines that serve images through FUSE.

There, as with rootless Docker on older kernels, every container reads every file afresh, and
importing TensorFlow takes two seconds longer. A volume is an ordinary folder with one page cache.
"""

import contextlib
import secrets

from docker.errors import APIError, NotFound
from docker.types import Mount

from leakmatrix.environments.cache import Cache
from leakmatrix.environments.tools import Tools
from leakmatrix.execution.docker import containers
from leakmatrix.execution.docker.engine import SLOW_ANSWER_SECONDS, connect
from leakmatrix.execution.docker.environment_images import REPOSITORY, user_suffix
from leakmatrix.execution.docker.images import Image
from leakmatrix.execution.docker.relocation import PREFIX

# A volume cannot be marked afterwards, so the cache keeps a receipt for each attempt that filled one.
ATTEMPT = "leakmatrix.attempt"


def volume_name(image: str) -> str:
    return image.replace(":", "-")


def get_environment_volume(image: Image, tools: Tools) -> Mount | None:
    """None if it cannot be made. The image alone does the same, more slowly."""
    name, receipts = volume_name(image.name), tools.cache.root / "volumes"
    mount, attempt = Mount(str(PREFIX), name, read_only=True), secrets.token_hex(8)
    with tools.cache.hold_one(receipts.name, [name], tools.stop):
        with connect(SLOW_ANSWER_SECONDS) as api:
            try:
                with contextlib.suppress(NotFound):
                    earlier = (api.inspect_volume(name)["Labels"] or {}).get(ATTEMPT)
                    if earlier and (receipts / earlier).exists():
                        return mount
                    api.remove_volume(name)
                api.create_volume(name, labels={ATTEMPT: attempt})
                # The engine fills an empty volume from the image as it creates the container.
                with containers.created(api, containers.ContainerSpec(image.id, ["true"], volume=mount)):
                    pass
            except APIError:
                with contextlib.suppress(APIError):
                    api.remove_volume(name)
                return None
        (receipts / attempt).touch()
    return mount


def remove_environment_volumes(cache: Cache) -> None:
    with connect(SLOW_ANSWER_SECONDS) as api:
        for volume in api.volumes(filters={"name": REPOSITORY})["Volumes"] or []:
            if volume["Name"].startswith(REPOSITORY) and volume["Name"].endswith(user_suffix(cache)):
                with contextlib.suppress(APIError):
                    api.remove_volume(volume["Name"])
