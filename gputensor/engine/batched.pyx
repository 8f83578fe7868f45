"""What can join a batch: ufuncs, assignments, copies, `where`, `roll`, and reductions along an axis.

Each takes operands that were only peeked at, so their values may still be waiting in the batch. It describes
them to `batch.submit`, or declines. The last three are also quick ways (see `quick`), for small arrays too.
"""

cimport cython
cimport numpy as cnp

from gputensor.engine.batch cimport (
    ACCESS_RANK,
    APPLY_LOOP,
    FOLD_FROM_FIRST,
    FOLD_FROM_ZERO,
    LEAST_BATCHED,
    LONGEST_FOLD,
    Job,
    add_planes,
    describe,
    may_batch,
    run_alone,
    submit,
)
from gputensor.engine.dtypes cimport (
    BOOL,
    DTYPE_COUNT,
    DTYPES,
    FLOAT32,
    FLOAT64,
    INT64,
    ITEM_SIZES,
)
from gputensor.engine.handle cimport (
    CHANNELS_LAST,
    SCALAR,
    home_of,
    in_host_memory,
    is_ours,
    may_write,
    readable,
)
from gputensor.engine.layout cimport (
    find_order,
    gapless,
    joint_shape,
    packed,
    regrouped,
    same_shape,
    stretched,
)
from gputensor.engine.loops cimport (
    WEAK_INT,
    InnerLoop,
    clear_float_errors,
    convert_number,
    has_float_errors,
    is_assignable,
    loop_between,
    peek_operand,
    replace_by_copy,
    resolve_inner,
    settle,
)
from gputensor.engine.route cimport stays_on_host

import numpy as np

cnp.import_array()


cdef extern from "choices.h":
    InnerLoop choice_loop(Py_ssize_t itemsize)
    void fill_where(char **, const cnp.npy_intp *, const cnp.npy_intp *, void *) noexcept nogil


cdef enum:
    # From this many elements on, work that cannot join a batch is left to NumPy, which lets other threads
    # run.
    LARGEST_ALONE = 1 << 20

cdef tuple FOLDS = (np.add, np.maximum, np.minimum)
cdef Inner folds[3][DTYPE_COUNT]


cdef inline bint is_plain(object value) noexcept:
    return is_ours(value) and not (<Handle>value).marks & (SCALAR | CHANNELS_LAST)


cdef inline bint fits_loop(Operand *operand, int code) noexcept:
    """Whether an operand is at hand, and can be cast to a dtype."""
    if operand.data == NULL:
        return False
    if operand.kind >= WEAK_INT:
        return convert_number(operand, code)
    return loop_between(operand.kind, code) != NULL


cdef inline void begin(Job *job, InnerLoop function, Operand *inputs, int count, int code) noexcept:
    """Start on a job whose operands all have one dtype."""
    cdef int k
    job.action, job.function, job.rows, job.extra = APPLY_LOOP, function, NULL, NULL
    job.name, job.weight, job.count = NULL, 1, count + 1
    if function == NULL and inputs[0].kind != code:
        job.name = b"cast"
    for k in range(count + 1):
        job.operands[k], job.codes[k] = &inputs[k], code


cdef bint describe_all(Job *job, Layout shape, int *order) noexcept:
    cdef int k
    job.size = shape.size
    for k in range(job.count):
        if not describe(&job.accesses[k], job.operands[k], shape, order, NULL):
            return False
    return True


@cython.nonecheck(False)
cdef bint write_to(Job *job, Handle array, Layout layout, Py_ssize_t offset) except -1:
    """Submit a job whose output is a view of an array."""
    cdef int order[ACCESS_RANK]
    cdef Operand target
    if layout.ndim > ACCESS_RANK or layout.repeats or not may_write(array):
        return False
    target.kind, target.layout, target.array = array.code, <void *>layout, <void *>array
    target.data = array.stored.block.data + offset * ITEM_SIZES[array.code]
    job.operands[job.count - 1], job.is_new = &target, False
    is_permuted = not layout.in_c_order and find_order(&target.layout, 1, order)
    return describe_all(job, layout, order if is_permuted else NULL) and submit(job)


@cython.nonecheck(False)
cdef Handle new_result(Job *job, Operand *output, Layout layout, object home):
    cdef int code = job.codes[job.count - 1]
    cdef Handle result = in_host_memory(layout, DTYPES[code], code, home)
    peek_operand(result, output)
    job.operands[job.count - 1], job.is_new = output, True
    return result


@cython.nonecheck(False)
cdef Layout result_layout(Job *job, Layout shape, int *order):
    """The layout that NumPy would give a new result, with its `order` of axes. None for C order."""
    cdef void *layouts[3]
    cdef int k, count = job.count - 1
    cdef bint in_c_order = True
    for k in range(count):
        in_c_order &= (<Layout>job.operands[k].layout).in_c_order
    if in_c_order:
        return None
    held = [stretched(<Layout>job.operands[k].layout, shape) for k in range(count)]
    for k in range(count):
        layouts[k] = <void *>held[k]
    return gapless(shape.ndim, shape.lengths, order) if find_order(layouts, count, order) else None


@cython.nonecheck(False)
cdef Handle make(Job *job, Layout shape, object home):
    """Submit a job whose output is a new array, and return that."""
    cdef int order[ACCESS_RANK]
    cdef Operand output
    if shape.ndim > ACCESS_RANK:
        return None
    cdef Layout layout = result_layout(job, shape, order)
    cdef Handle result = new_result(job, &output, packed(shape) if layout is None else layout, home)
    return result if describe_all(job, shape, NULL if layout is None else order) and submit(job) else None


@cython.nonecheck(False)
cdef Handle batched_ufunc(
    Inner *inner, const char *name, int weight, Operand *operands, int count, Layout shape, Handle out,
    object home
):
    """As `run_inner`. `weight` is what an element costs, in additions."""
    cdef Job job
    cdef int k
    cdef tuple held = None
    if inner.function == NULL or not inner.is_batchable or not may_batch(shape.size):
        return None
    begin(&job, inner.function, operands, count, inner.codes[count])
    job.rows, job.extra, job.name, job.weight = inner.rows, inner.extra, name, weight
    for k in range(count):
        job.codes[k] = inner.codes[k]
        # Some of NumPy's loops round otherwise when they cannot use vectors.
        if (<Layout>operands[k].layout).runs_backwards and inner.rows == NULL:
            return None
        if not fits_loop(&operands[k], inner.codes[k]):
            return None
    # NumPy has short cuts for an exponent that stays the same along a run, so the runs must be NumPy's.
    if inner.is_power and (<Layout>operands[1].layout).size != 1:
        if (<Layout>operands[1].layout).size != shape.size or (<Layout>operands[1].layout).repeats:
            return None
    # As in `single += double`.
    cdef bint is_narrowing = out is not None and out.code == FLOAT32 and inner.codes[count] == FLOAT64
    if out is not None and (out.code != inner.codes[count] and not is_narrowing or out.arrangement.repeats):
        return None
    if out is not None and out.arrangement.runs_backwards and inner.rows == NULL:
        return None
    # An operand that is broadcast is cast once, and not in every block.
    cdef Operand small[2]
    for k in range(count):
        own = <Layout>operands[k].layout
        if operands[k].kind != inner.codes[k] and own.size < LEAST_BATCHED and own.contiguous:
            settle(&operands[k])
            small[k], job.operands[k] = operands[k], &small[k]
            held = (held, replace_by_copy(&small[k], inner.codes[k]))
    if out is None:
        return make(&job, shape, home)
    return out if write_to(&job, out, out.arrangement, out.start) else None


@cython.nonecheck(False)
cdef bint batched_assignment(Handle array, Layout layout, Py_ssize_t offset, Operand *value) except -1:
    """As `loops.assign`."""
    cdef Job job
    cdef Layout own = <Layout>value.layout
    if own.ndim > layout.ndim or (shape := joint_shape(layout, own)) is None or not same_shape(shape, layout):
        return False
    if not (may_batch(layout.size) and fits_loop(value, array.code) and may_write(array)):
        return False
    if not is_assignable(value, array.code):
        return False
    begin(&job, NULL, value, 1, array.code)
    return write_to(&job, array, layout, offset)


@cython.nonecheck(False)
cdef bint batched_masked_fill(Handle array, object key, Operand *value) except -1:
    """`array[key] = value`, for a mask of the same shape and one value. Returns whether it did."""
    cdef Operand operands[4]
    cdef Job job
    if not is_plain(key) or (<Handle>key).code != BOOL or (<Layout>value.layout).ndim:
        return False
    if not same_shape((<Handle>key).arrangement, array.arrangement) or home_of(key) is not home_of(array):
        return False
    # Neighbours are written back as they were, which anyone else who has the memory might notice.
    if not (may_batch(array.arrangement.size) and may_write(array) and array.stored.is_private()):
        return False
    if not fits_loop(value, array.code) or value.kind != array.code:
        return False
    if not (peek_operand(key, &operands[0]) and operands[0].data):
        return False
    # Both must be one run in the target's order, which then needs no packing.
    cdef Layout layout = array.arrangement, mask = (<Handle>key).arrangement
    if not (mask.contiguous and layout.in_c_order and regrouped(layout, 1, &layout.size) is not None):
        return False
    begin(&job, fill_where, operands, 2, array.code)
    job.operands[1], job.codes[0], job.extra = value, BOOL, <void *>ITEM_SIZES[array.code]
    return write_to(&job, array, layout, array.start)


@cython.nonecheck(False)
cdef Handle batched_copy(Handle array, int code, Layout layout):
    """As `loops.copied`, for a layout in C order."""
    cdef Operand operands[2]
    cdef Job job
    if not (may_batch(layout.size) and peek_operand(array, &operands[0]) and fits_loop(&operands[0], code)):
        return None
    if array.kind is not DTYPES[array.code]:
        return None
    begin(&job, NULL, operands, 1, code)
    cdef Handle result = new_result(&job, &operands[1], layout, home_of(array))
    return result if describe_all(&job, layout, NULL) and submit(&job) else None


@cython.nonecheck(False)
def where(*args):
    """For a mask, and two choices that are each a number or an array of the result's dtype."""
    cdef Operand operands[4]
    cdef Job job
    cdef int k, code = -1
    cdef cnp.npy_intp steps[4]
    cdef char *data[4]
    if len(args) != 3 or not is_plain(args[0]) or (<Handle>args[0]).code != BOOL:
        return None
    cdef Layout shape = (<Handle>args[0]).arrangement
    home = (<Handle>args[0]).stored.home
    for k in range(1, 3):
        if is_plain(args[k]):
            if (<Handle>args[k]).stored.home is not home or code not in (-1, (<Handle>args[k]).code):
                return None
            code = (<Handle>args[k]).code
            if (shape := joint_shape(shape, (<Handle>args[k]).arrangement)) is None:
                return None
        elif type(args[k]) is not int and type(args[k]) is not float:
            return None
    if code < 0:
        code = INT64 if type(args[1]) is int and type(args[2]) is int else FLOAT64
    if not (shape.ndim and shape.size and stays_on_host(shape.size, home)):
        return None
    cdef bint waits = may_batch(shape.size)
    begin(&job, choice_loop(ITEM_SIZES[code]), operands, 3, code)
    job.codes[0] = BOOL
    for k in range(3):
        if not (peek_operand(args[k], &operands[k]) and fits_loop(&operands[k], job.codes[k])):
            return None
    if waits:
        return make(&job, shape, home)
    for k in range(3):
        data[k], steps[k] = operands[k].data, 0
        if operands[k].array != NULL:
            layout = <Layout>operands[k].layout
            if not (layout.contiguous and layout.in_c_order and layout.size == shape.size < LARGEST_ALONE):
                return None
            data[k], steps[k] = readable(<Handle>args[k]), ITEM_SIZES[job.codes[k]]
    cdef Handle result = in_host_memory(packed(shape), DTYPES[code], code, home)
    cdef cnp.npy_intp size = shape.size
    data[3], steps[3] = result.stored.block.data, ITEM_SIZES[code]
    job.function(data, &size, steps, NULL)
    return result


cdef inline bint is_integer_argument(object value) noexcept:
    return type(value) is int or isinstance(value, cnp.signedinteger)


cdef inline tuple as_tuple(object value):
    return tuple(value) if type(value) is tuple or type(value) is list else (value,)


cdef int read_axis(object axis, int ndim) except -2:
    """An axis that is plainly one, counted from the first. Else -1."""
    if not is_integer_argument(axis) or not -ndim <= axis < ndim:
        return -1
    return <int>axis + (ndim if axis < 0 else 0)


@cython.nonecheck(False)
cdef bint submit_or_run(Job *job, Handle source, bint waits) except -1:
    if waits:
        return submit(job)
    if job.size >= LARGEST_ALONE or readable(source) == NULL:
        return False
    clear_float_errors()
    run_alone(job)
    return not has_float_errors()


@cython.nonecheck(False)
def roll(a=None, shift=None, axis=None, *others, **keywords):
    cdef Py_ssize_t shifts[ACCESS_RANK]
    cdef Py_ssize_t length
    cdef Operand operands[2]
    cdef Job job
    cdef int place
    if others or keywords or not is_plain(a) or (<Handle>a).kind is not DTYPES[(<Handle>a).code]:
        return None
    cdef Handle array = <Handle>a
    cdef Layout layout = array.arrangement
    if not (0 < layout.ndim <= ACCESS_RANK and layout.size > 1 and layout.in_c_order) or layout.repeats:
        return None
    cdef tuple counts = as_tuple(shift), axes = as_tuple(0 if axis is None and layout.ndim == 1 else axis)
    if len(counts) != len(axes) or not axes or not stays_on_host(layout.size, array.stored.home):
        return None
    for place in range(layout.ndim):
        shifts[place] = 0
    for count, each in zip(counts, axes):
        if (place := read_axis(each, layout.ndim)) < 0 or not is_integer_argument(count):
            return None
        length = layout.lengths[place]
        shifts[place] = (shifts[place] + length - <Py_ssize_t>(int(count) % <object>length)) % length
    cdef bint waits = may_batch(layout.size)
    if not peek_operand(array, &operands[0]) or operands[0].data == NULL or array.arrangement is not layout:
        return None
    begin(&job, NULL, operands, 1, array.code)
    cdef Handle result = new_result(&job, &operands[1], packed(layout), array.stored.home)
    describe_all(&job, layout, NULL)
    describe(&job.accesses[0], &operands[0], layout, NULL, shifts)
    return result if submit_or_run(&job, array, waits) else None


@cython.nonecheck(False)
cdef Handle fold_rows(Inner *inner, int kind, Handle array, Layout kept, Layout shape, bint waits):
    cdef Operand operands[2]
    cdef Job job
    cdef Layout layout = array.arrangement
    cdef Py_ssize_t length = layout.lengths[layout.ndim - 1]
    if length > LONGEST_FOLD or not (waits or array.code == inner.codes[0]):
        return None
    if not peek_operand(array, &operands[0]) or not fits_loop(&operands[0], inner.codes[0]):
        return None
    begin(&job, inner.function, operands, 1, inner.codes[0])
    job.action, job.extra, job.name = FOLD_FROM_FIRST if kind else FOLD_FROM_ZERO, inner.extra, b"reduce"
    job.weight = 2 + 64 // length
    cdef Handle result = new_result(&job, &operands[1], shape, array.stored.home)
    # A result that has died must still have memory, since it is not of the batch's size.
    operands[1].layout, job.is_new = <void *>kept, False
    describe_all(&job, layout, NULL)
    return result if submit_or_run(&job, array, waits) else None


@cython.nonecheck(False)
cdef Handle fold_planes(Inner *inner, Handle array, int axis, Layout shape):
    cdef Layout layout = array.arrangement
    cdef Py_ssize_t count = layout.lengths[axis], after = layout.steps[axis]
    if inner.rows == NULL or after == 1:
        return None
    cdef Handle result = in_host_memory(shape, array.kind, array.code, array.stored.home)
    cdef char *source = readable(array)
    if source == NULL:
        return None
    cdef Py_ssize_t before = shape.size // after
    is_quiet = add_planes(inner.rows, source, readable(result), before, count, after, ITEM_SIZES[array.code])
    return result if is_quiet else None


@cython.nonecheck(False)
cdef Handle fold(int kind, tuple args, dict keywords):
    """Reduce a gapless array along one axis. `kind` is a place in `FOLDS`."""
    cdef Py_ssize_t lengths[ACCESS_RANK]
    cdef Operand operands[2]
    cdef int place
    keepdims = keywords.get("keepdims", False)
    if len(args) + len(keywords) != 2 + ("keepdims" in keywords) or type(keepdims) is not bool:
        return None
    if not (args and is_plain(args[0])) or (<Handle>args[0]).kind is not DTYPES[(<Handle>args[0]).code]:
        return None
    cdef Handle array = <Handle>args[0]
    cdef Layout layout = array.arrangement
    if not (1 < layout.ndim <= ACCESS_RANK and layout.contiguous and layout.in_c_order):
        return None
    cdef int axis = read_axis(args[1] if len(args) == 2 else keywords.get("axis"), layout.ndim)
    cdef int code = INT64 if array.code < INT64 and not kind else array.code
    if axis < 0 or not 1 < layout.lengths[axis] <= layout.size // 2 or code not in (INT64, FLOAT32, FLOAT64):
        return None
    cdef Inner *inner = &folds[kind][code]
    if not inner.is_resolved:
        operands[0].kind = operands[1].kind = code
        resolve_inner(FOLDS[kind], operands, 2, inner)
    cdef bint waits = may_batch(layout.size)
    if inner.function == NULL or array.arrangement is not layout:
        return None
    if not stays_on_host(layout.size, array.stored.home):
        return None
    for place in range(layout.ndim):
        lengths[place] = 1 if place == axis else layout.lengths[place]
    cdef Layout kept = gapless(layout.ndim, lengths, NULL)
    for place in range(axis, layout.ndim - 1):
        lengths[place] = lengths[place + 1]
    cdef Layout shape = kept if keepdims else gapless(layout.ndim - 1, lengths, NULL)
    if axis == layout.ndim - 1:
        return fold_rows(inner, kind, array, kept, shape, waits)
    return fold_planes(inner, array, axis, shape) if waits or layout.size < LEAST_BATCHED else None


def total(*args, **keywords):
    return fold(0, args, keywords)


def largest(*args, **keywords):
    return fold(1, args, keywords)


def smallest(*args, **keywords):
    return fold(2, args, keywords)


def mean(*args, **keywords):
    """Of floats. NumPy divides a float32 sum in double, which rounds alike if the count is a float32."""
    if not (args and is_plain(args[0]) and (<Handle>args[0]).code in (FLOAT32, FLOAT64)):
        return None
    cdef Py_ssize_t size = (<Handle>args[0]).arrangement.size
    cdef bint is_exact = size <= 1 << 24 or (<Handle>args[0]).code == FLOAT64
    cdef Handle result = fold(0, args, keywords) if is_exact else None
    if result is None:
        return None
    sums = <object>result
    sums /= size // result.arrangement.size
    return sums
