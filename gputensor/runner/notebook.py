"""`%load_ext gputensor`: cells, and modules in the working folder, get our namespace for NumPy's."""

import os
from typing import Any

_sessions: list[Any] = []


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext gputensor`."""
    from gputensor.runner.session import Session, UserCode

    if not _sessions:
        _sessions.append(Session(UserCode(os.path.realpath(os.getcwd()))))


def unload_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%unload_ext gputensor`. Names that are already bound stay as they are."""
    while _sessions:
        _sessions.pop().close()
