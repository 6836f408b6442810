"""Keeps a script on the card that it was given, or off all cards."""

import os
import sys
from typing import Any

NAME = "CUDA_VISIBLE_DEVICES"


def pin_visible_devices() -> None:
    """Many scripts choose GPU 0 themselves. That may be someone else's, and is not the one being read."""
    pinned = os.environ.get(NAME)
    if pinned is None:
        return
    environ: Any = os.environ
    unpinned = type(environ)

    def set_item(self: Any, name: str, value: str) -> None:
        if name == NAME and value not in ("", "-1", pinned):
            sys.stderr.write(f"[leakmatrix ignores {NAME}={value}; --gpu-device chooses a card]\n")
            value = self.get(NAME, pinned)
        unpinned.__setitem__(self, name, value)

    def delete_item(self: Any, name: str) -> None:
        unpinned.__delitem__(self, name)
        if name == NAME:
            os.putenv(NAME, pinned)

    methods = {"__setitem__": set_item, "__delitem__": delete_item}
    environ.__class__ = type(unpinned.__name__, (unpinned,), methods)
