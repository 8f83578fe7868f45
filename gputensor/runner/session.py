"""Turning the redirection on for a process, and for the children that `multiprocessing` spawns from it."""

import os
from multiprocessing import spawn
from typing import Any

from gputensor.core import session
from gputensor.core.config import config
from gputensor.runner.importlib_bootstrap import Redirection, UserCode

_spawn: Any = spawn


class Session:
    """The user's code gets our namespace, and NumPy's own scalars unless the environment says otherwise."""

    def __init__(self, user: UserCode) -> None:
        self._user, self._redirection, self._scalars = user, Redirection(user), config.scalars
        # In its Array API mode, SciPy refuses one of NumPy's scalars beside one of our arrays.
        if not (os.environ.get("GPUTENSOR_SCALARS") or os.environ.get("SCIPY_ARRAY_API")):
            config.scalars = "numpy"
        self._replaced, session.replaces_numpy = session.replaces_numpy, True
        self._preparation: Any = _spawn.get_preparation_data
        _spawn.get_preparation_data = self._prepare

    def _prepare(self, name: str) -> dict[str, Any]:
        data = self._preparation(name)
        if name == "ignore":  # the fork server, which has no session, so must not preload the main module
            data.pop("init_main_from_path", None)
            data.pop("init_main_from_name", None)
        # A child unpickles this before it imports the main module, and so starts its own session.
        return {**data, "gputensor": self}

    def __reduce__(self) -> Any:
        return Session, (self._user,)

    def close(self) -> None:
        self._redirection.remove()
        _spawn.get_preparation_data = self._preparation
        config.scalars, session.replaces_numpy = self._scalars, self._replaced
