"""Lists a project's releases on the user's package indexes."""

import functools
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from packaging.version import InvalidVersion, Version
from pypi_simple import (
    PYPI_SIMPLE_ENDPOINT,
    DistributionPackage,
    NoSuchProjectError,
    ProjectPage,
    PyPISimple,
    UnsupportedContentTypeError,
    UnsupportedRepoVersionError,
)

from leakmatrix.environments.index_settings import IndexSettings, without_credentials
from leakmatrix.errors import NetworkError

CONNECT_AND_READ_SECONDS = (10, 60)

Releases = dict[Version, list[DistributionPackage]]


def list_releases(distribution: str, settings: IndexSettings) -> Releases:
    """From the first index that has the project, as uv does. Empty if none has it."""
    releases: Releases = defaultdict(list)
    for url in (*settings.extra_indexes, settings.default_index or PYPI_SIMPLE_ENDPOINT):
        for file in _files(distribution, url, settings):
            try:
                releases[Version(file.version or "")].append(file)
            except InvalidVersion:
                continue
        if releases:
            break
    return dict(releases)


def _files(distribution: str, url: str, settings: IndexSettings) -> list[DistributionPackage]:
    address = urlsplit(url)
    if address.scheme in ("", "file"):
        page = Path(unquote(address.path)) / distribution / "index.html"
        return ProjectPage.from_html(distribution, page.read_bytes()).packages if page.is_file() else []
    session = requests.Session()
    session.verify = False if settings.trusts_blindly(url) else settings.certificates or True
    session.cert = settings.client_certificate
    if settings.proxy:
        session.proxies = {"http": settings.proxy, "https": settings.proxy}
    # Left alone, requests lets REQUESTS_CA_BUNDLE override the choice made above.
    session.request = functools.partial(session.request, verify=session.verify)  # type: ignore[method-assign]
    try:
        with PyPISimple(url, session=session) as client:
            return client.get_project_page(distribution, timeout=CONNECT_AND_READ_SECONDS).packages
    except NoSuchProjectError:
        return []
    except (OSError, ValueError, UnsupportedContentTypeError, UnsupportedRepoVersionError) as error:
        raise NetworkError(without_credentials(_describe_failure(url, error))) from error


def _describe_failure(url: str, error: Exception) -> str:
    index = f"The package index at {url}"
    if isinstance(error, requests.exceptions.SSLError):
        return f"{index} has a certificate that is not trusted. Set SSL_CERT_FILE to your CA bundle."
    if isinstance(error, requests.HTTPError) and error.response is not None:
        answer = f"{error.response.status_code} {error.response.reason}"
        return f"{index} answered {answer}. Check its address and your credentials, or try later."
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return (
            f"{index} cannot be reached. Check the network and any proxy, "
            "or name a mirror in UV_DEFAULT_INDEX or PIP_INDEX_URL."
        )
    return f"{index} cannot be used: {error}. Check your index and certificate settings."
