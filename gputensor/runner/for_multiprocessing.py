"""Has a child that `multiprocessing` spawns start a session like its parent's."""

from multiprocessing import spawn
from typing import Any

from gputensor.runner.session import sessions

_usual = spawn.get_preparation_data


def _prepare(name: str) -> dict[str, Any]:
    data = _usual(name)
    if not sessions:
        return data
    if name == "ignore":  # the fork server, which has no session, so must not preload the main module
        data.pop("init_main_from_path", None)
        data.pop("init_main_from_name", None)
    # A child unpickles this before it imports the main module.
    return {**data, "gputensor": sessions[-1]}


spawn.get_preparation_data = _prepare
