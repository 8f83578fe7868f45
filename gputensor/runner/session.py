"""Turning the boundary on for a process, and for the children that `multiprocessing` spawns from it."""

from typing import Any

from gputensor.interop.importlib_bootstrap import follow
from gputensor.runner.importlib_bootstrap import Redirection
from gputensor.runner.user_code import UserCode

#: The redirection that is in force, if there is one.
redirections: list[Redirection] = []

#: The sessions that are open, oldest first.
sessions: list["Session"] = []


class Session:
    """The user's modules are rewritten as they load, and get `gputensor.numpy`."""

    def __init__(self, user: UserCode) -> None:
        self._user, self._redirection = user, Redirection(user)
        redirections.append(self._redirection)
        sessions.append(self)

    def __reduce__(self) -> Any:
        return Session, (self._user,)

    def close(self) -> None:
        self._redirection.remove()
        redirections.remove(self._redirection)
        sessions.remove(self)


follow(
    {
        "_pytest.assertion.rewrite": f"{__package__}.for_pytest",
        "doctest": f"{__package__}.for_doctest",
        "multiprocessing.spawn": f"{__package__}.for_multiprocessing",
        "torch._dynamo.convert_frame": f"{__package__}.for_torch",
    }
)
