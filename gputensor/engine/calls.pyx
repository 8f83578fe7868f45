"""The entries of NumPy's two protocols: each call goes to NumPy on the host, or to our implementation.

1. A function's `quick` way, if it has one, gets the first try.
2. The operands are surveyed. If none is tracked, and the router leaves that much work on them to the host,
   NumPy's own function runs.
3. Otherwise the implementation runs. If it declines or fails, `dispatch.protocols` decides what follows.

The implementations are loaded when one is first needed. Until then an entry is *provisional*: it has only
what the first two steps need.
"""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject

from gputensor.engine.batch cimport LEAST_BATCHED
from gputensor.engine.dtypes cimport BOOL
from gputensor.engine.handle cimport SCALAR, Handle, is_ours
from gputensor.engine.hosted cimport Survey, survey
from gputensor.engine.marks cimport inherited, inherited_from
from gputensor.engine.route cimport choose, stays_on_host
from gputensor.engine.residence cimport brings_to_host
from gputensor.engine.settings cimport EVERYTHING, host_below, settings, threshold, wants_float_errors
from gputensor.engine.storage cimport PENDING, Backend, View, host_device, recordings
from gputensor.engine.thrift cimport (
    account_for,
    begin_operation,
    end_operation,
    note_dtype,
    is_weighing,
    note_wait,
    saving_of,
    saving_of_product,
)
from gputensor.engine.ufuncs cimport Ufunc, ufunc_of
from gputensor.engine.vectorcall cimport MARK_AS_METHOD, SET_VECTORCALL, arguments_of, keywords_of

from functools import partial
from types import MethodDescriptorType, MethodType

import numpy as np

from gputensor.core.errors import NoGradient, NoKernel
from gputensor.core.ops import UFUNCS
from gputensor.engine import hooks, host_shares, savings

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    bint PyArray_CheckAnyScalarExact(object value)


#: Keyed by a NumPy function, a generalised ufunc, an unbound ndarray method, or `operator.getitem`.
functions = {}
FUNCTIONS = functions
cdef dict provisional = {}, accounts = {}, host_ways = hooks.HOST_WAYS
cdef double SURELY_FITS = 2.0**27
cdef object MATMUL = np.matmul, CLIP = np.clip
# NumPy's functions of these names only call an ndarray's method, which takes longer than the method does.
cdef frozenset FORWARDING = frozenset(
    "all any argmax argmin argsort cumprod cumsum max mean min nonzero prod round std sum trace var".split()
)
cdef tuple DECLINING = (NoKernel, NoGradient, TypeError, ValueError)


@cython.final
cdef class Entry:
    """How to run one of NumPy's functions, `key`. `dispatch.registry.implements` describes the rest."""

    def __init__(
        self, key, function, creates=False, may_grow=False, broadcasts=False, never_on_host=False, work=None
    ):
        self.key, self.name, self.function, self.work = key, getattr(key, "__name__", key), function, work
        self.creates, self.may_grow, self.broadcasts = creates, may_grow, broadcasts
        self.never_on_host = never_on_host
        # NumPy's dispatcher would look for our arrays again, and find any that an array of objects holds.
        self.on_host = getattr(key, "_implementation", key)
        self.method = getattr(np.ndarray, self.name or "", None)
        self.forwards = self.name in FORWARDING and key is getattr(np, self.name)
        self.is_unbound_method = type(key) is MethodDescriptorType
        self.quick, self.small_work = hooks.QUICK_WAYS.get(key), savings.SMALL_WORK.get(self.name)
        self.along_axes = hooks.QUICK_ALONG_AXES.get(key)
        if (account := accounts.get(key)) is None:
            account = accounts[key] = account_for(self.name)
        self.account = account


cdef Entry entry_for(object func):
    """A function's entry, which may be provisional, or None if it has no implementation."""
    cdef Entry entry = functions.get(func)
    if entry is not None or hooks.has_functions:
        return entry
    if (entry := provisional.get(func)) is None:
        # One that NumPy passes on only for `like=` has no such attribute.
        is_ordinary = hasattr(func, "_implementation") or type(func) in (MethodDescriptorType, np.ufunc)
        if not is_ordinary or func.__name__ in savings.NEEDING_OURS:
            hooks.load_functions(savings.NEEDING_OURS.get(getattr(func, "__name__", ""), "everything"))
            return functions.get(func)
        entry = provisional[func] = Entry(func, None)
    return entry


cdef Entry known_entry(object func):
    """The entry of a function that works on its arguments, if it has one already."""
    cdef Entry entry = functions.get(func)
    if entry is None and not hooks.has_functions:
        entry = provisional.get(func)
    return None if entry is None or entry.creates else entry


cdef bint runs_in_numpy(Entry entry, Survey found, tuple args, dict kwargs) except -1:
    cdef double work = found.largest
    if found.is_tracked:
        return False
    if host_below() == EVERYTHING and found.at_hand and not (found.is_tagged or recordings):
        return True
    if found.home is host_device and found.at_hand:
        # Our function refuses a result that a system which overcommits would let NumPy start to fill.
        if entry.broadcasts:
            is_plain = not (found.is_tagged or (found.differ and found.product > SURELY_FITS))
        else:
            is_plain = not found.is_tagged and found.product < settings.min_device_size
        return (is_plain or not entry.may_grow) and stays_on_host(0, host_device)
    if entry.may_grow:  # if this bound is not small, its implementation will ask with the true size
        if not found.at_hand or found.is_tagged:
            return False
        if found.differ or not entry.broadcasts:
            work = found.product
    if entry.work is not None and found.largest < host_below():
        if work >= host_below() or not entry.may_grow:
            work = max(found.largest, entry.work(*args, **(kwargs or {})))
    cdef Py_ssize_t size = <Py_ssize_t>min(work, 2.0**62)
    if found.at_hand and stays_on_host(size, found.home):
        return True
    if entry.may_grow or not (found.at_hand or size < threshold()):
        return False
    return choose(found.views(), size, host_device, None, None).device is host_device and (
        survey(args, kwargs, host_device).at_hand
    )


cdef double work_of(Entry entry, Survey found, tuple args, dict kwargs) except -1:
    """The work of a call with a large operand, which may be far less than that operand's size."""
    cdef View view
    if entry.small_work is None or found.is_tracked or found.is_tagged:
        return found.largest
    for view in () if found.at_hand else found.views():
        if view.storage.state == PENDING and view.storage.node.inputs and view.layout.size == found.largest:
            return found.largest  # which all has to be worked out
    return min(<double>entry.small_work(*args, **(kwargs or {})), found.largest)


cdef object dispatch_large(
    Entry entry, Survey found, object on_host, object numpy, object name, tuple first, tuple args, dict kwargs
):
    """`dispatch`, for a call with a large operand that may be small work, or that `thrift` must hear of."""
    cdef double work = work_of(entry, found, args, kwargs)
    cdef list views = found.views()
    cdef Backend backend = None
    cdef Py_ssize_t streak = 0
    cdef View view
    if work < min(found.largest, threshold()):
        if found.at_hand or brings_to_host(views):
            found = survey(args, kwargs, host_device)
            if found.at_hand and not entry.never_on_host:
                return found.run(on_host, args, kwargs)
        else:  # its kernels will take it for large work, and start the count of small operations again
            for view in views:
                backend = view.storage.backend or backend
            streak = backend.small_streak if backend is not None else 0
    if work < settings.medium_size or entry.account is None or not is_weighing():
        found = views = view = None
        result = route_call(entry, None, on_host, numpy, name, first, args, kwargs)
        if backend is not None:
            backend.small_streak = streak
        return result
    if views:
        note_dtype((<View>views[0]).code)
    if (share := host_shares.SHARES.get(entry.name)) is not None and not wants_float_errors():
        on_host = partial(share, on_host)
    if entry.name in savings.COUNTING and len(views) > 1 and (<View>views[1]).code == BOOL:
        saving = work * savings.MASK
    elif entry.name in savings.FACTORISATIONS and views:
        saving = saving_of(entry.account, work, False) * savings.factorisation_weight(name, views[0].shape)
    elif not entry.account.is_product:
        saving = saving_of(entry.account, work, len(args) > 1 or bool(kwargs))
    elif len(views) == 2 and (<View>views[0]).layout.ndim:
        view = views[0]
        saving = saving_of_product(found.product / max(view.layout.lengths[view.layout.ndim - 1], 1))
    else:
        saving = 0
    try:
        begin_operation(entry.account, saving, views)
        found = views = view = None
        result = route_call(entry, None, on_host, numpy, name, first, args, kwargs)
        if not is_ours(result) or (<Handle>result).marks & SCALAR or entry.name in savings.COUNTING:
            note_wait()
        return result
    finally:
        end_operation()


def is_left_to_numpy(tuple args not None, dict kwargs=None):
    """Whether the router leaves work on these operands to NumPy, with all of them in host memory."""
    return runs_in_numpy(plain_entry, survey(args, kwargs, host_device), args, kwargs)


cdef Entry plain_entry = Entry(None, None)


@cython.final
cdef class Call:
    """A call of `numpy`, called `name`, as `entry` implements it. That takes `first` before `args`."""

    cdef readonly Entry entry
    cdef readonly object numpy, name
    cdef readonly tuple first, args
    cdef readonly dict kwargs

    def __init__(
        self, Entry entry not None, numpy, name, tuple first not None, tuple args not None, dict kwargs
    ):
        self.entry, self.numpy, self.name, self.first = entry, numpy, name, first
        self.args, self.kwargs = args, kwargs or {}

    def implementation(self):
        """Call our function, and nothing else."""
        return self.entry.function(*self.first, *self.args, **self.kwargs)

    def run(self):
        """Make the call from its second step on."""
        on_host = self.numpy if self.first else self.entry.on_host
        return dispatch(self.entry, on_host, self.numpy, self.name, self.first, self.args, self.kwargs)


cdef object dispatch(
    Entry entry, object on_host, object numpy, object name, tuple first, tuple args, dict kwargs
):
    """Steps 2 and 3. `on_host` is NumPy's function to run on ndarrays, or None if it has none."""
    cdef Survey found = None
    if on_host is not None and (not entry.never_on_host or (entry.account is not None and settings.weighs)):
        found = survey(args, kwargs, host_device)
        if found.largest >= (settings.medium_size if settings.weighs else settings.min_device_size) > 0:
            if entry.small_work is not None or (entry.account is not None and settings.weighs):
                return dispatch_large(entry, found, on_host, numpy, name, first, args, kwargs)
    return route_call(entry, found, on_host, numpy, name, first, args, kwargs)


cdef object route_call(
    Entry entry, Survey found, object on_host, object numpy, object name, tuple first, tuple args, dict kwargs
):
    """`found` is the survey of the call, or None."""
    cdef bint in_numpy = False
    try:
        if on_host is not None and not entry.never_on_host:
            found = survey(args, kwargs, host_device) if found is None else found
            if entry.function is not None or host_below() == EVERYTHING:
                if in_numpy := runs_in_numpy(entry, found, args, kwargs):
                    if found.largest >= LEAST_BATCHED and (way := host_ways.get(entry.key)) is not None:
                        if (result := way(*args, **(kwargs or {}))) is not None:
                            return result
                    return found.run(on_host, args, kwargs)
        found = None
        if entry.function is None:
            hooks.load_functions()
            entry = functions.get(numpy, hooks.NO_KERNEL)
            return route_call(entry, None, on_host, numpy, name, first, args, kwargs)
        if not (settings.requires_grad or wants_float_errors()):
            everything = first + args if first else args
            return entry.function(*everything, **kwargs) if kwargs else entry.function(*everything)
    except DECLINING as error:
        if in_numpy and not isinstance(error, ValueError):
            raise
        failure = error
    else:
        return hooks.attempt(Call(entry, numpy, name, first, args, kwargs))
    try:  # outside the handler, so that a fallback's own errors do not seem to come from this one
        return hooks.recover(failure, Call(entry, numpy, name, first, args, kwargs))
    finally:
        failure = None


cdef inline bint has_usual_names(dict kwargs) except -1:
    if not kwargs:
        return True
    return len(kwargs) == <int>("axis" in kwargs) + <int>(type(kwargs.get("keepdims")) is bool)


cdef object call_entry(Entry entry, tuple args, dict kwargs, bint as_method):
    """`as_method` says that NumPy's method of the same name takes these arguments too."""
    if entry.quick is not None and not kwargs and (result := entry.quick(*args)) is not None:
        return inherited_from(result, args, None)
    if entry.along_axes is not None and (kwargs or len(args) > 1):
        if (result := entry.along_axes(*args, **kwargs) if kwargs else entry.along_axes(*args)) is not None:
            return inherited_from(result, args[:1], kwargs)
    on_host = entry.on_host
    if len(args) and isinstance(args[0], Handle) and (<Handle>args[0]).marks & SCALAR:
        on_host = None if entry.is_unbound_method else on_host
    elif as_method or (
        entry.forwards and 0 < len(args) <= 2 and is_ours(args[0]) and has_usual_names(kwargs)
    ) or (
        entry.key is CLIP and len(args) == 3 and is_ours(args[0]) and not kwargs and are_ordinary(args)
    ):
        on_host = entry.method
    return inherited_from(dispatch(entry, on_host, entry.key, entry.name, (), args, kwargs), args, kwargs)


def call(func, tuple args not None, dict kwargs):
    """Run a NumPy function, an unbound ndarray method, or `operator.getitem`, on our arrays."""
    cdef Entry entry = entry_for(func)
    if entry is None:
        return inherited_from(hooks.fall_back(func.__name__, func, args, kwargs or {}), args, kwargs)
    return call_entry(entry, args, kwargs, False)


cdef object outer(Ufunc ufunc, tuple inputs):
    """`ufunc.outer` of two vectors, or None."""
    cdef Handle a = inputs[0], b = inputs[1]
    if ufunc.count != 2 or a.arrangement.ndim != 1 or b.arrangement.ndim != 1:
        return None
    return ufunc.call(a[:, None], b, None, False)


cdef inline Entry product_entry(object ufunc):
    return entry_for(ufunc) if ufunc is MATMUL else functions.get(ufunc)


cdef inline bint are_ordinary(object operands) except -1:
    """Whether none of them could override a ufunc."""
    for each in operands:
        if not (is_ours(each) or type(each) is float or type(each) is int or cnp.PyArray_CheckExact(each)):
            if not (each is None or type(each) is bool or PyArray_CheckAnyScalarExact(each)):
                return False
    return True


cdef Survey left_to_numpy(object ufunc, object method, tuple inputs, dict kwargs):
    """The survey of a ufunc's call or method that the router is sure to leave to NumPy. Else None.

    One that has no kernel is left to the long way, which records it, unless the program is NumPy's own.
    """
    if recordings or settings.requires_grad or not are_ordinary(inputs):
        return None
    if kwargs and not are_ordinary((kwargs.get("where"), *kwargs.get("out", ()))):
        return None
    if kwargs and ("array" in kwargs or "indices" in kwargs):
        return None
    cdef bint is_elementwise = ufunc in UFUNCS
    if not (is_elementwise or settings.is_thrifty) or ufunc.signature is not None:
        return None
    cdef Survey found = survey(inputs, kwargs, host_device)
    if not found.at_hand or found.is_tracked or found.is_tagged:
        return None
    if is_elementwise and method == "__call__" and host_below() == EVERYTHING:
        return found
    cdef double work = found.product if found.differ or method == "outer" else found.largest
    return found if work < settings.medium_size and stays_on_host(<Py_ssize_t>work, found.home) else None


cdef object call_ufunc(object ufunc, object method, tuple inputs, dict kwargs):
    """`__array_ufunc__`."""
    cdef Ufunc known = ufunc_of(ufunc)
    cdef Entry entry
    cdef Survey found
    out = None
    if known is not None and method == "__call__" and len(inputs) == known.count:
        if kwargs:
            outs = kwargs.get("out") if len(kwargs) == 1 else None
            out = outs[0] if type(outs) is tuple and len(<tuple>outs) == 1 else None
        if not kwargs or is_ours(out):
            if (result := known.call(inputs[0], inputs[-1], <Handle>out, False)) is not None:
                return inherited(result, inputs[0], inputs[-1]) if out is None else result
    elif not kwargs and len(inputs) == 2 and is_ours(inputs[0]) and is_ours(inputs[1]):
        if method == "__call__" and known is None and (entry := product_entry(ufunc)) is not None:
            return call_entry(entry, inputs, None, False)
        if method == "outer" and known is not None and (result := outer(known, inputs)) is not None:
            return inherited(result, inputs[0], inputs[1])
    if (found := left_to_numpy(ufunc, method, inputs, kwargs)) is not None:
        result = found.run(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)
    else:
        result = hooks.ufunc(ufunc, method, inputs, kwargs or {})
    return inherited_from(result, inputs, kwargs)


@cython.final
cdef class Method:
    """A method of TensorBuffer: a NumPy function, or an unbound ndarray method, with the same arguments."""

    cdef object function
    cdef Entry entry
    cdef dict __dict__
    cdef void *vectorcall

    def __init__(self, function):
        self.function = function
        SET_VECTORCALL(self, &self.vectorcall, <void *>call_method)
        self.__name__, self.__qualname__ = function.__name__, f"TensorBuffer.{function.__name__}"
        self.__text_signature__ = "($self, /, *args, **kwargs)"
        self.__doc__ = f"As `numpy.ndarray.{function.__name__}`."

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args, **kwargs):
        return self.call(args, kwargs)

    cdef object call(self, tuple args, dict kwargs):
        if not (args and isinstance(args[0], Handle)):
            raise TypeError(f"{self.__qualname__} needs a TensorBuffer to work on")
        if self.entry is None or (self.entry.function is None and self.function in functions):
            self.entry = entry_for(self.function)
        if self.entry is None:
            result = hooks.fall_back(self.__name__, self.function, args, kwargs or {})
            return inherited_from(result, args, kwargs)
        return call_entry(self.entry, args, kwargs, True)

    def __reduce__(self):
        return getattr, (hooks.array_type, self.__name__)


cdef object call_method(Method method, PyObject **values, size_t count, PyObject *names):
    return method.call(arguments_of(values, count), keywords_of(values, count, names))


MARK_AS_METHOD(<void *>Method)
