"""Turning the boundary on for a process, and for the children that `multiprocessing` spawns from it."""

from multiprocessing import spawn
from typing import Any

from gputensor.interop.importlib_bootstrap import follow
from gputensor.runner.importlib_bootstrap import Redirection
from gputensor.runner.user_code import UserCode

_spawn: Any = spawn
#: The redirection that is in force, if there is one.
redirections: list[Redirection] = []

follow({"_pytest.assertion.rewrite": f"{__package__}.for_pytest", "doctest": f"{__package__}.for_doctest"})


class Session:
    """The user's modules are rewritten as they load, and get `gputensor.numpy`."""

    def __init__(self, user: UserCode) -> None:
        self._user, self._redirection = user, Redirection(user)
        redirections.append(self._redirection)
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
        redirections.remove(self._redirection)
        _spawn.get_preparation_data = self._preparation
