"""Entry point, run by path: `launch.py supervisor`, `recorder FD`, `explainer FD` or `nvml` (lists GPUs)."""

import importlib
import os
import sys
import types

# A private name, so that no module of the probe can shadow one of the script's.
PACKAGE = "_leakmatrix_probe"


def launch(half: str) -> None:
    folder = os.path.dirname(os.path.realpath(__file__))
    if sys.path and os.path.realpath(sys.path[0]) == folder:
        del sys.path[0]
    package = types.ModuleType(PACKAGE)
    package.__path__ = [folder]
    sys.modules[PACKAGE] = package
    importlib.import_module(PACKAGE + "." + half).main()


if __name__ == "__main__":
    launch(sys.argv[1])
