"""Makes a base image from Debian's packages, for networks that reach no image registry."""

import os
import shutil
import subprocess
import tempfile

from leakmatrix.errors import SetupError
from leakmatrix.execution.docker.engine import SLOW_ANSWER_SECONDS, connect
from leakmatrix.execution.docker.images import LOCAL_BASE, find_image
from leakmatrix.units import MIB

# One script, so that only it runs as root and nothing of root's is left behind.
BOOTSTRAP = """
set -eu
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase bookworm "$root" "$@" >&2
cd "$root"
rm -f etc/hostname etc/resolv.conf var/cache/apt/archives/*.deb var/lib/apt/lists/*_*
tar --create --numeric-owner --exclude='./dev/*' .
"""
SETTINGS = ["ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 'CMD ["bash"]']


def make_base_image(mirror: str | None) -> bool:
    """False if it is there already. A new one would have every image on it built again."""
    with connect() as api:
        if find_image(api, LOCAL_BASE):
            return False
    if not (shutil.which("debootstrap") or shutil.which("debootstrap", path="/usr/sbin")):
        raise SetupError("debootstrap is not installed. Install your distribution's package of that name.")
    as_root = ["sudo"] if os.geteuid() else []
    with tempfile.TemporaryFile() as archive:
        command = [*as_root, "sh", "-c", BOOTSTRAP, "sh", *filter(None, [mirror])]
        if subprocess.run(command, stdout=archive, check=False).returncode:
            raise SetupError(
                "debootstrap failed; see above. Name a Debian mirror with `nox -s base-image -- ADDRESS`."
            )
        archive.seek(0)
        with connect(SLOW_ANSWER_SECONDS) as api:
            chunks = iter(lambda: archive.read(MIB), b"")
            answer = api.import_image_from_stream(chunks, LOCAL_BASE, changes=SETTINGS)
            # A failure comes as a line of the answer, not as an error.
            if not find_image(api, LOCAL_BASE):
                raise SetupError(f"The Docker engine did not take the image: {answer.strip()[-300:]}")
    return True
