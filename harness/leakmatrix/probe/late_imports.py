"""Acts on a module as soon as the script imports it. Importing it first would change what the script does."""

import importlib.util
import sys
import types
from typing import Any, Callable

Action = Callable[[types.ModuleType], None]


class _Watcher:
    """Finds the module as Python would, and stands in for its loader until it has run."""

    def __init__(self, name: str, action: Action) -> None:
        self._name, self._action = name, action
        self._loader: Any = None
        self._is_searching = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            self._loader, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        self._loader.exec_module(module)
        self._action(sys.modules.get(self._name, module))


def after_import(name: str, action: Action) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, action))
