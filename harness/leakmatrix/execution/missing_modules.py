"""What to do about a module that a script could not import."""

import re
import shlex
import sys

from leakmatrix.cases.imports import imported_modules
from leakmatrix.environments.pythons import INSTALLED_HERE
from leakmatrix.execution.runner import RunnerInfo
from leakmatrix.requirements import normal_name

# As Python and pandas say it.
MISSING = re.compile(r"(?:No module named|Missing optional dependency) '?([A-Za-z_][\w.]*)")
# Modules whose package has another name.
PACKAGES = {
    "absl": "absl-py",
    "attr": "attrs",
    "Bio": "biopython",
    "Box2D": "box2d-py",
    "bs4": "beautifulsoup4",
    "bson": "pymongo",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "distutils": "setuptools",
    "dns": "dnspython",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "fitz": "pymupdf",
    "git": "gitpython",
    "google.auth": "google-auth",
    "google.cloud.bigquery": "google-cloud-bigquery",
    "google.cloud.storage": "google-cloud-storage",
    "google.protobuf": "protobuf",
    "grpc": "grpcio",
    "haiku": "dm-haiku",
    "hydra": "hydra-core",
    "imblearn": "imbalanced-learn",
    "jwt": "pyjwt",
    "kafka": "kafka-python",
    "magic": "python-magic",
    "mpl_toolkits": "matplotlib",
    "MySQLdb": "mysqlclient",
    "OpenGL": "pyopengl",
    "OpenSSL": "pyopenssl",
    "paddle": "paddlepaddle",
    "PIL": "pillow",
    "pkg_resources": "setuptools<81",
    "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary",
    "pylab": "matplotlib",
    "pywt": "pywavelets",
    "ruamel.yaml": "ruamel.yaml",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "skopt": "scikit-optimize",
    "tree": "dm-tree",
    "umap": "umap-learn",
    "websocket": "websocket-client",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}
# Not in every Python that we run on, and with no package of that name to stand in.
STANDARD = (sys.stdlib_module_names | {"imp", "parser", "tomllib", "annotationlib"}) - {
    "dataclasses",
    *PACKAGES,
}


def _is_within(module: str, parent: str) -> bool:
    return f"{module}.".startswith(f"{parent}.")


def _listed_package(module: str) -> str | None:
    return next((package for name, package in PACKAGES.items() if _is_within(module, name)), None)


def _package_of(module: str) -> str:
    return _listed_package(module) or normal_name(module.partition(".")[0].strip("_"))


def advise_on_import(module: str, source: str, info: RunnerInfo) -> str:
    environment, imports = info.environment, sorted(imported_modules(source))
    top, _, part = module.partition(".")
    if top in STANDARD:
        return (
            f"This Python {environment.python} lacks that part of the standard library. Use another Python."
        )
    # For `import google.protobuf`, the error names only google.
    listed = next(
        filter(None, (_listed_package(m) for m in [module, *imports] if _is_within(m, module))), None
    )
    package = listed or _package_of(module)
    if package in environment.packages:
        return f"{package} {environment.packages[package]} has no such module. Use a release that has it."
    if part and not listed:
        return f"{top} was found, but has no {part}. Check that name, or add the package that provides it."
    doubt = "" if listed else ", if that is its package's name"
    own = " Copy a module of your own with --include." if info.container else ""
    if environment.python_source != INSTALLED_HERE and not (info.container and info.container.base is None):
        return f"Add --with {shlex.quote(package)}{doubt}.{own}"
    # An existing environment refuses --with, and a new one needs the script's other packages too.
    others = [name for name in map(_package_of, imports) if name in environment.packages]
    extras = " ".join(f"--with {shlex.quote(name)}" for name in dict.fromkeys([package, *others]))
    python = ".".join(environment.python.split(".")[:2])
    return f"Install {package} there{doubt}, or use a new environment: --on python=={python} {extras}.{own}"
