"""The compiled half of TensorBuffer: its operators, its subscripts, and both of NumPy's protocols.

Each tries the engine's short ways, and otherwise calls the Python half, by a method whose name
starts with `_`.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBUF_WRITABLE, PyObject_GetBuffer
from cpython.object cimport PyTypeObject

from gputensor.engine.calls cimport Entry, call_entry, call_ufunc, entry_for
from gputensor.engine.dtypes cimport BOOL, COMPLEX64, FLOAT64, INT64, is_inexact, is_integer, make_scalar
from gputensor.engine.handle cimport (
    CHANNELS_LAST,
    DROP_IN,
    SCALAR,
    WRITEABLE,
    Handle,
    deriving,
    is_ours,
    readable,
)
from gputensor.engine.hosted cimport pinned_ndarray
from gputensor.engine.layout cimport permuted
from gputensor.engine.indexing cimport get_item, item_at, set_item
from gputensor.engine.loans cimport lend
from gputensor.engine.marks cimport inherited, inherited_from
from gputensor.engine.settings cimport settings
from gputensor.engine.storage cimport recordings
from gputensor.engine.ufuncs cimport Ufunc, ufunc_of

import threading

import numpy as np

from gputensor.core import numpy_release
from gputensor.engine import hooks, quick
from gputensor.engine.loans import lend_while_alive

cnp.import_array()

cdef extern from *:
    """
    #define FORGET_OWNER(buffer) Py_CLEAR((buffer)->obj)
    """
    void FORGET_OWNER(Py_buffer *buffer)

#: NumPy swallows an error from the buffer protocol, and asks for `__array_interface__` instead. That finds
#: here this thread's last `failure`: None, or an array's id and the error, which may not come again.
conversion = threading.local()

# Whether an ndarray's `**` looks at the type of an exponent, and not only at its value.
cdef bint HEEDS_EXPONENT_TYPE = numpy_release.is_at_least("2.3")

cdef Ufunc ADD = ufunc_of(np.add), SUBTRACT = ufunc_of(np.subtract), MULTIPLY = ufunc_of(np.multiply)
cdef Ufunc DIVIDE = ufunc_of(np.divide), FLOOR_DIVIDE = ufunc_of(np.floor_divide)
cdef Ufunc REMAINDER = ufunc_of(np.remainder), POWER = ufunc_of(np.power), SQUARE = ufunc_of(np.square)
cdef Ufunc ROOT = ufunc_of(np.sqrt), RECIPROCAL = ufunc_of(np.reciprocal)
cdef Ufunc LEFT_SHIFT = ufunc_of(np.left_shift), RIGHT_SHIFT = ufunc_of(np.right_shift)
cdef Ufunc AND = ufunc_of(np.bitwise_and), OR = ufunc_of(np.bitwise_or), XOR = ufunc_of(np.bitwise_xor)
cdef Ufunc NEGATIVE = ufunc_of(np.negative), POSITIVE = ufunc_of(np.positive)
cdef Ufunc ABSOLUTE = ufunc_of(np.absolute), INVERT = ufunc_of(np.invert)
# In the order of Python's numbers for them.
cdef tuple COMPARISONS = tuple(
    [
        ufunc_of(each)
        for each in (np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal)
    ]
)
cdef object matmul = np.matmul, divmod_ufunc = np.divmod, transpose = np.transpose, reshape = np.reshape
cdef object ndarray = np.ndarray, quick_copy = quick.copy_method


cdef inline object unary(Ufunc ufunc, object a):
    result = ufunc.call(a, None, None, True)
    return inherited(hooks.operate(ufunc.ufunc, (a,)) if result is None else result, a, None)


cdef object by_long_way(object ufunc, object a, object b):
    result = a._operate(ufunc, b, False) if isinstance(a, Array) else b._operate(ufunc, a, True)
    return inherited(result, a, b)


cdef inline object binary(Ufunc ufunc, object a, object b):
    result = ufunc.call(a, b, None, True)
    return by_long_way(ufunc.ufunc, a, b) if result is None else inherited(result, a, b)


cdef inline object in_place(Ufunc ufunc, Handle a, object b):
    if a.marks & SCALAR and not recordings:
        return NotImplemented  # so Python rebinds the name
    result = None if a.marks & SCALAR else ufunc.call(a, b, a, True)
    return a._operate_in_place(ufunc.ufunc, b) if result is None else result


cdef object exponent_by_value(object base, object exponent, bint is_in_place):
    """Before NumPy 2.3, `**` takes a few exponents for Python's numbers, whatever their type."""
    if not isinstance(base, Handle) or (<Handle>base).marks & SCALAR:
        return exponent
    value = exponent[()] if cnp.PyArray_IsZeroDim(exponent) else exponent
    if not isinstance(value, (int, float, np.integer, np.floating)):
        return exponent
    if is_inexact((<Handle>base).code):
        return 0.5 if value == 0.5 else int(value) if value in (-1, 0, 1, 2) else exponent
    if value != 2:
        return exponent
    is_widened = isinstance(value, (float, np.floating)) and (<Handle>base).code != BOOL and not is_in_place
    return 2.0 if is_widened else 2


cdef Ufunc unary_power(object base, object exponent):
    """The ufunc that an ndarray's `**` uses in place of `np.power`, if there is one."""
    if not isinstance(base, Handle) or (<Handle>base).marks & SCALAR:
        return None
    if type(exponent) is int:
        if exponent == 2:
            return SQUARE
        if exponent == 1 and not HEEDS_EXPONENT_TYPE and is_inexact((<Handle>base).code):
            return POSITIVE
        return RECIPROCAL if exponent == -1 and is_inexact((<Handle>base).code) else None
    return ROOT if type(exponent) is float and exponent == 0.5 and is_inexact((<Handle>base).code) else None


cdef inline char *one_value(Handle array) except? NULL:
    """The address of its value, if it has no axes and that is at hand."""
    return NULL if array.arrangement.ndim or recordings else readable(array)


@cython.no_gc
cdef class Array(Handle):
    """What TensorBuffer does without running any Python."""

    def __add__(a, b):
        return binary(ADD, a, b)

    def __sub__(a, b):
        return binary(SUBTRACT, a, b)

    def __mul__(a, b):
        return binary(MULTIPLY, a, b)

    def __truediv__(a, b):
        return binary(DIVIDE, a, b)

    def __floordiv__(a, b):
        return binary(FLOOR_DIVIDE, a, b)

    def __mod__(a, b):
        return binary(REMAINDER, a, b)

    def __lshift__(a, b):
        return binary(LEFT_SHIFT, a, b)

    def __rshift__(a, b):
        return binary(RIGHT_SHIFT, a, b)

    def __and__(a, b):
        return binary(AND, a, b)

    def __or__(a, b):
        return binary(OR, a, b)

    def __xor__(a, b):
        return binary(XOR, a, b)

    def __pow__(a, b, modulus):
        if modulus is not None:
            return NotImplemented
        if not HEEDS_EXPONENT_TYPE:
            b = exponent_by_value(a, b, False)
        cdef Ufunc ufunc = unary_power(a, b)
        return binary(POWER, a, b) if ufunc is None else unary(ufunc, a)

    def __matmul__(a, b):
        if is_ours(a) and is_ours(b):
            return call_entry(entry_for(matmul), (a, b), None, False)
        return by_long_way(matmul, a, b)

    def __divmod__(a, b):
        return by_long_way(divmod_ufunc, a, b)

    def __richcmp__(self, other, int operation):
        return binary(<Ufunc>COMPARISONS[operation], self, other)

    def __neg__(self):
        return unary(NEGATIVE, self)

    def __pos__(self):
        return unary(POSITIVE, self)

    def __abs__(self):
        return unary(ABSOLUTE, self)

    def __invert__(self):
        return unary(INVERT, self)

    def __iadd__(self, other):
        return in_place(ADD, self, other)

    def __isub__(self, other):
        return in_place(SUBTRACT, self, other)

    def __imul__(self, other):
        return in_place(MULTIPLY, self, other)

    def __itruediv__(self, other):
        return in_place(DIVIDE, self, other)

    def __ifloordiv__(self, other):
        return in_place(FLOOR_DIVIDE, self, other)

    def __imod__(self, other):
        return in_place(REMAINDER, self, other)

    def __ilshift__(self, other):
        return in_place(LEFT_SHIFT, self, other)

    def __irshift__(self, other):
        return in_place(RIGHT_SHIFT, self, other)

    def __iand__(self, other):
        return in_place(AND, self, other)

    def __ior__(self, other):
        return in_place(OR, self, other)

    def __ixor__(self, other):
        return in_place(XOR, self, other)

    def __ipow__(self, other):
        if not HEEDS_EXPONENT_TYPE:
            other = exponent_by_value(self, other, True)
        cdef Ufunc ufunc = unary_power(self, other)
        return in_place(POWER, self, other) if ufunc is None else ufunc.ufunc(self, out=self)

    def __imatmul__(self, other):
        return self._operate_in_place(matmul, other)

    def __getitem__(self, key):
        result = get_item(self, key)
        if self.marks & DROP_IN and is_ours(result) and not (<Handle>result).marks & DROP_IN:
            return inherited_from(result, (self, key), None)
        return result

    def __setitem__(self, key, value):
        set_item(self, key, value)

    def __delitem__(self, key):
        raise ValueError("cannot delete array elements; np.delete returns a copy without them")

    def __len__(self):
        if not self.arrangement.ndim:
            raise TypeError("len() of unsized object")
        return self.arrangement.lengths[0]

    def __iter__(self):
        if not self.arrangement.ndim:
            raise TypeError("iteration over a 0-d array")
        cdef Items items = Items.__new__(Items)
        items.array = self
        return items

    def __bool__(self):
        cdef char *data = one_value(self)
        if data == NULL:
            return self._as_number(bool)
        return data[0] != 0 if self.code == BOOL else bool(make_scalar(data, self.code))

    def __float__(self):
        cdef char *data = one_value(self)
        if data == NULL or self.code >= COMPLEX64:
            return self._as_number(float)
        return (<double *>data)[0] if self.code == FLOAT64 else float(make_scalar(data, self.code))

    def __int__(self):
        cdef char *data = one_value(self)
        return (<long long *>data)[0] if data != NULL and self.code == INT64 else self._as_number(int)

    def __index__(self):
        cdef char *data = one_value(self)
        if data == NULL or not is_integer(self.code):
            return self._as_index()
        return (<long long *>data)[0] if self.code == INT64 else int(make_scalar(data, self.code))

    def __hash__(self):
        if not self.marks & SCALAR:
            raise TypeError("unhashable type: 'TensorBuffer' (only a scalar, such as x[0], has a hash)")
        cdef char *data = one_value(self)
        return hash(self._logged() if data == NULL else make_scalar(data, self.code))

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        # This is how `np.ndarray(buffer=x)` asks. It releases the buffer at once, and keeps only the address.
        cdef bint keeps_address = flags & ~PyBUF_WRITABLE == PyBUF_ANY_CONTIGUOUS
        try:
            values = lend_while_alive(self) if keeps_address else lend(self)
        except BaseException as error:
            conversion.failure = id(self), error
            raise
        conversion.failure = None
        # The buffer belongs to the ndarray, so releasing it ends the loan.
        FORGET_OWNER(buffer)
        PyObject_GetBuffer(values, buffer, flags)

    def __releasebuffer__(self, Py_buffer *buffer):
        # It is never called, since the buffer is the ndarray's. But only for a type that has it does
        # `np.frombuffer` keep the buffer for as long as it uses the memory.
        pass

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, func, types, tuple args not None, dict kwargs):
        cdef Entry entry = entry_for(func)
        if entry is not None and entry.creates:
            if entry.quick is not None and not (kwargs or settings.requires_grad):
                if (result := entry.quick(*args)) is not None:
                    return inherited(result, self, None)
        elif entry is not None:
            for each in types:
                if each is not type(self) and each is not ndarray:
                    break
            else:
                return call_entry(entry, args, kwargs, False)
        result = hooks.array_function(self, func, types, args, kwargs or {})
        return inherited_from(result, (self, *args), kwargs)

    @property
    def T(self):
        cdef int order[2]
        if self.arrangement.ndim != 2 or self.marks & CHANNELS_LAST or recordings:
            return call_entry(entry_for(transpose), (self,), None, False)
        order[0], order[1] = 1, 0
        return deriving(self, permuted(self.arrangement, order), self.start)

    def fill(self, value):
        """Set every element to one value."""
        if (type(value) is int or type(value) is float) and self.marks & WRITEABLE:
            set_item(self, ..., value)
        else:
            self._fill(value)

    def tolist(self):
        """The values as nested lists of Python numbers."""
        if self.marks & SCALAR or recordings or readable(self) == NULL:
            return self._in_numpy().tolist()
        return pinned_ndarray(self).tolist()

    def reshape(self, *shape, order="C", copy=None):
        """The same values under another shape: a view, wherever strides allow."""
        if not shape:
            raise TypeError("reshape() takes exactly 1 argument (0 given)")
        args = (self, shape[0] if len(shape) == 1 else shape)
        if order == "C" and copy is None:
            return call_entry(entry_for(reshape), args, None, True)
        return call_entry(entry_for(reshape), args, {"order": order, "copy": copy}, False)

    def transpose(self, *axes):
        """The view with its axes permuted, by default reversed."""
        order = axes[0] if len(axes) == 1 else axes or None
        return call_entry(entry_for(transpose), (self, order), None, False)

    def copy(self, order="C"):
        """A copy, by default in C order."""
        result = quick_copy(self) if order == "C" else None
        if result is not None:
            return inherited(result, self, None)
        return hooks.function(ndarray.astype, (self, self.kind, order or "C"), {})


(<PyTypeObject *>Array).tp_name = "gputensor._Array"  # a pickle of one of its methods names it


@cython.final
@cython.no_gc
cdef class Items:
    """The items along an array's first axis.

    Elements on a device are left to `_elements`, which reads ahead.
    """

    cdef Handle array
    cdef Py_ssize_t index
    cdef object rest

    def __iter__(self):
        return self

    def __next__(self):
        if self.rest is not None:
            return next(self.rest)
        cdef Handle array = self.array
        if array is None or not array.arrangement.ndim or self.index >= array.arrangement.lengths[0]:
            raise StopIteration
        if (item := item_at(array, self.index)) is None:
            if array.arrangement.ndim == 1:
                self.rest = array[self.index :]._elements()
                return next(self.rest)
            item = array[self.index]
        self.index += 1
        return item
