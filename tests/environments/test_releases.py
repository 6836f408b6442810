"""Choosing a release, its date and its Python from what an index lists."""

import platform
from datetime import date

import pytest

from leakmatrix.environments.index import list_releases
from leakmatrix.environments.index_settings import IndexSettings
from leakmatrix.environments.releases import choose_release
from leakmatrix.environments.targets import Adjustments, parse_target
from leakmatrix.errors import InputError

LINUX = f"manylinux2014_{platform.machine()}"


@pytest.fixture
def choose(index):
    settings = IndexSettings(default_index=index.url)
    return lambda target, **adjustments: choose_release(
        parse_target(target), Adjustments(**adjustments), lambda name: list_releases(name, settings)
    )


@pytest.mark.parametrize(
    ("target", "distribution", "version"),
    [
        ("tf-2.1", "tensorflow-cpu", "2.1.1"),
        ("tf-2.1.0", "tensorflow", "2.1.0"),
        ("tf-2.1.2", "tensorflow", "2.1.2"),
        ("TensorFlow == 2.1.1", "tensorflow-cpu", "2.1.1"),
        ("tf-2.10", "tensorflow", "2.10.0"),
        ("tf-latest", "tensorflow", "2.10.0"),
        ("tf-nightly", "tf-nightly", "2.12.0.dev2"),
    ],
)
def test_the_newest_usable_release_and_its_cpu_build_are_taken(index, choose, target, distribution, version):
    for number in ("2.1.0", "2.1.1", "2.10.0", "2.11.0rc1"):
        index.add("tensorflow", number)
    index.add("tensorflow", "2.1.2", yanked=True)
    index.add("tensorflow", "2.1.3", tag="cp37-cp37m-win_amd64")
    index.add("tensorflow-cpu", "2.1.1")
    index.add("tf-nightly", "2.12.0.dev2")
    index.add("tf-nightly-cpu", "2.12.0.dev1")
    release = choose(target)
    assert (release.distribution, str(release.version)) == (distribution, version)


def test_the_python_is_the_newest_that_was_established_and_has_a_wheel(index, choose):
    for tag in ("cp27-cp27mu", "cp36-cp36m", "cp37-cp37m", "cp38-cp38"):
        index.add("native", "1.0", "2019-11-01", tag=f"{tag}-{LINUX}")
    index.add("native", "1.0", "2021-01-01", tag=f"cp39-cp39-{LINUX}")
    release = choose("native==1.0")
    assert (release.pythons, release.as_of) == (["3.7", "3.6", "3.8"], date(2019, 11, 8))
    assert choose("native==1.0", python="3.9").as_of == date(2021, 1, 1)


@pytest.mark.parametrize(
    ("limit", "python", "expected"),
    [
        (">=3.10.1,<=3.10.12", None, ["3.10.12"]),
        (">=3.10.1,<=3.10.12", "3.10", ["3.10.12"]),
        (">=3.10.1,<=3.10.12", "3.10.4", ["3.10.4"]),
        (">=3.9.2,<3.9.8,!=3.9.7", None, ["3.9.6"]),
        ("==3.8.10", None, ["3.8.10"]),
        (">=3.8,<=3.10", None, ["3.9", "3.8", "3.10.0"]),
    ],
)
def test_a_limit_inside_a_python_line_gets_the_last_patch_release_it_allows(
    index, choose, limit, python, expected
):
    index.add("capped", "1.0", "2024-10-05", requires_python=limit)
    assert choose("capped==1.0", python=python).pythons == expected


def test_a_patch_release_past_the_limit_is_refused_with_one_that_works(index, choose):
    index.add("capped", "1.0", "2024-10-05", requires_python=">=3.10.1,<=3.10.12")
    with pytest.raises(InputError, match=r"Python 3\.10\.13\. Give --python one of 3\.10\.12,"):
        choose("capped==1.0", python="3.10.13")


def test_as_of_picks_what_was_newest_then(index, choose):
    index.add("tensorflow", "2.0.0", "2019-09-30")
    index.add("tensorflow", "2.0.4", "2021-01-06")
    assert str(choose("tf-2.0", as_of=date(2020, 1, 1)).version) == "2.0.0"


@pytest.mark.parametrize(
    ("target", "adjustments", "message"),
    [
        ("absent==1.0", {}, "no project named absent"),
        ("native==1.7", {}, "no release 1.7. Try one of .*1.0"),
        ("native==2.0", {}, "no wheel for Python 3.6 or later"),
        ("native==1.0", {"python": "3.12"}, "no wheel for Python 3.12. Give --python one of 3.7"),
        ("native==1.0", {"as_of": date(2015, 1, 1)}, "came out on 2019-10-01"),
    ],
)
def test_an_impossible_release_is_refused_with_its_cause(index, choose, target, adjustments, message):
    index.add("native", "1.0", tag=f"cp37-cp37m-{LINUX}")
    index.add("native", "2.0", tag="cp37-cp37m-win_amd64")
    with pytest.raises(InputError, match=message):
        choose(target, **adjustments)


@pytest.mark.parametrize(
    ("target", "distribution", "libraries", "extras"),
    [
        ("tf-2.0", "tensorflow-gpu", ("cudatoolkit=10.0", "cudnn=7.6"), ()),
        ("tf-2.10", "tensorflow", ("cudatoolkit=11.2", "cudnn=8.1"), ()),
        ("tf-2.14.0rc1", "tensorflow", (), ("and-cuda",)),
    ],
)
def test_with_a_gpu_the_gpu_build_and_its_cuda_are_taken(
    index, choose, target, distribution, libraries, extras
):
    for name in ("tensorflow", "tensorflow-cpu", "tensorflow-gpu"):
        for number in ("2.0.4", "2.10.1", "2.14.0rc1"):
            index.add(name, number)
    release = choose(target, gpu=True)
    assert (release.distribution, release.cuda.libraries, release.cuda.extras) == (
        distribution,
        libraries,
        extras,
    )
    with pytest.raises(InputError, match="no GPU support"):
        choose("tensorflow-cpu==2.10.1", gpu=True)
