"""Giving our namespace to the user's own modules when they import NumPy. All others get the real one.

`sys.modules["numpy"]` is never touched: the choice is made at each import, by who asks.

This file's name is the one that `warnings` skips when it looks for the importer to blame.
"""

import builtins
import importlib
import os
import sys
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from gputensor.core.origins import is_installed, is_ours
from gputensor.namespace.adapters import ADAPTED

_OUR_SUBMODULES = frozenset(("", ".fft", ".lib", ".lib.stride_tricks", ".linalg", ".random", ".testing"))
_OUR_SUBMODULES |= {f".{name}" for name in ADAPTED}


class UserCode(NamedTuple):
    """The main module, the modules under `folder` that are not installed there, and those of `package`."""

    folder: str
    package: str | None = None

    def includes(self, module: dict[str, Any]) -> bool:
        """Whether these globals are the user's."""
        name, file = str(module.get("__name__")), module.get("__file__")
        if name in ("__main__", "__mp_main__") or name.partition(".")[0] == self.package:
            return True
        return isinstance(file, str) and not is_ours(module) and _lies_under(self.folder, file)


@cache
def _lies_under(root: str, file: str) -> bool:
    for path in (os.path.abspath(file), os.path.realpath(file)):
        folder = os.path.dirname(path)
        if os.path.join(folder, "").startswith(os.path.join(root, "")):
            return (is_installed(root) or not is_installed(folder)) and not _is_vendored(root, folder)
    return False


@cache
def _is_vendored(root: str, folder: str) -> bool:
    """Whether `pip install --target` filled a folder between these two."""
    if folder == root or folder == os.path.dirname(folder):
        return False
    names = os.listdir(folder) if os.path.isdir(folder) else ()
    return any(name.endswith(".dist-info") for name in names) or _is_vendored(root, os.path.dirname(folder))


def _counterpart(name: str) -> ModuleType:
    """Our module for one of NumPy's, which has been imported, or else that module."""
    suffix = name.removeprefix("numpy")
    return importlib.import_module(f"gputensor{suffix}") if suffix in _OUR_SUBMODULES else sys.modules[name]


def _for_star(name: str) -> ModuleType:
    """Only the names that NumPy's module exports, since our additions could replace the user's own."""
    ours, numpy, module = _counterpart(name), sys.modules[name], ModuleType(name)
    if ours is numpy:
        return numpy
    exported = getattr(numpy, "__all__", None) or ours.__all__
    vars(module).update({each: getattr(ours, each) for each in exported}, __all__=exported)
    return module


def _is_numpy(name: Any) -> bool:
    return isinstance(name, str) and (name == "numpy" or name.startswith("numpy."))


class Redirection:
    """Stands in for `__import__` and `importlib.import_module` until it is removed."""

    def __init__(self, user: UserCode) -> None:
        self.user = user
        self._import, self._import_module = builtins.__import__, importlib.import_module
        builtins.__import__, importlib.import_module = self.statement, self.import_module

    def remove(self) -> None:
        """Put the two back. If something else has wrapped them since, they stay, and change nothing."""
        self.user = None  # type: ignore[assignment]
        if builtins.__import__ == self.statement:
            builtins.__import__ = self._import
        if importlib.import_module == self.import_module:
            importlib.import_module = self._import_module

    def statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        try:
            module = self._import(name, globals, locals, fromlist, level)
        except BaseException as error:
            _hide_frame(error)
            raise
        if level or not _is_numpy(name) or not self._is_user(globals):
            return module
        if not fromlist:
            return _counterpart("numpy")
        return _for_star(name) if "*" in fromlist else _counterpart(name)

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        try:
            module = self._import_module(name, package)
        except BaseException as error:
            _hide_frame(error)
            raise
        return _counterpart(name) if _is_numpy(name) and self._is_user(None) else module

    def _is_user(self, module: Any) -> bool:
        """Whether the user is importing. Nameless globals, as `exec` may have, go by their caller's."""
        frame: Any = sys._getframe(1)
        while not (isinstance(module, dict) and "__name__" in module) and (frame := frame.f_back):
            module = frame.f_globals
        return self.user is not None and isinstance(module, dict) and self.user.includes(module)


def _hide_frame(error: BaseException) -> None:
    """Drop the frame that caught an error from its traceback. A bare `raise` does not add it again."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
