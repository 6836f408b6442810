"""A run's use of the engine: what it needs checked first, and a site for each target."""

import contextlib
import json
import os
import platform
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from docker.errors import APIError

from leakmatrix.backends.docker import archives, containers, environment_images, images
from leakmatrix.backends.docker.engine import SLOW_ANSWER_SECONDS, Engine, EngineError, EngineRefused, connect
from leakmatrix.backends.docker.site import ContainerSite
from leakmatrix.backends.docker.volumes import get_environment_volume, volume_name
from leakmatrix.backends.docker.workspace import pack_workspace
from leakmatrix.backends.options import Backend, DockerOptions
from leakmatrix.backends.protocol import Setting
from leakmatrix.environments.prepare import Prepared, prepare
from leakmatrix.environments.tools import Tools
from leakmatrix.errors import SetupError
from leakmatrix.gpu.cards import Card, parse_cards
from leakmatrix.runs.records import MEMORY_VARIABLES, Container, Environment
from leakmatrix.targets.spec import Adjustments, ImageTarget, PythonTarget

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
NO_GPU_RUNTIME = re.compile(r"device driver|nvidia|\bCDI\b", re.IGNORECASE)
# Any Python would do for asking a remote machine about its cards.
CARD_LISTER = PythonTarget("python==3.12", "3.12")


class DockerBackend:
    def __init__(
        self, options: DockerOptions, scripts: Sequence[Path], tools: Tools, announce: Callable[[str], None]
    ) -> None:
        self.options, self._tools, self._announce = options, tools, announce
        real_paths = {script.resolve() for script in scripts}
        self._workspaces = {str(script): pack_workspace(script, options.includes) for script in real_paths}
        self.engine = Engine.find()
        self._base: images.Image | None = None

    def base(self) -> images.Image:
        if self._base is None:
            base = images.get_base(self.options.base_image, self._announce, self._tools.stop)
            ours = ARCHITECTURES.get(platform.machine(), platform.machine())
            for subject, theirs in (("The Docker engine", self.engine), (f"The image {base.name}", base)):
                if theirs.architecture != ours:
                    raise SetupError(
                        f"{subject} is for {theirs.architecture}, but environments are built for {ours}. "
                        "Use one that matches, or an image: target."
                    )
            self._base = base
        return self._base

    def check_base(self) -> None:
        self._check_gpu_runtime(self.base())

    def _check_gpu_runtime(self, image: images.Image) -> None:
        if self.options.gpu:
            run_with_gpus(self.engine, image.id, ["true"], self._tools.stop)

    def open_environment(self, prepared: Prepared, announce: Callable[[str], None]) -> ContainerSite:
        image = environment_images.get_environment_image(prepared, self.base(), self._tools, announce)
        site = self._site(
            image, self.base(), environment_images.EXECUTABLE, prepared.environment, prepared.lock
        )
        return (
            replace(site, volume=get_environment_volume(image, self._tools))
            if self.engine.uses_fuse
            else site
        )

    def discard(self, image: str) -> None:
        """Takes our tag off. What the engine will not remove now is left for `clean`."""
        with contextlib.suppress(EngineError), connect(SLOW_ANSWER_SECONDS) as api:
            with contextlib.suppress(APIError):
                api.remove_volume(volume_name(image))
            api.remove_image(image)

    def open_image(self, target: ImageTarget, announce: Callable[[str], None]) -> ContainerSite:
        image = images.get_image(target.image, "Check its name and tag.", announce, self._tools.stop)
        self._check_gpu_runtime(image)
        return self._site(image, None, *images.inspect_python(image, self._tools.stop))

    def _site(
        self,
        image: images.Image,
        base: images.Image | None,
        executable: str,
        environment: Environment,
        lock: str,
    ) -> ContainerSite:
        # Of the user's variables, only those that change memory use go in. A preloaded library is not there.
        passed = {name: value for name, value in os.environ.items() if MEMORY_VARIABLES.fullmatch(name)}
        passed.pop("LD_PRELOAD", None)
        container = Container(
            engine=self.engine.version,
            image=image.name,
            image_id=image.id,
            base=base.name if base else None,
            network=self.options.network,
        )
        setting = Setting(
            Backend.DOCKER, environment, lock, self.engine.host, image.variables | passed, container
        )
        return ContainerSite(setting, self.engine, image.id, executable, container.network, self._workspaces)

    def list_cards(self, target: ImageTarget | None) -> list[Card]:
        """The engine's machine's cards, asked for in `target`'s image or else in one of our own."""
        if target:
            site = self.open_image(target, self._announce)
        else:
            site = self.open_environment(
                prepare(CARD_LISTER, Adjustments(), self._tools, self._announce), self._announce
            )
        command = [site.executable, str(archives.LAUNCHER), "nvml"]
        outcome = run_with_gpus(self.engine, site.image_id, command, self._tools.stop)
        if outcome.status:
            raise SetupError(
                f"The cards cannot be listed in a container: {outcome.complaint}. Check the driver."
            )
        return parse_cards(json.loads(outcome.output.splitlines()[-1]))


def run_with_gpus(
    engine: Engine, image: str, command: Sequence[str], stop: threading.Event
) -> containers.Outcome:
    """An engine does not say whether it can attach a GPU until it is asked to."""
    spec = containers.Spec(image, command, gpus=containers.request_gpus("all", by_cdi=engine.is_podman))
    try:
        with connect() as api:
            return containers.run_once(api, spec, stop, archives.probe_archive())
    except EngineRefused as error:
        if not NO_GPU_RUNTIME.search(error.explanation):
            raise
        raise EngineError(
            f"The Docker engine cannot attach a GPU ({error.explanation[:200]}). "
            "Install the NVIDIA Container Toolkit on its machine, and restart it."
        ) from error
