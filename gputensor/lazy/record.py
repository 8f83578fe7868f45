"""Recording operations as pending values. In host memory they run at once instead."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gputensor.backends import host
from gputensor.backends.base import Backend
from gputensor.backends.host import HOST
from gputensor.core import layout as layouts
from gputensor.core.device import Device
from gputensor.core.dtypes import INT64, DType
from gputensor.core.layout import CACHE_SIZE, Layout, Shape
from gputensor.core.node import Node, Operand, Source
from gputensor.core.operation import Loop, loop_of
from gputensor.core.ops import COPY
from gputensor.core.reduction import Reduction
from gputensor.core.storage import TensorStorage, View, adopt, new_storage
from gputensor.lazy import doubles, pending
from gputensor.lazy.evaluate import compute, fusable
from gputensor.lazy.fusion import MAX_ROW_REDUCTIONS
from gputensor.lazy.pending import lock
from gputensor.lazy.placement import HOST_DEVICE, allocate, first_value, localize, place_new
from gputensor.lazy.residence import place

# The bound on one kernel. An operation weighs 1 and an array that it reads 2, so this is about 30
# operations on 15 arrays, or 60 on one. Beyond it, compile time and registers cost more than a pass saves.
MAX_WEIGHT = 64
_LEAF_WEIGHT = 2
# The latest reductions. Older ones are computed, since each keeps a far larger input alive.
_row_reductions: deque[weakref.ref[TensorStorage]] = deque()

#: How a result's axes are stored: "K" to follow the operands, None for C order, or slowest axis first.
Order = str | tuple[int, ...] | None


class Geometry(NamedTuple):
    result: Layout
    #: The result and the operands with their axes in the result's order of storage.
    node: Layout
    inputs: tuple[Layout, ...]


def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@lru_cache(CACHE_SIZE)
def geometry(operands: tuple[Layout, ...], shape: Shape | None, order: Order) -> Geometry:
    """The layouts of an elementwise operation."""
    shape = layouts.broadcast_shapes(*(x.shape for x in operands)) if shape is None else shape
    inputs = [x if x.shape == shape else layouts.broadcast(x, shape) for x in operands]
    axes = (layouts.memory_order(inputs) if inputs else None) if isinstance(order, str) else order
    result = layouts.contiguous(shape, axes)
    if axes is None:
        return Geometry(result, result, tuple(inputs))
    return Geometry(
        result, layouts.transposed(result, axes), tuple(layouts.transposed(x, axes) for x in inputs)
    )


def _weight(inputs: Sequence[Operand]) -> int:
    """The exact weight of a new node, once enough of its history is computed to meet the bound."""
    while True:
        reached = pending.reach(inputs)
        weight = 1 + sum(1 if storage.node else _LEAF_WEIGHT for storage in reached)
        if weight <= MAX_WEIGHT:
            return weight
        # Cutting at the oldest value still in use makes each round of a loop the same kernel.
        direct = [each.storage for each in inputs if type(each) is View and each.storage.node]
        compute(next((storage for storage in pending.live() if storage in reached), None) or direct[0])


def pend(
    op: Any, inputs: tuple[Operand, ...], layout: Layout, dtype: DType, backend: Backend
) -> TensorStorage:
    """A pending storage for a node whose inputs are all on `backend`."""
    if layout.size > backend.max_elements:
        backend.check_size(layout.size * dtype.itemsize)
    weight, unwatched = 1, False
    with lock:
        epoch = pending.epoch
        for operand in inputs:
            if type(operand) is not View:
                continue
            source = operand.storage
            source.has_readers = True
            if (part := source.node) is not None:
                if part.epoch < epoch:
                    epoch = part.epoch
                weight += part.weight
            else:
                if source.shared or source.backend is None:
                    unwatched = True
                weight += _LEAF_WEIGHT
        node = Node(op, inputs, layout, weight if weight <= MAX_WEIGHT else _weight(inputs), epoch)
        storage = new_storage(layout.size, dtype, backend.device, backend, node)
        if unwatched:  # another library can write to an input, or another thread has just sent it home
            compute(storage)
    return storage


def _inputs(operands: Sequence[Operand], seen: tuple[Layout, ...], backend: Backend) -> tuple[Operand, ...]:
    inputs, layouts_left = [], iter(seen)
    for operand in operands:
        if type(operand) is View:
            layout = next(layouts_left)
            if operand.layout is not layout:
                operand = View(operand.storage, operand.dtype, layout, operand.offset)
            if operand.storage.backend is not backend:
                # One value in host memory travels as a kernel argument.
                single = layout.low == layout.high and operand.storage.backend is None
                operand = first_value(operand) if single else localize(operand, backend)
        inputs.append(operand)
    return tuple(inputs)


def _from_host(values: Any, layout: Layout, home: Device | None) -> View:
    """NumPy's result as a new storage in this layout."""
    if values.base is None and values.shape == layout.shape:
        view = adopt(values, home)
        if view.layout.canonical is layout.canonical:
            return view
    view = allocate(layout, values.dtype, HOST, home)
    view.array()[...] = values
    return view


def elementwise(
    loop: Loop,
    operands: Sequence[Operand],
    *,
    shape: Shape | None = None,
    order: Order = "K",
    home: Device | None = HOST_DEVICE,
) -> View:
    """A loop over operands that broadcast together, or to `shape`. `home` counts as an operand's device."""
    views = [operand for operand in operands if type(operand) is View]
    result, node, seen = geometry(tuple([view.layout for view in views]), shape, order)
    backend, home = place(views, result.size, home)
    given = operands
    if not backend.has_float64 and result.size:
        backend, operands = doubles.elementwise(backend, loop, given, result.size)
        if backend is not HOST and operands is not given:
            changed = tuple(each.layout for each in operands if type(each) is View)
            result, node, seen = geometry(changed, shape, order)
    if not result.size:
        made = allocate(result, loop.dtype, HOST, home)
    elif backend is HOST:
        HOST.check_size(result.size * loop.dtype.itemsize)
        values = host.apply(
            loop, [operand.array() if type(operand) is View else operand for operand in operands]
        )
        made = _from_host(values, result, home)
    else:
        made = View(
            pend(loop, _inputs(operands, seen, backend), node, loop.dtype, backend), loop.dtype, result
        )
    for view in views:
        if (tape := view.storage.tape) is not None:
            tape.applied(loop, given, made)
            break
    return made


def copy(
    view: View, dtype: DType | None = None, order: Order = "K", home: Device | None = HOST_DEVICE
) -> View:
    """A view's values in a new storage, cast to `dtype`."""
    dtype = view.dtype if dtype is None else dtype
    return elementwise(loop_of(COPY, (dtype,), dtype), (view,), order=order, home=home)


def fill(value: np.generic, shape: Shape, home: Device | None, order: Order = None) -> View:
    """A new storage that holds one value throughout."""
    size = math.prod(shape)
    place_new(size, value.dtype, home)[0].check_size(size * value.itemsize)
    return elementwise(
        loop_of(COPY, (value.dtype,), value.dtype), (value,), shape=shape, order=order, home=home
    )


def positions(shape: Shape, home: Device | None) -> View:
    """The int64 flat index of each element of a shape. It and its views cost a kernel no memory access."""
    layout = layouts.contiguous(shape)
    backend, home = place((), layout.size, home)
    if backend is HOST or not layout.size:
        HOST.check_size(layout.size * INT64.itemsize)
        return adopt(np.arange(layout.size, dtype=INT64).reshape(shape), home)
    return View(pend(Source.POSITION, (), layout, INT64, backend), INT64, layout)


def gather(table: View, distances: View) -> View:
    """The elements that lie `distances` past the first of `table`, in its storage. They are not checked."""
    made = _gather(table, distances)
    if (tape := table.storage.tape) is not None:
        tape.gathered(table, distances, made)
    return made


def whole_table(table: View) -> View:
    """Distances count from a table's own strides, so all of its storage goes along."""
    return table.strided((table.storage.nbytes // table.dtype.itemsize,), (1,), -table.offset)


def _gather(table: View, distances: View) -> View:
    layout = layouts.contiguous(distances.shape)
    backend, home = place((table.strided((), ()), distances), layout.size)
    if not layout.size:
        return allocate(layout, table.dtype, HOST, home)
    if not backend.has_float64 and doubles.diverts(backend, (table.strided((), ()), distances), 0):
        table = doubles.on_host(whole_table(table)).strided((), (), table.offset)
        backend, distances = HOST, doubles.on_host(distances)
    if backend is HOST:
        return _from_host(host.gather(table, distances.array()), layout, home)
    first = localize(whole_table(table), backend).strided(
        layout.shape, (0,) * len(layout.shape), table.offset
    )
    storage = pend(Source.GATHER, (first, localize(distances, backend)), layout, table.dtype, backend)
    return View(storage, table.dtype, layout)


@lru_cache(CACHE_SIZE)
def _reduction_geometry(
    layout: Layout, axes: tuple[int, ...], ordered: bool
) -> tuple[tuple[int, ...], Layout, Layout]:
    """The order of axes that puts the reduced ones last, and the result as it is stored and as it is seen."""
    slowest_first = layout.order or range(len(layout.shape))
    kept = tuple(axis for axis in slowest_first if axis not in axes)
    reduced = axes if ordered else tuple(axis for axis in slowest_first if axis in axes)
    stored = layouts.contiguous(tuple(layout.shape[axis] for axis in kept))
    return kept + reduced, stored, layouts.transposed(stored, _inverse(kept))


def reduce(
    reduction: Reduction, view: View, axes: tuple[int, ...], divisor: np.generic | None = None
) -> View:
    """Reduce a view that is not empty over some axes. An index counts through them in the order given."""
    order, stored, seen = _reduction_geometry(view.layout, axes, reduction.kind in ("argmin", "argmax"))
    backend, home = place((view,), 0)
    if backend.has_float64 or not doubles.diverts(backend, (view,), 0, (reduction.operand,)):
        source = localize(view, backend).transpose(order)
    else:
        backend, source = HOST, doubles.on_host(view).transpose(order)
    if backend is HOST:
        storage = _from_host(host.reduce(reduction, source.array(), len(axes), divisor), stored, home).storage
    else:
        inputs = (source,) if divisor is None else (source, divisor)
        with lock:
            storage = pend(reduction, inputs, stored, reduction.dtype, backend)
            # Waiting would only keep its input alive, unless what uses it could join its kernel.
            if storage.node and not fusable(backend, storage.node):
                compute(storage)
            else:
                _row_reductions.append(weakref.ref(storage))
            if len(_row_reductions) > MAX_ROW_REDUCTIONS and (oldest := _row_reductions.popleft()()):
                compute(oldest)
    made = View(storage, reduction.dtype, seen)
    if (tape := view.storage.tape) is not None:
        tape.reduced(reduction, view, axes, divisor, made)
    return made
