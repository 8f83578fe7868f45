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
from cpython.type cimport PyType_Check

from gputensor.engine.boundary cimport (
    ADAPTED,
    AS_CALLEE,
    AS_RECEIVER,
    ASK,
    CODE_AS_CALLEE,
    CROSSING,
    DIRECT,
    INSTANCES_AS_CALLEES,
    UFUNC,
    tag_of,
    way_of,
)
from gputensor.engine.handle cimport DROP_IN, SCALAR, Handle, is_ours
from gputensor.engine.lowering cimport Passage, is_inert
from gputensor.engine.marks cimport inherited
from gputensor.engine.ufuncs cimport Ufunc, ufunc_of

import operator
from functools import partial

from gputensor.engine import hooks

cnp.import_array()

cdef extern from "frameless.h":
    void hide_frames(object callable, object proxy)
    bint PyCFunction_Check(object value)
    PyObject *PyCFunction_GET_SELF(object function)

cdef enum Duty:
    CALLEE, METHODS, TARGET, RETURNED, HANDED, TYPE, CLASS

#: The gates, by name, in the order of `Duty`.
NAMES = ("callee", "methods", "target", "returned", "handed", "type", "class")
# None, or what a profile wants called with True as a library is entered, and with False as it is left.
cdef object observer = None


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
    else:
        way = way_of(type(inner), INSTANCES_AS_CALLEES, inner)
    return hooks.classify(<int>AS_CALLEE, None, function) if way == ASK else way


cdef inline object callee(object function):
    cdef int way = way_to_call(function)
    if way == DIRECT:
        return function
    return hooks.adapt(function) if way == ADAPTED else new_crossing(function, way)


cdef inline Crossing new_crossing(object function, int way):
    cdef Crossing crossing = Crossing.__new__(Crossing)
    crossing.function, crossing.way = function, way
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
        way = CROSSING if for_methods else hooks.classify(<int>AS_RECEIVER, None, value)
    if way != CROSSING:
        return value
    cdef Proxy proxy = Proxy.__new__(Proxy)
    proxy.target, proxy.for_methods = value, for_methods
    return proxy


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
            if is_inert(value) or cnp.PyArray_Check(value) or cnp.PyArray_CheckScalar(value):
                return value
            return Passage().lower(value, 0) if duty == HANDED or hooks.returns_to_library() else value
        if cnp.PyArray_CheckExact(value) or (
            is_ours(value) and (<Handle>value).marks & (DROP_IN | SCALAR) == DROP_IN
        ):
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


cdef object by_short_way(object function, tuple args):
    """A ufunc's result for our arrays, without NumPy's search for who overrides it. None if it declines."""
    cdef Ufunc ufunc = ufunc_of(function)
    if ufunc is None or len(args) != ufunc.count or not (is_ours(args[0]) or is_ours(args[-1])):
        return None
    result = ufunc.call(args[0], args[-1], None, False)
    return None if result is None else inherited(result, args[0], args[-1])


cdef object cross(object function, tuple args, dict kwargs):
    """Call a library's function."""
    cdef Passage passage = Passage.__new__(Passage)
    if PyMethod_Check(function):  # the library may call the methods that a user's subclass has added
        passage.lower(type(function.__self__), 0)
    elif not PyFunction_Check(function):
        passage.lower(function if PyType_Check(function) else type(function), 0)
    watching = observer
    try:
        args = tuple([passage.lower(each, 0) for each in args])
        if kwargs:
            kwargs = {name: passage.lower(each, 0) for name, each in kwargs.items()}
        each = None
        if watching is not None:
            watching(True)
        try:
            result = PyObject_Call(function, args, kwargs)
        finally:
            if watching is not None:
                watching(False)
    finally:
        args = kwargs = None
        passage.restore()
    return passage.lift(result)


@cython.final
@cython.freelist(8)
cdef class Crossing:
    """Stands in for a library's callable."""

    cdef readonly object function
    cdef int way

    def __call__(self, *args, **kwargs):
        if self.way == CROSSING:
            return cross(self.function, args, kwargs)
        if self.way == UFUNC and not kwargs and (result := by_short_way(self.function, args)) is not None:
            return result
        result = PyObject_Call(self.function, args, kwargs)
        return Passage().lift(result)

    def __reduce__(self):
        return operator.getitem, ([self.function], 0)


def crossing(function):
    """What to call in place of a callable, or that itself."""
    return callee(function)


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


hide_frames(Crossing, Proxy)
