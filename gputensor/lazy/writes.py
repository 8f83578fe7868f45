"""Writes happen at once, after every live pending value that reads their memory has been computed."""

from typing import Any

import numpy as np

from gputensor.backends import host
from gputensor.backends.base import Backend
from gputensor.backends.host import HOST
from gputensor.backends.recorded_host import RECORDED_HOST
from gputensor.core import recording
from gputensor.core.device import resolve
from gputensor.core.formula import GATHER, Formula
from gputensor.core.layout import Shape
from gputensor.core.node import Node, Operand
from gputensor.core.operation import loop_of
from gputensor.core.ops import COPY
from gputensor.core.overlap import coincide, may_repeat, overlaps
from gputensor.core.recording import recordings
from gputensor.core.reduction import Reduction
from gputensor.core.storage import TensorStorage, View, alias, flat_view, host_memory
from gputensor.lazy import doubles, pending, placement
from gputensor.lazy.capture import note_write
from gputensor.lazy.evaluate import MAX_RESULTS, compute, compute_all, fetch, launch, prepare, snapshot, whole
from gputensor.lazy.fusion import Fusion, unfused_view
from gputensor.lazy.liveness import detach_elements
from gputensor.lazy.pending import lock
from gputensor.lazy.placement import HOST_DEVICE, borrow, first_value, localize
from gputensor.lazy.residence import place


def before_write(storage: TensorStorage, value: Operand | None = None) -> list[TensorStorage]:
    """Compute the live pending values that read a storage, which is about to change. Needs the lock.

    Given the `value` that will be written, it returns, still pending, the few that this is made from
    and that have its shape. The caller must compute those in the same kernel as the write, or before.
    """
    if storage.tape is not None:
        storage.tape.before_write()
    if recordings:
        note_write(storage)
    storage.facts = None
    riders: list[TensorStorage] = []
    if not storage.has_readers:
        return riders
    pending.epoch += 1
    if readers := list(dict.fromkeys(pending.live_readers(storage))):
        if type(value) is View:
            parts = pending.reach((value,))
            riders = [each for each in readers if each in parts and _has_shape(each, value.shape)][
                1 - MAX_RESULTS :
            ]
        compute_all(detach_elements([reader for reader in readers if reader not in riders]))
    storage.has_readers = bool(riders)
    return riders


def _has_shape(storage: TensorStorage, shape: Shape) -> bool:
    node = storage.node
    return node is not None and type(node.op) is not Reduction and node.layout.shape == shape


def conflicts(formula: Formula, target: View, repeats: bool) -> bool:
    """Whether a kernel could read an element of the target that another work-item has already written."""
    for leaf in formula.leaves:
        if leaf.storage is target.storage:
            if (repeats or not coincide(leaf, target)) and overlaps(leaf, target):
                return True
            # A table stands as its first element, broadcast, but may be read anywhere.
            if leaf.layout.low == leaf.layout.high and any(
                step[0] == GATHER for step in formula.structure.steps
            ):
                return True
        elif leaf.storage.shared and target.storage.shared:  # two imports may be of one memory
            return True
    return False


def _last_writers(target: View, value: Operand) -> tuple[View, Operand]:
    """Along an axis of stride zero every index is one element, and the last value written stays."""
    shape = tuple(n if stride else 1 for n, stride in zip(target.shape, target.layout.strides, strict=True))
    if type(value) is View:
        strides = value.layout.strides
        shift = sum((n - kept) * stride for n, kept, stride in zip(target.shape, shape, strides, strict=True))
        value = value.strided(shape, strides, shift)
    return target.strided(shape, target.layout.strides), value


def _formula(backend: Backend, target: View, value: Operand, riders: list[TensorStorage]) -> Formula:
    """The formula whose results are the value, then those of `riders` that this leaves pending."""
    if not riders:
        if type(value) is not View:
            scalar: Any = value if value.dtype == target.dtype else _on_host(value, target)[()]
            return Formula.of_scalar(scalar, target.shape)
        if value.storage.node is None and value.dtype == target.dtype:
            return Formula.of(value)
        if value.dtype == target.dtype and (formula := unfused_view(value)) is not None:
            return formula

    def attempt() -> Fusion:
        riders[:] = [rider for rider in riders if rider.node]
        fusion = Fusion(target.shape, riders, rows=True)
        fusion.add(value, target.dtype)
        for rider in riders:
            fusion.add(whole(rider, rider.node), rider.dtype)  # type: ignore[arg-type]
        return fusion

    return prepare(backend, attempt)


def store_on_device(backend: Backend, target: View, value: Operand) -> None:
    """`store`, for a target that is not empty and a value of its shape, both on `backend`. Needs the lock."""
    repeats = may_repeat(target.layout)
    if repeats:
        target, value = _last_writers(target, value)
    if (order := target.layout.order) is not None:
        target, value = target.transpose(order), value.transpose(order) if type(value) is View else value
    storage = target.storage
    riders = before_write(storage, value)
    if storage.node and not target.covers_storage:
        compute(storage)
    # In `x[:] = f(x)` the right-hand side is live too, but needs no memory: it becomes a copy of the target.
    echo = None
    if riders and type(value) is View and value.storage in riders and not repeats:
        node = value.storage.node
        if (
            node
            and target.dtype == value.dtype == value.storage.dtype
            and coincide(value, whole(value.storage, node))
        ):
            echo = value.storage
            riders.remove(echo)

    formula = _formula(backend, target, value, riders)
    if type(value) is View and conflicts(formula, target, repeats):
        compute(*riders, *([echo] if echo else []))
        formula = _formula(backend, target, value, riders)
        if conflicts(formula, target, repeats):
            formula = _formula(backend, target, snapshot(value, backend), riders)
    targets = [target, *[whole(each, each.node) for each in riders if each.node]] if riders else [target]
    if echo and echo.node:
        copy = Node(loop_of(COPY, (echo.dtype,), echo.dtype), (target,), echo.node.layout, 3)
        storage.has_readers = True
        return launch(backend, formula, targets, (echo, copy))
    launch(backend, formula, targets)
    storage.has_readers = False


def store(target: View, value: Operand) -> None:
    """Write a value, broadcast and cast, through a view. It may overlap the target in any way."""
    view = value.broadcast_to(target.layout.shape) if type(value) is View else None
    if view is not None and view.storage.backend and coincide(view, target) and view.dtype == target.dtype:
        return  # as after every `x[i] += y`
    storage = target.storage
    if (tape := storage.tape or (view.storage.tape if view else None)) is None:
        return _store(target, value, view)
    step = storage.tape and storage.tape.step
    tape.storing(target, value if view is None else view)
    try:
        _store(target, value, view)
    except Exception:
        if storage.tape is not None:  # nothing was written, so no gradient may flow through the write
            storage.tape.step = step
        raise


def _store(target: View, value: Operand, view: View | None) -> None:
    """`view` is the value in the target's shape, if it is a view."""
    operands, storage = (target,) if view is None else (target, view), target.storage
    place(operands, 0)
    if storage.home is HOST_DEVICE:  # it never moves, so this needs no lock
        return _store_on_host(target, value)
    held = None
    try:
        with lock:
            backend, _ = placement.place(operands, 0)
            if backend is HOST or not target.layout.size:
                return _store_on_host(target, value)
            if storage.backend is RECORDED_HOST and backend is not RECORDED_HOST:
                return store(target, borrow(fetch(value)))  # type: ignore[arg-type]
            if not backend.has_float64:
                if doubles.diverts(backend, (target,), 0):
                    return _store_double(target, value)
                if type(value) is View and doubles.is_double(value):
                    value = doubles.to_store(backend, value, target.dtype)
                    view = value.broadcast_to(target.shape)
            localize(target, backend)
            from_host = type(value) is not View or value.storage.backend is None
            if not (from_host and target.layout.contiguous and value.size == target.size):
                if view is not None:
                    single = from_host and view.layout.low == view.layout.high
                    value = first_value(view) if single else localize(view, backend)
                return store_on_device(backend, target, value)
            data = _on_host(value, target).ravel()
            before_write(storage)
            if storage.node and target.covers_storage:
                fresh = backend.empty((storage.size,), storage.dtype).storage
                backend.upload(View(fresh, target.dtype, target.layout), data)
                storage.mem, storage.lease, storage.node = fresh.mem, fresh.lease, None
                return
            compute(storage)
            held = alias(storage)
            pending.in_transfer[held] = storage
        backend.upload(View(held, target.dtype, target.layout, target.offset), data)
        storage.facts = None  # another thread may have looked at the old values meanwhile
    finally:
        pending.in_transfer.pop(held, None)


def _store_on_host(target: View, value: Operand) -> None:
    if target.layout.size:
        values, array = _on_host(value, target), target.array()
        # NumPy's own assignment misses some overlaps between 1-D arrays of different strides.
        array[...] = values.copy() if np.may_share_memory(values, array) else values


def _store_double(target: View, value: Operand) -> None:
    """`store`, to a target that the kernels of its device cannot write. Needs the lock."""
    if target.storage.backend is not None:
        before_write(target.storage)
        compute(target.storage)
    detour = doubles.Detour()
    _store_on_host(detour.stand_in(target), value)
    detour.write_back()


def _on_host(value: Operand, target: View) -> Any:
    values: Any = value
    if type(value) is View:
        values = value.array() if value.storage.backend is None else fetch(value)
    return host.apply(loop_of(COPY, (target.dtype,), target.dtype), [values])


def free(storage: TensorStorage) -> None:
    """Release a storage's memory. What was computed from it earlier stays right."""
    with lock:
        before_write(storage)
        storage.node = storage.backend = storage.host = storage.mem = storage.lease = None


def share(storage: TensorStorage) -> Any:
    """The raw memory, up to date, for another library to use from now on: an OpenCL buffer or an ndarray."""
    recording.refuse("what another library does with an array's memory", "Share it outside the block.")
    if storage.tape is not None:
        storage.tape.refuse("sharing its memory")
        storage.tape.preserve()
    if storage.backend is None:
        memory = host_memory(storage)
        storage.home = resolve(storage.home)
        if storage.home is HOST_DEVICE:
            storage.shared = True
            return memory
    backend = storage.device._backend
    with lock:
        localize(flat_view(storage), backend)
        before_write(storage)
        compute(storage)
        storage.shared = True
        storage.lease.reusable = False
    backend.finish()
    return storage.mem
