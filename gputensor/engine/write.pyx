"""Writes happen at once, after every live pending value that reads their memory has been computed.

A store on a device goes so:

1. The live readers of the target's storage are computed. Those that the new value is itself made from can
   share the store's kernel instead: they are its *companions*.
2. The value fuses into the store, unless it reads the target through another, overlapping layout. Then it is
   computed first.
3. In `x[:] = f(x)` the right-hand side is live too, but needs no memory: it becomes a copy of the target.

A target that is itself still pending has no memory to write to, and may get a new formula: see `rewrites`.
"""

from gputensor.engine.evaluate cimport (
    compute,
    compute_all,
    compute_together,
    fetch,
    launch,
    prepare,
    snapshot,
    whole,
)
from gputensor.engine.formula cimport Formula, constant
from gputensor.engine.fuse cimport MAX_RESULTS, fuse_values
from gputensor.engine.dtypes cimport BOOL, ITEM_SIZES, scalar_code
from gputensor.engine.graph cimport cast_loop
from gputensor.engine.layout cimport (
    MAX_AXES,
    Axes,
    Layout,
    find_order,
    intern,
    permuted,
    same_shape,
    stretched,
)
from gputensor.engine.liveness cimport bytes_read, detach_elements
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.overlap cimport coincide, overlaps
from gputensor.engine.pending cimport is_among, live_readers, reach
from gputensor.engine.placement cimport borrow, first_value, is_across, may_move_to, to_device
from gputensor.engine.residence cimport span_of, to_host, with_gaps
from gputensor.engine.rewrites cimport rewrites
from gputensor.engine.route cimport choose, host_backend, is_in_doubles
from gputensor.engine.storage cimport (
    IN_CALL,
    IN_TRANSFER,
    LOOP,
    ON_HOST,
    PENDING,
    REDUCTION,
    SHARED,
    Backend,
    Node,
    Watcher,
    alias,
    as_ndarray,
    books,
    covers_storage,
    flat_view,
    host_device,
    is_held_on_host,
    leave_batch,
    memory_of,
    moved,
    new_node,
    new_view,
    pin,
    recordings,
)
from gputensor.engine.trace cimport is_tracing, spoil_trace, traced

import numpy as np

from gputensor.core.device import resolve
from gputensor.engine import hooks, recording
from gputensor.engine.storage import host_memory

cdef enum:
    MASK_SHRINKAGE = 8


cdef list prepare_write(TensorStorage storage, View value):
    """Compute the live pending values that read a storage, which is about to change. Needs the lock.

    Given the `value` that will be written, it returns its companions, still pending. The caller must compute
    those in the same kernel as the write, or before.
    """
    cdef list companions = [], readers, parts
    cdef TensorStorage each
    if storage.tape is not None:
        storage.tape.before_write()
    if recordings:
        hooks.note_write(storage)
    storage.notes = None
    if not storage.has_readers:
        return companions
    books.epoch += 1
    if readers := live_readers(storage):
        if value is not None:
            parts = reach((value,))
            for each in readers:
                if each.node.kind != REDUCTION and same_shape(each.node.layout, value.layout):
                    if is_among(each, parts):
                        companions.append(each)
            companions, parts = companions[1 - MAX_RESULTS :], None
        compute_all(detach_elements([each for each in readers if not is_among(each, companions)]))
    storage.has_readers = len(companions) > 0
    return companions


cdef int add_masks(list companions, View value, TensorStorage target) except -1:
    """A live mask that a value is made from is stored too, if working it out again would read far more."""
    cdef TensorStorage each
    for each in reach((value,)):
        if each.state == PENDING and each.code == BOOL and each.is_listed and each is not value.storage:
            if each is target or each.node.kind != LOOP or not same_shape(each.node.layout, value.layout):
                continue
            if len(companions) < MAX_RESULTS - 1 and not is_among(each, companions):
                if bytes_read(each, False) >= MASK_SHRINKAGE * each.nbytes:
                    companions.append(each)
    return 0


def before_write(TensorStorage storage not None):
    """Compute the live pending values that read a storage, which is about to change. Needs the lock."""
    spoil_trace()
    prepare_write(storage, None)


cdef bint conflicts(Formula formula, View target, bint repeats) except -1:
    """Whether a kernel could read an element of the target that another work-item has already written."""
    cdef View leaf
    for leaf in formula.leaves:
        if leaf.storage is target.storage:
            if (repeats or not coincide(leaf, target)) and overlaps(leaf, target):
                return True
            # A table stands as its first element, broadcast, but may be read anywhere.
            if leaf.layout.low == leaf.layout.high and formula.structure.gathers:
                return True
        elif leaf.storage.pins[<int>SHARED] and target.storage.pins[<int>SHARED]:
            return True  # two imports may be of one memory
    return False


cdef View last_writers(View view, Layout target):
    """Along an axis of stride zero in the target, every index is one element, and the last value stays."""
    cdef Axes axes
    cdef Py_ssize_t offset = view.offset
    cdef int axis
    for axis in range(target.ndim):
        axes.lengths[axis] = target.lengths[axis] if target.steps[axis] else 1
        offset += (target.lengths[axis] - axes.lengths[axis]) * view.layout.steps[axis]
    return moved(view, intern(target.ndim, axes.lengths, view.layout.steps), offset)


cdef Formula formula_with(Backend backend, View target, View value, list companions):
    """The formula whose results are the value, then those of its companions that this leaves pending."""
    cdef TensorStorage each
    cdef Formula formula
    cdef list blockers
    while True:
        companions[:] = [each for each in companions if each.state == PENDING]
        values, dtypes, blockers = [value], [target.dtype], []
        for each in companions:
            values.append(whole(each))
            dtypes.append(each.dtype)
        formula = fuse_values(backend, target.layout, values, dtypes, companions, True, blockers)
        if formula is not None:
            return formula
        for each in blockers:
            compute(each)


cdef int store_on_device(Backend backend, View target, object operand) except -1:
    """`store`, for a target that is not empty and a value of its shape, both on `backend`. Needs the lock."""
    cdef TensorStorage each, stored = None, storage = target.storage
    cdef View value = operand if type(operand) is View else None
    cdef Layout layout = target.layout
    cdef bint repeats = layout.repeats
    cdef int order[MAX_AXES]
    cdef void *layouts
    cdef Formula formula
    cdef Node copy = None
    if repeats:
        target, value = last_writers(target, layout), None if value is None else last_writers(value, layout)
    layouts = <void *>target.layout
    if not target.layout.in_c_order and find_order(&layouts, 1, order):
        target = moved(target, permuted(target.layout, order), target.offset)
        value = None if value is None else moved(value, permuted(value.layout, order), value.offset)
    if value is None and scalar_code(operand) != target.code:
        operand = on_host_as(operand, target)[()]
    if storage.state == PENDING and not repeats:
        if rewrites(backend, target, operand if value is None else value):
            return 0
    cdef list companions = prepare_write(storage, value)
    if value is not None and not recordings:
        add_masks(companions, value, storage)
    if storage.state == PENDING and not covers_storage(target, ITEM_SIZES[target.code]):
        compute(storage)
    if value is None:
        formula = constant(operand, target.layout)
    else:
        if (
            companions and not repeats
            and value.storage.state == PENDING and is_among(value.storage, companions)
        ):
            if target.code == value.code == value.storage.code and coincide(value, whole(value.storage)):
                stored = value.storage
                companions = [each for each in companions if each is not stored]
        formula = formula_with(backend, target, value, companions)
        if conflicts(formula, target, repeats):
            if companions or stored is not None:
                compute_together(companions if stored is None else [*companions, stored])
                formula = formula_with(backend, target, value, companions)
            if conflicts(formula, target, repeats):
                formula = formula_with(backend, target, snapshot(value, backend), companions)
    if stored is not None and stored.state == PENDING:
        copy = new_node(LOOP, cast_loop(stored.dtype), (target,), stored.node.layout, 3)
    launch(
        backend, formula, [target, *[whole(each) for each in companions]],
        None if copy is None else stored, copy,
    )
    storage.has_readers = copy is not None
    return 0


cdef object on_host_as(object value, View target):
    """A value as an ndarray of the target's dtype."""
    if type(value) is View:
        value = value.array() if (<View>value).storage.backend is None else fetch(value)
    return host_backend().apply(cast_loop(target.dtype), [value])


cdef int store_on_host(View target, object value) except -1:
    """The target is in host memory. NumPy may let other threads run, so it is pinned there meanwhile."""
    array = <object>as_ndarray(
        pin(target.storage, IN_CALL), target.dtype, target.code, target.layout, target.offset, True
    )
    values = on_host_as(value, target)
    # NumPy's own assignment misses some overlaps between 1-D arrays of different strides.
    array[...] = values.copy() if np.may_share_memory(values, array) else values
    return 0


cdef int write_back(View target, View copy) except -1:
    """Upload a copy that `with_gaps` made of a view on a device, and that has changed since.

    Needs the lock.
    """
    target.storage.backend.upload(span_of(target), span_of(copy).array())
    return 0


cdef inline View fitted(object value, Layout shape):
    if type(value) is not View:
        return None
    cdef View view = <View>value
    return view if same_shape(view.layout, shape) else moved(view, stretched(view.layout, shape), view.offset)


cdef int write(View target, object value, View view) except -1:
    """`view` is the value in the target's shape, if it is a view."""
    cdef TensorStorage storage = target.storage
    cdef Backend backend = choose((target, view), 0, host_device, cast_loop(target.dtype), target)
    cdef View copy
    if not target.layout.size:
        return 0
    leave_batch(storage)
    if storage.state == ON_HOST and (backend.device is host_device or is_held_on_host(storage)):
        return store_on_host(target, value)
    engine_lock.take()
    try:
        memory_of(storage) if storage.backend is None else None
        if storage.backend is None:
            if backend.device is host_device or is_held_on_host(storage):
                return store_on_host(target, value)
            to_device(target, backend)
        if view is not None and (
            storage.backend is not backend or not backend.has_float64 and is_in_doubles(view)
        ):
            value = borrow(on_host_as(value, target))  # the target's kernels cannot read it as it is
            view = fitted(value, target.layout)
        backend = storage.backend
        if not backend.has_float64 and is_in_doubles(target):
            prepare_write(storage, None)
            compute(storage)
            copy = with_gaps(target)
            store_on_host(copy, value)
            return write_back(target, copy)
        if view is None:
            return store_on_device(backend, target, value)
        if view.storage.backend is not None:
            return store_on_device(backend, target, to_device(view, backend))
        if view.layout.low == view.layout.high:
            return store_on_device(backend, target, first_value(view))
        if not (target.layout.contiguous and (<View>value).layout.size == target.layout.size):
            return store_on_device(backend, target, to_device(view, backend))
        # The value is one run of host memory, so it needs no kernel, and its upload needs no lock.
        data = on_host_as(value, target).ravel()
        prepare_write(storage, None)
        if storage.state == PENDING and covers_storage(target, ITEM_SIZES[target.code]):
            copy = backend.empty((storage.size,), storage.dtype)
            backend.upload(new_view(copy.storage, target.dtype, target.code, target.layout, 0), data)
            storage.set_buffer(copy.storage.mem, copy.storage.lease)
            storage.set_computed()
            return 0
        compute(storage)
        copy = new_view(alias(storage), target.dtype, target.code, target.layout, target.offset)
        _in_transfer = pin(storage, IN_TRANSFER)
    finally:
        engine_lock.give()
    backend.upload(copy, data)
    storage.notes = None  # another thread may have looked at the old values meanwhile
    return 0


def _store(target, value):
    store(target, value)


cpdef store(View target, object value):
    """Write a value, broadcast and cast, through a view. It may overlap the target in any way."""
    cdef TensorStorage storage = target.storage
    if is_tracing():
        return traced(_store, (target, value))
    cdef View view = fitted(value, target.layout)
    if view is not None and view.storage.backend is not None and view.code == target.code:
        if coincide(view, target):
            return  # as after every `x[i] += y`
    cdef Watcher tape = storage.tape if storage.tape is not None or view is None else view.storage.tape
    if tape is None:
        return write(target, value, view) or None
    step = None if storage.tape is None else storage.tape.step
    tape.storing(target, value if view is None else view)
    try:
        write(target, value, view)
    except Exception:
        if storage.tape is not None:  # nothing was written, so no gradient may flow through the write
            storage.tape.step = step
        raise


cdef bint can_take(Backend backend, View target) except -1:
    """Whether a target is on this back end, or `to_device` would move it there."""
    if target.storage.backend is not None:
        return not is_across(target.storage, backend)
    return may_move_to(target.storage, backend)


def store_together(targets, values):
    """Write new values, perhaps made from any of the targets, to targets of their one shape, in one launch.

    The targets must not overlap. A value that nothing holds fuses into the launch, and is then invalid.
    """
    cdef View each
    cdef Formula formula
    cdef list written = list(targets), sources = list(values)
    if is_tracing():
        return traced(store_together, (written, sources))
    cdef Layout shape = (<View?>written[0]).layout
    cdef Backend backend = choose(written + sources, 0, host_device, None, None)
    with engine_lock:
        is_apart = not all([can_take(backend, each) for each in written])
        if is_apart or backend.device is host_device or not shape.size:
            for each in sources:
                compute(each.storage)
            for each, value in zip(written, sources, strict=True):
                store(each, value)
            return
        # A loop of these would otherwise send small targets to the host, and its next round fetch them.
        backend.small_streak = 0
        sources = [to_device(each, backend) for each in sources]
        for each in written:
            prepare_write(to_device(each, backend).storage, None)
            compute(each.storage)
        dtypes = [each.dtype for each in written]
        formula = prepare(backend, shape, sources, dtypes, False)
        if any([conflicts(formula, each, False) for each in written]):
            formula = prepare(backend, shape, [snapshot(each, backend) for each in sources], dtypes, False)
        launch(backend, formula, written, None, None)


def free(TensorStorage storage not None):
    """Release a storage's memory. What was computed from it earlier stays right."""
    with engine_lock:
        prepare_write(storage, None)
        storage.set_freed()


def share(TensorStorage storage not None):
    """The raw memory, up to date, for another library to use from now on: an OpenCL buffer or an ndarray."""
    recording.refuse("what another library does with an array's memory", "Share it outside the block.")
    if storage.tape is not None:
        storage.tape.refuse("sharing its memory")
        storage.tape.preserve()
    if storage.backend is None:
        memory_of(storage)
        # Memory that an ndarray is using cannot move, so it becomes the host's.
        storage.home = host_device if is_held_on_host(storage) else resolve(storage.home)
        if storage.home is host_device:
            storage.share()
            return host_memory(storage)
    backend = storage.device._backend
    with engine_lock:
        if is_across(storage, backend):
            to_host(storage)
        to_device(flat_view(storage), backend)
        prepare_write(storage, None)
        compute(storage)
        storage.share()
        storage.lease.reusable = False
    backend.finish()
    return storage.mem
