"""Chooses a target's release, the date to resolve it at, and the Pythons to try."""

import difflib
import functools
import itertools
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

from msgspec import Struct
from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pypi_simple import DistributionPackage

from leakmatrix.environments.cuda_builds import CudaBuild
from leakmatrix.environments.families import family_of
from leakmatrix.environments.host import platform_name
from leakmatrix.environments.index import Releases
from leakmatrix.environments.targets import OLDEST_PYTHON, Adjustments, PackageTarget
from leakmatrix.errors import InputError

# Long enough for companion packages, such as an estimator or a plugin, to have been uploaded.
SETTLING_TIME = timedelta(days=7)
# A new Python's first months see few wheels for a release's dependencies.
PYTHON_MATURITY = timedelta(days=270)
IRREGULAR_PYTHON_RELEASES = {6: date(2016, 12, 23), 7: date(2018, 6, 27)}
# Stands for a line's newest patch release, which is what gets installed.
NEWEST_PATCH = 99


class Release(Struct, frozen=True):
    distribution: str
    version: Version
    released: date | None
    as_of: date | None
    pythons: list[str]
    cuda: CudaBuild | None
    # Requirements that must be installed with it.
    companions: tuple[str, ...] = ()
    # The first day on which all that was asked for was out. None if the user gave the date.
    earliest_as_of: date | None = None


def choose_release(
    target: PackageTarget, adjustments: Adjustments, list_releases: Callable[[str], Releases]
) -> Release:
    distribution = target.distribution
    releases = list_releases(distribution)
    version = _choose_version(target, releases, adjustments.as_of)
    files = releases[version]
    family = family_of(distribution)
    cuda = family.cuda_build(version) if adjustments.gpu else None
    if adjustments.gpu and distribution in family.cpu_builds.values():
        raise InputError(f"{distribution} has no GPU support. Name {family.package}, or leave out --gpu.")
    if cuda and cuda.distribution and distribution == family.package:
        distribution, files = cuda.distribution, list_releases(cuda.distribution).get(version, [])
    elif not adjustments.gpu and (cpu_build := family.cpu_builds.get(distribution)):
        cpu_files = list_releases(cpu_build).get(version, [])
        if any(_fits(file, adjustments.python) for file in cpu_files):
            distribution, files = cpu_build, cpu_files

    usable = [file for file in files if _fits(file, None)]
    if not usable:
        raise InputError(
            f"{distribution} {version} has no wheel for Python 3.6 or later on {platform_name()}. "
            "Choose another version, or build it yourself and give that interpreter to --on."
        )
    released = _first_upload(usable)
    companions, usable = _with_compiled_part(distribution, version, usable, adjustments, list_releases)
    released = max(filter(None, [released, _first_upload(usable)]), default=None)
    earliest = None if adjustments.as_of else released and _first_day(released, adjustments, list_releases)
    as_of = adjustments.as_of or (earliest and min(earliest + SETTLING_TIME, _today()))
    if released and as_of and as_of < released:
        raise InputError(f"{distribution} {version} came out on {released}. Give --as-of that day or later.")
    pythons = _rank_pythons(usable, as_of)
    pythons.sort(key=lambda python: not _is_allowed(python, adjustments.wanted_python))
    if adjustments.python:
        if not (chosen := _python_for(usable, adjustments.python)):
            raise InputError(
                f"{distribution} {version} has no wheel for Python {adjustments.python}. "
                f"Give --python one of {', '.join(sorted(pythons, key=Version))}, or leave it out."
            )
        # Wheels for a new Python are sometimes added months after a release.
        if as_of and not adjustments.as_of:
            wanted = [file for file in usable if _fits(file, adjustments.python)]
            as_of = max(as_of, _first_upload(wanted) or as_of)
        pythons = [chosen]
    return Release(distribution, version, released, as_of, pythons, cuda, companions, earliest)


def _with_compiled_part(
    distribution: str,
    version: Version,
    wheels: list[DistributionPackage],
    adjustments: Adjustments,
    list_releases: Callable[[str], Releases],
) -> tuple[tuple[str, ...], list[DistributionPackage]]:
    """What to install beside a release, and the wheels that decide which Pythons it runs on."""
    if not (part := _compiled_part(distribution, adjustments)):
        return (), wheels
    builds = list_releases(part)
    match = _matching_version(version, _first_upload(wheels), builds)
    if match is None:
        raise _no_match(distribution, part, version, list_releases(distribution), builds)
    return (f"{part}=={match.public}",), [file for file in builds[match] if _fits(file, None)]


def _compiled_part(distribution: str, adjustments: Adjustments) -> str | None:
    """None also where the user has chosen it."""
    part = family_of(distribution).compiled_part
    chosen = {
        canonicalize_name(each.name) for each in map(Requirement, adjustments.requirements) if each.specifier
    }
    return None if part in chosen else part


def _matching_version(version: Version, released: date | None, builds: Releases) -> Version | None:
    """The same version. A release that changed only Python code takes the last one of its line before it."""

    def matches(build: Version) -> bool:
        if build.public == version.public:
            return True
        uploaded = _first_upload(builds[build])
        return (
            build < version
            and build.release[:2] == version.release[:2]
            and not (released and uploaded and uploaded > released)
            and not all(file.is_yanked for file in builds[build])
        )

    usable = (
        build for build in sorted(builds, reverse=True) if any(_fits(file, None) for file in builds[build])
    )
    return next(filter(matches, usable), None)


def _no_match(
    distribution: str, part: str, version: Version, releases: Releases, builds: Releases
) -> InputError:
    whole = [
        each
        for each, files in sorted(releases.items())
        if any(_fits(file, None) for file in files) and _matching_version(each, _first_upload(files), builds)
    ]
    nearest = next((each for each in whole if each > version), whole[-1] if whole else None)
    advice = f"Try {distribution}=={nearest}, or name" if nearest else "Name"
    return InputError(
        f"The package index has no {part} for {distribution} {version} on {platform_name()}. "
        f"{advice} one with --with {part}==VERSION."
    )


def why_incomplete(
    distribution: str, releases: Releases, adjustments: Adjustments, list_releases: Callable[[str], Releases]
) -> dict[Version, str]:
    """For each release whose compiled part cannot be installed."""
    if not (part := _compiled_part(distribution, adjustments)):
        return {}
    builds, reasons = list_releases(part), {}
    for version, files in releases.items():
        match = _matching_version(version, _first_upload(files), builds)
        if reason := why_not_installable(builds[match], adjustments) if match else f"no matching {part}":
            reasons[version] = reason
    return reasons


def why_not_installable(files: list[DistributionPackage], adjustments: Adjustments) -> str:
    """Empty where nothing is known to stand in the way."""
    usable = [file for file in files if _fits(file, adjustments.python)]
    if not usable:
        return (
            f"no wheel for Python {adjustments.python}" if adjustments.python else "no wheel for this machine"
        )
    released = _first_upload(usable)
    return "newer than --as-of" if adjustments.as_of and released and released > adjustments.as_of else ""


def _first_day(released: date, adjustments: Adjustments, list_releases: Callable[[str], Releases]) -> date:
    """The release's day, or that on which an extra requirement could first be met if that is later."""
    days = [released]
    for requirement in map(Requirement, adjustments.requirements):
        releases = list_releases(canonicalize_name(requirement.name))
        uploads = (_first_upload(releases[version]) for version in requirement.specifier.filter(releases))
        days.append(min(filter(None, uploads), default=released))
    return max(days)


def _today() -> date:
    return datetime.now(UTC).date()


def _first_upload(files: list[DistributionPackage]) -> date | None:
    return min((file.upload_time.astimezone(UTC).date() for file in files if file.upload_time), default=None)


def _choose_version(target: PackageTarget, releases: Releases, as_of: date | None) -> Version:
    if not releases:
        raise InputError(f"The package index has no project named {target.distribution}. Check the spelling.")
    specifier = SpecifierSet(target.specifier)
    allowed = sorted(specifier.filter(releases), reverse=True)
    if not allowed:
        wanted = target.specifier.lstrip("=").removesuffix(".*")
        known = [str(version) for version in sorted(SpecifierSet().filter(releases))]
        nearby = sorted({*difflib.get_close_matches(wanted, known), known[-1]}, key=Version)
        raise InputError(f"{target.distribution} has no release {wanted}. Try one of {', '.join(nearby)}.")

    def shortcomings(version: Version) -> tuple[bool, bool, bool]:
        files = releases[version]
        return (
            as_of is not None and (_first_upload(files) or as_of) > as_of,
            all(file.is_yanked for file in files),
            not any(_fits(file, None) for file in files),
        )

    flawless = (version for version in allowed if not any(shortcomings(version)))
    return next(flawless, None) or min(allowed, key=shortcomings)


def _python_release(minor: int) -> date:
    """From 3.8 on, one comes out every October."""
    return IRREGULAR_PYTHON_RELEASES.get(minor) or date(2011 + minor, 10, 7)


def _released_pythons() -> list[int]:
    return list(
        itertools.takewhile(
            lambda minor: _python_release(minor) <= _today(), itertools.count(OLDEST_PYTHON[1])
        )
    )


@functools.cache
def _supported_tags(minor: int) -> frozenset[tags.Tag]:
    abi = f"cp3{minor}m" if minor < 8 else f"cp3{minor}"
    native = tags.cpython_tags((3, minor), abis=[abi])
    return frozenset([*native, *tags.compatible_tags((3, minor), interpreter=f"cp3{minor}")])


def _fits(file: DistributionPackage, python: str | None) -> bool:
    """Whether it is a wheel for this machine and that Python, or for any Python if none is named."""
    lines = (f"3.{minor}" for minor in _released_pythons())
    return any(_python_for([file], each) for each in ([python] if python else lines))


def _python_for(files: list[DistributionPackage], python: str) -> str | None:
    """As it is named, or the last patch release that they allow if their limit lies inside that line."""
    version = Version(python)
    limits = {file.requires_python or "" for file in files if _has_tag_for(file, version.minor)}
    if not limits:
        return None
    patches = (f"{python}.{patch}" for patch in reversed(range(NEWEST_PATCH)))
    candidates = itertools.chain([python], patches if len(version.release) == 2 else ())
    return next((each for each in candidates if any(_is_allowed(each, limit) for limit in limits)), None)


def _has_tag_for(file: DistributionPackage, minor: int) -> bool:
    try:
        return not parse_wheel_filename(file.filename)[3].isdisjoint(_supported_tags(minor))
    except InvalidWheelFilename:
        return False


@functools.cache
def _is_allowed(python: str, requires_python: str) -> bool:
    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return True
    return (python if python.count(".") == 2 else f"{python}.{NEWEST_PATCH}") in allowed


def _rank_pythons(files: list[DistributionPackage], as_of: date | None) -> list[str]:
    """The newest that was well established on that day comes first, then the nearest to it."""
    day = as_of or _today()
    in_time = [file for file in files if (_first_upload([file]) or day) <= day]
    minors = _released_pythons()
    established = [minor for minor in minors if _python_release(minor) + PYTHON_MATURITY <= day]
    ranked = (
        _python_for(in_time, f"3.{minor}") for minor in [*reversed(established), *minors[len(established) :]]
    )
    # Whole lines first: a limit such as "<=3.10" admits 3.10.0, but seldom means to.
    return sorted(filter(None, ranked), key=lambda python: python.count("."))
