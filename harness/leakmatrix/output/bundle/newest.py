"""Asks the package index for a package's newest release."""

from leakmatrix.environments.index import list_releases
from leakmatrix.environments.index_settings import IndexSettings
from leakmatrix.errors import LeakmatrixError


def newest_release(package: str | None) -> str | None:
    """None where that cannot be had. A bundle is still worth writing on a machine with no network."""
    if package in (None, "python"):
        return None
    try:
        releases = list_releases(package or "", IndexSettings.load())
    except LeakmatrixError:
        return None
    offered = [
        version
        for version, files in releases.items()
        if not version.is_prerelease and not all(file.is_yanked for file in files)
    ]
    return str(max(offered)) if offered else None
