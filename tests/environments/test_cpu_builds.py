"""PyTorch's CPU builds, with the real uv. A proxy on loopback answers in place of every host."""

import os

import pytest
import trustme

from support import IDLE


@pytest.fixture
def proxied(isolated, index):
    """The command with no index of the user's choosing."""
    index.authority, bundle = trustme.CA(), isolated.folder / "ca.pem"
    index.authority.cert_pem.write_to_path(bundle)
    ignored = ("UV_DEFAULT_INDEX", "SSL_CERT_DIR", "NO_PROXY", "HTTPS_PROXY", "ALL_PROXY")
    isolated.variables = {key: text for key, text in isolated.variables.items() if key.upper() not in ignored}
    isolated.variables |= {
        "HTTPS_PROXY": index.url.removesuffix("/simple/"),
        "SSL_CERT_FILE": os.fspath(bundle),
    }
    index.add("nvidia-libraries", "1.0")
    index.add("torch", "1.3.0", requires=["nvidia-libraries"])
    index.add("trainer", "1.0", requires=["torch"])
    return isolated


def packages(cli, *arguments):
    return cli.environment(cli.cell(cli.script(IDLE), *arguments))["packages"]


@pytest.mark.parametrize("target", ["torch-1.3", "trainer==1.0"])
def test_the_cpu_build_of_the_dated_release_is_taken(proxied, index, target):
    for version in ("1.3.0+cpu", "2.0.0+cpu"):
        index.add("torch", version, day=None, shelf="cpu/")
    installed = packages(proxied, "--on", target)
    assert (installed["torch"], "nvidia-libraries" in installed) == ("1.3.0+cpu", False)
    (lock,) = proxied.folder.glob("results/latest/locks/*")
    assert "# install with: --torch-backend=cpu" in lock.read_text()


@pytest.mark.parametrize(("version", "source"), [("2.0.0+cpu", ""), ("1.3.0+cpu", "raise ImportError")])
def test_without_a_working_cpu_build_the_usual_one_is_taken(proxied, index, version, source):
    index.add("torch", version, day=None, shelf="cpu/", source=source)
    assert packages(proxied, "--on", "torch-1.3") == {"nvidia-libraries": "1.0", "torch": "1.3.0"}


def test_a_user_who_chose_an_index_is_sent_to_no_other_and_is_told_the_size(isolated, index):
    index.add("torch", "1.3.0", source="#" * 2_000_000)
    result = isolated("run", isolated.script(IDLE), "--on", "torch-1.3")
    assert "up to 2 MB to download" in result.stderr
    assert "CPU build" not in result.stderr
