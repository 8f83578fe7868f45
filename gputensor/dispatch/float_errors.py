"""Floating-point errors, for a program that has asked to hear of them.

A kernel sets no flags. So where `np.errstate` or a warnings filter would make an error raise, call or log:

1. The call runs on the device as usual, and its result is searched for the marks that errors leave, such as
   a NaN, an infinity or a subnormal number. Where a step within it could fail and leave no mark, its operands
   are searched for huge or tiny values too. That waits for the device.
2. If there is one, NumPy's own function runs on copies of the operands. It does whatever the settings say,
   with its own words, and its result is dropped.

With default settings none of this happens, and a kernel gives no warning.
"""

import functools
import operator
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numpy as np

from gputensor.core.gradient_mode import no_grad, setting
from gputensor.core.origins import is_ours
from gputensor.engine import recording
from gputensor.engine.hosted import arrays_in, replacing_arrays
from gputensor.engine.settings import float_error_wishes
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.scalars import in_numpy


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These call the user's code, whose own operations are checked. They must not run twice.
_CALLING_BACK = _names("piecewise fromfunction")
# These only move or pick values, so an error can come only from a cast.
_MOVING = _names("""
    amax amin append array array_split asanyarray asarray ascontiguousarray asfortranarray astype atleast_1d
    atleast_2d atleast_3d block broadcast_arrays broadcast_to byteswap choose clip column_stack compress
    concatenate copy copyto delete diag diagflat diagonal dsplit dstack empty_like expand_dims extract
    fftshift fill_diagonal flatten flip fliplr flipud full full_like getfield getitem hsplit hstack ifftshift
    imag insert matrix_transpose max meshgrid min moveaxis ones_like partition place put put_along_axis
    putmask ravel real repeat require reshape resize roll rollaxis rot90 select setitem sliding_window_view
    sort split squeeze stack swapaxes take take_along_axis tile transpose tril triu unique unstack view vsplit
    vstack where zeros_like absolute negative positive maximum minimum fmax fmin
""")
# These write to their first argument, and return nothing.
_WRITING = _names("at copyto fill_diagonal place put put_along_axis putmask setitem")
# These read floats and return positions or counts, with no cast.
_INDEXING = _names("""
    argmax argmin argpartition argsort argwhere count_nonzero digitize flatnonzero frexp getfield histogram
    histogram2d histogramdd lexsort lstsq nanargmax nanargmin nonzero searchsorted unique unique_all
    unique_counts unique_inverse view
""")
# NumPy's order of arithmetic, or a step within it, may fail here and leave no mark on our result.
_UNMARKED = _names("""
    cumprod cumulative_prod nancumprod nanprod prod multiply.reduce multiply.accumulate multiply.reduceat
    logaddexp logaddexp2 nextafter spacing
""")
# These cannot underflow unless some operand is very small: they only add, or multiply a few factors.
_LOW_DEGREE = _names("""
    add.accumulate add.at add.reduce add.reduceat convolve correlate cumsum diff dot inner matmul matvec mean
    nanmean nanstd nansum nanvar norm outer std sum tensordot trace var vdot vecdot vecmat
""")
_DIVIDING = _names("divmod floor_divide fmod reciprocal remainder")
# These may work out an integer result in floats, and cast it back.
_THROUGH_FLOATS = _names("around divide pad round")
# These subtract one integer from another as scalars, which report an overflow.
_INTERPOLATING = _names("nanpercentile nanquantile percentile quantile")
# These multiply by a tolerance on the way to a bool, and that may underflow.
_TOLERATING = _names("allclose isclose")
# These warn of a slice with nothing in it, whatever `np.errstate` says.
_COUNTING = _names("mean var std nanmax nanmean nanmedian nanmin nanpercentile nanquantile nanstd nanvar")
# Between NumPy's scalars these word their errors otherwise than ufuncs, and report an overflow of integers.
_SCALAR_OPERATORS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.divmod: divmod,
    np.power: operator.pow,
    np.negative: operator.neg,
    np.absolute: operator.abs,
}


#: Whether this thread is within a call that is being checked as a whole.
_within: ContextVar[bool] = ContextVar("checking_errors", default=False)


def are_wanted() -> bool:
    """Whether a call on the device must go through `checked`."""
    errors, _, raises_warnings = float_error_wishes()
    return bool(errors or raises_warnings) and not _within.get()


def _inexact(arrays: list[Any]) -> list[Any]:
    return [each for each in arrays if each.dtype.kind in "fc" and each.size]


def _parts(array: Any) -> tuple[Any, ...]:
    return (array.real, array.imag) if array.dtype.kind == "c" else (array,)


def _has_small(array: Any, limit: Any) -> bool:
    """Whether some value other than zero is smaller than a limit."""
    return any(np.any((abs(part) < limit) & (part != 0)) for part in _parts(array))


def _has_large(array: Any, limit: Any) -> bool:
    """Whether some value is further from zero than a limit."""
    return any(np.any((part > limit) | (part < -limit)) for part in _parts(array))


def _least_factor(array: Any) -> Any:
    """A product of a few values that are no smaller than this cannot underflow."""
    return np.finfo(array.dtype).tiny ** 0.25


def _cast_may_fail(source: Any, dtype: Any, underflow: bool) -> bool:
    if dtype.kind not in "iufc" or np.can_cast(source.dtype, dtype):
        return False
    if dtype.kind in "iu":
        # The comparisons are strict, since float16 holds these bounds as infinities.
        low, high = np.iinfo(dtype).min - 1, np.iinfo(dtype).max
        return source.dtype.kind in "fc" and not np.all((source.real > float(low)) & (source.real < high))
    limits = np.finfo(dtype)
    if source.dtype.kind in "iu":  # only float16 is too small for some integers
        return limits.bits == 16 and bool(np.any((source > int(limits.max)) | (source < int(limits.min))))
    return _has_large(source, limits.max) or (underflow and _has_small(source, limits.smallest_normal))


def _ufunc_may_have_failed(inputs: tuple[Any, ...], result: Any, underflow: bool) -> bool:
    """For a real, elementwise result. A NaN that was passed on is no error, and nor is a zero."""
    marks = ~np.isfinite(result)
    floats = _inexact([*arrays_in(inputs)])
    for operand in floats:
        marks = marks & ~np.isnan(operand)
    if underflow:
        is_tiny = abs(result) <= np.finfo(result.dtype).smallest_normal
        # With a zero among the operands the arithmetic is exact, but a cast to a narrower `out` is not.
        is_narrowed = any(each.itemsize > result.itemsize for each in floats)
        are_nonzero = [np.not_equal(x, 0) for x in inputs]
        marks = marks | (
            is_tiny & functools.reduce(operator.or_ if is_narrowed else operator.and_, are_nonzero)
        )
        if len(inputs) == 1 and floats:  # as in the series for the cosine
            marks = marks | ((abs(inputs[0]) < _least_factor(inputs[0])) & (inputs[0] != 0))
    return bool(np.any(marks))


def _may_have_failed(name: str, numpy: Any, args: Any, kwargs: Any, results: list[Any], errors: Any) -> bool:
    operands = [*arrays_in((args, {key: value for key, value in kwargs.items() if key != "out"}))]
    underflow, first = "under" in errors, name.partition(".")[0]
    if name in _MOVING:
        sources = operands[name in _WRITING :] if name not in _INDEXING else ()
        return any(_cast_may_fail(each, to.dtype, underflow) for each in sources for to in results[:1])
    is_elementwise = isinstance(numpy, np.ufunc) and numpy.signature is None
    floats = _inexact(operands)
    if is_elementwise and ("signature" in kwargs or kwargs.get("casting") == "unsafe"):
        return True  # a cast of an operand, or of the result, may have failed
    dtype = kwargs.get("dtype") if is_elementwise else None
    if dtype is not None and any(_cast_may_fail(each, np.dtype(dtype), underflow) for each in operands):
        return True
    signed = [each for each in operands if each.dtype.kind == "i"] if name in _INTERPOLATING else []
    if any(_has_large(each, np.iinfo(each.dtype).max // 2) for each in signed):
        return True
    if name not in _INDEXING and any(each.dtype.kind in "iu" for each in results):
        if floats or first in _THROUGH_FLOATS or (first in _DIVIDING and not is_elementwise):
            return True
        if first in _DIVIDING:
            return bool(np.any(np.equal(args[-1], 0) | np.equal(args[-1], -1)))
    if errors and (floats or _inexact(results)) and (name in _UNMARKED or first in _UNMARKED):
        return True
    is_complex = any(each.dtype.kind == "c" for each in floats)
    if is_elementwise and not is_complex:
        return any(_ufunc_may_have_failed(args, each, underflow) for each in _inexact(results))
    if underflow and (_inexact(results) or name in _TOLERATING):
        if name not in _LOW_DEGREE or any(_has_small(x, _least_factor(x)) for x in floats):
            return True
        if any(_has_small(each, np.finfo(each.dtype).tiny) for each in _inexact(results)):
            return True
    # With huge operands, NumPy's order of arithmetic may overflow where ours does not.
    if name not in _INDEXING and any(_has_large(x, np.finfo(x.dtype).max ** 0.5) for x in floats):
        return True
    # Complex arithmetic may meet an infinity or a NaN on its way to a finite result, or to a bool.
    return not all(np.all(np.isfinite(x)) for x in _inexact(results) + (floats if is_complex else []))


# The code of a call that is all on one line, so that it can be given the number of another.
_CALL = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


def _run_in_numpy(function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Call a function on copies, as if from the user's line, which a warning names and a filter may test."""
    with no_grad():
        args, kwargs = replacing_arrays((args, kwargs), in_numpy)
    if getattr(function, "__objclass__", None) is np.ndarray and isinstance(args[0], np.generic):
        args = (np.asarray(args[0]), *args[1:])  # an ndarray's methods refuse a scalar
    frame = sys._getframe()
    while frame.f_back and is_ours(frame.f_globals):
        frame = frame.f_back
    place = frame.f_code
    code = _CALL.replace(co_filename=place.co_filename, co_firstlineno=frame.f_lineno)
    FunctionType(code.replace(co_name=place.co_name), frame.f_globals)(function, args, kwargs)


def checked(name: str, numpy: Any, args: Any, kwargs: dict[str, Any], run: Callable[[], Any]) -> Any:
    """The result of `run`, which is our way to `numpy(*args, **kwargs)`, after NumPy's errors for that."""
    (errors, is_explicit, _), last = float_error_wishes(), name.rpartition(".")[2]
    if name in _CALLING_BACK or not (errors or name in _COUNTING):
        return run()
    if recording.current():
        if is_explicit and name not in _MOVING:
            recording.refuse(
                "a check for floating-point errors", "Record it under np.errstate(all='ignore')."
            )
        return run()
    # The parts of the call that run in NumPy must not raise for themselves, since NumPy may do otherwise.
    noticed: list[str] = []
    modes: Any = dict.fromkeys(errors, "call")
    with (
        setting(_within, True),
        np.errstate(all="ignore", **modes, call=lambda what, _: noticed.append(what)),
    ):
        given, keywords = args, kwargs
        if kwargs.get("out") is not None or last == "at":
            with no_grad():  # a copy of one of ours is lazy, so only what is overwritten costs anything
                given, keywords = replacing_arrays((args, kwargs), lambda each: each.copy("K"))
        result = run()
        results = [*arrays_in(args[0] if last in _WRITING else _as_arrays(result))]
        with no_grad():
            failed = noticed or _may_have_failed(name, numpy, given, keywords, results, errors)
    try:
        if failed:
            _run_in_numpy(numpy, given, keywords)
    except np.exceptions.ComplexWarning:  # NumPy gives this one before it writes
        for out, before in zip(arrays_in(kwargs.get("out")), arrays_in(keywords.get("out")), strict=True):
            out[...] = before
        raise
    return result


def _as_arrays(result: Any) -> Any:
    if isinstance(result, tuple):
        return [*map(_as_arrays, result)]
    return np.asarray(result) if isinstance(result, np.generic) else result


def operate(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """The result of the operator that stands for a ufunc, after NumPy's errors for that operator."""
    are_scalars = all(
        each._scalar if isinstance(each, TensorBuffer) else isinstance(each, (int, float, complex, np.number))
        for each in inputs
    )
    if not are_scalars or ufunc not in _SCALAR_OPERATORS or recording.current():
        return ufunc(*inputs)
    _run_in_numpy(_SCALAR_OPERATORS[ufunc], inputs, {})
    with np.errstate(all="ignore"):
        return ufunc(*inputs)
