"""Quick ways, as in `quick`, for reducing, multiplying and joining small arrays in host memory.

Arithmetic is done by the loops that NumPy's own function would call, with the same arguments, so the bits are
NumPy's. A floating-point error makes a way decline, and NumPy then reports it.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt, sqrtf
from libc.string cimport memcpy, memset

from gputensor.engine.dtypes cimport (
    BOOL,
    DTYPE_COUNT,
    DTYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    ITEM_SIZES,
    Value,
    copy_element,
    is_inexact,
)
from gputensor.engine.handle cimport (
    CHANNELS_LAST,
    SCALAR,
    Handle,
    home_of,
    in_host_memory,
    is_ours,
    readable,
    scalar_at,
    stored_view,
)
from gputensor.engine.hosted cimport adopted, pinned_ndarray
from gputensor.engine.layout cimport MAX_AXES, Layout, gapless, packed
from gputensor.engine.loops cimport (
    RELEASES_GIL,
    Inner,
    Operand,
    clear_float_errors,
    copied,
    has_float_errors,
    resolve_inner,
)
from gputensor.engine.placement cimport joint_home
from gputensor.engine.route cimport leaves_to_blas, stays_on_host
from gputensor.engine.settings cimport settings
from gputensor.engine.spares cimport LEAST_SPARE
from gputensor.engine.storage cimport IN_CALL, pin
from gputensor.engine.thrift cimport is_for_cpu

import numpy as np

from gputensor.engine.hosted import run as run_in_numpy

cnp.import_array()


cdef extern from *:
    """
    #define FUNCTIONS_OF(dtype) PyDataType_GetArrFuncs((PyArray_Descr *)(dtype))
    #define DOT(dtype, ...) FUNCTIONS_OF(dtype)->dotfunc(__VA_ARGS__, NULL)
    #define SEARCH(dtype, largest, ...) \\
        ((largest) ? FUNCTIONS_OF(dtype)->argmax : FUNCTIONS_OF(dtype)->argmin)(__VA_ARGS__, NULL)
    """
    void DOT(
        void *dtype, void *a, cnp.npy_intp a_step, void *b, cnp.npy_intp b_step, void *out, cnp.npy_intp n
    )
    object PyArray_MatrixProduct2(object a, object b, void *out)
    void SEARCH(void *dtype, bint largest, void *data, cnp.npy_intp n, cnp.npy_intp *index)


cdef enum Kind:
    SUM, LARGEST, SMALLEST, ANY, EVERY, PRODUCT
    KIND_COUNT

cdef tuple UFUNCS = (np.add, np.maximum, np.minimum, np.logical_or, np.logical_and, np.matmul)
# A short array of integers under this has a sum under 2**53.
cdef unsigned long long MODEST = 1 << 30
cdef Inner loops[<int>KIND_COUNT][DTYPE_COUNT]


cdef inline Inner *loop_for(Kind kind, int code) except NULL:
    """The loop of a ufunc for two operands of one dtype. Finding it may let other threads run."""
    cdef Operand operands[2]
    cdef Inner *inner = &loops[<int>kind][code]
    if not inner.is_resolved:
        operands[0].kind = operands[1].kind = code
        resolve_inner(UFUNCS[<int>kind], operands, 2, inner)
    return inner


cdef inline bint is_plain(object value) noexcept:
    return is_ours(value) and not (<Handle>value).marks & (SCALAR | CHANNELS_LAST)


@cython.nonecheck(False)
cdef inline char *run_of(Handle array, Py_ssize_t *step) except? NULL:
    """The address of a short array at hand whose elements lie one forward step apart, or NULL."""
    cdef Layout layout = array.arrangement
    if not 0 < layout.size < RELEASES_GIL or not stays_on_host(layout.size, array.stored.home):
        return NULL
    step[0] = ITEM_SIZES[array.code] * (
        1 if layout.contiguous else layout.steps[0] if layout.ndim == 1 else 0
    )
    return readable(array) if step[0] > 0 else NULL


@cython.nonecheck(False)
cdef bint fold(tuple args, Kind kind, Value *total) except -1:
    """Reduce all of the only argument, in its own dtype. Returns whether it could."""
    cdef Py_ssize_t step
    cdef char *data[3]
    cdef cnp.npy_intp steps[3]
    if len(args) != 1 or not is_plain(args[0]):
        return False
    cdef Handle array = <Handle>args[0]
    if (array.code == BOOL) != (kind == ANY or kind == EVERY) or array.code == FLOAT16:
        return False
    if kind == SUM and not (array.code == INT64 or is_inexact(array.code)):
        return False
    cdef Inner *inner = loop_for(kind, array.code)
    data[1] = run_of(array, &step)
    if inner.function == NULL or data[1] == NULL:
        return False
    cdef cnp.npy_intp count = array.arrangement.size
    memset(total, 0, sizeof(Value))
    total.boolean = kind == EVERY
    if kind == LARGEST or kind == SMALLEST:
        copy_element(<char *>total, data[1], ITEM_SIZES[array.code])
        data[1], count = data[1] + step, count - 1
    data[0] = data[2] = <char *>total
    steps[0], steps[1], steps[2] = 0, step, 0
    clear_float_errors()
    if count:
        inner.function(data, &count, steps, inner.extra)
    return not has_float_errors()


cdef inline object folded(tuple args, Kind kind):
    cdef Value total
    if not fold(args, kind, &total):
        return None
    return scalar_at(&total, (<Handle>args[0]).code, (<Handle>args[0]).stored.home)


@cython.nonecheck(False)
cdef bint count_up(tuple args, long long *total) except -1:
    """Add up the only argument, if it has bools, or int64s so small that a sum of floats would be exact."""
    cdef Py_ssize_t step, place
    cdef unsigned long long bits = 0, value, result = 0
    if len(args) != 1 or not is_plain(args[0]) or (<Handle>args[0]).code not in (BOOL, INT64):
        return False
    cdef Handle array = <Handle>args[0]
    cdef char *data = run_of(array, &step)
    cdef Py_ssize_t count = array.arrangement.size
    if data == NULL or step != ITEM_SIZES[array.code]:
        return False
    if array.code == BOOL:
        for place in range(count):
            result += data[place] != 0
    else:
        for place in range(count):
            value = (<unsigned long long *>data)[place]
            result, bits = result + value, bits | (value + MODEST)
    total[0] = <long long>result
    return bits < 2 * MODEST


def total(*args):
    cdef long long count
    if len(args) == 1 and is_plain(args[0]) and (<Handle>args[0]).code == BOOL and sizeof(long) == 8:
        return scalar_at(&count, INT64, (<Handle>args[0]).stored.home) if count_up(args, &count) else None
    return folded(args, SUM)


def largest(*args):
    return folded(args, LARGEST)


def smallest(*args):
    return folded(args, SMALLEST)


def any_true(*args):
    return folded(args, ANY)


def all_true(*args):
    return folded(args, EVERY)


def mean(*args):
    cdef Value value
    cdef long long count
    if count_up(args, &count):
        value.real = <double>count / (<Handle>args[0]).arrangement.size
        return scalar_at(&value, FLOAT64, (<Handle>args[0]).stored.home)
    if not (args and is_plain(args[0]) and (<Handle>args[0]).code in (FLOAT32, FLOAT64)):
        return None
    cdef Handle array = <Handle>args[0]
    if not fold(args, SUM, &value):
        return None
    if array.code == FLOAT32:
        value.single = <float>(<double>value.single / array.arrangement.size)
    else:
        value.real /= array.arrangement.size
    return None if has_float_errors() else scalar_at(&value, array.code, array.stored.home)


cdef object place_of_extreme(tuple args, bint is_largest):
    cdef Py_ssize_t step
    cdef cnp.npy_intp index
    cdef char *data = run_of(<Handle>args[0], &step) if len(args) == 1 and is_plain(args[0]) else NULL
    if data == NULL or step != ITEM_SIZES[(<Handle>args[0]).code] or sizeof(index) != 8:
        return None
    cdef Handle array = <Handle>args[0]
    SEARCH(<void *>DTYPES[array.code], is_largest, data, array.arrangement.size, &index)
    return scalar_at(&index, INT64, array.stored.home)


def argmax(*args):
    return place_of_extreme(args, True)


def argmin(*args):
    return place_of_extreme(args, False)


def product_work(a=None, b=None, *others, **keywords):
    """An upper bound on the size of a matrix product, and of its operands."""
    if others or keywords or not all([isinstance(x, Handle) or cnp.PyArray_Check(x) for x in (a, b)]):
        return 1 << 62  # which leaves it to the implementation
    cdef double left = a.size, right = b.size
    cdef double inner = max(min(<double>a.shape[-1], right), 1) if a.ndim and b.ndim else 1
    return max(left, right, left * right / (inner * inner))


@cython.nonecheck(False)
cdef inline bint are_factors(tuple args) noexcept:
    """Whether the arguments are two vectors or matrices of one float or complex dtype, which fit together."""
    if len(args) != 2 or not (is_plain(args[0]) and is_plain(args[1])):
        return False
    cdef Layout a = (<Handle>args[0]).arrangement, b = (<Handle>args[1]).arrangement
    if not (1 <= a.ndim <= 2 and 1 <= b.ndim <= 2 and a.lengths[a.ndim - 1] == b.lengths[0]):
        return False
    return (<Handle>args[0]).code == (<Handle>args[1]).code > FLOAT16


cdef inline bint must_be_weighed(double work) noexcept:
    """Whether `thrift` must hear of a product. On a CPU no kernel would beat BLAS, so it earns nothing."""
    return settings.weighs and work >= settings.medium_size and not is_for_cpu()


@cython.nonecheck(False)
cdef object small_dot(Handle a, Handle b):
    """With a matrix. It is NumPy's own function, without the search of its arguments and its result."""
    cdef Layout left = a.arrangement, right = b.arrangement
    cdef double inner = right.lengths[0]
    cdef double work = max(left.size, right.size, left.size / max(inner, 1) * right.size / max(inner, 1))
    if not inner or home_of(a) is not home_of(b) or work > 2.0**27 or must_be_weighed(work):
        return None
    if not stays_on_host(<Py_ssize_t>work, a.stored.home) or readable(a) == NULL or readable(b) == NULL:
        return None
    if a.stored.tape is not None or b.stored.tape is not None:
        return None
    if left.size / inner * right.size / inner >= LEAST_SPARE // 8:
        return run_in_numpy(np.dot, (a, b), None)  # which finds spare memory for the result
    return adopted(PyArray_MatrixProduct2(pinned_ndarray(a), pinned_ndarray(b), NULL), a.stored.home)


@cython.nonecheck(False)
def dot(*args):
    """NumPy copies a vector that runs backwards, and treats one of length 1 as a number."""
    cdef Value value
    cdef Py_ssize_t a_step, b_step
    if not are_factors(args):
        return None
    cdef Handle a = <Handle>args[0], b = <Handle>args[1]
    cdef Py_ssize_t size = max(a.arrangement.size, b.arrangement.size)
    if a.arrangement.ndim + b.arrangement.ndim > 2:
        if a.arrangement.ndim + b.arrangement.ndim == 3 and not stays_on_host(size, None):
            if leaves_to_blas(stored_view(a), stored_view(b)):
                return run_in_numpy(np.dot, args, None)
            return None
        return small_dot(a, b)
    home = joint_home(a.stored.home, b.stored.home)
    if not 2 <= a.arrangement.size < RELEASES_GIL or readable(a) == NULL or readable(b) == NULL:
        return None
    if a.arrangement.runs_backwards:
        a = copied(a, a.code, packed(a.arrangement))
    if b.arrangement.runs_backwards:
        b = copied(b, b.code, packed(b.arrangement))
    cdef char *left = NULL if a is None else run_of(a, &a_step)
    cdef char *right = NULL if b is None else run_of(b, &b_step)
    if left == NULL or right == NULL:
        return None
    clear_float_errors()
    DOT(<void *>DTYPES[a.code], left, a_step, right, b_step, &value, a.arrangement.size)
    return None if has_float_errors() else scalar_at(&value, a.code, home)


@cython.nonecheck(False)
def norm(*args):
    """Of a gapless, real vector: the root of its product with itself."""
    cdef Value value
    cdef Py_ssize_t step
    if len(args) != 1 or not is_plain(args[0]) or (<Handle>args[0]).code not in (FLOAT32, FLOAT64):
        return None
    cdef Handle a = <Handle>args[0]
    cdef char *data = run_of(a, &step) if a.arrangement.contiguous and a.arrangement.size > 1 else NULL
    if data == NULL:
        return None
    clear_float_errors()
    DOT(<void *>DTYPES[a.code], data, step, data, step, &value, a.arrangement.size)
    if a.code == FLOAT32:
        value.single = sqrtf(value.single)
    else:
        value.real = sqrt(value.real)
    return None if has_float_errors() else scalar_at(&value, a.code, a.stored.home)


cdef inline bint is_short_vector(object value) except -1:
    cdef Py_ssize_t step
    return is_plain(value) and (<Handle>value).arrangement.ndim == 1 and run_of(<Handle>value, &step) != NULL


def outer(*args):
    if len(args) != 2 or not (is_short_vector(args[0]) and is_short_vector(args[1])):
        return None
    return args[0][:, None] * args[1][None, :]


def diff(*args):
    if len(args) != 1 or not is_short_vector(args[0]) or (<Handle>args[0]).code == BOOL:
        return None
    return args[0][1:] - args[0][:-1]


@cython.nonecheck(False)
def matmul(*args):
    cdef Value value
    cdef Handle result = None
    cdef char *data[3]
    # The count of products, and the rows, inner length and columns. Then a step for each of those that an
    # operand or the result has.
    cdef cnp.npy_intp lengths[4]
    cdef cnp.npy_intp steps[9]
    if not are_factors(args):
        return None
    cdef Handle a = <Handle>args[0], b = <Handle>args[1]
    cdef Inner *inner = loop_for(PRODUCT, a.code)
    home = joint_home(a.stored.home, b.stored.home)
    cdef Layout left = a.arrangement, right = b.arrangement
    cdef Py_ssize_t size = ITEM_SIZES[a.code], work = max(left.size, right.size)
    cdef bint has_rows = left.ndim == 2, has_columns = right.ndim == 2
    lengths[0], lengths[1] = 1, left.lengths[0] if has_rows else 1
    lengths[2], lengths[3] = right.lengths[0], right.lengths[1] if has_columns else 1
    if inner.function == NULL or not are_factors(args) or <double>lengths[1] * lengths[3] > 2.0**27:
        return None
    if has_rows and has_columns and must_be_weighed(work):
        return None
    if not stays_on_host(max(work, lengths[1] * lengths[3]), home):
        if has_rows == has_columns or not leaves_to_blas(stored_view(a), stored_view(b)):
            return None
    data[0], data[1] = readable(a), readable(b)
    if data[0] == NULL or data[1] == NULL or a.arrangement is not left:
        return None
    if b.arrangement is not right or not (lengths[1] and lengths[3]):
        return None
    pins = (pin(a.stored, IN_CALL), pin(b.stored, IN_CALL)) if work >= RELEASES_GIL else None
    data[2] = <char *>&value
    if has_rows or has_columns:
        steps[0], steps[1] = lengths[1], lengths[3]
        shape = gapless(has_rows + has_columns, <Py_ssize_t *>&steps[not has_rows], NULL)
        result = in_host_memory(shape, DTYPES[a.code], a.code, home)
        data[2] = result.stored.block.data
    steps[0] = steps[1] = steps[2] = 0
    steps[3], steps[4] = left.steps[0] * size if has_rows else 0, left.steps[<int>has_rows] * size
    steps[5], steps[6] = right.steps[0] * size, right.steps[1] * size if has_columns else 0
    steps[7], steps[8] = lengths[3] * size if has_rows else 0, size if has_columns else 0
    clear_float_errors()
    if pins is None:
        inner.function(data, lengths, steps, inner.extra)
    else:
        with nogil:
            inner.function(data, lengths, steps, inner.extra)
    if has_float_errors():
        return run_in_numpy(np.matmul, args, None)
    return scalar_at(&value, a.code, home) if result is None else result


@cython.nonecheck(False)
cdef object joined(object parts, int rank, bint adds_axis):
    """Gapless arrays of one dtype, end to end along their first axis or a new one.

    `rank` may be 0 for any.
    """
    cdef Py_ssize_t lengths[MAX_AXES]
    cdef Py_ssize_t size = 0
    cdef Handle part, first
    cdef int axis
    if (type(parts) is not list and type(parts) is not tuple) or not parts or not is_plain(parts[0]):
        return None
    parts, first, lengths[0] = tuple(parts), <Handle>parts[0], 0
    cdef Layout shape = first.arrangement
    if not 0 < shape.ndim < 32 or rank not in (0, shape.ndim):
        return None
    for each in <tuple>parts:
        if not is_plain(each) or (<Handle>each).code != first.code or readable(<Handle>each) == NULL:
            return None
        part = <Handle>each
        if part.stored.home is not first.stored.home or part.arrangement.ndim != shape.ndim:
            return None
        for axis in range(not adds_axis, shape.ndim):
            if part.arrangement.lengths[axis] != shape.lengths[axis]:
                return None
            lengths[axis + adds_axis] = shape.lengths[axis]
        size += part.arrangement.size
        if not (part.arrangement.contiguous and 0 < part.arrangement.size < RELEASES_GIL * 8):
            return None
        if shape.ndim > 1 and not part.arrangement.in_c_order:
            return None
        lengths[0] += 1 if adds_axis else part.arrangement.lengths[0]
    # Small parts would each take a launch or an upload, however many there are.
    cdef Py_ssize_t each_size = size // len(parts)
    if not stays_on_host(size if each_size >= settings.medium_size else each_size, first.stored.home):
        return None
    layout = gapless(shape.ndim + adds_axis, lengths, NULL)
    cdef Handle result = in_host_memory(layout, DTYPES[first.code], first.code, first.stored.home)
    cdef char *target = result.stored.block.data
    for part in <tuple>parts:
        size = part.arrangement.size * ITEM_SIZES[part.code]
        memcpy(target, readable(part), size)
        target += size
    return result


def concatenate(*args):
    return joined(args[0], 0, False) if len(args) == 1 else None


def stack(*args):
    return joined(args[0], 0, True) if len(args) == 1 else None


def hstack(*args):
    return joined(args[0], 1, False) if len(args) == 1 else None


def vstack(*args):
    if len(args) != 1:
        return None
    return joined(args[0], 2, False) if (rows := joined(args[0], 1, True)) is None else rows


def append(*args):
    return joined(args, 1, False) if len(args) == 2 else None
