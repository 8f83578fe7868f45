"""Small work in host memory, by calling NumPy's inner loops directly. So its bits and warnings are NumPy's.

1. Each operand becomes an address and a layout. A number is converted to the loop's dtype, and an array of
   another dtype is cast into a temporary.
2. Axes are put in the result's order of storage, and neighbours that every operand walks evenly are merged.
3. The inner loop runs along the last of them, once for each index of the others.
4. Any floating-point flags go to NumPy's own handler.

Whatever is unusual is declined, and then NumPy's own function runs on ndarrays: see `hosted`.
"""

cimport cython
cimport numpy as cnp
from cpython.complex cimport PyComplex_ImagAsDouble, PyComplex_RealAsDouble
from cpython.exc cimport PyErr_Occurred
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport fabs, isfinite

from gputensor.engine.dtypes cimport (
    BOOL,
    COMPLEX128,
    COMPLEX64,
    DTYPES,
    FLOAT32,
    FLOAT64,
    INT64,
    ITEM_SIZES,
    UINT8,
    UNSUPPORTED,
    code_of,
    copy_element,
    is_inexact,
    is_integer,
    scalar_code,
    scalar_data,
)
from gputensor.engine.handle cimport (
    CHANNELS_LAST,
    SCALAR,
    address_of,
    home_of,
    in_host_memory,
    is_ours,
    scalar_at,
    writable,
)
from gputensor.engine.layout cimport NO_AXES, find_order, gapless, packed, stretched
from gputensor.engine.storage cimport IN_CALL, pin

cnp.import_array()
cnp.import_umath()


cdef extern from "casts.h":
    InnerLoop copy_loop(Py_ssize_t itemsize)
    InnerLoop cast_loops[14][14]


cdef extern from "arithmetic.h":
    void *arithmetic_loop(int operation, bint is_double)


cdef extern from *:
    """
    #define LOOP_TYPE(ufunc, place) (((PyUFuncObject *)(ufunc))->types[place])
    #define LOOP_FUNCTION(ufunc, number) ((void *)((PyUFuncObject *)(ufunc))->functions[number])
    #define LOOP_DATA(ufunc) (((PyUFuncObject *)(ufunc))->data)
    """
    int LOOP_TYPE(object ufunc, int place)
    void *LOOP_FUNCTION(object ufunc, int number)
    void **LOOP_DATA(object ufunc)
    int PyUFunc_getfperr()
    int PyUFunc_GiveFloatingpointErrors(const char *name, int flags) except -1


cdef enum:
    # A larger operand is left to NumPy to cast, which does it a piece at a time and so takes no memory.
    LARGEST_CAST = 1 << 16
    # More axes than this are left to NumPy.
    MAX_RANK = 8
    # Calling the inner loop for runs shorter than this costs more than NumPy's buffering, over many of them.
    SHORT_RUN = 8
    MANY_RUNS = 32

# Integers up to this convert to a double exactly.
cdef long long EXACT = 1LL << 53
cdef double FLOAT32_MAX = 3.4028234663852886e38, FLOAT32_TINY = 1.1754943508222875e-38
cdef tuple ARITHMETIC = ("add", "subtract", "multiply", "divide", "square", "sqrt", "negative", "positive")
cdef tuple WEAK_TYPES = (int, float, complex)


cdef struct Walk:
    # The last operand is the result. Steps count bytes.
    int count, rank
    cnp.npy_intp lengths[MAX_RANK]
    cnp.npy_intp steps[MAX_RANK][3]
    char *data[3]
    # If it is not NULL, it takes the last two axes in place of the inner loop.
    RowsLoop rows


@cython.nonecheck(False)
cdef bint peek_operand(object value, Operand *operand) except -1:
    """Describe one of our arrays, or a number. Returns False for anything else. See also `settle`."""
    cdef int overflow
    if is_ours(value):
        operand.kind, operand.is_scalar = (<Handle>value).code, (<Handle>value).marks & SCALAR
        operand.array, operand.layout = <void *>value, <void *>(<Handle>value).arrangement
        operand.data = address_of(<Handle>value)
        return not (<Handle>value).marks & CHANNELS_LAST
    operand.array, operand.layout, operand.is_scalar = NULL, <void *>NO_AXES, True
    operand.data = <char *>&operand.value
    if type(value) is float:
        operand.kind, operand.value.real = WEAK_FLOAT, PyFloat_AS_DOUBLE(value)
    elif type(value) is int:
        operand.kind, operand.value.integer = WEAK_INT, PyLong_AsLongLongAndOverflow(value, &overflow)
        return not overflow
    elif type(value) is bool:
        operand.kind, operand.value.boolean = BOOL, value is True
    elif type(value) is complex:
        operand.kind = WEAK_COMPLEX
        operand.value.parts[0] = PyComplex_RealAsDouble(value)
        operand.value.parts[1] = PyComplex_ImagAsDouble(value)
    else:
        operand.kind = scalar_code(value)
        if operand.kind == UNSUPPORTED:
            return False
        copy_element(operand.data, scalar_data(value), ITEM_SIZES[operand.kind])
    return True


cdef inline bint fits_float32(double number) noexcept:
    return FLOAT32_TINY <= fabs(number) <= FLOAT32_MAX or number == 0 or not isfinite(number)


cdef bint convert_number(Operand *operand, int code) noexcept:
    """Convert one of Python's numbers to a dtype. Returns False where NumPy might warn or raise."""
    cdef long long whole = operand.value.integer
    cdef double real = operand.value.real, imaginary = operand.value.parts[1]
    cdef int bits = 8 * ITEM_SIZES[code]
    if operand.kind == WEAK_INT:
        if is_integer(code):
            if code >= UINT8 and whole < 0:
                return False
            if bits < 64 and (whole >> (bits if code >= UINT8 else bits - 1)) not in (0, -1):
                return False
            if bits == 8:
                (<signed char *>operand.data)[0] = <signed char>whole
            elif bits == 16:
                (<short *>operand.data)[0] = <short>whole
            elif bits == 32:
                (<int *>operand.data)[0] = <int>whole
            operand.kind = code
            return True
        if not -EXACT <= whole <= EXACT:
            return False
        real = <double>whole
    if operand.kind != WEAK_COMPLEX:
        imaginary = 0
    elif code < COMPLEX64:
        return False
    if code == FLOAT64 or code == COMPLEX128:
        operand.value.parts[0], operand.value.parts[1] = real, imaginary
    elif (code == FLOAT32 or code == COMPLEX64) and fits_float32(real) and fits_float32(imaginary):
        (<float *>operand.data)[0], (<float *>operand.data)[1] = <float>real, <float>imaginary
    else:
        return False
    operand.kind = code
    return True


cdef InnerLoop loop_between(int source, int target) noexcept:
    """The loop that copies or casts, or NULL."""
    return copy_loop(ITEM_SIZES[source]) if source == target else cast_loops[source][target]


cdef int resolve_inner(object ufunc, Operand *operands, int count, Inner *inner) except -1:
    """Find the loop that NumPy would run. It stays NULL if there is none that can be called from here."""
    cdef int number, place
    kinds = [
        DTYPES[operands[k].kind] if operands[k].kind < WEAK_INT else WEAK_TYPES[operands[k].kind - WEAK_INT]
        for k in range(count)
    ]
    # A Python int that fits compares as a number of the other's dtype does.
    if count == 2 and ufunc.__name__ in (
        "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"
    ):
        for place in range(2):
            if operands[place].kind == WEAK_INT and is_integer(operands[1 - place].kind):
                kinds[place] = kinds[1 - place]
    try:
        dtypes = ufunc.resolve_dtypes((*kinds, None))
    except TypeError:
        dtypes = [None]
    codes = [code_of(dtype) for dtype in dtypes]
    for number in range(ufunc.ntypes if UNSUPPORTED not in codes else 0):
        types = [LOOP_TYPE(ufunc, number * (count + 1) + place) for place in range(count + 1)]
        if [code_of(cnp.PyArray_DescrFromType(each)) for each in types] == codes:
            for place in range(count + 1):
                inner.codes[place] = codes[place]
            inner.extra = NULL if LOOP_DATA(ufunc) == NULL else LOOP_DATA(ufunc)[number]
            inner.function = <InnerLoop>LOOP_FUNCTION(ufunc, number)
            if ufunc.__name__ in ARITHMETIC and set(codes) in ({FLOAT32}, {FLOAT64}):
                inner.rows = <RowsLoop>arithmetic_loop(ARITHMETIC.index(ufunc.__name__), codes[0] == FLOAT64)
            # A power of integers may raise. `fmax` and `fmin` choose between two zeros by their place in a
            # run.
            inner.is_power = ufunc.__name__ == "power"
            is_raising = inner.is_power and is_integer(codes[0])
            inner.is_batchable = not is_raising and ufunc.__name__ not in ("fmax", "fmin")
            is_complex = DTYPES[codes[0]].kind == "c"
            inner.rounds_by_steps = is_complex and ufunc.__name__ in ("absolute", "multiply", "square")
            break
    inner.is_resolved = True
    return 0


@cython.nonecheck(False)
cdef bint plan_walk(Walk *walk, void **layouts, int *codes, Layout shape, int *order) noexcept:
    """Fill in a walk's axes, for operands that broadcast to a shape that is not empty."""
    cdef int place, axis, own_axis, k
    cdef cnp.npy_intp length
    cdef cnp.npy_intp steps[3]
    cdef bint merges
    walk.rank = 0
    for place in range(shape.ndim):
        axis = place if order == NULL else order[place]
        length, merges = shape.lengths[axis], walk.rank > 0
        if length == 1:
            continue
        for k in range(walk.count):
            own_axis, steps[k] = axis - shape.ndim + (<Layout>layouts[k]).ndim, 0
            if own_axis >= 0 and (<Layout>layouts[k]).lengths[own_axis] != 1:
                steps[k] = (<Layout>layouts[k]).steps[own_axis] * ITEM_SIZES[codes[k]]
            merges = merges and walk.steps[walk.rank - 1][k] == steps[k] * length
        if merges:
            walk.rank -= 1
            length *= walk.lengths[walk.rank]
        elif walk.rank == MAX_RANK:
            return False
        walk.lengths[walk.rank] = length
        for k in range(walk.count):
            walk.steps[walk.rank][k] = steps[k]
        walk.rank += 1
    if not walk.rank:
        walk.rank = walk.lengths[0] = 1
        for k in range(walk.count):
            walk.steps[0][k] = ITEM_SIZES[codes[k]] if (<Layout>layouts[k]).ndim else 0
    return True


cdef void run_walk(Walk *walk, InnerLoop function, void *extra) noexcept nogil:
    cdef cnp.npy_intp index[MAX_RANK]
    cdef char *data[3]
    cdef int k, axis, last = walk.rank - 1
    cdef int outer = last - 1 if walk.rows != NULL and last else last
    for axis in range(outer):
        index[axis] = 0
    while True:
        for k in range(walk.count):
            data[k] = walk.data[k]
        if walk.rows == NULL:
            function(data, &walk.lengths[last], walk.steps[last], extra)
        else:
            rows = walk.lengths[outer] if last else 1
            walk.rows(data, rows, walk.lengths[last], walk.steps[outer], walk.steps[last])
        axis = outer - 1
        while axis >= 0 and index[axis] == walk.lengths[axis] - 1:
            for k in range(walk.count):
                walk.data[k] -= index[axis] * walk.steps[axis][k]
            index[axis] = 0
            axis -= 1
        if axis < 0:
            return
        index[axis] += 1
        for k in range(walk.count):
            walk.data[k] += walk.steps[axis][k]


cdef int run_shared(Walk *walk, InnerLoop function, void *extra, Py_ssize_t size, void **arrays) except -1:
    """`run_walk`, which lets other threads run if it is long.

    They may not move `arrays`, which may be NULL.
    """
    cdef int k
    if size < RELEASES_GIL:
        run_walk(walk, function, extra)
        return 0
    _pins = [pin((<Handle>arrays[k]).stored, IN_CALL) for k in range(walk.count)
             if arrays[k] != NULL and (<Handle>arrays[k]).stored is not None]
    with nogil:
        run_walk(walk, function, extra)
    return 0


cdef inline int report_float_errors(const char *name) except -1:
    if PyErr_Occurred():  # as from a negative power of an integer
        return -1
    return PyUFunc_GiveFloatingpointErrors(name, PyUFunc_getfperr()) if has_float_errors() else 0


cdef bint move_elements(Operand *source, char *target, int code, Layout layout, Handle owner) except -1:
    """Copy or cast an operand that broadcasts to a layout and does not overlap it.

    Returns whether it could.
    """
    cdef InnerLoop function = loop_between(source.kind, code)
    cdef Walk walk
    cdef int order[MAX_RANK]
    cdef void *layouts[2]
    cdef void *arrays[2]
    cdef int codes[2]
    layouts[0], layouts[1], codes[0], codes[1] = source.layout, <void *>layout, source.kind, code
    arrays[0], arrays[1] = source.array, <void *>owner
    walk.count, walk.data[0], walk.data[1], walk.rows = 2, source.data, target, NULL
    if function == NULL or layout.ndim > MAX_RANK:
        return False
    is_permuted = not layout.in_c_order and find_order(&layouts[1], 1, order)
    if not plan_walk(&walk, layouts, codes, layout, order if is_permuted else NULL):
        return False
    if code < source.kind and is_inexact(source.kind):
        clear_float_errors()
        run_shared(&walk, function, NULL, layout.size, arrays)
        report_float_errors(b"cast")
    else:
        run_shared(&walk, function, NULL, layout.size, arrays)
    return True


cdef Handle replace_by_copy(Operand *operand, int code):
    """Make an operand a temporary copy of itself, in a dtype. Returns that to keep alive, or None."""
    cdef Layout layout = packed(<Layout>operand.layout)
    cdef Handle copy = in_host_memory(layout, DTYPES[code], code, None)
    if not move_elements(operand, copy.stored.block.data, code, layout, copy):
        return None
    operand.kind, operand.data = code, copy.stored.block.data
    operand.layout, operand.array = <void *>layout, <void *>copy
    return copy


cdef bint may_collide(Operand *operand, char *target, int code, Layout layout) noexcept:
    """Whether writing through a layout could change an operand before it has been read."""
    cdef Py_ssize_t size = ITEM_SIZES[code], own_size = ITEM_SIZES[operand.kind]
    if operand.data + ((<Layout>operand.layout).high + 1) * own_size <= target + layout.low * size:
        return False
    if operand.data + (<Layout>operand.layout).low * own_size >= target + (layout.high + 1) * size:
        return False
    return not (operand.data == target and size == own_size and operand.layout == <void *>layout)


@cython.nonecheck(False)
cdef inline bint is_one_run(
    Inner *inner, Operand *operands, int count, Layout shape, cnp.npy_intp *steps
) noexcept:
    """Whether each operand is one value or one evenly spaced run, in the loop's dtype.

    It finds their steps.
    """
    cdef int k
    cdef Layout layout
    for k in range(count):
        if operands[k].kind != inner.codes[k]:
            if operands[k].kind < WEAK_INT or not convert_number(&operands[k], inner.codes[k]):
                return False
        layout = <Layout>operands[k].layout
        if not layout.ndim:
            steps[k] = 0
        elif layout.size != shape.size or not (layout.contiguous and layout.in_c_order or shape.ndim == 1):
            return False
        else:
            steps[k] = ITEM_SIZES[inner.codes[k]] * (1 if layout.contiguous else layout.steps[0])
    return True


@cython.nonecheck(False)
@cython.boundscheck(False)
cdef object run_inner(
    Inner *inner, const char *name, Operand *operands, int count, Layout shape, Handle out, object home
):
    """A ufunc's result for operands at hand, or None if it declines. It changes `operands`.

    `out` is None, or an array of that shape. `name` is NULL to decline after a floating-point error too.
    """
    cdef cnp.npy_intp length = shape.size
    cdef cnp.npy_intp steps[3]
    cdef char *data[3]
    cdef Value value
    cdef int k, code = inner.codes[count]
    cdef Handle result = out
    if inner.function == NULL:
        return None
    if not (length < RELEASES_GIL and is_one_run(inner, operands, count, shape, steps)):
        return run_axes(inner, name, operands, count, shape, out, home)
    steps[count] = ITEM_SIZES[code] if shape.ndim else 0
    if out is not None:
        data[count] = writable(out)
        if data[count] == NULL or out.code != code or out.arrangement.repeats:
            return None
        for k in range(count):
            if may_collide(&operands[k], data[count], code, out.arrangement):
                return run_axes(inner, name, operands, count, shape, out, home)
        if not out.arrangement.contiguous:
            if shape.ndim > 1:
                return run_axes(inner, name, operands, count, shape, out, home)
            steps[count] *= out.arrangement.steps[0]
    elif shape.ndim:
        result = in_host_memory(packed(shape), DTYPES[code], code, home)
        data[count] = result.stored.block.data
    else:
        data[count] = <char *>&value
    for k in range(count):
        data[k] = operands[k].data
    if length:
        clear_float_errors()
        if inner.rows == NULL:
            inner.function(data, &length, steps, inner.extra)
        else:
            inner.rows(data, 1, length, steps, steps)
        if name == NULL and has_float_errors():
            return None
        report_float_errors(name)
    return scalar_at(&value, code, home) if result is None else result


@cython.nonecheck(False)
@cython.boundscheck(False)
cdef object run_axes(
    Inner *inner, const char *name, Operand *operands, int count, Layout shape, Handle out, object home
):
    """`run_inner`, for operands of any strides and dtypes."""
    cdef int k, code = inner.codes[count]
    cdef int order[MAX_RANK]
    cdef void *layouts[3]
    cdef void *arrays[3]
    cdef bint is_permuted = False, in_c_order = True
    cdef char *target = NULL
    cdef Layout layout
    cdef Handle result = out, copy
    cdef Walk walk
    cdef Value value
    cdef list held = None
    if shape.ndim > MAX_RANK or not shape.size:
        return None
    if out is not None:
        if (target := writable(out)) == NULL or out.code != code or out.arrangement.repeats:
            return None
        in_c_order = out.arrangement.in_c_order
    for k in range(count):
        layouts[k] = operands[k].layout
        in_c_order &= (<Layout>layouts[k]).in_c_order
        # NumPy buffers these, and some of its loops round otherwise when they cannot use vectors.
        if (<Layout>layouts[k]).runs_backwards and inner.rows == NULL:
            if shape.ndim > 1 or operands[k].kind != inner.codes[k]:
                return None
    if not in_c_order:
        held = [stretched(<Layout>layouts[k], shape) for k in range(count)]
        for k in range(count):
            layouts[k] = <void *>held[k]
        layouts[count] = NULL if out is None else <void *>out.arrangement
        is_permuted = find_order(layouts, count + (out is not None), order)
    for k in range(count):
        if operands[k].kind >= WEAK_INT:
            if not convert_number(&operands[k], inner.codes[k]):
                return None
        elif operands[k].kind != inner.codes[k] or (
            target != NULL and may_collide(&operands[k], target, code, out.arrangement)
        ):
            if operands[k].kind != inner.codes[k] and (<Layout>operands[k].layout).size > LARGEST_CAST:
                return None
            if shape.size >= RELEASES_GIL:  # the copy would let another thread move the others
                held = [
                    held, *[pin((<Handle>each).stored, IN_CALL) for each in handles(operands, count, out)]
                ]
            if (copy := replace_by_copy(&operands[k], inner.codes[k])) is None:
                return None
            held = [copy, held]
        layouts[k], arrays[k], walk.data[k] = operands[k].layout, operands[k].array, operands[k].data
    if out is not None:
        layout = out.arrangement
    elif shape.ndim:
        layout = gapless(shape.ndim, shape.lengths, order) if is_permuted else packed(shape)
    else:
        layout, target = NO_AXES, <char *>&value
    layouts[count], walk.count, walk.rows = <void *>layout, count + 1, inner.rows
    if not plan_walk(&walk, layouts, inner.codes, shape, order if is_permuted else NULL):
        return None
    cdef Py_ssize_t run = walk.lengths[walk.rank - 1]
    if run < SHORT_RUN and shape.size > MANY_RUNS * run and inner.rows == NULL:
        return None
    # These loops' results depend on how the elements are cut into runs, and NumPy may join rows into one.
    if walk.rank > 1 and (inner.is_power and (<Layout>layouts[1]).size > 1 or not inner.is_batchable):
        return None
    if target == NULL:
        result = in_host_memory(layout, DTYPES[code], code, home)
        target = result.stored.block.data
    walk.data[count], arrays[count] = target, NULL if result is None else <void *>result
    clear_float_errors()
    run_shared(&walk, inner.function, inner.extra, shape.size, arrays)
    if name == NULL and has_float_errors():
        return None
    report_float_errors(name)
    return scalar_at(&value, code, home) if result is None else result


cdef list handles(Operand *operands, int count, Handle out):
    """The arrays with storages among some operands."""
    found = [<Handle>operands[k].array for k in range(count) if operands[k].array != NULL]
    return [each for each in [*found, out] if each is not None and (<Handle>each).stored is not None]


@cython.nonecheck(False)
cdef bint is_assignable(Operand *value, int code) noexcept:
    """Whether a loop can cast a value as an assignment would. That refuses one number that does not fit."""
    if is_integer(code) and code != value.kind and not (<Layout>value.layout).ndim:
        if code != INT64 or is_inexact(value.kind):
            return False
    return loop_between(value.kind, code) != NULL


@cython.nonecheck(False)
cdef bint assign(Handle array, Layout layout, Py_ssize_t offset, Operand *value) except -1:
    """Write a value at hand through a view of a `writable` array. Returns whether it could."""
    cdef char *target = array.stored.block.data + offset * ITEM_SIZES[array.code]
    cdef int axis, extra = layout.ndim - (<Layout>value.layout).ndim
    if value.kind >= WEAK_INT and not convert_number(value, array.code):
        return False
    if not layout.ndim and not extra and value.kind == array.code:
        copy_element(<char *>&value.value, value.data, ITEM_SIZES[array.code])
        copy_element(target, <char *>&value.value, ITEM_SIZES[array.code])
        return True
    if extra < 0 or (layout.repeats and layout.size) or not is_assignable(value, array.code):
        return False
    for axis in range(extra, layout.ndim):
        if (<Layout>value.layout).lengths[axis - extra] not in (1, layout.lengths[axis]):
            return False
    if not layout.size or (
        value.data == target and value.layout == <void *>layout and value.kind == array.code
    ):
        return True  # the second as after every `x[i:j] += y`
    if may_collide(value, target, array.code, layout):
        _held = pin(array.stored, IN_CALL), replace_by_copy(value, value.kind)
    return move_elements(value, target, array.code, layout, array)


cdef Handle copied(Handle array, int code, Layout layout):
    """A copy, cast to a dtype, of an array at hand, in a gapless layout of its shape. None if it declines."""
    cdef Operand source
    if not (read_operand(array, &source) and layout.size) or loop_between(array.code, code) == NULL:
        return None
    cdef Handle copy = in_host_memory(
        layout, array.kind if code == array.code else DTYPES[code], code, home_of(array)
    )
    return copy if move_elements(&source, copy.stored.block.data, code, layout, copy) else None
