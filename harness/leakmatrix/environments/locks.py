"""A lock is a requirements file, with a header that says what it was made for."""

from collections.abc import Mapping, Sequence
from datetime import date

from msgspec import Struct

from leakmatrix.environments.families import FAMILIES, installed_version
from leakmatrix.requirements import normal_name
from leakmatrix.store.files import content_hash
from leakmatrix.store.records import Environment


class Locked(Struct, frozen=True):
    """All that another machine needs to build the same environment."""

    environment: Environment
    lock: str
    # Its name in a cache.
    key: str


def lock_header(
    python: str,
    source: str,
    platform: str,
    as_of: date | None = None,
    libraries: Sequence[str] = (),
    uv_options: Sequence[str] = (),
) -> str:
    facts = {
        "python": f"{python} ({source})",
        "platform": platform,
        "as of": as_of,
        "conda-forge": " ".join(libraries),
        "install with": " ".join(uv_options),
    }
    return "".join(f"# {name}: {value}\n" for name, value in facts.items() if value)


def describe_existing(
    python: str, source: str, platform: str, installed: Mapping[str, str], *, by_framework: bool = False
) -> tuple[Environment, str]:
    """An environment that we did not build, and its lock. `by_framework` gives it its framework's version."""
    packages = dict(sorted((normal_name(name), version) for name, version in installed.items()))
    lock = lock_header(python, source, platform) + "".join(f"{n}=={v}\n" for n, v in packages.items())
    versions = {family.package: installed_version(family.package, packages) for family in FAMILIES}
    frameworks = [(name, version) for name, version in versions.items() if version and by_framework]
    package, version = frameworks[0] if len(frameworks) == 1 else (None, python)
    environment = Environment(
        package=package,
        version=version,
        python=python,
        python_source=source,
        platform=platform,
        lock_hash=content_hash(lock),
        packages=packages,
    )
    return environment, lock
