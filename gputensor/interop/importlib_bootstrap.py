"""Importing a module of ours right after another library's, whenever that is imported.

This file's name is the one that `warnings` skips when it looks for the importer to blame.
"""

import importlib
import sys
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _introduce(follower: str, leader: str) -> None:
    try:
        importlib.import_module(follower)
    except Exception as error:  # a release that has changed things must still import
        message = f"gputensor could not register with {leader}, which may refuse its arrays: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


class _Loader:
    """Stands in for a module's own loader until that has run."""

    def __init__(self, spec: ModuleSpec, follower: str) -> None:
        self._spec, self._loader, self._follower = spec, spec.loader, follower

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)  # type: ignore[union-attr]
        _introduce(self._follower, self._spec.name)


class _Finder:
    """Lets the other finders find the modules that we follow, and wraps their loaders."""

    def __init__(self, followers: dict[str, str]) -> None:
        self._followers = followers

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._followers:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec, self._followers[name])  # type: ignore[assignment]
                return spec
        return None


def follow(followers: dict[str, str]) -> None:
    """Import each value once its key has been imported, which may be already."""
    sys.meta_path.insert(0, _Finder(followers))
    for leader, follower in followers.items():
        if sys.modules.get(leader) is not None:
            _introduce(follower, leader)
