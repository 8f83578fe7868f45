"""Elementwise functions that are not ufuncs. They are made of ufuncs, so they fuse."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gputensor.autograd.algebra import conj
from gputensor.autograd.rules import differentiable, partials
from gputensor.autograd.special import i1, sinc_slope
from gputensor.core import numpy_release
from gputensor.core.dtypes import BOOL, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.core.operation import loop_of
from gputensor.core.ops import WHERE, clip_ufunc, declare
from gputensor.dispatch.operands import NO_VALUE, ArrayLike, Out, apply, as_tensor, own, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver, write
from gputensor.dispatch.ufuncs import WEAK
from gputensor.engine import graph
from gputensor.tensor.buffer import TensorBuffer

# Every higher power of ten is infinite.
_MAX_DECIMALS = 309

_REAL = declare("real", np.real, c="a.x")
_IMAGINARY = declare("imaginary", np.imag, c="a.y")
_I0 = declare("i0", np.i0, costly=True, f=f"F(i0)(a, {numpy_release.is_at_least('2.6'):d})")


def _numpy_with_parts(z: Any, real: Any, imaginary: Any) -> Any:
    result = np.empty_like(z)
    result.real, result.imag = real, imaginary
    return result


_WITH_PARTS = declare("with_parts", _numpy_with_parts, c="COMPLEX(b, c)")

partials(_REAL, lambda g: g)
partials(_IMAGINARY, lambda g: g * 1j)
partials(_I0, lambda g, x: g * i1(x))
partials(_WITH_PARTS, None, lambda g: g.real, lambda g: g.imag)


def parts_of(z: TensorBuffer) -> tuple[TensorBuffer, TensorBuffer]:
    """The real and imaginary parts as steps of a formula, which unlike views leave a pending `z` pending."""
    real = real_dtype(z.dtype)
    return apply(_REAL, [z.dtype], real, z), apply(_IMAGINARY, [z.dtype], real, z)


def from_parts(real: TensorBuffer, imaginary: TensorBuffer) -> TensorBuffer:
    """`real + 1j * imaginary` for parts of one dtype, in which an infinity leaves the other part alone."""
    dtype = np.promote_types(real.dtype, np.complex64)
    return apply(_WITH_PARTS, [dtype, real.dtype, real.dtype], dtype, real, real, imaginary)


def _on_each_part(function: Callable[[TensorBuffer], Any], a: TensorBuffer) -> TensorBuffer:
    """A function of real arrays that keeps their dtype, on a real array or both parts of a complex one."""
    if a.dtype.kind != "c":
        return as_tensor(function(a))
    real = real_dtype(a.dtype)
    return apply(_WITH_PARTS, [a.dtype, real, real], a.dtype, a, *map(function, parts_of(a)))


@implements(np.where, broadcasts=True)
def where(condition: ArrayLike, x: ArrayLike = NO_VALUE, y: ArrayLike = NO_VALUE, /) -> Any:
    """Elements of `x` where the condition holds, else of `y`. With the condition alone, its indices."""
    if x is NO_VALUE:
        return np.nonzero(condition)
    if y is NO_VALUE:
        raise ValueError("either both or neither of x and y should be given")
    choices: list[Any] = [each if type(each) in WEAK else as_tensor(each)._view for each in (x, y)]
    dtype = np.result_type(*[each if type(each) in WEAK else each.dtype for each in choices])
    # A Python number is converted as NumPy's own function converts it.
    operands = [np.where(True, each, dtype.type(0))[()] if type(each) in WEAK else each for each in choices]
    loop = loop_of(WHERE, (BOOL, dtype, dtype), dtype)
    return own(graph.elementwise(loop, [as_tensor(condition)._view, *operands]))


def _clip(a: ArrayLike, min: ArrayLike = None, max: ArrayLike = None, out: Out = None, **kwargs: Any) -> Any:
    """Values limited to a range. A bound of None, or a Python int beyond the dtype, is no bound."""
    a = a if hasattr(a, "dtype") else np.asarray(a)
    if a.dtype.kind in "iu":
        limits = np.iinfo(a.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    if min is None:
        return np.positive(a, out=out, **kwargs) if max is None else np.minimum(a, max, out=out, **kwargs)
    return (
        np.maximum(a, min, out=out, **kwargs) if max is None else clip_ufunc(a, min, max, out=out, **kwargs)
    )


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike = NO_VALUE,
    a_max: ArrayLike = NO_VALUE,
    out: Out = None,
    *,
    min: ArrayLike = NO_VALUE,
    max: ArrayLike = NO_VALUE,
    **kwargs: Any,
) -> Any:
    """Values limited to a range, which is given by position or as `min` and `max`."""
    if a_min is NO_VALUE and a_max is NO_VALUE:
        a_min, a_max = (None if bound is NO_VALUE else bound for bound in (min, max))
    elif a_min is NO_VALUE or a_max is NO_VALUE:
        raise TypeError(
            f"clip() missing 1 required positional argument: 'a_{'min' if a_min is NO_VALUE else 'max'}'"
        )
    elif min is not NO_VALUE or max is not NO_VALUE:
        raise ValueError(
            "Passing `min` or `max` keyword argument when `a_min` and `a_max` are provided is forbidden."
        )
    return _clip(a, a_min, a_max, out, **kwargs)


@implements(np.select)
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Any:
    """For each element, the choice of the first condition that holds."""
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if not len(condlist):
        raise ValueError("select with an empty condition list is not possible")
    choices = [each if type(each) in WEAK else as_tensor(each) for each in (*choicelist, default)]
    dtype = np.result_type(*[each if type(each) in WEAK else each.dtype for each in choices])
    result = as_tensor(np.asarray(default).astype(dtype) if type(default) in WEAK else choices[-1], dtype)
    for number in reversed(range(len(condlist))):
        condition = as_tensor(condlist[number])
        if condition.dtype != BOOL:
            raise TypeError(f"invalid entry {number} in condlist: should be boolean ndarray")
        result = where(condition, choices[number], result)
    return result


@implements(np.piecewise)
def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Any:
    """A function defined in pieces. Each callable sees only the elements that its condition picks."""
    x = as_tensor(x)
    if not x.ndim or np.isscalar(condlist):
        raise NoKernel
    listed = condlist if np.ndim(condlist[0]) else [condlist]
    conditions = [as_tensor(condition, bool) for condition in listed]
    count = len(conditions)
    if len(funclist) == count + 1:
        conditions.append(~functools.reduce(operator.or_, conditions))
    elif len(funclist) != count:
        raise ValueError(f"with {count} condition(s), either {count} or {count + 1} functions are expected")
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif (picked := x[condition]).size:
            result[condition] = piece(picked, *args, **kw)
    return result


@implements(np.round, np.around)
def round_(a: ArrayLike, decimals: int = 0, out: Out = None) -> Any:
    """Values rounded to a number of decimals, with halves going to the even neighbour."""
    a, decimals = as_tensor(a), operator.index(decimals)
    if out is not None and out.shape != a.shape:
        raise ValueError("invalid output shape")
    if a.dtype.kind == "c":
        return deliver(_on_each_part(lambda part: round_(part, decimals), a), out, "unsafe")
    if a.dtype.kind in "iu" and decimals >= 0:
        return deliver(own(graph.copy(a._view)), out, "unsafe")
    if not decimals:
        return np.rint(a, out=out)
    # NumPy builds the power by multiplying, and keeps every step in the dtype of the result.
    power = math.prod([10.0] * min(abs(decimals), _MAX_DECIMALS))
    scale, restore = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    steps = np.dtype(float) if out is None and a.dtype.kind in "iu" else (a if out is None else out).dtype
    scale.resolve_dtypes((a.dtype, float, steps))  # raises if they cannot be kept there
    rounded = restore(np.rint(as_tensor(scale(a, power), steps)), power)
    return deliver(as_tensor(rounded, a.dtype if out is None else None), out)


@implements(np.fix)
def fix(x: ArrayLike, out: Out = None) -> Any:
    """Values rounded towards zero."""
    return np.trunc(x, out=out)


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Any:
    """The argument of complex numbers."""
    z = as_tensor(z)
    real, imaginary = parts_of(z) if z.dtype.kind == "c" else (z, 0)
    radians = np.arctan2(imaginary, real)
    return radians * (180 / math.pi) if deg else radians


@implements(np.nan_to_num)
def nan_to_num(
    x: ArrayLike, copy: bool | None = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    """Values with NaN and the infinities replaced by finite numbers."""
    source = as_tensor(x)

    def replaced(part: Any) -> Any:
        limits, result = np.finfo(part.dtype), part
        for found, given, default in (
            (np.isnan(part), nan, 0),
            (part == np.inf, posinf, limits.max),
            (part == -np.inf, neginf, limits.min),
        ):
            value = default if given is None else given
            result = where(found, as_tensor(value, part.dtype), result)
        return result

    inexact = source.dtype.kind in "fc"
    result = _on_each_part(replaced, source) if inexact else own(graph.copy(source._view))
    if copy or source._scalar:
        return scalar_if_0d(result)
    if inexact:
        write(x, result._view)
    return x if source.ndim else scalar_if_0d(result)


@implements(np.isreal)
def isreal(x: ArrayLike) -> Any:
    """Whether each imaginary part is zero."""
    return ~iscomplex(x)


@implements(np.iscomplex)
def iscomplex(x: ArrayLike) -> Any:
    """Whether each imaginary part is other than zero."""
    x = as_tensor(x)
    return parts_of(x)[1] != 0 if x.dtype.kind == "c" else np.logical_and(x, False)


@implements(np.real_if_close, shortcut=False)
def real_if_close(a: ArrayLike, tol: float = 100) -> Any:
    """A view of the real parts, if every imaginary part is within `tol` epsilons of zero. Else the array."""
    a = as_tensor(a)
    if a.dtype.kind != "c":
        return a
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return np.real(a) if np.all(abs(parts_of(a)[1]) < limit) else a


@differentiable("sinc")
def _sinc(turned: TensorBuffer) -> Any:
    nonzero = where(turned, turned, np.finfo(turned.dtype).eps if turned.dtype.kind == "f" else 1e-20)
    return np.sin(nonzero) / nonzero


@_sinc.gradient("turned")
def _(g: Any, turned: Any) -> Any:
    return g * conj(sinc_slope(turned))


@implements(np.sinc)
def sinc(x: ArrayLike) -> Any:
    """sin(pi x) / (pi x), and 1 at zero."""
    return _sinc(as_tensor(math.pi * as_tensor(x)))


@implements(np.i0)
def i0(x: ArrayLike) -> TensorBuffer:
    """The modified Bessel function of the first kind, of order zero."""
    x = as_tensor(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    dtype = x.dtype if x.dtype.kind == "f" else np.dtype(float)
    return apply(_I0, [dtype], dtype, x)
