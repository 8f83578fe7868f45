"""Running a script, a module or a command as `python` would."""

import builtins
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import BuiltinImporter, SourceFileLoader
from types import ModuleType, TracebackType
from typing import Any, NamedTuple

from gputensor.core import errors
from gputensor.core.origins import is_ours
from gputensor.runner.units import Unit, compile_snippet
from gputensor.runner.user_code import UserCode

# The function that `python -m` itself calls, so tracebacks and error messages are the same.
_run_module = runpy._run_module_as_main  # type: ignore[attr-defined]


class Program(NamedTuple):
    """What to run, once `sys.argv`, `sys.path` and `__main__` have been made ready for it."""

    user: UserCode
    run: Callable[[], Any]


def _new_main(first_path: str, arguments: list[str], always: bool = False) -> dict[str, Any]:
    if not sys.flags.safe_path:
        sys.path[0] = first_path
    elif always:
        sys.path.insert(0, first_path)
    sys.argv[:] = arguments
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    return vars(main)


def module(name: str, arguments: list[str]) -> Program:
    """`python -m name arguments`."""
    names = _new_main(os.getcwd(), ["-m", *arguments])
    if name in ("doctest", "timeit"):  # which then run as the main module, and not as the one that we patch
        names["compile"] = compile_snippet
    package = name.partition(".")[0]
    is_users = package not in ("numpy", "pytest") and package not in sys.stdlib_module_names
    user = UserCode(os.path.realpath(os.getcwd()), (package,) if is_users else ())
    return Program(user, lambda: _run_module(name))


def command(source: str, arguments: list[str]) -> Program:
    """`python -c source arguments`."""
    names = _new_main("", ["-c", *arguments])
    return Program(UserCode(os.path.realpath(os.getcwd())), lambda: _execute(source, "<string>", names))


def script(path: str, arguments: list[str]) -> Program:
    """`python path arguments`, for a file, or a folder or zip with a `__main__.py`. May raise OSError."""
    file = os.path.join(os.getcwd(), path)
    if pkgutil.get_importer(file) is not None:
        _new_main(file, [path, *arguments], always=True)
        return Program(UserCode(os.path.realpath(file)), lambda: _run_module("__main__", False))
    with io.open_code(file) as opened:
        source = opened.read()
    folder = os.path.dirname(os.path.realpath(file))
    names = _new_main(folder, [path, *arguments])
    names.update(__file__=file, __loader__=SourceFileLoader("__main__", file))
    if sys.version_info < (3, 15):
        names["__cached__"] = None
    return Program(UserCode(folder), lambda: _execute(source, file, names))


def _execute(source: str | bytes, file: str, names: dict[str, Any]) -> None:
    exec(Unit(source, file, is_main=True).code(is_cached=True), names)


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback:
        file = traceback.tb_frame.f_code.co_filename
        if not (is_ours(traceback.tb_frame.f_globals) or file.startswith("gputensor/engine/")):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def hide_runner_from_traceback() -> None:
    """Have the uncaught exception that is on its way out reported without our frames, unless it is our own.

    Python still does the reporting, and so picks the exit code, and dies by the signal after Ctrl-C.
    """
    report = sys.excepthook

    def trimmed(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        sys.excepthook = report
        while traceback and traceback.tb_frame.f_globals is not globals():
            traceback = traceback.tb_next
        while traceback and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        if kind not in vars(errors).values():
            traceback = _without_our_frames(traceback)
        report(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = trimmed
