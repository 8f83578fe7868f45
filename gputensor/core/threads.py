"""Sharing work on a buffer's memory between threads, none of which may outlive the call."""

import _thread
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any


def run_together(jobs: Sequence[Callable[[], Any]]) -> None:
    """Run the first job here and each other in a thread. However this ends, none is running afterwards.

    An executor cannot promise that: Ctrl-C can make it lose track of a thread that it has just started.
    """
    gates = [threading.Lock() for _ in jobs]
    waiting = dict(zip(gates, jobs, strict=True))
    errors: list[Exception] = []

    def run(gate: Any) -> None:
        with gate:
            if (job := waiting.pop(gate, None)) is not None:
                try:
                    job()
                except Exception as error:
                    errors.append(error)

    try:
        for gate in gates[1:]:
            with suppress(RuntimeError):  # no thread can start, so the job runs below
                _thread.start_new_thread(run, (gate,))
        for gate in gates:
            run(gate)
    except BaseException:
        waiting.clear()
        for gate in gates:
            run(gate)
        raise
    if errors:
        raise errors[0]
