"""Making things go wrong on purpose: Ctrl-C, a failing driver, and whole processes that must not hang."""

import contextlib
import dis
import inspect
import linecache
import os
import signal
import subprocess
import sys
import textwrap

import pyopencl as cl
import pytest

import gputensor as gt
from gputensor.engine.lock import lock

# The modules that keep state which an interrupt could leave half-changed. Ctrl-C reaches compiled code only
# through the Python that it calls.
STATEFUL = tuple(
    f"gputensor.{name}"
    for name in (
        "engine",
        "backends.base",
        "backends.host",
        "backends.opencl.runtime.backend",
        "backends.opencl.runtime.commands",
        "backends.opencl.runtime.pool",
        "core.threads",
        "backends.opencl.runtime.transfer",
    )
)


def interrupt(function, point, modules):
    """Call a function, with a KeyboardInterrupt at its `point`-th point. Returns whether it got that far.

    A point is the start of a line in one of `modules`, the start of a function that is one of theirs or that
    they call, or the return of a C function to them. That covers where Python looks for signals. It does not
    look for them as a `with` or a `try` begins or ends, where no code could clean up.
    """
    left = point

    def is_watched(frame):
        return frame is not None and frame.f_globals.get("__name__", "").startswith(modules)

    def arrive():
        nonlocal left
        left -= 1
        if left == -1:
            raise KeyboardInterrupt

    def on_line(frame, event, arg):
        if event == "line":
            text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip()
            above = linecache.getline(frame.f_code.co_filename, frame.f_lineno - 1).strip()
            does_nothing = frame.f_code.co_code[frame.f_lasti] == dis.opmap["NOP"]
            if not (does_nothing or text.startswith(("with ", "try:")) or above == "finally:"):
                arrive()
        return on_line

    def on_call(frame, event, arg):
        # Python swallows what a generator raises as it is closed, and what a weak container's callback does.
        is_start = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        is_start = is_start and "weakref" not in frame.f_globals.get("__name__", "")
        # From Python 3.14 on, a profiler hears of the call that begins a `with`. No signal comes there.
        is_return = event == "c_return" and arg.__name__ != "__enter__"
        if (is_start or is_return) and (is_watched(frame) or (is_start and is_watched(frame.f_back))):
            arrive()

    # Observers put Python, and so some points, beside each launch and allocation that the engine makes.
    backend = gt.default_device()._backend
    unobserved = [each for each in (backend.commands, backend.pool) if each and each.observer is None]
    hooks = sys.gettrace(), sys.getprofile()
    try:
        for each in unobserved:
            each.observer = lambda *_: arrive() if "gputensor.engine".startswith(modules) else None
        sys.settrace(lambda frame, event, arg: on_line if is_watched(frame) else None)
        sys.setprofile(on_call)
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(hooks[1])
        sys.settrace(hooks[0])
        for each in unobserved:
            each.observer = None
    assert left >= 0, "an interrupt was swallowed"
    return False


@contextlib.contextmanager
def failing(monkeypatch, owner, name, number=0, error=None):
    """Within the block, the `number`-th call of a function raises a driver's error, and with None each does.

    Yields a list that is not empty once one has. The function may be the `observer` of a queue or a pool.
    """
    real, calls, failures = getattr(owner, name), [], []

    def stand_in(*args, **kwargs):
        calls.append(None)
        if number in (None, len(calls) - 1):
            failures.append(None)
            raise (error or cl.RuntimeError)("the driver is out of order")
        return real and real(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, stand_in)
        yield failures


def assert_in_order(device, arrays=()):
    """No lock is held, no call or transfer pins these arrays, and the pool's books balance."""
    pool = device._backend.pool
    assert not lock.is_owned()
    assert not any(each._view.storage.is_pinned(why) for each in arrays for why in ("call", "transfer"))
    assert (pool.used, pool.idle) == pool.audit()


def start_script(source, folder, **environment):
    """Start a script in a new Python, with `np` and `gt` imported. A variable that is None is unset."""
    path = folder / f"script_{len(list(folder.iterdir()))}.py"
    path.write_text("import numpy as np\nimport gputensor as gt\n" + textwrap.dedent(source))
    variables = {name: str(value) for name, value in (os.environ | environment).items() if value is not None}
    return subprocess.Popen(
        [sys.executable, path],
        cwd=folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def outcome(process):
    """What a script printed and what it warned of. It must succeed; if it hangs, it and its children end."""
    try:
        printed, warned = process.communicate(timeout=180)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert process.returncode == 0, warned
    return printed, warned


def run_script(source, folder, **environment):
    return outcome(start_script(source, folder, **environment))


def long(*values, **options):
    """A parameter for `make test-load` alone."""
    return pytest.param(*values, marks=pytest.mark.load, **options)
