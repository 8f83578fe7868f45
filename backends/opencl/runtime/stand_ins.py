"""Working a formula out in NumPy while its kernel is being built, on a CPU, for a program under `thrift`.

Only exact arithmetic has a stand-in, so the bits are those of the kernel, and so is the memory that they land
in. Nothing else can tell which of the two ran, and so it is safe here to go by the clock.
"""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends import interpreter
from gputensor.backends.opencl.runtime.programs import Build
from gputensor.core.operation import Loop
from gputensor.core.ops import COPY, UFUNCS, WHERE
from gputensor.engine.formula import APPLY, REDUCE, Formula, Structure, step_dtype
from gputensor.engine.storage import View, host_storage

_MOVING = {COPY, WHERE, *(UFUNCS[each][0] for each in (np.add, np.subtract, np.negative, np.conjugate))}
_NAMES = """
    absolute bitwise_and bitwise_or bitwise_xor ceil copysign divide equal fabs floor greater greater_equal
    invert isfinite isinf isnan left_shift less less_equal logical_and logical_not logical_or logical_xor
    maximum minimum multiply not_equal positive right_shift rint sign signbit sqrt square trunc
"""
_REAL = _MOVING | {UFUNCS[getattr(np, name)][0] for name in _NAMES.split()}
# A formula that has taken no longer than this in all is not worth even loading a kernel for.
_WORTH_A_BUILD = 0.004


def _is_exact(loop: Loop, given: list[Any]) -> bool:
    kinds = {dtype.kind for dtype in loop.inputs}
    if any(dtype.char == "e" for dtype in (*given, *loop.inputs)):
        return False
    # A float that an integer cannot hold is cast as the processor likes.
    if any(old.kind in "fc" and new.kind in "iu" for old, new in zip(given, loop.inputs, strict=True)):
        return False
    if kinds <= set("biu"):
        return loop.dtype.kind in "biu" and loop.op.name != "reciprocal"
    return loop.op in (_MOVING if "c" in kinds else _REAL) or loop.op.name == "pick"


def has_stand_in(structure: Structure) -> bool:
    steps = structure.steps
    return all(
        _is_exact(step[1], [step_dtype(steps[each]) for each in step[2:]])
        if step[0] == APPLY
        else step[0] != REDUCE
        for step in steps
    )


def _on_host(view: View) -> View:
    """A view over the same memory that NumPy can read. One that only gives positions has none."""
    if (mem := view.storage.mem) is None:
        return view
    storage = host_storage(mem.hostbuf[: view.storage.nbytes].view(view.storage.dtype), None)
    return View(storage, view.dtype, view.layout, view.offset)


class StandIn:
    """Takes the place of a plan until its kernel `is_ready`."""

    def __init__(self, backend: Any, build: Build) -> None:
        self._backend, self._build = backend, build

    def is_ready(self) -> bool:
        return self._build.is_done

    def work_out(self, formula: Formula, targets: list[View]) -> list[tuple[NDArray[Any], Any]]:
        """Each target's memory, with the values that belong there. It writes nothing itself."""
        if self._build.seconds_without >= _WORTH_A_BUILD:
            self._build.start()
        self._backend.finish()
        began = time.perf_counter()
        with np.errstate(all="ignore"):
            leaves = [_on_host(each) for each in formula.leaves]
            values = interpreter.results(Formula(formula.structure, leaves, formula.scalars))
        if len(values) > 1:  # one may be the memory that another is about to overwrite
            values = [each if each.base is None else each.copy() for each in values]
        self._build.seconds_without += time.perf_counter() - began
        return [(_on_host(each).array(), np.asarray(x)) for each, x in zip(targets, values, strict=True)]
