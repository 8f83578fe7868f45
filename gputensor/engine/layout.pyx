"""Shapes with strides, and the arithmetic on them. Strides and offsets count elements.

Layouts are interned: two with the same shape and strides are one object. So they compare and hash by
identity, which makes them cheap keys for plans. The table holds no references: a layout leaves it as it
dies. Where compiled code needs only a shape, it passes a layout and ignores the strides.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.math cimport fabs

cdef enum:
    # The newest layouts are kept alive, so that a loop does not make the same few again in each round.
    KEPT = 1024

# Sizes and positions stay below this, so that the sum of two cannot overflow.
cdef double LIMIT = 2.0**62

cdef void **buckets = <void **>PyMem_Calloc(4 * KEPT, sizeof(void *))
cdef size_t bucket_mask = 4 * KEPT - 1, population = 0, turn = 0
cdef list kept = [None] * KEPT


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Layout:
    """Where each index of a shape lies, relative to the first element. Make one with `layout_of`.

    `low` and `high` are the lowest and highest position reached. `contiguous` means C order with no gaps,
    and `dense` one gapless run in some order of the axes, forwards or backwards.
    """

    def __init__(self):
        raise TypeError("make a Layout with layout_of")

    def __dealloc__(self):
        global population
        cdef void **link = &buckets[self._hash & bucket_mask]
        while link[0] != NULL and link[0] != <void *>self:
            link = &(<Layout>link[0])._next
        if link[0] != NULL:
            link[0] = self._next
            population -= 1
        if self.lengths != self._room:
            PyMem_Free(self.lengths)

    @property
    def shape(self):
        if self._shape is None:
            self._shape = tuple([self.lengths[axis] for axis in range(self.ndim)])
        return self._shape

    @property
    def strides(self):
        if self._strides is None:
            self._strides = tuple([self.steps[axis] for axis in range(self.ndim)])
        return self._strides

    @property
    def order(self):
        """The axes from slowest to fastest in memory, or None where that is C order."""
        if self._order is None and not self.in_c_order:
            self._order = memory_order((self,))
        return self._order

    @property
    def canonical(self):
        """The same positions, with the meaningless stride of each axis of length 1 set to 0."""
        return canonical(self)

    def __repr__(self):
        return f"Layout(shape={self.shape}, strides={self.strides})"


cdef inline Py_ssize_t magnitude(Py_ssize_t n) noexcept:
    return -n if n < 0 else n


cdef void grow_table() noexcept:
    global buckets, bucket_mask
    cdef size_t index, mask = 2 * bucket_mask + 1
    cdef void **larger = <void **>PyMem_Calloc(mask + 1, sizeof(void *))
    cdef void *each
    if larger == NULL:  # the chains then grow longer
        return
    for index in range(bucket_mask + 1):
        while buckets[index] != NULL:
            each = buckets[index]
            buckets[index] = (<Layout>each)._next
            (<Layout>each)._next = larger[(<Layout>each)._hash & mask]
            larger[(<Layout>each)._hash & mask] = each
    PyMem_Free(buckets)
    buckets, bucket_mask = larger, mask


cdef int measure(Layout layout) except -1:
    """Work out all that follows from its shape and strides."""
    cdef int axis, place, moving = 0
    cdef int by_stride[MAX_AXES]
    cdef Py_ssize_t length, step, expected = 1, reach = 0
    cdef double count = 1, span = 0
    cdef void *itself = <void *>layout
    layout.size = 1
    for axis in range(layout.ndim):
        length = layout.lengths[axis]
        if length < 0:
            raise ValueError("negative dimensions are not allowed")
        count *= length or 1
        span += fabs(<double>layout.steps[axis]) * (length - 1 if length > 1 else 0)
        if count >= LIMIT or span >= LIMIT:
            raise ValueError("array is too big; its size or its strides are larger than the maximum possible")
        layout.size *= length
    layout.contiguous = layout.dense = True
    for axis in range(layout.ndim - 1, -1, -1):
        length, step = layout.lengths[axis], layout.steps[axis]
        if length > 1 and layout.size:
            if step < 0:
                layout.low += (length - 1) * step
                layout.runs_backwards = True
            else:
                layout.high += (length - 1) * step
            layout.contiguous &= step == expected
            expected *= length
            place = moving
            while place and magnitude(layout.steps[by_stride[place - 1]]) > magnitude(step):
                by_stride[place] = by_stride[place - 1]
                place -= 1
            by_stride[place] = axis
            moving += 1
    for place in range(moving):
        step = magnitude(layout.steps[by_stride[place]])
        layout.dense &= step == reach + 1
        layout.repeats |= step <= reach
        reach += step * (layout.lengths[by_stride[place]] - 1)
    layout.in_c_order = layout.ndim < 2 or not find_order(&itself, 1, by_stride)
    return 0


cdef Layout create(int ndim, const Py_ssize_t *lengths, const Py_ssize_t *steps, size_t code):
    global population, turn
    cdef Layout layout = Layout.__new__(Layout)
    cdef Py_ssize_t cleared[MAX_AXES]
    cdef bint differs = False
    cdef int axis
    layout.lengths = layout._room
    if ndim > INLINE_AXES:
        layout.lengths = <Py_ssize_t *>PyMem_Malloc(2 * ndim * sizeof(Py_ssize_t))
        if layout.lengths == NULL:
            raise MemoryError()
    layout.ndim, layout.steps = ndim, layout.lengths + ndim
    for axis in range(ndim):
        layout.lengths[axis], layout.steps[axis] = lengths[axis], steps[axis]
        cleared[axis] = 0 if lengths[axis] == 1 else steps[axis]
        differs |= cleared[axis] != steps[axis]
    measure(layout)
    if differs:
        layout._canonical = intern(ndim, lengths, cleared)
    if population > bucket_mask:
        grow_table()
    layout._hash, layout._next = code, buckets[code & bucket_mask]
    buckets[code & bucket_mask] = <void *>layout
    population += 1
    turn = (turn + 1) % KEPT
    kept[turn] = layout
    return layout


@cython.nonecheck(False)
cdef Layout intern(int ndim, const Py_ssize_t *lengths, const Py_ssize_t *steps):
    """The one layout with this shape and these strides."""
    cdef unsigned long long mixed = ndim
    cdef int axis
    for axis in range(ndim):
        mixed = (mixed + <size_t>lengths[axis] + (<size_t>steps[axis] << 24)) * 0x9E3779B97F4A7C15ULL
    cdef size_t code = mixed >> 32
    cdef void *each = buckets[code & bucket_mask]
    while each != NULL:
        if (<Layout>each)._hash == code and (<Layout>each).ndim == ndim:
            for axis in range(ndim):
                if (<Layout>each).lengths[axis] != lengths[axis] or (<Layout>each).steps[axis] != steps[axis]:
                    break
            else:
                return <Layout>each
        each = (<Layout>each)._next
    return create(ndim, lengths, steps, code)


NO_AXES = intern(0, NULL, NULL)


cdef Layout gapless(int ndim, const Py_ssize_t *lengths, const int *order):
    """The layout whose axes run from slowest to fastest in `order`, or with NULL in C order."""
    cdef Py_ssize_t steps[MAX_AXES]
    cdef size_t step = 1  # which may wrap around for a shape that `measure` will refuse
    cdef int place, axis
    for place in range(ndim - 1, -1, -1):
        axis = place if order == NULL else order[place]
        steps[axis] = <Py_ssize_t>step
        step *= <size_t>(lengths[axis] or 1)
    return intern(ndim, lengths, steps)


cdef Layout line(Py_ssize_t length):
    cdef Py_ssize_t step = 1
    return intern(1, &length, &step)


cdef Layout packed(Layout layout):
    """The contiguous layout of the same shape."""
    cdef Layout found = layout._packed
    if found is None:
        if layout.ndim == 0 or (layout.ndim == 1 and layout.steps[0] == 1):
            return layout
        found = gapless(layout.ndim, layout.lengths, NULL)
        if found is not layout and found._canonical is not layout:  # which would be a cycle
            layout._packed = found
    return found


cdef Layout permuted(Layout layout, const int *order):
    cdef Axes axes
    cdef int axis
    for axis in range(layout.ndim):
        axes.lengths[axis], axes.steps[axis] = layout.lengths[order[axis]], layout.steps[order[axis]]
    return intern(layout.ndim, axes.lengths, axes.steps)


cdef Layout stretched(Layout layout, Layout shape):
    """The layout repeated, by zero strides, to fill a shape."""
    cdef Py_ssize_t steps[MAX_AXES]
    cdef int axis, extra = shape.ndim - layout.ndim
    cdef bint fits = extra >= 0
    for axis in range(shape.ndim if fits else 0):
        steps[axis] = 0
        if axis >= extra and layout.lengths[axis - extra] != 1:
            steps[axis] = layout.steps[axis - extra]
            fits &= layout.lengths[axis - extra] == shape.lengths[axis]
    if not fits:
        raise ValueError(
            f"could not broadcast input array from shape {describe(layout.shape)} "
            f"into shape {describe(shape.shape)}"
        )
    return intern(shape.ndim, shape.lengths, steps)


cdef Layout joint_shape(Layout a, Layout b):
    """A layout of the shape that two broadcast to, or None if they do not."""
    cdef Py_ssize_t lengths[MAX_AXES]
    cdef Py_ssize_t other
    cdef bint grows = False
    if a is b or b.ndim == 0:
        return a
    if a.ndim < b.ndim:
        a, b = b, a
    cdef int axis, extra = a.ndim - b.ndim
    for axis in range(a.ndim):
        lengths[axis], other = a.lengths[axis], b.lengths[axis - extra] if axis >= extra else 1
        if other != 1 and other != lengths[axis]:
            if lengths[axis] != 1:
                return None
            lengths[axis], grows = other, True
    return gapless(a.ndim, lengths, NULL) if grows else a


cdef bint find_order(void **layouts, int count, int *order) noexcept:
    """Write NumPy's "K" order for layouts of one shape, slowest axis first. Returns False for C order.

    This is the stable insertion sort of NumPy's iterator: zero strides have no say, and where operands
    disagree C order wins.
    """
    cdef int ndim = (<Layout>layouts[0]).ndim
    cdef Py_ssize_t *lengths = (<Layout>layouts[0]).lengths
    cdef int axis, other, place, later, number, votes, against
    cdef Py_ssize_t mine, its
    cdef bint changed = False
    for axis in range(ndim - 1, -1, -1):
        place = axis
        for later in range(axis + 1, ndim if lengths[axis] != 1 else 0):
            other, votes, against = order[later], 0, 0
            for number in range(count if lengths[other] != 1 else 0):
                mine = magnitude((<Layout>layouts[number]).steps[axis])
                its = magnitude((<Layout>layouts[number]).steps[other])
                if mine and its:
                    votes += 1
                    against += mine >= its
            if against:
                break
            if votes:
                place = later
        for later in range(axis, place):
            order[later] = order[later + 1]
        order[place] = axis
        changed |= place != axis
    return changed


cdef void collapse_one(Layout layout, Axes *into) noexcept:
    """The same C-order walk in the fewest axes."""
    cdef int axis
    cdef Py_ssize_t length, step
    into.count = 0
    for axis in range(layout.ndim):
        length, step = layout.lengths[axis], layout.steps[axis]
        if length != 1:
            if into.count and into.steps[into.count - 1] == step * length:
                into.count -= 1
                length *= into.lengths[into.count]
            into.lengths[into.count], into.steps[into.count] = length, step
            into.count += 1


cdef Layout regrouped(Layout layout, int ndim, const Py_ssize_t *lengths):
    """The same elements in C order under a shape of equal size, or None if no strides can do that."""
    cdef Axes runs
    cdef Py_ssize_t steps[MAX_AXES]
    cdef Py_ssize_t left = 1, step = 1
    cdef int axis
    if layout.contiguous:
        return gapless(ndim, lengths, NULL)
    collapse_one(layout, &runs)
    for axis in range(ndim - 1, -1, -1):
        if left == 1 and runs.count:
            runs.count -= 1
            left, step = runs.lengths[runs.count], runs.steps[runs.count]
        if lengths[axis] <= 0 or left % lengths[axis]:
            return None
        steps[axis] = step
        left //= lengths[axis]
        step *= lengths[axis]
    return intern(ndim, lengths, steps)


cdef inline void split_position(Py_ssize_t position, Axes *runs, Py_ssize_t *digits) noexcept:
    cdef int axis
    for axis in range(runs.count - 1, -1, -1):
        digits[axis] = position % runs.lengths[axis]
        position //= runs.lengths[axis]


cdef Layout composed(Layout outer, Py_ssize_t *offset, Layout inner):
    """Look through one layout at another.

    `outer` and `offset` address a C-contiguous array of `inner`'s shape. The result is the layout that
    reaches the same indices of `inner` directly, and `offset` becomes its own. It is None if no strides can.
    """
    cdef Axes runs
    cdef Py_ssize_t start[MAX_AXES]
    cdef Py_ssize_t after[MAX_AXES]
    cdef Py_ssize_t low[MAX_AXES]
    cdef Py_ssize_t high[MAX_AXES]
    cdef Py_ssize_t steps[MAX_AXES]
    cdef Py_ssize_t change
    cdef int axis, run
    if not (inner.size and outer.size):
        return None
    collapse_one(inner, &runs)
    split_position(offset[0], &runs, start)
    for run in range(runs.count):
        low[run] = high[run] = start[run]
    for axis in range(outer.ndim):
        steps[axis] = 0
        if outer.lengths[axis] > 1:
            split_position(offset[0] + outer.steps[axis], &runs, after)
            for run in range(runs.count):
                change = after[run] - start[run]
                low[run] += min(change, 0) * (outer.lengths[axis] - 1)
                high[run] += max(change, 0) * (outer.lengths[axis] - 1)
                steps[axis] += change * runs.steps[run]
    offset[0] = 0
    for run in range(runs.count):
        # The map is linear only if no digit ever carries into its neighbour.
        if low[run] < 0 or high[run] >= runs.lengths[run]:
            return None
        offset[0] += start[run] * runs.steps[run]
    return intern(outer.ndim, outer.lengths, steps)


cdef int read_numbers(object numbers, Py_ssize_t *into) except -1:
    """Copy a shape or strides, and return how many there are."""
    cdef tuple items = numbers if type(numbers) is tuple else tuple(numbers)
    cdef Py_ssize_t place
    if len(items) > MAX_AXES:
        raise ValueError(f"an array cannot have {len(items)} dimensions")
    try:
        for place in range(len(items)):
            into[place] = items[place]
    except OverflowError:
        raise ValueError(
            "array is too big; a length or a stride is larger than the maximum possible"
        ) from None
    return len(items)


cdef int read_order(object axes, int ndim, int *order) except -1:
    cdef Py_ssize_t numbers[MAX_AXES]
    cdef bint seen[MAX_AXES]
    cdef int place
    cdef bint is_valid = read_numbers(axes, numbers) == ndim
    for place in range(ndim):
        seen[place] = False
    for place in range(ndim if is_valid else 0):
        order[place] = numbers[place] + (ndim if numbers[place] < 0 else 0)
        if not -ndim <= numbers[place] < ndim or seen[order[place]]:
            is_valid = False
            break
        seen[order[place]] = True
    if not is_valid:
        raise ValueError(f"{axes} is not an order of {ndim} axes")
    return 0


cdef Layout as_shape_layout(object shape):
    cdef Py_ssize_t lengths[MAX_AXES]
    return gapless(read_numbers(shape, lengths), lengths, NULL)


def layout_of(shape, strides):
    """The one layout with this shape and these strides."""
    cdef Axes axes
    axes.count = read_numbers(shape, axes.lengths)
    if read_numbers(strides, axes.steps) != axes.count:
        raise ValueError(f"shape {shape} and strides {strides} differ in length")
    return intern(axes.count, axes.lengths, axes.steps)


def contiguous(shape, order=None):
    """The gapless layout whose axes run from slowest to fastest in `order`, by default C order."""
    cdef Py_ssize_t lengths[MAX_AXES]
    cdef int axes[MAX_AXES]
    cdef int ndim = read_numbers(shape, lengths)
    if not order:
        return gapless(ndim, lengths, NULL)
    read_order(order, ndim, axes)
    return gapless(ndim, lengths, axes)


def transposed(Layout layout not None, axes):
    """The layout with its axes in the order given."""
    cdef int order[MAX_AXES]
    read_order(axes, layout.ndim, order)
    return permuted(layout, order)


def reshaped(Layout layout not None, shape):
    """The same elements in C order under a shape of equal size, or None if no strides can do that."""
    cdef Py_ssize_t lengths[MAX_AXES]
    return regrouped(layout, read_numbers(shape, lengths), lengths)


def broadcast(Layout layout not None, shape):
    """The layout repeated, by zero strides, to fill `shape`."""
    return stretched(layout, as_shape_layout(shape))


def broadcast_shapes(*shapes):
    """The shape that operands of these shapes broadcast to."""
    cdef Layout result = NO_AXES
    for shape in shapes:
        result = joint_shape(result, as_shape_layout(shape))
        if result is None:
            listed = " ".join([describe(each) for each in shapes])
            raise ValueError(f"operands could not be broadcast together with shapes {listed} ")
    return result.shape


def compose(Layout outer not None, Py_ssize_t offset, Layout inner not None):
    """The layout and offset that look through `outer`, in an array of `inner`'s shape, at `inner`.

    None if there are none.
    """
    found = composed(outer, &offset, inner)
    return None if found is None else (found, offset)


def memory_order(layouts):
    """NumPy's "K" order for layouts of one shape, slowest axis first; None for C order."""
    cdef list held = list(layouts)
    cdef Layout each, first = held[0]
    cdef int order[MAX_AXES]
    for each in held:
        if not same_shape(<Layout?>each, first):
            raise ValueError(f"{first} and {each} differ in shape")
    if not find_order(<void **>PySequence_Fast_ITEMS(held), len(held), order):
        return None
    return tuple([order[axis] for axis in range(first.ndim)])


cdef extern from "Python.h":
    void *PySequence_Fast_ITEMS(object)


def may_repeat(Layout layout not None):
    """Whether two indices may reach one element, as in a broadcast or a sliding window."""
    return layout.repeats


def describe(shape):
    """A shape as NumPy's error messages write it."""
    return str(shape).replace(" ", "")


def collapse(shape, strides):
    """The same C-order walk in the fewest axes, for several operands: a shape, and strides for each."""
    cdef list lengths = [], merged = [[] for _ in strides], own
    cdef Py_ssize_t axis, number
    cdef bint joins
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        joins = len(lengths) > 0
        for number, own in enumerate(merged):
            joins = joins and own[-1] == strides[number][axis] * length
        if joins:
            length *= lengths.pop()
        lengths.append(length)
        for number, own in enumerate(merged):
            if joins:
                own.pop()
            own.append(strides[number][axis])
    return tuple(lengths), [tuple(own) for own in merged]
