"""A ufunc call with no keywords, other than one `out`: most calls, so every nanosecond counts.

Its operands are our arrays, ndarrays and numbers. In host memory it runs NumPy's inner loop, and on a device
it records a node. It declines whatever else there is, and `dispatch` then takes the long way, which also
raises.
"""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from gputensor.engine.batch cimport LEAST_BATCHED
from gputensor.engine.batched cimport batched_ufunc
from gputensor.engine.dtypes cimport (
    DTYPES,
    FLOAT32,
    FLOAT64,
    INT64,
    UNSUPPORTED,
    code_of,
    make_scalar,
)
from gputensor.engine.graph cimport apply_on
from gputensor.engine.handle cimport (
    CHANNELS_LAST,
    WRITEABLE,
    home_of,
    is_ours,
    may_write,
    owning,
    readable,
    scalar_if_0d,
    view_of,
    writable,
)
from gputensor.engine.hosted cimport survey
from gputensor.engine.layout cimport Layout, joint_shape, same_shape
from gputensor.engine.loops cimport (
    KINDS,
    WEAK_INT,
    Operand,
    convert_number,
    peek_operand,
    read_operand,
    resolve_inner,
    run_inner,
    settle,
)
from gputensor.engine.placement cimport borrow, joint_home
from gputensor.engine.route cimport choose, stays_on_host, writes_in_place
from gputensor.engine.settings cimport settings, wants_float_errors
from gputensor.engine.storage cimport Backend, View, host_device, recordings
from gputensor.engine.thrift cimport (
    account_of_ufunc,
    begin_operation,
    end_operation,
    note_dtype,
    is_weighing,
    note_write,
    saving_of,
)
from gputensor.engine.trace cimport is_tracing, spoil_trace
from gputensor.engine.write cimport store

import operator

import numpy as np

from gputensor.core.ops import UFUNCS
from gputensor.engine import hooks
from gputensor.engine.graph import elementwise

cnp.import_array()

cdef tuple WEAK_TYPES = (int, float, complex)
cdef dict rewrites = hooks.REWRITES
cdef dict known = {}
cdef object POWER = np.power
# A power with one of these is no more than arithmetic.
cdef tuple EASY_EXPONENTS = (2, 0.5, 1, -1)
# An element of a function such as `exp` takes about as long as this many additions.
cdef int COSTLY_WEIGHT = 24
cdef int FLOAT32_SHARE = 6
cdef Account arithmetic = account_of_ufunc(False)
#: The name of the operator that calls each ufunc.
OPERATORS = {
    np.matmul: "matmul",
    np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "truediv", np.floor_divide: "floordiv",
    np.remainder: "mod", np.power: "pow", np.left_shift: "lshift", np.right_shift: "rshift",
    np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor", np.equal: "eq", np.not_equal: "ne",
    np.less: "lt", np.less_equal: "le", np.greater: "gt", np.greater_equal: "ge", np.negative: "neg",
    np.positive: "pos", np.absolute: "abs", np.invert: "invert",
}
# Between real scalars, these operators do what their ufuncs do, short of an overflow.
cdef frozenset SIMPLE = frozenset(
    (np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute, np.equal, np.not_equal, np.less,
     np.less_equal, np.greater, np.greater_equal)
)
# The product of two integers below this cannot overflow.
cdef long long MODEST = 1LL << 31


cdef inline bint is_modest(Operand *operand) noexcept:
    """Whether a scalar is one for which NumPy's operators and its ufuncs agree."""
    if operand.kind == INT64 or operand.kind == WEAK_INT:
        return -MODEST < (<long long *>operand.data)[0] < MODEST
    return operand.kind == FLOAT64 or operand.kind == FLOAT32 or operand.kind == WEAK_INT + 1


cdef inline object as_operand(object value):
    """An ndarray of one of our dtypes as one of our arrays, to read now. Anything else passes through."""
    if cnp.PyArray_CheckExact(value):
        if code_of(<object>cnp.PyArray_DESCR(<cnp.ndarray>value)) != UNSUPPORTED:
            return owning(borrow(<cnp.ndarray>value))
    return value


@cython.final
cdef class Ufunc:
    """An elementwise ufunc with one result, and its loops by the kinds of its operands: NumPy's, and ours."""

    def __cinit__(self, ufunc):
        self.ufunc, self.name, self.count = <cnp.ufunc?>ufunc, ufunc.__name__.encode(), ufunc.nin
        if ufunc.nout != 1 or not 1 <= self.count <= 2:
            raise TypeError(f"{ufunc} must have one or two operands, and one result")
        self.operator = getattr(operator, f"__{OPERATORS.get(ufunc)}__", None)
        self.in_place_operator = getattr(operator, f"__i{OPERATORS.get(ufunc)}__", None)
        self.loops, self.account = [False] * (KINDS * KINDS), account_of_ufunc(UFUNCS[ufunc][0].costly)
        self.weight = COSTLY_WEIGHT if UFUNCS[ufunc][0].costly else 1
        self.inner = <Inner *>PyMem_Calloc(KINDS * KINDS, sizeof(Inner))
        if self.inner == NULL:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_Free(self.inner)

    @cython.nonecheck(False)
    cdef object call(self, object a, object b, Handle out, bint as_operator):
        """The result, or None if it declines. For one operand, `b` is ignored."""
        cdef Operand operands[2]
        cdef Layout shape
        cdef Inner *inner
        cdef bint is_unary = self.count == 1
        if not peek_operand(a, &operands[0]):
            if not peek_operand(a := as_operand(a), &operands[0]):
                return None
        if is_unary:
            operands[1] = operands[0]
        elif not peek_operand(b, &operands[1]):
            if not peek_operand(b := as_operand(b), &operands[1]):
                return None
        shape = joint_shape(<Layout>operands[0].layout, <Layout>operands[1].layout)
        if shape is None:
            return None
        if shape.size >= settings.medium_size and is_weighing():
            return self.weighed(a, b, out, as_operator, shape.size)
        home = host_device if operands[0].array == NULL else home_of(<Handle>a)
        if not is_unary and operands[1].array != NULL and home_of(<Handle>b) is not home:
            home = joint_home(home, home_of(<Handle>b))
        if out is not None:
            if out.marks & (WRITEABLE | CHANNELS_LAST) != WRITEABLE or not same_shape(shape, out.arrangement):
                return None
            if out is not a:
                home = joint_home(home, home_of(out))
        if operands[0].data == NULL or operands[1].data == NULL:
            return self.on_device(a, b, out, as_operator)
        if not stays_on_host(shape.size, home) and (out is None or not writes_in_place(out.stored)):
            return self.on_device(a, b, out, as_operator)
        if out is not None and not may_write(out):
            return self.on_device(a, b, out, as_operator)
        inner = &self.inner[operands[0].kind * KINDS + operands[1].kind]
        if not inner.is_resolved:
            resolve_inner(self.ufunc, operands, self.count, inner)
            return self.call(a, b, out, as_operator)  # from the start, since other threads may have run
        if shape.size >= LEAST_BATCHED:
            result = batched_ufunc(inner, self.name, self.weight, operands, self.count, shape, out, home)
            if result is not None:
                return result
        settle(&operands[0])
        settle(&operands[1])
        if inner.rounds_by_steps and shape.size == 1:
            # A NumPy scalar's `*` reaches us as the ufunc, which rounds otherwise and is rarer.
            if out is None and not is_unary and isinstance(a, np.generic) and operands[1].is_scalar:
                as_operator = True
            result = None
        elif not (as_operator and operands[0].is_scalar and operands[1].is_scalar):
            result = run_inner(inner, self.name, operands, self.count, shape, out, home)
        elif is_modest(&operands[0]) and is_modest(&operands[1]) and self.ufunc in SIMPLE:
            result = run_inner(inner, NULL, operands, self.count, shape, None, home)
        else:
            result = None
        return self.on_host(a, b, out, as_operator) if result is None else result

    cdef object weighed(self, object a, object b, Handle out, bint as_operator, Py_ssize_t size):
        """`call`, for large work that `thrift` must hear of."""
        cdef bint is_easy = self.ufunc is POWER and type(b) in (int, float) and b in EASY_EXPONENTS
        cdef Account account = arithmetic if is_easy else self.account
        views = [view_of(each) for each in (a, b, out) if is_ours(each)] if account.has_kernels else None
        if is_ours(a) or is_ours(b):
            note_dtype((<Handle>(a if is_ours(a) else b)).code)
        if out is not None:
            note_write(0.5)  # one to a pending value takes none
        # NumPy works these out in vectors too, where it takes a float64 to the C library.
        if account.has_kernels and is_ours(a) and (<Handle>a).code == FLOAT32:
            size //= FLOAT32_SHARE
        try:
            begin_operation(account, saving_of(account, size, False), views)
            views = None
            return self.call(a, b, out, as_operator)
        finally:
            end_operation()

    cdef object on_host(self, object a, object b, Handle out, bint as_operator):
        """NumPy's own operator or ufunc, on ndarrays."""
        cdef tuple args = (a,) if self.count == 1 else (a, b)
        cdef dict kwargs = None if out is None or as_operator else {"out": out}
        function = self.ufunc
        if as_operator and self.operator is not None:
            function = self.operator if out is None else self.in_place_operator
        elif out is not None:
            kwargs = {"out": out}
        found = survey(args, kwargs, host_device)
        if found.product > 2.0**27 and out is None:
            shape = np.broadcast_shapes(*[each.shape for each in found.arrays])
            host_device._backend.check_size(np.prod(shape, dtype=object))
        return found.run(function, args, kwargs)

    cdef object on_device(self, object a, object b, Handle out, bint as_operator):
        """The call as the router would have it. Some operand is on a device, tracked, or large."""
        cdef Operand operands[2]
        cdef list inputs = [a] if self.count == 1 else [a, b]
        cdef Layout shape = None
        cdef Backend backend
        cdef View result
        cdef int place, code
        if wants_float_errors() or settings.requires_grad:
            return None
        for place in range(self.count):
            if isinstance(inputs[place], Handle) and recordings:
                view_of(inputs[place])
            read_operand(inputs[place], &operands[place])
            layout = <Layout>operands[place].layout
            shape = layout if shape is None else joint_shape(shape, layout)
        place = operands[0].kind * KINDS + operands[self.count - 1].kind
        if (loop := self.loops[place]) is False:
            kinds = [operands[k].kind for k in range(self.count)]
            kinds = [DTYPES[kind] if kind < WEAK_INT else WEAK_TYPES[kind - WEAK_INT] for kind in kinds]
            self.loops[place] = hooks.plain_loop(self.ufunc, tuple(kinds))
            return self.on_device(a, b, out, as_operator)
        if loop is None or shape is None or not shape.size:
            return None
        if out is not None and out.code != code_of(loop.dtype):
            return None
        home = host_device if out is None else view_of(out).storage.home
        for place in range(self.count):
            if operands[place].array != NULL:
                inputs[place] = view_of(inputs[place])
                if not operands[place].is_scalar or readable(<Handle>operands[place].array) == NULL:
                    continue
                # A scalar in host memory is passed as a number, so that a rewrite can see its value.
                spoil_trace()
                home = joint_home(home, home_of(<Handle>operands[place].array))
                operands[place].data = readable(<Handle>operands[place].array)
            dtype = loop.inputs[place]
            code = code_of(dtype)
            if operands[place].kind == code or (
                operands[place].kind >= WEAK_INT and convert_number(&operands[place], code)
            ):
                inputs[place] = make_scalar(operands[place].data, code)
            else:
                try:
                    if operands[place].array != NULL:
                        inputs[place] = make_scalar(operands[place].data, operands[place].kind)
                    inputs[place] = dtype.type(inputs[place])
                except OverflowError:  # which a comparison forgives
                    return None
        if is_tracing():
            backend = None
        else:
            backend = choose(inputs, shape.size, home, loop, None)
            if backend.device is host_device:
                found = survey((a, b, out), None, host_device)
                if found.at_hand and not found.is_tracked and (out is None or writable(out) != NULL):
                    return self.on_host(a, b, out, as_operator)
        if (rewrite := rewrites.get(self.ufunc)) is not None:
            loop, inputs = rewrite(loop, inputs)
        if backend is None:
            result = elementwise(loop, inputs, shape.shape, "K", home)
        else:
            result = apply_on(backend, loop, tuple(inputs), shape, "K", home)
        if out is None:
            return scalar_if_0d(owning(result))
        inputs = None
        store(view_of(out), result)
        return out


cdef Ufunc ufunc_of(object ufunc):
    """What is known of a ufunc, or None unless it is one of NumPy's that has this short way."""
    found = known.get(ufunc)
    if found is None and ufunc in UFUNCS and getattr(np, ufunc.__name__, None) is ufunc:
        if ufunc.nout == 1 and ufunc.nin <= 2:
            found = known[ufunc] = Ufunc(ufunc)
    return <Ufunc>found
