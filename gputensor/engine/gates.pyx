"""What rewritten code runs where an array may cross to a library. `runner.rewriting` says where that is.

A gate is a constant of the code, applied as `gate @ value`, which is the cheapest call in bytecode.
Nearly always it returns the value itself, and the code goes on as it was written. Otherwise it returns a
stand-in, which lives for one operation and does the crossing.
"""

cimport cython
cimport numpy as cnp
from cpython.function cimport PyFunction_Check, PyFunction_GetCode
from cpython.method cimport PyMethod_Check, PyMethod_GET_FUNCTION
from cpython.module cimport PyModule_Check
from cpython.object cimport PyObject, PyObject_Call
from cpython.tuple cimport PyTuple_GET_SIZE
from cpython.type cimport PyType_Check

from gputensor.engine.boundary cimport (
    AS_ARGUMENT,
    AS_CALLEE,
    AS_RECEIVER,
    ASK,
    CALLS_FIRST,
    CALLS_SECOND,
    CODE_AS_CALLEE,
    CROSSING,
    DIRECT,
    DISPATCHING,
    FOLDING,
    INSTANCES_AS_CALLEES,
    MIRRORED,
    UFUNC,
    WRAPPING,
    tag_of,
    way_of,
)
from gputensor.engine.calls cimport Entry, call_entry, known_entry
from gputensor.engine.folding cimport folded
from gputensor.engine.handle cimport DROP_IN, SCALAR, Handle, is_ours
from gputensor.engine.lowering cimport Passage, is_inert, needs_no_lowering
from gputensor.engine.marks cimport inherited
from gputensor.engine.settings cimport settings
from gputensor.engine.ufuncs cimport Ufunc, ufunc_of
from gputensor.engine.vectorcall cimport PyVectorcall_NARGS, SET_VECTORCALL, arguments_of, keywords_of

import operator
from functools import partial
from types import MethodDescriptorType, WrapperDescriptorType

from gputensor.engine import hooks

cnp.import_array()

cdef extern from "frameless.h":
    void hide_frames(object callable, object proxy, void *vectorcall)
    void *frameless_vectorcall
    object PyObject_Vectorcall(object function, PyObject **values, size_t count, PyObject *names)
    bint PyCFunction_Check(object value)
    PyObject *PyCFunction_GET_SELF(object function)

cdef extern from *:
    """
    // The frame whose call of a library is the innermost in this thread. It is compared, and never read.
    static _Thread_local void *crossing_frame;

    static PyObject *calling_frame(void) {
        PyFrameObject *frame = PyEval_GetFrame(), *caller = frame == NULL ? NULL : PyFrame_GetBack(frame);
        return caller == NULL ? Py_NewRef(Py_None) : (PyObject *)caller;
    }
    #define CODE_OF(frame) ((PyObject *)PyFrame_GetCode((PyFrameObject *)(frame)))
    """
    void *crossing_frame
    void *PyEval_GetFrame()
    object calling_frame()
    object CODE_OF(object frame)

cdef enum:
    # With fewer elements than this, no call of SciPy's repays the 10 µs that weighing it takes.
    LEAST_MIRRORED = 1024
    # This many items of a list are looked at for arrays, as in a list of coordinates.
    MAX_GLANCED = 8

cdef enum Duty:
    CALLEE, METHODS, TARGET, RETURNED, HANDED, TYPE, CLASS

#: The gates, by name, in the order of `Duty`.
NAMES = ("callee", "methods", "target", "returned", "handed", "type", "class")
# None, or what a profile wants called with True as a library is entered, and with False as it is left.
cdef object observer = None
cdef object PARTIAL = partial, SET_ATTRIBUTE = setattr
cdef object METHOD_DESCRIPTOR = MethodDescriptorType, SLOT_DESCRIPTOR = WrapperDescriptorType
cdef set SPARSE_TYPES = {f"{form}_{kind}" for form in ("coo", "csc", "csr") for kind in ("array", "matrix")}
# The keywords by which Python's own functions take a function to call.
cdef tuple CALLED = ("func", "target")


def observe(function):
    global observer
    observer = function


cdef int way_to_call(object function) except -1:
    cdef object inner = <object>PyMethod_GET_FUNCTION(function) if PyMethod_Check(function) else function
    cdef PyObject *owner
    cdef int way
    if PyFunction_Check(inner):
        if tag_of(<object>PyFunction_GetCode(inner)) is not None:
            return DIRECT
        way = way_of(<object>PyFunction_GetCode(inner), CODE_AS_CALLEE, inner)
    elif PyCFunction_Check(inner):
        owner = PyCFunction_GET_SELF(inner)
        if owner == NULL or PyModule_Check(<object>owner):
            way = way_of(inner, AS_CALLEE, inner)
        elif PyType_Check(<object>owner):
            way = way_of(<object>owner, AS_RECEIVER, None)
        else:
            way = way_of(type(<object>owner), AS_RECEIVER, None)
    elif PyType_Check(inner):
        way = way_of(inner, AS_CALLEE, inner)
    elif type(inner) is METHOD_DESCRIPTOR or type(inner) is SLOT_DESCRIPTOR:
        way = way_of(inner, AS_CALLEE, inner)
    elif type(inner) is PARTIAL:
        return way_through(inner.func)
    else:
        way = way_of(type(inner), INSTANCES_AS_CALLEES, inner)
    if way == WRAPPING and (wrapped := getattr(inner, "__wrapped__", None)) is not None:
        return way_through(wrapped)
    return hooks.classify(<int>AS_CALLEE, None, function) if way == ASK or way == WRAPPING else way


cdef int way_through(object wrapped) except -1:
    """The way for a wrapper, whose arguments may not be in the places that they have in the call it makes."""
    cdef int way = way_to_call(wrapped)
    return DIRECT if way == CALLS_FIRST or way == CALLS_SECOND or way == FOLDING else way


cdef inline object callee(object function):
    cdef int way = way_to_call(function)
    return function if way == DIRECT else new_crossing(function, way)


cdef inline Crossing new_crossing(object function, int way):
    cdef Crossing crossing = Crossing.__new__(Crossing)
    crossing.function, crossing.way = function, way
    SET_VECTORCALL(crossing, &crossing.vectorcall, <void *>&frameless_vectorcall)
    return crossing


cdef inline bint is_holder(object value) noexcept:
    return type(value) is list or type(value) is dict or type(value) is str or type(value) is tuple


cdef object receiver(object value, bint for_methods):
    cdef int way
    if cnp.PyArray_CheckExact(value):  # its subscripts share and convert as they should by themselves
        way = CROSSING if for_methods else DIRECT
    else:
        way = way_of(type(value), AS_RECEIVER, value)
    if way == ASK:  # a module or a class, whose own functions decide
        if for_methods:
            way = CROSSING
        elif not (PyType_Check(value) or PyModule_Check(value)):  # or a mode that may be switched
            way = hooks.classify(<int>AS_RECEIVER, None, value)
        else:
            way = way_of(value, AS_RECEIVER, value)
    if way != CROSSING and way != MIRRORED:
        return value
    cdef Proxy proxy = Proxy.__new__(Proxy)
    proxy.target, proxy.for_methods = value, for_methods
    return proxy


cdef bint returns_to_library() except -1:
    """Whether a library called the user's function that is running."""
    caller = calling_frame()
    if caller is None:
        return False
    if <void *>caller == crossing_frame:  # compiled code did, which has no frame of its own
        return True
    return tag_of(CODE_OF(caller)) is None and hooks.returns_to_library()


cdef inline bint is_exact_array(object value) noexcept:
    """Whether its type would be `ndarray` without us."""
    if is_ours(value):
        return (<Handle>value).marks & (DROP_IN | SCALAR) == DROP_IN
    return cnp.PyArray_CheckExact(value)


@cython.final
cdef class Unpickling:
    """It pickles as the result of a call."""

    cdef tuple call

    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@cython.final
cdef class Gate:
    """One of `GATES`."""

    cdef Duty duty

    def __matmul__(gate, value):
        if type(gate) is not Gate:
            return NotImplemented
        cdef Duty duty = (<Gate>gate).duty
        if duty == CALLEE:
            return callee(value)
        if duty <= TARGET:
            return value if is_holder(value) or is_ours(value) else receiver(value, duty == METHODS)
        if duty <= HANDED:
            item = (<tuple?>value)[0]
            if is_inert(item) or cnp.PyArray_CheckScalar(item):
                return value
            if cnp.PyArray_Check(item) and cnp.PyArray_TYPE(<cnp.ndarray>item) != cnp.NPY_OBJECT:
                return value
            return (Passage().lower(item, 0),) if duty == HANDED or returns_to_library() else value
        if is_exact_array(value):
            return hooks.drop_in_type
        return type(value) if duty == TYPE else value.__class__

    def __reduce__(self):
        """A function that is pickled by value must open without us, so its gates then do nothing."""
        if self.duty <= HANDED:
            action = partial(next, iter(()))  # which returns its argument
        else:
            action = type if self.duty == TYPE else operator.attrgetter("__class__")
        members = {"__matmul__": Unpickling(staticmethod, action)}
        return operator.call, (Unpickling(type, "Gate", (), members),)

    def __repr__(self):
        return f"<{NAMES[<int>self.duty]} gate>"


cdef Gate new_gate(int duty):
    cdef Gate gate = Gate.__new__(Gate)
    gate.duty = <Duty>duty
    return gate


GATES = {name: new_gate(duty) for duty, name in enumerate(NAMES)}


cdef object by_short_way(object function, object first, object last, Py_ssize_t count):
    """A ufunc's result for our arrays, without NumPy's search for who overrides it. None if it declines."""
    cdef Ufunc ufunc = ufunc_of(function) if is_ours(first) or is_ours(last) else None
    if ufunc is None or count != ufunc.count:
        return None
    result = ufunc.call(first, last, None, False)
    return None if result is None else inherited(result, first, last)


cdef Entry sure_entry(object function, PyObject **values, Py_ssize_t count, PyObject *names):
    """A function's entry, if NumPy's search of these arguments could find nobody else to override it."""
    cdef Py_ssize_t place
    if not (is_ours(<object>values[0]) and (<Handle>values[0]).arrangement.ndim):  # which it may iterate
        return None
    for place in range(1, count + (0 if names == NULL else len(<tuple>names))):
        if not (is_inert(<object>values[place]) or is_ours(<object>values[place])):
            return None
    return known_entry(function)


cdef inline int note_holder(object function) except -1:
    """A library that is called through an object may call the methods that a user's subclass has added."""
    if not PyFunction_Check(function):
        holder = function.__self__ if PyMethod_Check(function) else function
        if PyCFunction_Check(function) and PyCFunction_GET_SELF(function) != NULL:
            holder = <object>PyCFunction_GET_SELF(function)
        way_of(holder if PyType_Check(holder) else type(holder), AS_ARGUMENT, holder)
    return 0


cdef bint passes_unchanged(PyObject **values, Py_ssize_t count, PyObject *names) noexcept:
    cdef Py_ssize_t place
    for place in range(count + (0 if names == NULL else PyTuple_GET_SIZE(<object>names))):
        if not needs_no_lowering(<object>values[place]):
            return False
    return True


cdef object cross_unchanged(object function, PyObject **values, size_t flagged_count, PyObject *names):
    """`cross`, for arguments that need no lowering, while no profile is watching."""
    global crossing_frame
    cdef void *outer_frame = crossing_frame
    note_holder(function)
    try:
        crossing_frame = PyEval_GetFrame()
        result = PyObject_Vectorcall(function, values, flagged_count, names)
    finally:
        crossing_frame = outer_frame
    return result if is_inert(result) else (<Passage>Passage.__new__(Passage)).lift(result)


cdef object cross(object function, tuple args, dict kwargs):
    """Call a library's function."""
    global crossing_frame
    cdef Passage passage = Passage.__new__(Passage)
    cdef void *outer_frame = crossing_frame
    note_holder(function)
    watching = observer
    try:
        args = tuple([passage.lower(each, 0) for each in args])
        if kwargs:
            kwargs = {name: passage.lower(each, 0) for name, each in kwargs.items()}
        each = None
        if watching is not None:
            watching(True)
        try:
            crossing_frame = PyEval_GetFrame()
            result = function(*args, **kwargs) if kwargs else function(*args)
        finally:
            crossing_frame = outer_frame
            if watching is not None:
                watching(False)
    finally:
        args = kwargs = None
        passage.restore()
    return passage.lift(result)


cdef object call_mirrored(object function, tuple args, dict kwargs):
    """Call one of SciPy's functions, or ours in its place if it has large operands."""
    cdef double work = 0
    if args and type(args[0]).__name__ in SPARSE_TYPES:  # as for `eigsh`, which takes no array
        work = args[0].shape[0] if type(args[0]).__module__.startswith("scipy.") else 0
    for value in (*args, *kwargs.values()) if kwargs else args:
        for each in value[:MAX_GLANCED] if type(value) is tuple or type(value) is list else (value,):
            if is_ours(each):
                work += (<Handle>each).arrangement.size
    if work and (work >= LEAST_MIRRORED or settings.min_device_size < LEAST_MIRRORED):
        if (result := hooks.mirrored(function, args, kwargs or {}, work)) is not NotImplemented:
            return result
    return cross(function, args, kwargs)


cdef object passed(object value):
    """An argument that one of Python's own functions may call."""
    if not callable(value):
        return value
    cdef int way = way_to_call(value)
    return new_crossing(value, way) if way == CROSSING or way == MIRRORED or value is type else value


cdef object call_calling(object function, Py_ssize_t place, tuple args, dict kwargs):
    """Call one of Python's own functions that calls its argument at `place`, or that needs a gate."""
    if function is type:
        if len(args) == 1 and not kwargs and is_exact_array(args[0]):
            return hooks.drop_in_type
    elif function is SET_ATTRIBUTE:
        args = (receiver(args[0], False), *args[1:]) if args else args
    elif function is PARTIAL:  # whose `func` must stay as it is. Calling it crosses.
        if args and way_to_call(args[0]) in (CROSSING, MIRRORED):
            rest, kwargs = Passage().lower((args[1:], kwargs), 0)
            args = (args[0], *rest)
    elif place < len(args) and (called := passed(args[place])) is not args[place]:
        args = (*args[:place], called, *args[place + 1:])
    elif kwargs:
        kwargs = {name: passed(each) if name in CALLED else each for name, each in kwargs.items()}
    return PyObject_Call(function, args, kwargs)


cdef inline bint is_plain_way(int way) noexcept:
    return way == CROSSING or way == MIRRORED or way == CALLS_FIRST or way == CALLS_SECOND


@cython.final
@cython.freelist(8)
cdef class Crossing:
    """Stands in for a library's callable."""

    cdef readonly object function
    cdef int way
    cdef void *vectorcall

    def __call__(self, *args, **kwargs):
        if is_plain_way(self.way):
            return self.call(args, kwargs)
        result = PyObject_Call(self.function, args, kwargs)
        return result if self.way == FOLDING else Passage().lift(result)

    cdef object call(self, tuple args, dict kwargs):
        """The call, for a way that has no short one."""
        if self.way == CROSSING:
            return cross(self.function, args, kwargs)
        if self.way == MIRRORED:
            return call_mirrored(self.function, args, kwargs)
        return call_calling(self.function, self.way == CALLS_SECOND, args, kwargs or {})

    def __reduce__(self):
        return operator.getitem, ([self.function], 0)


cdef object call_crossing(Crossing crossing, PyObject **values, size_t flagged_count, PyObject *names):
    """`Crossing.__call__`, as a vectorcall, with short ways."""
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count)
    cdef int way = crossing.way
    cdef Entry entry = None
    function, result = crossing.function, None
    if (way == CROSSING or way == MIRRORED) and observer is None and passes_unchanged(values, count, names):
        return cross_unchanged(function, values, flagged_count, names)
    if is_plain_way(way):
        return crossing.call(arguments_of(values, count), keywords_of(values, count, names))
    if way == UFUNC and count and names == NULL:
        result = by_short_way(function, <object>values[0], <object>values[count - 1], count)
    elif way == FOLDING and count == 1 and names == NULL:
        result = folded(function, <object>values[0])
    elif way == DISPATCHING and count:
        entry = sure_entry(function, values, count, names)
    if result is not None:
        return result
    if entry is not None:
        result = call_entry(entry, arguments_of(values, count), keywords_of(values, count, names), False)
    else:
        result = PyObject_Vectorcall(function, values, flagged_count, names)
    if way == FOLDING or is_ours(result) or cnp.PyArray_CheckScalar(result):
        return result
    return Passage().lift(result)


@cython.final
@cython.freelist(8)
cdef class Proxy:
    """Stands in for a library's object, to get a method, to take a subscript, or to set an attribute."""

    cdef object target
    cdef bint for_methods

    def __getattribute__(self, name):
        value = getattr(self.target, name)
        return callee(value) if self.for_methods else value

    def __setattr__(self, name, value):
        setattr(self.target, name, Passage().lower(value, 0))

    def __getitem__(self, key):
        return cross(partial(operator.getitem, self.target), (key,), None)

    def __setitem__(self, key, value):
        cross(partial(operator.setitem, self.target), (key, value), None)

    def __delitem__(self, key):
        cross(partial(operator.delitem, self.target), (key,), None)


hide_frames(Crossing, Proxy, <void *>call_crossing)
