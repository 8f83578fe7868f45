"""Which modules are the user's own."""

import os
from functools import cache
from typing import NamedTuple

from gputensor.core.origins import is_installed

# A library has hundreds of modules in a few folders, and each step of a path takes a system call.
_real_folder = cache(os.path.realpath)


class UserCode(NamedTuple):
    """Every module that is not installed, with those that `include` names, less those that `exclude` names.

    Each of those is a module, with all within it, or the real path of a file or a folder.
    """

    #: The program's own folder. What lies in it is the user's even if it is installed.
    folder: str
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def includes(self, name: str, file: str) -> bool:
        folder, base = os.path.split(os.path.abspath(file))
        path = os.path.realpath(file) if os.path.islink(file) else os.path.join(_real_folder(folder), base)
        if name.partition(".")[0] == "gputensor" or _names(self.exclude, name, path):
            return False
        if _names(self.include, name, path) or (is_installed(self.folder) and _lies_in(self.folder, path)):
            return True
        return not (
            is_installed(folder) or is_installed(os.path.dirname(path)) or _is_vendored(folder, self.folder)
        )


def as_choices(words: list[str]) -> tuple[str, ...]:
    """The arguments of `--include` or `--exclude`. A word may name both a module and a file or a folder."""
    modules = [word for word in words if all(part.isidentifier() for part in word.split("."))]
    for word in words:
        if word not in modules and not os.path.exists(word):
            raise ValueError(f"{word!r} is neither the name of a module nor a folder or file that exists")
    return (*modules, *(os.path.realpath(word) for word in words if os.path.exists(word)))


def _lies_in(root: str, path: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(root, ""))


def _names(choices: tuple[str, ...], name: str, path: str) -> bool:
    return any(_lies_in(x, path) if os.path.isabs(x) else f"{name}.".startswith(f"{x}.") for x in choices)


@cache
def _is_vendored(folder: str, own: str) -> bool:
    """Whether `pip install --target` filled this folder, or one above it that does not hold the program."""
    if _lies_in(folder, own) or folder == os.path.dirname(folder):
        return False
    try:
        is_filled = any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        is_filled = False
    return is_filled or _is_vendored(os.path.dirname(folder), own)
