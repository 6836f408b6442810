"""This machine's user, host and home, which a run stores so that its reports can leave them out."""

import contextlib
import os
import pwd
from urllib.parse import urlsplit

from leakmatrix.store.records import PrivateNames


def own_names() -> PrivateNames:
    users = [os.environ.get(name) for name in ("USER", "LOGNAME", "SUDO_USER")]
    homes = [os.environ.get("HOME")]
    with contextlib.suppress(KeyError):
        account = pwd.getpwuid(os.getuid())
        users.append(account.pw_name)
        homes.append(account.pw_dir)
    hosts = [os.uname().nodename, os.environ.get("HOSTNAME")]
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
