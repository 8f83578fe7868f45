"""Flattening pending values into one formula, and deciding which must be computed on their own first.

1. Walk down from each result, with a stack. A view of a pending value is absorbed: its strides are pushed
   through to the node's inputs. A view that has been met before is not walked again.
2. A pending value that cannot be absorbed, or that is better stored, is a *blocker*.
3. If the formula is too large for one kernel, the value that best cuts it is a blocker too.
4. With blockers there is no formula. The caller computes them, and tries again.

Each step is written to a key as it is met, and that key finds the formula's structure.
"""

cimport cython

from gputensor.engine.dtypes cimport DTYPES, INT64, ITEM_SIZES, code_of, scalar_code
from gputensor.engine.formula cimport (
    APPLY_STEP,
    CLAMPED_STEP,
    GATHER_STEP,
    LOAD_STEP,
    MAX_WORDS,
    NARROW,
    POSITION_STEP,
    REDUCE_STEP,
    SCALAR_STEP,
    Key,
    StepKind,
    add_step,
    add_word,
    is_wide,
    new_formula,
    structure_for,
)
from gputensor.engine.layout cimport canonical, composed, line, regrouped
from gputensor.engine.pending cimport is_among, reach
from gputensor.engine.placement cimport to_device
from gputensor.engine.storage cimport (
    CLAMPED,
    GATHERING,
    LOOP,
    PENDING,
    POSITIONS,
    REDUCTION,
    TensorStorage,
    moved,
)

import numpy as np

from gputensor.core.operation import loop_of
from gputensor.core.ops import COPY

cdef enum:
    # Recording keeps graphs small, but a value that is read through several views is repeated for each.
    MAX_STEPS = 192
    # A GPU thread holds a vector of every leaf in registers.
    MAX_LEAVES = 28
    # A value that this many kernels have each worked out is stored by the next that needs it.
    MAX_USES = 3
    # Below this many elements, repeating a costly operation is cheaper than another launch.
    WORTH_A_LAUNCH = 65536
    # A value that takes no more than this to work out is not stored, if it is much larger than its inputs.
    CHEAP_WEIGHT = 12
    # The most operands that one operation has, and the most results that are asked of one formula.
    MAX_OPERANDS = 64
    # The room for each of a walk's tables. A walk that would need more is too large for a kernel anyway.
    ROOM = 320


cdef struct Seen:
    # A view, and the step that gives its values.
    void *storage
    void *layout
    Py_ssize_t offset
    int code, step


cdef struct Frame:
    # A node that waits for the steps of its inputs, which pile up from `first_value` on.
    Seen view
    StepKind kind
    void *what
    void *inputs
    int next_input, first_value, leaf


cdef struct Tables:
    Key key
    Seen seen[ROOM]
    Frame frames[ROOM]
    int values[ROOM]
    int absorptions[ROOM]


cdef unsigned long long latest_fusion = 0
cdef tuple CASTS = tuple([loop_of(COPY, (each,), each) for each in DTYPES])


cdef Rows row_geometry(Layout layout, int row_rank) noexcept:
    cdef Rows rows = Rows(1, 1, 1)
    cdef Py_ssize_t step, fastest = 0
    cdef int axis
    for axis in range(layout.ndim - 1, -1, -1):
        step = abs(layout.steps[axis]) if layout.lengths[axis] != 1 else 0
        if axis >= layout.ndim - row_rank:
            rows.length *= layout.lengths[axis]
            if step and (step < fastest or not fastest):
                fastest = step
        else:
            rows.count *= layout.lengths[axis]
            if 0 < step < fastest:
                rows.interleaved *= layout.lengths[axis]
    return rows


cdef Py_ssize_t trailing_size(Layout shape, int rank) noexcept:
    cdef Py_ssize_t size = 1
    cdef int axis
    for axis in range(shape.ndim - rank, shape.ndim):
        size *= shape.lengths[axis]
    return size


cdef int repeating_rank(Layout layout, Py_ssize_t rows, Py_ssize_t length) noexcept:
    """How many last axes repeat each of `rows` values `length` times, if that is all that it does. Else 0."""
    cdef int split = layout.ndim, axis
    cdef Py_ssize_t expected = 1
    while split and (layout.lengths[split - 1] == 1 or not layout.steps[split - 1]):
        split -= 1
    while split < layout.ndim and trailing_size(layout, layout.ndim - split) != length:
        split += 1
    for axis in range(split - 1, -1, -1):
        if layout.lengths[axis] != 1 and layout.steps[axis] != expected:
            return 0
        expected *= layout.lengths[axis]
    return layout.ndim - split if expected == rows else 0


cdef bint is_worth_storing(TensorStorage storage) except -1:
    cdef TensorStorage each
    cdef Py_ssize_t inputs = 0
    if storage.node.weight > CHEAP_WEIGHT:
        return True
    for each in reach(storage.node.inputs):
        inputs += each.nbytes if each.state != PENDING else 0
    return inputs >= storage.nbytes // 4


cdef bint is_costly(TensorStorage storage) except -1:
    cdef TensorStorage each
    cdef bint costly = False
    for each in [storage, *reach(storage.node.inputs)]:
        if each.state == PENDING:
            # What follows a row reduction is worked out once a row, however often it is broadcast.
            if each.node.kind == REDUCTION:
                return False
            costly = costly or (each.node.kind == LOOP and each.node.op.op.costly)
    return costly


cdef tuple seen_through(View view, Node node):
    """A node's inputs as a view of its result sees them, or None if no strides can say that."""
    cdef list inputs = []
    cdef Py_ssize_t offset
    cdef Layout layout
    for operand in node.inputs:
        if type(operand) is View:
            offset = view.offset
            layout = composed(view.layout, &offset, (<View>operand).layout)
            if layout is None:
                return None
            operand = moved(<View>operand, layout, (<View>operand).offset + offset)
        inputs.append(operand)
    return tuple(inputs)


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class Fusion:
    """One attempt at a kernel.

    `outputs` are pending storages that the kernel will store, and so must work out whatever it costs.
    `absorbed` are all the pending storages that it takes in.
    """

    cdef Tables *tables
    cdef Backend backend
    cdef Layout shape
    cdef list outputs, blockers, leaves, scalars, absorbed, held
    cdef unsigned long long number
    cdef int step_count, seen_count, frame_count, value_count
    cdef int uses_allowed, reductions_left, row_rank, row_code
    cdef Py_ssize_t interleaved
    cdef bint is_too_large

    cdef int push(self, StepKind kind, object what, int *arguments, int count, Seen *view) except -1:
        """Add a step, which gives the values of `view` if there is one."""
        cdef Key *key = &self.tables.key
        cdef int number
        if self.step_count > MAX_STEPS or key.count + count + 2 * ROOM > MAX_WORDS:
            self.is_too_large = True
            return 0
        add_step(key, kind, what, count)
        for number in range(count):
            add_word(key, arguments[number])
        if view != NULL:
            self.tables.seen[self.seen_count] = view[0]
            self.tables.seen[self.seen_count].step = self.step_count
            self.seen_count += 1
        self.step_count += 1
        return self.offer(self.step_count - 1)

    cdef int offer(self, int step) except -1:
        """Hand a step to the node that waits for it."""
        self.is_too_large |= self.value_count == ROOM - 1
        self.tables.values[self.value_count] = step
        self.value_count += 1
        return 0

    cdef int descend(self, StepKind kind, object what, tuple inputs, Seen *view) except -1:
        cdef Frame *frame = &self.tables.frames[self.frame_count]
        self.held.append(inputs)
        frame.view, frame.kind, frame.what, frame.inputs = view[0], kind, <void *>what, <void *>inputs
        frame.next_input, frame.first_value = 0, self.value_count
        if kind == GATHER_STEP or kind == CLAMPED_STEP:
            frame.next_input, frame.leaf = 1, self.load(inputs[0])
        self.frame_count += 1
        self.is_too_large |= self.frame_count == ROOM or len(self.leaves) > ROOM
        return 0

    cdef int load(self, View view) except -1:
        if view.storage.state == PENDING:
            self.blockers.append(view.storage)
        elif view.storage.backend is not self.backend:
            # It moved while only an unfinished call was reading it. All of it comes along, since a gather's
            # table stands as its first element.
            everything = moved(view, line(view.storage.nbytes // ITEM_SIZES[view.code]), 0)
            view = moved(to_device(everything, self.backend), view.layout, view.offset)
        self.leaves.append(view)
        return len(self.leaves) - 1

    cdef int meet(self, object operand) except -1:
        """Find an operand's step, or start on the node that will give it."""
        cdef int number, code
        if type(operand) is not View:
            if (code := scalar_code(operand)) < 0:
                raise TypeError(f"a formula cannot take {operand!r}")
            number = len(self.scalars)
            self.scalars.append(operand)
            return self.push(SCALAR_STEP, DTYPES[code], &number, 1, NULL)
        cdef View view = <View>operand
        cdef TensorStorage storage = view.storage
        cdef Layout layout = canonical(view.layout)
        cdef Seen this = Seen(<void *>storage, <void *>layout, view.offset, view.code, 0)
        cdef Seen *other
        cdef bint is_new = storage.fusion != self.number
        for number in range(0 if is_new else self.seen_count):
            other = &self.tables.seen[number]
            if other.storage == this.storage and other.layout == this.layout:
                if other.offset == this.offset and other.code == this.code:
                    return self.offer(other.step)
        storage.fusion = self.number
        cdef Node node = storage.node
        if node is not None and node.kind == POSITIONS and view.code == INT64:
            number = len(self.leaves)
            self.leaves.append(view)
            return self.push(POSITION_STEP, DTYPES[INT64], &number, 1, &this)
        cdef tuple inputs = None if node is None else self.absorb(view, node, is_new)
        if inputs is None:
            number = self.load(view)
            return self.push(LOAD_STEP, DTYPES[view.code], &number, 1, &this)
        if node.kind == GATHERING or node.kind == CLAMPED:
            kind = GATHER_STEP if node.kind == GATHERING else CLAMPED_STEP
            return self.descend(kind, DTYPES[view.code], inputs, &this)
        return self.descend(APPLY_STEP if node.kind == LOOP else REDUCE_STEP, node.op, inputs, &this)

    cdef int walk(self) except -1:
        """Go on until no node is waiting."""
        cdef Frame *frame
        cdef int arguments[MAX_OPERANDS]
        cdef int number, count
        while self.frame_count and not self.is_too_large:
            frame = &self.tables.frames[self.frame_count - 1]
            if frame.next_input < len(<tuple>frame.inputs):
                frame.next_input += 1
                self.meet((<tuple>frame.inputs)[frame.next_input - 1])
                continue
            count = 0
            if frame.kind == GATHER_STEP or frame.kind == CLAMPED_STEP:
                arguments[0], count = frame.leaf, 1
            if self.value_count - frame.first_value >= MAX_OPERANDS:
                raise ValueError(f"an operation can have {MAX_OPERANDS - 1} operands at most")
            for number in range(frame.first_value, self.value_count):
                arguments[count] = self.tables.values[number]
                count += 1
            self.value_count, self.frame_count = frame.first_value, self.frame_count - 1
            self.push(frame.kind, <object>frame.what, arguments, count, &frame.view)
        return 0

    cdef tuple absorb(self, View view, Node node, bint is_new):
        """The node's inputs as this view sees them, or None if it is better, or only, read from memory."""
        cdef TensorStorage storage = view.storage
        cdef Py_ssize_t place = len(self.absorbed) if is_new else 0
        cdef tuple inputs
        if view.code != storage.code or node.kind == POSITIONS:
            return None
        while place < len(self.absorbed) and self.absorbed[place] is not storage:
            place += 1
        cdef int views = self.tables.absorptions[place] + 1 if place < len(self.absorbed) else 1
        cdef double work = <double>views * self.shape.size
        if not is_among(storage, self.outputs):
            if node.uses >= self.uses_allowed and is_worth_storing(storage):
                return None
            if work > 2.0 * storage.size and work > WORTH_A_LAUNCH and is_costly(storage):
                return None
        if node.kind == REDUCTION:
            inputs = self.absorb_rows(view, node)
        elif node.kind == CLAMPED:
            inputs = self.absorb_clamped(view, node)
        elif canonical(view.layout) is canonical(node.layout):
            inputs = node.inputs
        else:
            inputs = seen_through(view, node)
        if inputs is not None:
            self.tables.absorptions[place] = views
            if views == 1:
                self.absorbed.append(storage)
                self.is_too_large |= place == ROOM - 1
        return inputs

    cdef tuple absorb_clamped(self, View view, Node node):
        """The leaf, which may overhang its memory, and the first and last addresses that it may read."""
        cdef View span = node.inputs[0]
        cdef Py_ssize_t offset = view.offset
        cdef Layout layout = composed(view.layout, &offset, <Layout>node.op[0])
        if layout is None:
            return None
        if span.storage.backend is not self.backend:  # as in `load`, which must not copy from an overhang
            span = to_device(span, self.backend)
        leaf = moved(span, layout, span.offset + node.op[1] + offset)
        return leaf, np.int64(span.offset), np.int64(span.offset + span.layout.size - 1)

    cdef tuple absorb_rows(self, View view, Node node):
        cdef View source = node.inputs[0]
        cdef Py_ssize_t length = source.layout.size // node.layout.size
        if not (node.is_fusable and self.reductions_left):
            return None
        cdef int rank = repeating_rank(view.layout, node.layout.size, length)
        if not rank or (self.row_rank and trailing_size(self.shape, self.row_rank) != length):
            return None
        cdef Layout aligned = regrouped(source.layout, self.shape.ndim, self.shape.lengths)
        # A reduction's order of arithmetic follows from its dtype, and a kernel has only one order.
        cdef int code = code_of(node.op.operand)
        if aligned is None or (self.row_rank and code != self.row_code):
            return None
        self.row_code, self.row_rank = code, self.row_rank or rank
        self.reductions_left -= 1
        return (moved(source, aligned, source.offset), *node.inputs[1:])

    cdef TensorStorage cut(self, int results):
        """What to compute first: a value that is repeated, else the one that best halves the work."""
        cdef TensorStorage storage, best = None
        cdef int place, heaviest = 0
        for storage in self.absorbed:
            heaviest = max(heaviest, storage.node.weight)
        for place, storage in enumerate(self.absorbed):
            if not is_among(storage, self.outputs):
                if self.tables.absorptions[place] > 1:
                    return storage
                if best is None or (
                    abs(2 * storage.node.weight - heaviest) < abs(2 * best.node.weight - heaviest)
                ):
                    best = storage
        return self.outputs[0] if best is None and results > 1 and self.outputs else best

    cdef Formula finish(self, int results):
        """The formula, or None if there are blockers, which a formula too large for one kernel now has."""
        cdef View leaf
        cdef TensorStorage storage
        cdef bint wide = self.shape.size >= NARROW
        for leaf in self.leaves:
            wide |= is_wide(leaf)
        cdef Py_ssize_t index_bytes = 8 if wide else 4, rank = self.shape.ndim
        cdef Py_ssize_t needed = len(self.leaves) * (8 + index_bytes * (1 + rank)) + 3 * index_bytes * rank
        for scalar in self.scalars:
            needed += max(ITEM_SIZES[scalar_code(scalar)], 8)
        if self.is_too_large or len(self.leaves) > MAX_LEAVES or needed > self.backend.argument_bytes:
            if not self.blockers and (storage := self.cut(results)) is not None:
                self.blockers.append(storage)
        if self.blockers:
            return None
        if self.is_too_large:
            raise ValueError("this operation has too many operands for one kernel")
        for storage in self.absorbed:
            storage.node.uses += 1
        structure = structure_for(
            &self.tables.key, self.shape, self.leaves, self.tables.values, results, self.row_rank,
            self.interleaved, wide,
        )
        return new_formula(structure, self.leaves, self.scalars)


cdef Fusion start(Tables *tables, Backend backend, Layout shape, list outputs, bint rows, list blockers):
    global latest_fusion
    cdef Fusion fusion = Fusion.__new__(Fusion)
    cdef TensorStorage storage
    latest_fusion += 1
    tables.key.count = 0
    fusion.tables, fusion.number, fusion.backend, fusion.shape = tables, latest_fusion, backend, shape
    fusion.outputs, fusion.blockers = outputs, blockers
    fusion.leaves, fusion.scalars, fusion.absorbed, fusion.held = [], [], [], []
    fusion.reductions_left, fusion.interleaved = MAX_ROW_REDUCTIONS if rows else 0, 1
    # What only an output uses has been worked out as often as that output, and needs no storing.
    fusion.uses_allowed = MAX_USES
    for storage in outputs:
        if storage.node is not None:
            fusion.uses_allowed = max(fusion.uses_allowed, storage.node.uses + 1)
    return fusion


cdef Formula fuse_values(
    Backend backend, Layout shape, list values, list dtypes, list outputs, bint rows, list blockers
):
    """The formula whose results are these views of one shape, each cast to its dtype. Needs the lock.

    It is None if it has added to `blockers`. `rows` says whether it may take in reductions of its rows.
    """
    cdef Tables tables
    cdef Fusion fusion = start(&tables, backend, shape, outputs, rows, blockers)
    cdef int number, step, code
    cdef View value
    for number, value in enumerate(values):
        fusion.meet(value)
        fusion.walk()
        if fusion.is_too_large:
            break
        if value.code != (code := code_of(dtypes[number])):
            fusion.value_count -= 1
            step = tables.values[fusion.value_count]
            fusion.push(APPLY_STEP, CASTS[code], &step, 1, NULL)
    return fusion.finish(len(values))


cdef Formula fuse_reductions(Backend backend, list outputs, bint rows, list blockers):
    """`fuse_values`, for the result of a reduction, or of several that have one input."""
    cdef Tables tables
    cdef Node node = (<TensorStorage>outputs[0]).node
    cdef Layout shape = (<View>node.inputs[0]).layout
    cdef Fusion fusion = start(&tables, backend, shape, outputs, rows, blockers)
    cdef Seen nothing = Seen(NULL, NULL, 0, 0, 0)
    cdef TensorStorage storage
    fusion.row_rank, fusion.row_code = shape.ndim - node.layout.ndim, code_of(node.op.operand)
    fusion.interleaved = row_geometry(shape, fusion.row_rank).interleaved
    for storage in outputs:
        fusion.descend(REDUCE_STEP, storage.node.op, storage.node.inputs, &nothing)
        fusion.walk()
    return fusion.finish(len(outputs))
