"""The names of people and machines: this machine's, and those that a text gives away."""

import contextlib
import os
import pwd
import re
import socket
from urllib.parse import urlsplit

from leakmatrix.runs.records import PrivateNames

HOME = re.compile(
    r"(?:(?<![\w.~])(?:/mnt/[a-z]|/var|/export)?/(?:home|Users)/|\b[A-Za-z]:[\\/]{1,2}Users[\\/]{1,2})"
    r"(\w[\w@-]*(?:\.[\w@-]+)*(?:(?: [A-Z][\w.-]*){1,2}(?=[\\/]))?)"
)
# TensorFlow logs this when it finds no driver.
LOGGED_HOST = re.compile(r"(?:\bhostname: |for host: |on this host \()(\w[\w.-]*\w)")
# They point at nobody, and are ordinary words in scripts.
COMMON_NAMES = """
admin app container cpu cuda data debian default dev docker fedora gpu guest home host jovyan
linux local localhost main master model nobody node none python root runner server shared test train ubuntu
user worker"""
COMMON = frozenset(COMMON_NAMES.split())


def own_names() -> PrivateNames:
    users = [os.environ.get(name) for name in ("USER", "LOGNAME", "SUDO_USER")]
    homes = [os.environ.get("HOME")]
    with contextlib.suppress(KeyError):
        account = pwd.getpwuid(os.getuid())
        users.append(account.pw_name)
        homes.append(account.pw_dir)
    hosts = [socket.gethostname(), os.environ.get("HOSTNAME")]
    with contextlib.suppress(ValueError):
        engine = urlsplit(os.environ.get("DOCKER_HOST", ""))
        users.append(engine.username)
        hosts.append(engine.hostname)
    homes += [os.path.realpath(home) for home in homes if home]
    return {
        "users": sorted(set(filter(None, users))),
        "hosts": sorted(set(filter(None, hosts))),
        "homes": sorted({home.rstrip("/") for home in homes if home} - {""}),
    }


def merged(*tables: PrivateNames) -> PrivateNames:
    kinds = dict.fromkeys(kind for table in tables for kind in table)
    return {kind: sorted({name for table in tables for name in table.get(kind, [])}) for kind in kinds}
