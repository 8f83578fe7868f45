"""Computing pending values, and reading values back."""

from cpython.ref cimport Py_REFCNT, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

from gputensor.engine.dtypes cimport ITEM_SIZES, is_double, scalar_code, scalar_data
from gputensor.engine.formula cimport reading
from gputensor.engine.fuse cimport MAX_RESULTS, Rows, fuse_reductions, fuse_values, row_geometry
from gputensor.engine.layout cimport MAX_AXES, canonical, gapless, packed, read_order
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.pending cimport live, reach
from gputensor.engine.placement cimport allocated
from gputensor.engine.plan cimport run_formula
from gputensor.engine.pool cimport Lease
from gputensor.engine.siblings cimport with_siblings
from gputensor.engine.storage cimport (
    IN_TRANSFER,
    LOOP,
    ON_DEVICE,
    PENDING,
    REASON_COUNT,
    REDUCTION,
    alias,
    as_ndarray,
    books,
    host_device,
    memory_of,
    moved,
    new_view,
    pin,
    recordings,
)
from gputensor.engine.trace cimport is_tracing, spoil_trace, traced

import numpy as np

from gputensor.core.ops import COPY
from gputensor.engine import deferred, hooks, recording

cdef enum:
    # A strided view is downloaded with its gaps, and picked out on the host, up to this many wasted bytes.
    CHEAP_GAP_BYTES = 65536
    # From this size on, zeros come from the system, which commits a page only when it is touched.
    UNTOUCHED_ZERO_BYTES = 4194304
    # How far below a result to look for a buffer that it could take over.
    DONOR_SEARCH = 16

cdef dict unread_errors = deferred.unread


cdef View whole(TensorStorage storage):
    """A pending storage in its node's shape."""
    return new_view(storage, storage.dtype, storage.code, storage.node.layout, 0)


cdef bint is_fusable(Backend backend, Node node) except -1:
    """Whether a reduction's kernel can also hold other reductions of the same rows, and their users."""
    cdef Layout source = (<View>node.inputs[0]).layout
    cdef Rows rows = row_geometry(source, source.ndim - node.layout.ndim)
    if rows.count == 1:
        return False
    key = (source, node.layout.ndim, node.op)
    if (answer := backend.plans.get(key)) is None:
        answer = not node.op.is_float_product  # a second kernel may correct a product
        answer = answer and backend.fuses_rows(rows.count, rows.length, rows.interleaved, node.op.operand)
        if backend.commands is not None:  # whose plans are bounded
            backend.plans[key] = answer
    return answer


cdef inline unsigned long long launches(Backend backend) noexcept:
    return 0 if backend.commands is None else backend.commands.launches


cdef int launch(
    Backend backend, Formula formula, list targets, TensorStorage stored, Node its_node
) except -1:
    """Run a formula. A pending target gets its memory, and counts as computed only once the launch stands.

    `stored` is None, or another pending storage, which from then on has `its_node`.
    """
    cdef unsigned long long before = launches(backend)
    cdef bint stands = False
    cdef View view
    try:
        for view in targets:
            if view.storage.mem is None:
                backend.give_memory(view.storage, False)
        run_formula(backend, formula, targets)
        stands = True
    finally:
        # A kernel that has started may have overwritten what the others are made from. Only a reduction
        # takes two, and that overwrites nothing.
        if launches(backend) != before and not formula.structure.ends_in_reduction:
            stands = True
        for view in targets:
            if stands:
                view.storage.set_computed()
            elif view.storage.state == PENDING:
                view.storage.set_buffer(None, None)
        if stands and stored is not None:
            stored.node = its_node
    return 0


cdef TensorStorage find_donor(TensorStorage result):
    """An input whose buffer an elementwise result can take: nothing else will ever read it.

    It is read at the very index that is being written, through values that only this result refers to.
    """
    cdef void *stack[DONOR_SEARCH]
    cdef int count = 1, looked = 0
    cdef Py_ssize_t place
    cdef PyObject *operand
    cdef PyObject *source
    stack[0] = <void *>result.node.inputs
    while looked < count:
        for place in range(len(<tuple>stack[looked])):
            operand = PyTuple_GET_ITEM(<tuple>stack[looked], place)
            if type(<object>operand) is not View or Py_REFCNT(<object>operand) > 1:
                continue
            source = <PyObject *>(<View>operand).storage
            if Py_REFCNT(<object>source) > 1 or (<TensorStorage>source).tape is not None:
                continue
            if canonical((<View>operand).layout) is not canonical(result.node.layout):
                continue
            if (<TensorStorage>source).size != result.size:
                continue
            if (<View>operand).code != (<TensorStorage>source).code:
                continue
            if (<TensorStorage>source).state == PENDING:
                if (<TensorStorage>source).node.kind == LOOP and count < DONOR_SEARCH:
                    stack[count] = <void *>(<TensorStorage>source).node.inputs
                    count += 1
            elif is_spare(<TensorStorage>source, result):
                return <TensorStorage>source
        looked += 1
    return None


cdef inline bint is_spare(TensorStorage storage, TensorStorage result) noexcept:
    cdef int reason
    cdef PyObject *lease = <PyObject *>storage.lease
    for reason in range(<int>REASON_COUNT):
        if storage.pins[reason]:
            return False
    if storage.state != ON_DEVICE or storage.nbytes != result.nbytes or storage.backend is not result.backend:
        return False
    return type(<object>lease) is Lease and Py_REFCNT(<object>lease) == 1 and (<Lease>lease).reusable


cdef bint is_fresh_zeros(TensorStorage storage) except -1:
    """Whether it is all zeros, and a new buffer from the system would do better than a kernel."""
    cdef Backend backend = storage.backend
    cdef Node node = storage.node
    if storage.nbytes < UNTOUCHED_ZERO_BYTES or not backend.works_in_place or recordings:
        return False
    if node.kind != LOOP or node.op.op is not COPY or scalar_code(node.inputs[0]) != storage.code:
        return False
    value = node.inputs[0]
    return not (any(scalar_data(value)[: ITEM_SIZES[storage.code]]) or backend.pool.has_idle(storage.nbytes))


cdef list attempt(list outputs):
    """Launch one kernel for some pending storages, or return what must be computed before it."""
    cdef TensorStorage storage, donor = None, first = outputs[0]
    cdef Backend backend = first.backend
    cdef Node node = first.node
    if node.kind == REDUCTION:
        outputs = with_siblings(first)
    cdef list blockers = [], targets = [whole(storage) for storage in outputs]
    cdef Formula formula
    if len(outputs) == 1 and is_fresh_zeros(first):
        backend.give_memory(first, True)
        first.set_computed()
        return blockers
    if node.kind == REDUCTION:
        formula = fuse_reductions(backend, outputs, node.is_fusable, blockers)
    else:
        if node.kind == LOOP and len(outputs) == 1 and not recordings:
            donor = find_donor(first)
        dtypes = [storage.dtype for storage in outputs]
        formula = fuse_values(backend, node.layout, targets, dtypes, outputs, True, blockers)
    if formula is not None:
        if donor is not None:
            first.set_buffer(donor.mem, donor.lease)
        launch(backend, formula, targets, None, None)
    return blockers


cdef bint computed_for_makers(list storages) except -1:
    """A value's launches belong to the recording that made it, or to none, whichever thread needs it."""
    cdef TensorStorage each
    makers = {each: recording.maker_of(each) for each in storages if each.state == PENDING}
    if set(makers.values()) <= {recording.current()}:
        return False
    for each, maker in makers.items():
        with recording.acting_for(maker):
            compute(each)
    return True


cdef int compute_together(list storages) except -1:
    """Compute those that are pending, in one kernel if they fit: they must have one shape. Needs the lock."""
    cdef TensorStorage storage
    cdef list stack = [storages], outputs, blockers
    if recordings and computed_for_makers(storages):
        return 0
    while stack:
        outputs = [storage for storage in <list>stack[-1] if storage.state == PENDING]
        blockers = attempt(outputs) if outputs else None
        if blockers:
            stack += [[storage] for storage in blockers]
        else:
            stack.pop()
    return 0


cpdef compute(TensorStorage storage):
    """Compute a storage, if it is pending. Needs the lock."""
    if storage.state == PENDING:
        compute_together([storage])


def compute_now(View view not None):
    """Have a view's values stored, and not fused into what reads them. It does not wait for them."""
    if is_tracing():
        return traced(compute_now, (view,))
    with engine_lock:
        compute(view.storage)


cpdef compute_all(list storages):
    """Compute any storages. Those of one shape that share an input share a kernel. Needs the lock."""
    cdef TensorStorage storage
    cdef list groups = [], members
    cdef set reads, inputs
    if len(storages) <= 1:
        return compute_together(storages) or None
    for storage in dict.fromkeys(storages):
        if storage.state != PENDING:
            continue
        reads = {storage, *reach(storage.node.inputs)} if storage.node.kind != REDUCTION else set()
        for layout, members, inputs in groups:
            if layout is storage.node.layout and len(members) < MAX_RESULTS and not inputs.isdisjoint(reads):
                members.append(storage)
                inputs |= reads
                break
        else:
            groups.append((storage.node.layout, [storage], reads))
    # The sets would keep each kernel's inputs alive until the last had run.
    groups = [group[1] for group in groups]
    reads = inputs = None
    for members in groups:
        compute_together(members)


cdef Formula prepare(Backend backend, Layout shape, list values, list dtypes, bint rows):
    """The formula for some views, once all that it cannot absorb is computed. Needs the lock."""
    cdef list blockers = []
    cdef Formula formula
    while (formula := fuse_values(backend, shape, values, dtypes, [], rows, blockers)) is None:
        for blocker in blockers:
            compute(blocker)
        blockers = []
    return formula


cpdef Formula formula_of(View view, Backend backend):
    """The formula for a view's values. Needs the lock, and is good until that is released."""
    if view.storage.state != PENDING:
        return reading(view)
    return prepare(backend, view.layout, [view], [view.dtype], False)


cpdef View snapshot(View view, Backend backend, object order=None):
    """A view's values, computed now into new, gapless memory in `order`. Needs the lock."""
    cdef int axes[MAX_AXES]
    cdef Layout layout = packed(view.layout)
    if order is not None:
        read_order(order, layout.ndim, axes)
        layout = gapless(layout.ndim, layout.lengths, axes)
    cdef View copy = allocated(layout, view.dtype, backend, backend.device)
    if layout.size:
        run_formula(backend, formula_of(view, backend), [copy])
    return copy


def synchronize(views):
    """Compute these views, or with None all that is pending, and wait for their devices."""
    cdef TensorStorage storage
    cdef View view
    spoil_trace()
    with engine_lock:
        if views is None:
            books.finish_batch()
            backends = dict.fromkeys(hooks.started_backends())
            storages = [storage for storage in live() if storage.backend in backends]
        else:
            backends, storages = {}, []
            for view in views:
                if view.storage.backend is None:
                    memory_of(view.storage)
                else:
                    backends[view.storage.backend] = None
                    storages.append(view.storage)
        compute_all(storages)
    for backend in backends:
        backend.finish()
    if unread_errors:
        deferred.report()


cdef View copied_element(TensorStorage storage):
    """For a pending copy of one element, such as `a[3]`, that element. Else None."""
    cdef Node node = storage.node
    if node is not None and node.layout.size == 1 and node.kind == LOOP and node.op.op is COPY:
        source = node.inputs[0]
        if type(source) is View and (<View>source).code == storage.code:
            return source
    return None


def original(View view not None):
    """The same values, for now, past any pending copy of an element, which then needs no kernel."""
    cdef View source = copied_element(view.storage)
    if source is None or source.code != view.code or source.storage.state == PENDING:
        return view
    spoil_trace()  # a recipe's key does not say which element it is
    return moved(source, view.layout, source.offset)


def read(View view not None):
    """A view's values as an ndarray of its own, with its axes stored in the same order."""
    if view.storage.tape is not None:
        view.storage.tape.refuse("conversion to an ndarray")
    return fetch(view)


cdef object copy_on_host(View view):
    array = <object>as_ndarray(memory_of(view.storage), view.dtype, view.code, view.layout, view.offset, 0)
    return array.copy("K")


cpdef object fetch(View view):
    """`read`, for where no gradient is lost: the values are being printed, or their storage is moving."""
    cdef Backend backend
    cdef Layout layout = view.layout
    cdef Py_ssize_t itemsize = ITEM_SIZES[view.code]
    spoil_trace()
    if layout.size > view.storage.size:  # it is broadcast
        host_device._backend.check_size(int(layout.size) * int(itemsize))
    if view.storage.backend is None:
        return copy_on_host(view)
    if not layout.size:
        return np.empty(layout.shape, view.dtype)
    if unread_errors:
        deferred.report(view.storage.backend)
    with engine_lock:
        view = original(view)
        if (backend := view.storage.backend) is None:
            return copy_on_host(view)
        compute(view.storage)
        is_sparse = layout.high - layout.low - layout.size > layout.size + CHEAP_GAP_BYTES // itemsize
        if is_sparse and (backend.has_float64 or not is_double(view.code)):
            view = snapshot(view, backend, layout.order)
            layout = view.layout
        held = new_view(alias(view.storage), view.dtype, view.code, layout, view.offset + layout.low)
        in_transfer = pin(view.storage, IN_TRANSFER)
    span = np.empty(layout.shape if layout.contiguous else layout.high - layout.low + 1, view.dtype)
    backend.download(held, span.reshape(-1))
    del in_transfer
    if layout.contiguous:
        return span
    if layout.dense and not layout.low:
        return np.ndarray(layout.shape, view.dtype, span, 0, [stride * itemsize for stride in layout.strides])
    return view.over(span, view.offset + layout.low).copy("K")
