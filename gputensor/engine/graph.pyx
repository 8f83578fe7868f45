"""Recording operations as pending values. Where the router chooses the host, they run at once instead.

Each function here resolves its result's shape and order of axes, asks the router, brings its operands to the
back end, makes a node, and tells the tape if an operand is watched. An `order` says how a result's axes are
stored: "K" to follow the operands, None for C order, or the axes from slowest to fastest.
"""

cimport numpy as cnp

from gputensor.engine.dtypes cimport DTYPES, INT64, ITEM_SIZES, code_of, is_double
from gputensor.engine.evaluate cimport compute, is_fusable
from gputensor.engine.fuse cimport MAX_ROW_REDUCTIONS
from gputensor.engine.layout cimport (
    MAX_AXES,
    NO_AXES,
    as_shape_layout,
    canonical,
    find_order,
    gapless,
    joint_shape,
    line,
    packed,
    permuted,
    read_order,
    same_shape,
    stretched,
)
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.pending cimport is_among, live, reach
from gputensor.engine.placement cimport (
    allocated,
    borrow,
    first_value,
    home_among,
    is_across,
    to_device,
    uploaded,
)
from gputensor.engine.residence cimport copy_to_host
from gputensor.engine.route cimport choose, host_backend, is_in_doubles, localize
from gputensor.engine.siblings cimport waits_for_siblings
from gputensor.engine.storage cimport (
    GATHERING,
    LOOP,
    PENDING,
    POSITIONS,
    REDUCTION,
    SHARED,
    NodeKind,
    TensorStorage,
    adopt,
    books,
    host_device,
    moved,
    new_node,
    new_storage,
    new_view,
)
from gputensor.engine.trace cimport is_tracing, traced

import weakref
from collections import deque

import numpy as np

from gputensor.core.operation import loop_of
from gputensor.core.ops import COPY
from gputensor.engine.layout import broadcast_shapes
from gputensor.engine.route import route_new

cnp.import_array()

cdef enum:
    # The bound on one kernel. An operation weighs 1 and an array that it reads 2, so this is about 30
    # operations on 15 arrays, or 60 on one. Beyond it, compile time and registers cost more than a pass
    # saves.
    MAX_WEIGHT = 64
    LEAF_WEIGHT = 2
    MAX_OPERANDS = 64

cdef tuple CASTS = tuple([loop_of(COPY, (each,), each) for each in DTYPES])
# The latest reductions. Older ones are computed, since each keeps a far larger input alive.
cdef object row_reductions = deque()


cdef object cast_loop(object dtype):
    """The loop that copies its operand, cast to a dtype."""
    cdef int code = code_of(dtype)
    if code < 0:
        raise TypeError(f"a storage cannot hold dtype {dtype!r}")
    return CASTS[code] if dtype is DTYPES[code] else loop_of(COPY, (dtype,), dtype)


cdef int bounded_weight(tuple inputs) except -1:
    """The exact weight of a new node, once enough of its history is computed to meet the bound."""
    cdef TensorStorage storage, oldest
    cdef int weight
    while True:
        reached, weight, oldest = reach(inputs), 1, None
        for storage in reached:
            weight += 1 if storage.state == PENDING else LEAF_WEIGHT
            if oldest is None and storage.state == PENDING:
                oldest = storage
        if weight <= MAX_WEIGHT or oldest is None:
            return weight
        # Cutting at the oldest value still in use makes each round of a loop the same kernel.
        for storage in live():
            if is_among(storage, reached):
                oldest = storage
                break
        reached = None
        compute(oldest)


cdef TensorStorage pend(NodeKind kind, object op, tuple inputs, Layout layout, object dtype, Backend backend):
    """A pending storage for a node whose inputs are all on `backend`."""
    cdef TensorStorage storage, source
    cdef int weight = 1, code = code_of(dtype)
    cdef bint is_unwatched = False
    cdef unsigned long long epoch
    if layout.size > backend.max_elements or backend.is_abandoned:
        backend.check_size(int(layout.size) * dtype.itemsize)
    engine_lock.take()
    try:
        epoch = books.epoch
        for operand in inputs:
            if type(operand) is View:
                source = (<View>operand).storage
                source.note_reader()
                if source.state == PENDING:
                    epoch = min(epoch, source.node.epoch)
                    weight += source.node.weight
                else:
                    is_unwatched |= source.pins[<int>SHARED] or source.backend is not backend
                    weight += LEAF_WEIGHT
        node = new_node(kind, op, inputs, layout, weight if weight <= MAX_WEIGHT else bounded_weight(inputs))
        node.epoch = epoch
        storage = new_storage(layout.size, dtype, code, backend.device)
        storage.node, storage.backend, storage.state = node, backend, PENDING
        if is_unwatched:  # another library can write to an input, or another thread has moved it
            compute(storage)
    finally:
        engine_lock.give()
    return storage


cdef View from_host(object values, Layout layout, object home):
    """NumPy's result as a new storage in this layout."""
    cdef View view
    if values.base is None and values.shape == layout.shape:
        view = adopt(values, home)
        if canonical(view.layout) is canonical(layout):
            return view
    view = allocated(layout, values.dtype, host_backend(), home)
    view.array()[...] = values
    return view


cdef Layout shape_of(tuple operands):
    """A layout of the shape that operands broadcast to."""
    cdef Layout shape = NO_AXES
    for operand in operands:
        if type(operand) is View:
            shape = joint_shape(shape, (<View>operand).layout)
            if shape is None:
                broadcast_shapes(*[each.shape for each in operands if type(each) is View])  # which raises
    return shape


cdef bint storage_order(tuple operands, Layout shape, object order, int *axes) except -1:
    """Find the order in which a result's axes are stored. Returns False for C order."""
    cdef void *layouts[MAX_OPERANDS]
    cdef list held
    cdef int count = 0
    if order is None or shape.ndim < 2:
        return False
    if type(order) is not str:
        read_order(order, shape.ndim, axes)
        return True
    for operand in operands:
        if type(operand) is View and not (<View>operand).layout.in_c_order:
            held = [stretched((<View>each).layout, shape) for each in operands if type(each) is View]
            for layout in held[:MAX_OPERANDS]:
                layouts[count] = <void *>layout
                count += 1
            return find_order(layouts, count, axes)
    return False


cdef object node_input(View view, Layout shape, int *axes, Backend backend, object loop, int place):
    """An operand as a node holds it: on the back end, in the result's shape and order of axes."""
    if view.storage.backend is not backend:
        if not backend.has_float64 and is_in_doubles(view):
            view = borrow(host_backend().apply(cast_loop(loop.inputs[place]), [copy_to_host(view).array()]))
        if view.storage.backend is None and view.layout.low == view.layout.high:
            if not same_shape(view.layout, shape):
                stretched(view.layout, shape)  # which raises if it does not fit
            return first_value(view)  # one value in host memory travels as a kernel argument
        view = to_device(view, backend)
    cdef Layout layout = view.layout if same_shape(view.layout, shape) else stretched(view.layout, shape)
    if axes != NULL:
        layout = permuted(layout, axes)
    # A new view even if nothing changed, so that its references tell `find_donor` who can reach the storage.
    return moved(view, layout, view.offset)


cdef View apply_on(Backend backend, object loop, tuple operands, Layout shape, object order, object home):
    """`elementwise`, on the back end that the router has chosen."""
    cdef int axes[MAX_AXES]
    cdef bint is_permuted = storage_order(operands, shape, order, axes)
    cdef Layout result = gapless(shape.ndim, shape.lengths, axes) if is_permuted else packed(shape)
    cdef TensorStorage storage
    cdef View made
    cdef list inputs
    cdef int place
    dtype = loop.dtype
    if not result.size or backend.device is host_device:
        for operand in operands:
            if type(operand) is View and not same_shape((<View>operand).layout, shape):
                stretched((<View>operand).layout, shape)  # which raises if it does not fit
        home = home_among(operands, home)
        if result.size:
            backend.check_size(int(result.size) * dtype.itemsize)
            values = [copy_to_host(each).array() if type(each) is View else each for each in operands]
            made = from_host(backend.apply(loop, values), result, home)
        else:
            made = allocated(result, dtype, host_backend(), home)
    else:
        inputs = list(operands)
        for place, operand in enumerate(operands):
            if type(operand) is View:
                inputs[place] = node_input(
                    operand, shape, axes if is_permuted else NULL, backend, loop, place
                )
        storage = pend(
            LOOP, loop, tuple(inputs), permuted(result, axes) if is_permuted else result, dtype, backend
        )
        made = new_view(storage, dtype, storage.code, result, 0)
    for operand in operands:
        if type(operand) is View and (<View>operand).storage.tape is not None:
            (<View>operand).storage.tape.applied(loop, operands, made)
            break
    return made


def elementwise(loop, operands, shape=None, order="K", home=host_device):
    """A loop over operands that broadcast together, or to `shape`. `home` counts as an operand's device."""
    cdef tuple given = tuple(operands)
    if is_tracing():
        return traced(elementwise, (loop, given, shape, order, home))
    cdef Layout layout = shape_of(given) if shape is None else as_shape_layout(shape)
    cdef Backend backend = choose(given, layout.size, home, loop if layout.size else None, None)
    return apply_on(backend, loop, given, layout, order, home)


cpdef View copy(View view, object dtype=None, object order="K", object home=host_device):
    """A view's values in a new storage, cast to `dtype`."""
    return elementwise(cast_loop(view.dtype if dtype is None else dtype), (view,), None, order, home)


def fill(value, shape, home, order=None):
    """A new storage that holds one value, a NumPy scalar, throughout."""
    if is_tracing():
        return traced(fill, (value, shape, home, order))
    cdef Layout layout = as_shape_layout(shape)
    loop = cast_loop(value.dtype)
    cdef Backend backend = choose((), layout.size, home, loop, None)
    backend.check_size(int(layout.size) * value.itemsize)
    return apply_on(backend, loop, (value,), layout, order, home)


def positions(shape, home):
    """The int64 flat index of each element of a shape. It and its views cost a kernel no memory access."""
    if is_tracing():
        return traced(positions, (shape, home))
    cdef Layout layout = as_shape_layout(shape)
    cdef Backend backend = choose((), layout.size, home, None, None)
    if backend.device is host_device or not layout.size:
        host_backend().check_size(int(layout.size) * 8)
        return adopt(np.arange(layout.size, dtype=np.int64).reshape(shape), home)
    storage = pend(POSITIONS, None, (), layout, DTYPES[INT64], backend)
    return new_view(storage, DTYPES[INT64], INT64, layout, 0)


def whole_table(View table not None):
    """Distances count from a table's own strides, so all of its storage goes along."""
    return moved(table, line(table.storage.nbytes // ITEM_SIZES[table.code]), 0)


def gather(View table not None, View distances not None):
    """The elements that lie `distances` past the first of `table`, in its storage. They are not checked."""
    if is_tracing():
        return traced(gather, (table, distances))
    cdef Layout layout = packed(distances.layout)
    cdef View made, first = moved(table, NO_AXES, table.offset), everything = whole_table(table)
    cdef Backend backend = choose((first, distances), 0, host_device, None, None)
    home = home_among((first, distances), host_device)
    # A device and its partner gather the same bits, and the table is usually far larger than the result.
    if is_across(table.storage, backend) and (table.storage.backend.has_float64 or not is_double(table.code)):
        backend = table.storage.backend
    if not layout.size:
        made = allocated(layout, table.dtype, host_backend(), home)
    elif backend.device is host_device:
        first = moved(copy_to_host(everything), NO_AXES, table.offset)
        made = from_host(backend.gather(first, copy_to_host(distances).array()), layout, home)
    else:
        first = moved(to_device(everything, backend), stretched(NO_AXES, layout), table.offset)
        inputs = first, to_device(distances, backend)
        made = new_view(
            pend(GATHERING, None, inputs, layout, table.dtype, backend), table.dtype, table.code, layout, 0
        )
    if table.storage.tape is not None:
        table.storage.tape.gathered(table, distances, made)
    return made


cdef int arrange_rows(Layout layout, tuple axes, bint is_ordered, int *order, int *places) except -1:
    """Order the axes that are kept, and then those that are reduced, each as they are stored, slowest first.

    If it `is_ordered`, the reduced ones stay as given. Returns how many are kept. `places` gets where each
    went.
    """
    cdef int stored[MAX_AXES]
    cdef int position[MAX_AXES]
    cdef int axis, place, kept = 0, count
    cdef void *itself = <void *>layout
    is_permuted = not layout.in_c_order and find_order(&itself, 1, stored)
    for axis in range(layout.ndim):
        position[axis], stored[axis] = 0, stored[axis] if is_permuted else axis
    for axis in axes:
        if not 0 <= axis < layout.ndim or position[axis]:
            raise ValueError(f"{axes} are not distinct axes of {layout.ndim}")
        position[axis] = -1
    for place in range(layout.ndim):
        if position[stored[place]] >= 0:
            order[kept], position[stored[place]] = stored[place], kept
            kept += 1
    count = kept
    for place in range(len(axes) if is_ordered else layout.ndim):
        axis = axes[place] if is_ordered else stored[place]
        if position[axis] < 0:
            order[count], count = axis, count + 1
    count = 0
    for axis in range(layout.ndim):
        if position[axis] >= 0:
            places[count], count = position[axis], count + 1
    return kept


def reduce(reduction, View view not None, tuple axes not None, divisor=None):
    """Reduce a view that is not empty over some axes. An index counts through them in the order given."""
    if is_tracing():
        return traced(reduce, (reduction, view, axes, divisor))
    cdef int order[MAX_AXES]
    cdef int places[MAX_AXES]
    cdef TensorStorage storage
    cdef int kept = arrange_rows(view.layout, axes, reduction.kind in ("argmin", "argmax"), order, places)
    cdef Layout moved_last = permuted(view.layout, order)
    cdef Layout stored = gapless(kept, moved_last.lengths, NULL)
    cdef Backend backend = choose((view,), 0, host_device, reduction.operand, None)
    cdef View source = localize(view, backend)
    source = moved(source, moved_last if source is view else permuted(source.layout, order), source.offset)
    if backend.device is host_device:
        values = backend.reduce(reduction, source.array(), len(axes), divisor)
        storage = from_host(values, stored, view.storage.home).storage
    else:
        with engine_lock:
            inputs = (source,) if divisor is None else (source, divisor)
            storage = pend(REDUCTION, reduction, inputs, stored, reduction.dtype, backend)
            # Waiting would only keep its input alive, unless its user or a sibling could join its kernel.
            if storage.state == PENDING:
                storage.node.is_fusable = is_fusable(backend, storage.node)
            if storage.state == PENDING and not storage.node.is_fusable:
                if not waits_for_siblings(storage):
                    compute(storage)
            else:
                row_reductions.append(weakref.ref(storage))
            if len(row_reductions) > MAX_ROW_REDUCTIONS:
                if (oldest := row_reductions.popleft()()) is not None:
                    compute(oldest)
    cdef View made = new_view(storage, storage.dtype, storage.code, permuted(stored, places), 0)
    if view.storage.tape is not None:
        view.storage.tape.reduced(reduction, view, axes, divisor, made)
    return made


def empty(shape, dtype, home, order=None):
    """A view of new memory on `home` with undefined contents, its axes stored in `order`."""
    if is_tracing():
        return traced(empty, (shape, dtype, home, order))
    cdef int axes[MAX_AXES]
    cdef Layout layout = as_shape_layout(shape)
    if storage_order((), layout, order, axes):
        layout = gapless(layout.ndim, layout.lengths, axes)
    return allocated(layout, dtype, route_new(layout.size, dtype, home), home)


def settle(cnp.ndarray array not None, home, *, bint copy):
    """An ndarray's values as a new storage on `home`. Without `copy`, the storage may take its memory."""
    cdef View view = adopt(array, home)
    cdef Backend backend = route_new(view.layout.size, view.dtype, home)
    if backend.device is not host_device:
        return new_view(uploaded(view.storage, backend), view.dtype, view.code, view.layout, 0)
    if view.storage.block.owner is array and (copy or not view.storage.block.writeable):
        return adopt((<object>array).copy("K"), home)
    return view
