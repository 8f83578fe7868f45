"""The one lock, which covers recording, computing, allocating and enqueueing.

Ctrl-C can arrive as any Python function starts and as any C function returns. So the lock is taken in a
`with` statement, whose two calls are C's, and state that must change together changes in one statement.

Python 3.12 and 3.13 can skip a `with` statement's exit if Ctrl-C comes as a loop turns on a failed `if`. So
directly under `with lock`, no loop ends in an `if`, and no comprehension has one: a generator may.
"""

import operator
import os
import threading
from collections.abc import Callable
from typing import Any

lock: Any = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit
    )


def without_lock(function: Callable[[], Any]) -> None:
    """Give up the caller's hold on the lock during a call. An outer caller's hold stays."""
    # C makes each call and notes it here, so after Ctrl-C this says how many were made.
    calls: list[Any] = []

    def take_back() -> None:
        if len(calls) == 1:
            calls.extend(map(operator.call, (lock.acquire,)))

    try:
        calls.extend(map(operator.call, (lock.release,)))
        function()
        take_back()
    except BaseException:
        take_back()
        raise
