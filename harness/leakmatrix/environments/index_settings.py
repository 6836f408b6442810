"""The user's package index and certificate settings, whether they were made for uv or for pip.

uv reads only its own, and the release list is fetched by neither tool, so both are gathered here.
"""

import configparser
import os
import re
import tomllib
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlsplit

from msgspec import Struct

from leakmatrix.errors import InputError

CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
TRUE_WORDS = ("1", "true", "yes", "on")


class IndexSettings(Struct, frozen=True):
    default_index: str | None = None
    extra_indexes: tuple[str, ...] = ()
    certificates: str | None = None
    client_certificate: str | None = None
    insecure_hosts: tuple[str, ...] = ()
    proxy: str | None = None

    @classmethod
    def load(cls) -> Self:
        """uv's settings win over pip's, and each tool's variables over its files."""
        uv, pip, variable = _uv_config(), _pip_config(), os.environ.get
        from_uv_files = [(_with_credentials(index), index) for index in uv.get("index", [])]
        default = (
            variable("UV_DEFAULT_INDEX")
            or variable("UV_INDEX_URL")
            or next((url for url, index in from_uv_files if index.get("default")), None)
            or uv.get("index-url")
            or pip.get("index-url")
        )
        extras = [
            *variable("UV_INDEX", "").split(),
            *variable("UV_EXTRA_INDEX_URL", "").split(),
            *(url for url, index in from_uv_files if not index.get("default") and not index.get("explicit")),
            *uv.get("extra-index-url", []),
            *pip.get("extra-index-url", "").split(),
        ]
        wants_system_store = (
            uv.get("system-certs")
            or uv.get("native-tls")
            or any(variable(name, "").lower() in TRUE_WORDS for name in ("UV_SYSTEM_CERTS", "UV_NATIVE_TLS"))
        )
        certificates = [
            *map(variable, CERTIFICATE_VARIABLES),
            pip.get("cert"),
            _system_certificates() if wants_system_store else None,
            variable("SSL_CERT_DIR"),
        ]
        return cls(
            default_index=_unnamed(default) if default else None,
            extra_indexes=tuple(dict.fromkeys(map(_unnamed, extras))),
            certificates=next((os.path.expanduser(path) for path in certificates if path), None),
            client_certificate=variable("SSL_CLIENT_CERT") or pip.get("client-cert"),
            insecure_hosts=(
                *variable("UV_INSECURE_HOST", "").split(),
                *uv.get("allow-insecure-host", []),
                *pip.get("trusted-host", "").split(),
            ),
            proxy=pip.get("proxy"),
        )

    def variables(self) -> dict[str, str]:
        """The same settings, as uv and rattler read them."""
        in_folder = self.certificates is not None and os.path.isdir(self.certificates)
        values = {
            "UV_DEFAULT_INDEX": self.default_index,
            "UV_INDEX": " ".join(self.extra_indexes),
            "SSL_CERT_DIR" if in_folder else "SSL_CERT_FILE": self.certificates,
            "SSL_CLIENT_CERT": self.client_certificate,
            "UV_INSECURE_HOST": " ".join(self.insecure_hosts),
            "HTTP_PROXY": self.proxy,
            "HTTPS_PROXY": self.proxy,
        }
        return {name: value for name, value in values.items() if value}

    def identity(self) -> str:
        """Tells one set of indexes from another, and survives a change of password."""
        return without_credentials(" ".join([self.default_index or "", *self.extra_indexes]))

    def trusts_blindly(self, url: str) -> bool:
        address = urlsplit(url)
        names = {address.hostname, f"{address.hostname}:{address.port}"}
        return any(host.rpartition("://")[2].rstrip("/") in names for host in self.insecure_hosts)


def _system_certificates() -> str | None:
    import ssl

    return ssl.get_default_verify_paths().cafile


def without_credentials(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def _unnamed(index: str) -> str:
    """uv also takes NAME=URL."""
    match = re.fullmatch(r"([\w.-]+)=(.+)", index)
    return _with_credentials({"name": match[1], "url": match[2]}) if match else index


def _with_credentials(index: dict[str, Any]) -> str:
    url: str = index.get("url", "")
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.get("name", "")).upper()
    user, password = (
        quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")
    )
    return url.replace("://", f"://{user}:{password}@", 1) if password and "@" not in url else url


def _config_folders() -> list[Path]:
    """From the weakest to the strongest."""
    shared = os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    own = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [*map(Path, reversed(shared.split(os.pathsep))), Path(own)]


def _uv_config() -> dict[str, Any]:
    if os.environ.get("UV_NO_CONFIG", "").lower() in TRUE_WORDS:
        return {}
    chosen = os.environ.get("UV_CONFIG_FILE")
    usual = [folder / "uv" / "uv.toml" for folder in (Path("/etc"), *_config_folders())]
    settings: dict[str, Any] = {}
    for path in filter(os.path.isfile, [Path(chosen)] if chosen else usual):
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read uv's settings in {path}: {error}. Correct that file.") from error
        settings |= table | table.get("pip", {})
    return settings


def _pip_config() -> dict[str, str]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    *shared, own = (str(folder / "pip" / "pip.conf") for folder in _config_folders())
    paths = [*shared, "/etc/pip.conf", os.path.expanduser("~/.pip/pip.conf"), own, chosen or ""]
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if chosen == os.devnull else paths, encoding="utf-8-sig")
    except (configparser.Error, ValueError) as error:
        cause = without_credentials(" ".join(str(error).split()))
        raise InputError(f"Cannot read pip's settings: {cause}. Correct that file.") from error
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value for name, value in pairs}
