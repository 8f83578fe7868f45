"""Rewriting the user's modules as they load, and giving them `gputensor.numpy` when they import NumPy.

`sys.modules["numpy"]` is never touched: the choice is made at each import, by whether its code is rewritten.
This file's name is the one that `warnings` skips when it looks for the importer to blame.
"""

import builtins
import importlib
import runpy
import sys
import timeit
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any
from zipimport import zipimporter

from gputensor.core.origins import is_ours
from gputensor.engine.boundary import find_tag
from gputensor.numpy._originals import counterpart
from gputensor.runner.units import Unit, compile_snippet
from gputensor.runner.user_code import UserCode


def _is_numpy(name: Any) -> bool:
    return isinstance(name, str) and (name == "numpy" or name.startswith("numpy."))


def _is_users_import() -> bool:
    """Whether rewritten code is importing. A string that `exec` runs goes by the code that called that."""
    frame: Any = sys._getframe(2)
    while frame and not find_tag(frame.f_code) and frame.f_code.co_filename == "<string>":
        frame = frame.f_back
    return frame is not None and find_tag(frame.f_code) is not None and not is_ours(frame.f_globals)


def _hide_frames(error: BaseException) -> None:
    """Drop our frames from the start of an error's traceback. A bare `raise` does not add them again."""
    while error.__traceback__ and is_ours(error.__traceback__.tb_frame.f_globals):
        error.__traceback__ = error.__traceback__.tb_next


class Redirection:
    """Stands in for the parts of Python's import system that it needs, until it is removed."""

    def __init__(self, user: UserCode) -> None:
        self._user: UserCode | None = user
        self._import, self._import_module = builtins.__import__, importlib.import_module
        self._from_file, self._from_zip = SourceFileLoader.get_code, zipimporter.get_code
        #: Each owner and name that is replaced, with what it was and what it is.
        self._changes: list[tuple[Any, str, Any, Any]] = []
        self._replace(builtins, "__import__", self.statement)
        self._replace(importlib, "import_module", self.import_module)
        self._replace(SourceFileLoader, "get_code", self._loading(self._from_file))
        self._replace(zipimporter, "get_code", self._loading(self._from_zip))
        self._replace(runpy, "compile", self.compile)  # for `run_path`, and so for a spawned child
        self._replace(timeit, "compile", compile_snippet)

    def _replace(self, owner: Any, name: str, new: Any) -> None:
        self._changes.append((owner, name, vars(owner).get(name), new))
        setattr(owner, name, new)

    def remove(self) -> None:
        """Put everything back. What something else has wrapped since stays, and changes nothing."""
        self._user = None
        for owner, name, old, new in self._changes:
            if vars(owner).get(name) is new:
                delattr(owner, name) if old is None else setattr(owner, name, old)

    def includes(self, name: str, file: str) -> bool:
        return self._user is not None and self._user.includes(name, file)

    def _loading(self, usual: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
        def get_code(loader: Any, name: str) -> Any:
            try:
                file = loader.get_filename(name)
                if not (file.endswith(".py") and self.includes(name, file)):
                    return usual(loader, name)
                return Unit(loader.get_data(file), file).code(is_cached=True)
            except BaseException as error:
                _hide_frames(error)
                raise

        return get_code

    def compile(self, source: bytes, file: str, mode: str, **options: Any) -> CodeType:
        if self.includes("__main__", file):
            return Unit(source, file, mode).code(is_cached=True)
        return builtins.compile(source, file, mode, dont_inherit=True, **options)  # type: ignore[no-any-return]

    def statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        try:
            module = self._import(name, globals, locals, fromlist, level)
        except BaseException as error:
            _hide_frames(error)
            raise
        if level or not _is_numpy(name) or self._user is None or not _is_users_import():
            return module
        return counterpart(name if fromlist else "numpy")

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        try:
            module = self._import_module(name, package)
        except BaseException as error:
            _hide_frames(error)
            raise
        return counterpart(name) if _is_numpy(name) and self._user and _is_users_import() else module
