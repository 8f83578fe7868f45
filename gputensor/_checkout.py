"""Handing over to the installed package when Python has found a bare checkout instead.

Python looks in the working folder first. The `gputensor/` of a checkout is not whole: `backends/` and
`kernels_cl/` lie beside it, and only an install, editable or not, joins them up. An editable install also
needs the engine to have been compiled in the checkout.
"""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from importlib.util import find_spec
from typing import Any


def _is_whole(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, "backends"))


def _check_engine(folder: str) -> None:
    """Raise if the engine has a source with nothing compiled for this Python. A wheel has no sources."""
    try:
        files = set(os.listdir(os.path.join(folder, "engine")))
    except OSError:  # as in a frozen application
        return
    for module in (file.removesuffix(".pyx") for file in files if file.endswith(".pyx")):
        if files.isdisjoint(module + suffix for suffix in EXTENSION_SUFFIXES):
            message = (
                f"gputensor's engine is not compiled for this Python; in {os.path.dirname(folder)}, run "
                '`make engine`, or `pip install -e ".[cpu]"` for an environment of your own'
            )
            raise ModuleNotFoundError(message, name="gputensor")


def hand_over() -> bool:
    """If the package that is being imported is a bare checkout, load the installed one in its place."""
    package: Any = sys.modules["gputensor"]
    if _is_whole(package.__path__[0]) or find_spec("gputensor.backends"):
        _check_engine(package.__path__[0])
        return False
    del sys.modules[__name__]
    for entry in sys.path:
        spec: Any = PathFinder.find_spec("gputensor", [entry])
        if spec and spec.origin and _is_whole(os.path.dirname(spec.origin)):
            # The module and its spec stay the same objects, since other threads may be waiting on them.
            package.__path__[:] = spec.submodule_search_locations
            package.__file__ = package.__spec__.origin = spec.origin
            package.__cached__ = package.__spec__.cached = spec.cached
            package.__loader__ = package.__spec__.loader = spec.loader
            del package._checkout
            spec.loader.exec_module(package)
            return True
    # Naming the package makes `python -m` print this as one line, with no traceback.
    checkout = os.path.dirname(package.__path__[0])
    message = f'gputensor is not installed for this Python; run `pip install ".[cpu]"` in {checkout}'
    raise ModuleNotFoundError(message, name="gputensor")
