"""Writes to a pending array, which give it a new formula and launch nothing.

If all of it is written, the new value is its formula. So a chain of `+=` on a new array is one kernel.

A write to a box of it, such as `a[1:-1, 1:-1] = v`, is a *patch*. The new formula picks the value within the
box, and the old one outside it:

1. The value is in the shape of the box. It is *widened* to the whole shape: its operations are recorded
   again, on views that have the same strides but go on past the sides of the box.
2. Such a view may overhang its memory. So it becomes a CLAMPED node, whose loads stay within the memory that
   the value really reads. What they find outside the box is never picked.

So `concatenate` and `pad`, which write pieces to a new array, fuse into what reads them.
"""

cimport cython

from gputensor.engine.dtypes cimport DTYPES, INT64, ITEM_SIZES, code_of
from gputensor.engine.evaluate cimport whole
from gputensor.engine.formula cimport NARROW
from gputensor.engine.fuse cimport seen_through
from gputensor.engine.graph cimport cast_loop, pend
from gputensor.engine.layout cimport (
    MAX_AXES,
    Layout,
    as_shape_layout,
    canonical,
    gapless,
    intern,
    packed,
    permuted,
    read_order,
)
from gputensor.engine.liveness cimport claim
from gputensor.engine.overlap cimport coincide
from gputensor.engine.pending cimport is_among, live_readers, reach
from gputensor.engine.placement cimport allocated, home_among
from gputensor.engine.residence cimport span_of
from gputensor.engine.route cimport choose
from gputensor.engine.storage cimport (
    CLAMPED,
    GATHERING,
    LOOP,
    PENDING,
    POSITIONS,
    SHARED,
    Node,
    TensorStorage,
    books,
    host_device,
    moved,
    new_node,
    new_storage,
    new_view,
    recordings,
)
from gputensor.engine.trace cimport is_tracing, traced

import numpy as np

from gputensor.core.operation import loop_of
from gputensor.core.ops import CANVAS, WITHIN

cdef enum:
    # Each patch costs every element of the array a test, and perhaps a load. This many cover a grid and its
    # four edges.
    MAX_PATCHES = 5
    # A box must be this share of a large array, or a launch of its own costs less than those tests.
    LEAST_SHARE = 8
    # For the same reason, a large array is joined lazily from no more pieces than this.
    FEW_PIECES = 2
    # And those tests would cost more than the pass that they save, if its rows were shorter than this.
    LEAST_ROW = 128
    # The arrays that count as large: on a CPU, and where memory is far faster than a launch.
    LARGE_ON_CPU = 1 << 15
    LARGE_ON_GPU = 1 << 20


cdef inline bint is_large(Py_ssize_t size, Backend backend) noexcept:
    return size > (LARGE_ON_CPU if backend.works_in_place else LARGE_ON_GPU)


cdef bint tests_are_cheap(Layout shape, const Py_ssize_t *lengths, int code, Backend backend) noexcept:
    """Whether a box of these lengths may be a patch, given the size of its elements and of its rows."""
    cdef int axis
    if not is_large(shape.size, backend):
        return True
    for axis in range(shape.ndim):
        if lengths[axis] < shape.lengths[axis] and shape.lengths[axis] * shape.steps[axis] < LEAST_ROW:
            return False
    return ITEM_SIZES[code] >= 4


cdef inline bint is_plain_operation(TensorStorage storage) except -1:
    """Whether it is pending, and so cheap that working it out for the whole array would do no harm."""
    return storage.state == PENDING and storage.node.kind == LOOP and not storage.node.op.op.costly


cdef inline bint is_blank(Node node) except -1:
    return node.kind == LOOP and node.op.op is CANVAS and type(node.inputs[0]) is not View


cdef int count_patches(Node node) except -1:
    cdef int count = 0
    while node is not None and node.kind == LOOP and node.op.op in WITHIN:
        node, count = (<View>node.inputs[1]).storage.node, count + 1
    return count + (node is not None and node.kind == LOOP and node.op.op is CANVAS and not is_blank(node))


cdef tuple parts_of(View view, TensorStorage target, bint is_root):
    """The inputs of the operation that gives a view, if it is to be widened too. Else the view is a leaf."""
    cdef TensorStorage storage = view.storage
    if storage is target or not is_plain_operation(storage) or view.code != storage.code:
        return None
    # One that the program holds would be worked out again by its other readers.
    return seen_through(view, storage.node) if is_root or not storage.is_listed else None


cdef inline tuple key_of(View view):
    return view.storage, canonical(view.layout), view.offset, view.code


cdef dict trace_value(View value, View target):
    """Each view that a value is made from, after its own parts, with those parts.

    It is None if the value is better written at once. `target` is the box that it will fill, if known.
    """
    cdef dict found = {}
    cdef list stack = [(value, None)]
    cdef TensorStorage storage, written = None if target is None else target.storage
    cdef View view
    while stack:
        view, parts = stack.pop()
        if key_of(view) in found:
            continue
        if parts is None and (parts := parts_of(view, written, view is value)) is not None:
            stack.append((view, parts))
            stack += [(each, None) for each in parts if type(each) is View]
            continue
        found[key_of(view)], storage = (view, parts), view.storage
        if parts is not None:
            continue
        if storage is written:
            if not coincide(view, target) or view.code != target.code:
                return None
        elif storage.backend is None or storage.pins[<int>SHARED] or storage.size >= NARROW // 4:
            return None
        elif not view.layout.in_c_order:  # a kernel of its own would transpose it in tiles
            return None
        elif storage.state == PENDING and (view is value or not storage.is_listed):
            return None  # it would have to be stored first, where a write needs no such pass
    return found


@cython.final
@cython.internal
@cython.no_gc
cdef class Box:
    """A part of a pending storage that runs along the axes of its node, one step at a time."""

    cdef Backend backend
    cdef Layout shape
    cdef Py_ssize_t corner[MAX_AXES]
    cdef Py_ssize_t lengths[MAX_AXES]
    # For each axis, the one of the target that runs along it, or -1.
    cdef int sources[MAX_AXES]
    cdef Layout target
    cdef int cut_axes

    cdef bint find(self, View target) except -1:
        cdef Layout layout = target.layout, shape = target.storage.node.layout
        cdef Py_ssize_t rest = target.offset + layout.low
        cdef int axis, source, matched = 0
        self.backend, self.shape, self.target = target.storage.backend, shape, layout
        for axis in range(shape.ndim):
            self.corner[axis], self.lengths[axis], self.sources[axis] = 0, 1, -1
            if shape.lengths[axis] == 1:
                continue
            self.corner[axis], rest = rest // shape.steps[axis], rest % shape.steps[axis]
            for source in range(layout.ndim):
                if layout.lengths[source] > 1 and abs(layout.steps[source]) == shape.steps[axis]:
                    self.lengths[axis], self.sources[axis] = layout.lengths[source], source
            if self.corner[axis] + self.lengths[axis] > shape.lengths[axis]:
                return False
            matched += self.sources[axis] >= 0
            self.cut_axes += self.lengths[axis] < shape.lengths[axis]
        for source in range(layout.ndim):
            matched -= layout.lengths[source] > 1
        return not matched and 0 < self.cut_axes <= len(WITHIN)

    cdef View aligned(self, View view):
        """A view of the target's shape, with the box's axes."""
        cdef Py_ssize_t steps[MAX_AXES]
        cdef Py_ssize_t offset = view.offset
        cdef int axis, source
        for axis in range(self.shape.ndim):
            source = self.sources[axis]
            steps[axis] = 0 if source < 0 else view.layout.steps[source]
            if source >= 0 and self.target.steps[source] < 0:
                offset, steps[axis] = offset + (self.lengths[axis] - 1) * steps[axis], -steps[axis]
        return moved(view, intern(self.shape.ndim, self.lengths, steps), offset)

    cdef View widened(self, View leaf):
        """A view of the whole shape, with a leaf's values in the box."""
        cdef Py_ssize_t steps[MAX_AXES]
        cdef View span = span_of(leaf)
        cdef Py_ssize_t offset = leaf.offset, size = self.shape.size
        cdef int axis
        for axis in range(self.shape.ndim):
            steps[axis] = leaf.layout.steps[axis] if self.lengths[axis] > 1 else 0
            # One slab of a stack is not read again beside each of the others, which overhang instead.
            if self.lengths[axis] == 1 < self.shape.lengths[axis] <= MAX_PATCHES:
                if self.shape.lengths[axis] * self.shape.steps[axis] == size and span.layout.size > 1:
                    steps[axis] = span.layout.size
            offset -= self.corner[axis] * steps[axis]
        cdef Layout layout = intern(self.shape.ndim, self.shape.lengths, steps)
        cdef bint fits = 0 <= offset + layout.low and offset + layout.high < leaf.storage.size
        cdef bint reads_no_more = layout.high - layout.low < span.layout.size
        if leaf.code == leaf.storage.code and fits and (reads_no_more or 4 * self.target.size >= 3 * size):
            return moved(leaf, layout, offset)
        if max(-layout.low, layout.high) >= NARROW // 4:
            return None
        place = layout, offset - span.offset
        return whole(pend(CLAMPED, place, (span,), self.shape, leaf.dtype, self.backend))

    cdef View recorded_again(self, dict found, TensorStorage target, TensorStorage old):
        """The last of `trace_value`'s views, widened, or None. The target's values are now in `old`."""
        cdef dict made = {}
        cdef View view, wide = None
        for key, (view, parts) in found.items():
            if view.storage is target:
                wide = new_view(old, old.dtype, old.code, self.shape, 0)
            elif parts is None:
                wide = self.widened(view)
            elif view.storage.state == PENDING:
                inputs = tuple([fresh(made[key_of(each)]) if type(each) is View else each for each in parts])
                wide = whole(pend(LOOP, view.storage.node.op, inputs, self.shape, view.dtype, self.backend))
            else:
                wide = None
            if wide is None:
                break
            made[key] = wide
        return wide

    cdef TensorStorage patched(self, object value, TensorStorage old):
        """A pending storage with a widened value or a scalar in the box, and the old values around it."""
        cdef Py_ssize_t steps[MAX_AXES]
        cdef Node node = old.node
        cdef TensorStorage indices = None
        cdef int axis, other
        dtype = old.dtype
        if is_blank(node) and type(value) is View:
            return pend(LOOP, node.op, (value,), self.shape, dtype, self.backend)
        if node.kind == LOOP and node.op.op in WITHIN:  # with the same indices, a kernel works them out once
            indices = (<View>node.inputs[2]).storage
        else:
            indices = pend(POSITIONS, None, (), self.shape, DTYPES[INT64], self.backend)
        inputs = [value, whole(old)]
        for axis in range(self.shape.ndim):
            if self.lengths[axis] < self.shape.lengths[axis]:
                # Along the slowest axis, the flat index will do, which a kernel has without dividing.
                along, unit = self.shape, self.shape.steps[axis]
                if self.shape.lengths[axis] * unit < self.shape.size:
                    for other in range(self.shape.ndim):
                        steps[other] = other == axis
                    along, unit = intern(self.shape.ndim, self.shape.lengths, steps), 1
                start, stop = self.corner[axis] * unit, (self.corner[axis] + self.lengths[axis]) * unit
                inputs += new_view(indices, DTYPES[INT64], INT64, along, 0), np.int64(start), np.int64(stop)
        dtypes = (dtype, dtype) + (DTYPES[INT64],) * 3 * self.cut_axes
        loop = loop_of(WITHIN[self.cut_axes - 1], dtypes, dtype)
        return pend(LOOP, loop, tuple(inputs), self.shape, dtype, self.backend)


cdef inline View fresh(View view):
    """Each node has views of its own, so that their references tell `find_donor` who reads a storage."""
    return moved(view, view.layout, view.offset)


cdef tuple redirected(tuple inputs, TensorStorage old, TensorStorage new):
    """A node's inputs as new views, with one storage in place of another."""
    cdef list views = list(inputs)
    cdef View view
    for place, each in enumerate(inputs):
        if type(each) is View:
            view = <View>each
            storage = new if view.storage is old else view.storage
            views[place] = new_view(storage, view.dtype, view.code, view.layout, view.offset)
    return tuple(views)


cdef TensorStorage set_aside(TensorStorage storage, list readers):
    """A new storage with a pending one's formula, which `readers` read in its place from now on."""
    cdef TensorStorage each, old = new_storage(storage.size, storage.dtype, storage.code, storage.home)
    cdef Node node = storage.node
    old.node = new_node(node.kind, node.op, redirected(node.inputs, None, None), node.layout, node.weight)
    old.node.uses, old.node.epoch = node.uses, node.epoch
    old.backend, old.state, old.has_readers = storage.backend, PENDING, True
    for each in readers:
        if each.state == PENDING and each is not storage:
            each.node.inputs = redirected(each.node.inputs, storage, old)
    return old


cdef Box box_to_patch(View target):
    """The box that a write fills, or None if it is no box, or not worth a patch."""
    cdef TensorStorage storage = target.storage
    cdef int patches = count_patches(storage.node)
    cdef Box box = Box.__new__(Box)
    if patches >= MAX_PATCHES or storage.size >= NARROW // 4 or not box.find(target):
        return None
    if not tests_are_cheap(box.shape, box.lengths, storage.code, storage.backend):
        return None
    if patches or is_blank(storage.node) or LEAST_SHARE * target.layout.size >= storage.size:
        return box
    return None if is_large(storage.size, storage.backend) else box


cdef bint rewrites(Backend backend, View target, object value) except -1:
    """Write to a pending target by changing its formula, if that can be done. Needs the lock.

    The value is a view of the target's shape on the same back end, or a scalar of its dtype.
    """
    cdef TensorStorage each, old = None, storage = target.storage
    cdef View view = value if type(value) is View else None
    cdef Box box = None
    cdef dict found = None
    if recordings or storage.node.kind not in (LOOP, GATHERING) or storage.tape is not None:
        return False
    if not storage.is_listed or target.code != storage.code or (view is not None and view.storage is storage):
        return False
    if not (target.layout.contiguous and target.layout.size == storage.size):
        if (box := box_to_patch(target)) is None:
            return False
        if view is not None and (found := trace_value(box.aligned(view), box.aligned(target))) is None:
            return False
    cdef list parts = reach((value,))
    if not all([is_among(each, parts) for each in live_readers(storage)]):
        return False
    if box is not None or is_among(storage, parts):
        old = set_aside(storage, parts)
    parts = None
    if box is None:
        inputs = (value if view is None else fresh(view),)
        each = pend(LOOP, cast_loop(target.dtype), inputs, packed(target.layout), target.dtype, backend)
    else:
        if view is not None and (value := box.recorded_again(found, storage, old)) is None:
            return False
        if old.state != PENDING:
            return False
        each = box.patched(value, old)
    old = found = value = inputs = None
    if each.state != PENDING or storage.state != PENDING:
        return False
    storage.node, storage.notes, storage.has_readers = each.node, None, False
    each = None
    books.epoch += 1
    claim(storage)
    return True


cdef bint would_be_patch(View piece, Layout shape, int *order, int code, Backend backend) except -1:
    """`shape` is the array's, as it is stored, and `order` that of its axes, or NULL."""
    if piece.layout.ndim != shape.ndim or piece.storage.tape is not None:
        return False
    if order != NULL:
        piece = moved(piece, permuted(piece.layout, order), piece.offset)
    if not tests_are_cheap(shape, piece.layout.lengths, code, backend):
        return False
    if piece.storage.backend is None:
        return piece.layout.size <= 1  # which is written as a scalar
    return trace_value(piece, None) is not None


def canvas(shape, dtype, order, pieces):
    """A new array with undefined values, to which these views will be written, each to a box.

    It is pending if they can all be patches. Its axes are stored in `order`.
    """
    if is_tracing():
        return traced(canvas, (shape, dtype, order, pieces))
    cdef int axes[MAX_AXES]
    cdef Layout layout = as_shape_layout(shape), stored = layout
    cdef View piece
    cdef tuple views = tuple(pieces)
    cdef int code = code_of(cast_loop(dtype).dtype)  # which raises for a dtype that we lack
    if order is not None:
        read_order(order, layout.ndim, axes)
        layout = gapless(layout.ndim, layout.lengths, axes)
        stored = permuted(layout, axes)
    loop = loop_of(CANVAS, (dtype,), dtype)
    cdef Backend backend = choose(views, layout.size, host_device, loop, None)
    cdef bint is_lazy = len(views) <= (FEW_PIECES if is_large(layout.size, backend) else MAX_PATCHES)
    is_lazy = is_lazy and backend.device is not host_device and not recordings
    # If no reader takes it in, a CPU keeps up with plain copies only on elements of this size.
    if backend.works_in_place and is_large(layout.size, backend) and dtype.itemsize < 8:
        is_lazy = False
    for piece in views if is_lazy else ():
        is_lazy &= would_be_patch(<View?>piece, stored, NULL if order is None else axes, code, backend)
    if not (is_lazy and layout.size):
        return allocated(layout, dtype, backend, home_among(views, host_device))
    cdef TensorStorage storage = pend(LOOP, loop, (dtype.type(0),), stored, dtype, backend)
    return new_view(storage, dtype, storage.code, layout, 0)
