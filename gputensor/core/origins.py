"""Telling the user's own modules from installed libraries, which expect the real NumPy."""

import os
import sys
import warnings
from functools import cache
from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_expects_numpy: dict[Any, bool] = {}


@cache
def is_installed(folder: str) -> bool:
    """Whether a folder is, or lies in, one that packages are installed to."""
    parent, name = os.path.split(folder)
    if name in ("site-packages", "dist-packages") or folder == _STANDARD_LIBRARY:
        return True
    return parent != folder and is_installed(parent)


def is_ours(module: dict[str, Any]) -> bool:
    """Whether these are the globals of one of gputensor's modules."""
    return str(module.get("__name__")).partition(".")[0] == "gputensor"


def caller_level() -> int:
    """The `stacklevel`, from the function that asks, of the first frame outside gputensor."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_ours(frame.f_globals):
        frame, level = frame.f_back, level + 1
    return level


def users_line() -> tuple[str, int]:
    """The file and line that are running in the innermost code that is neither ours nor installed."""
    frame = sys._getframe(1)
    while frame.f_back and (
        is_ours(frame.f_globals) or is_installed(os.path.dirname(frame.f_code.co_filename))
    ):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def expects_numpy(module: dict[str, Any]) -> bool:
    """Whether the module with these globals is ours, or an installed one that has not imported gputensor."""
    key = module.get("__file__")
    if (answer := _expects_numpy.get(key)) is None:
        package = sys.modules["gputensor"]
        is_library = key is not None and is_installed(os.path.dirname(key))
        answer = is_ours(module) or (
            is_library and not any(each is package for each in list(module.values()))
        )
        _expects_numpy[key] = answer
    return answer


def give_notice(message: str) -> None:
    """Give a RuntimeWarning from the user's line. The program is right, so no filter may make this end it."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=caller_level())
    except RuntimeWarning as notice:
        warnings.showwarning(notice, RuntimeWarning, *users_line())
