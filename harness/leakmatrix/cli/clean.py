"""`leakmatrix clean`."""

from leakmatrix.cli.terminal import say, show
from leakmatrix.environments.cache import Cache
from leakmatrix.execution.docker.engine import EngineError, NoEngine
from leakmatrix.execution.docker.environment_images import remove_environment_images
from leakmatrix.execution.docker.ownership import remove_orphans
from leakmatrix.execution.docker.volumes import remove_environment_volumes
from leakmatrix.units import count, format_bytes


def clean_up(*, only_containers: bool) -> None:
    has_engine = False
    try:
        show(f"Removed {count(remove_orphans(), 'orphaned container')}")
        has_engine = True
    except EngineError as error:
        if only_containers:
            raise
        # A machine without Docker has nothing of ours there.
        if not isinstance(error, NoEngine):
            say(f"Containers and images were left. {error}", "yellow")
    if only_containers:
        return
    cache = Cache()
    with cache.alone() as is_alone:
        if not is_alone:
            say("A run is using the cache, so it and the images were kept. Clean again later.", "yellow")
            return
        show(f"Removed {format_bytes(cache.empty())} from {cache.root}")
        if has_engine:
            remove_environment_volumes(cache)
            show(f"Removed {count(remove_environment_images(cache), 'image')}")
