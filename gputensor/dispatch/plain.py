"""A ufunc call with no keywords on device arrays and scalars: most calls, so every microsecond counts."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gputensor.core.config import config
from gputensor.core.dtypes import DOUBLES, DTYPES
from gputensor.core.layout import CACHE_SIZE, Layout
from gputensor.core.operation import Loop
from gputensor.core.storage import View
from gputensor.dispatch.operands import own, scalar_if_0d
from gputensor.dispatch.registry import REWRITES, NoKernel
from gputensor.dispatch.ufuncs import resolve
from gputensor.lazy import doubles, record, writes
from gputensor.lazy.pending import lock
from gputensor.lazy.placement import localize
from gputensor.tensor.buffer import TensorBuffer

# What `resolve` takes for each type of scalar: Python's numbers are weak, and NumPy's have a dtype.
_SCALARS: dict[type, Any] = {int: int, float: float, complex: complex} | {each.type: each for each in DTYPES}


class _Recipe(NamedTuple):
    loop: Loop
    #: For each operand that needs it: its place, and the layout to see it in or the type to convert it to.
    changes: tuple[tuple[int, Any], ...]
    node: Layout
    result: Layout


@lru_cache(CACHE_SIZE)
def _recipe(ufunc: np.ufunc, *described: Any) -> _Recipe | None:
    """All that follows from each operand's type or dtype, and its layout or None."""
    kinds, layouts = described[::2], described[1::2]
    if ufunc.nout != 1 or not all(x or kind in _SCALARS for kind, x in zip(kinds, layouts, strict=True)):
        return None
    try:
        (loop,) = resolve(
            ufunc, tuple(kind if x else _SCALARS[kind] for kind, x in zip(kinds, layouts, strict=True))
        )
    except NoKernel:
        return None
    geometry = record.geometry(tuple(filter(None, layouts)), None, "K")
    seen, changes = iter(geometry.inputs), []  # type: Any, list[tuple[int, Any]]
    for place, (kind, layout) in enumerate(zip(kinds, layouts, strict=True)):
        if layout is None:
            changes += [(place, loop.inputs[place].type)] if kind in (int, float, complex) else []
        elif (wanted := next(seen)) is not layout:
            changes.append((place, wanted))
    return _Recipe(loop, tuple(changes), geometry.node, geometry.result) if geometry.result.size else None


def call(ufunc: np.ufunc, inputs: tuple[Any, ...], in_place: bool = False) -> Any:
    """The result, or None if the call is not so plain. `in_place` writes it to the first input."""
    described, operands, backend = [], [], None  # type: list[Any], list[Any], Any
    for value in inputs:
        if type(value) is TensorBuffer:
            if value._axis_layout != "NCHW":
                return None
            value = value._view
            holder = value.storage.backend
            if value.storage.tape is not None and (in_place or value.storage.tape.is_tracked()):
                return None
            if holder is None or (holder is not backend and backend is not None):
                return None
            backend = holder
            described += (value.dtype, value.layout)
        else:
            described += (type(value), None)
        operands.append(value)
    recipe = backend and _recipe(ufunc, *described)
    if recipe is None:
        return None
    loop, changes, node, result = recipe
    if not backend.has_float64 and (doubles.in_loop(loop) or not DOUBLES.isdisjoint(described[::2])):
        return None
    if result.size >= config.min_device_size:
        backend.small_streak = 0
    elif backend.small_streak < backend.patience:
        backend.small_streak += 1
    else:
        return None  # its operands may be due to go home
    for place, change in changes:
        value = operands[place]
        if type(value) is View:
            operands[place] = View(value.storage, value.dtype, change, value.offset)
        else:
            try:
                operands[place] = change(value)
            except OverflowError:  # which a comparison forgives
                return None
    if ufunc in REWRITES:
        loop, operands = REWRITES[ufunc](loop, operands)
    view = View(record.pend(loop, tuple(operands), node, loop.dtype, backend), loop.dtype, result)
    if not in_place:
        return own(view) if result.shape else scalar_if_0d(own(view))
    target = inputs[0]._view
    if target.layout.shape != result.shape or target.dtype != loop.dtype or not inputs[0]._writeable:
        return None
    with lock:
        # Another thread may have sent either home since they were looked at.
        writes.store_on_device(backend, localize(target, backend), localize(view, backend))
    return inputs[0]
