"""Differences, derivatives and integrals of sampled values."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import BOOL, FLOAT64
from gputensor.dispatch.operands import NO_VALUE, ArrayLike, Axes, as_tensor, axes_of, own
from gputensor.dispatch.registry import implements
from gputensor.engine.rewrites import canvas
from gputensor.functions.manipulation.joining import join, paste
from gputensor.functions.manipulation.positional import along, part, replaced
from gputensor.tensor.buffer import TensorBuffer


@implements(np.diff)
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = NO_VALUE, append: ArrayLike = NO_VALUE
) -> TensorBuffer:
    """Differences of neighbours along an axis, `n` times over."""
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    a = as_tensor(a)
    if not a.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, a.ndim)
    views = [as_tensor(each)._view for each in (prepend, a, append) if each is not NO_VALUE]
    if len(views) > 1:
        a = join(
            [view if view.shape else view.broadcast_to(replaced(a.shape, axis, 1)) for view in views], axis
        )
    difference = np.not_equal if a.dtype == BOOL else np.subtract
    for _ in range(n):
        a = difference(part(a, axis, 1, None), part(a, axis, None, -1))
    return a


@implements(np.ediff1d)
def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Any:
    """Differences of neighbours in a flattened array."""
    flat = as_tensor(ary).reshape(-1)
    steps = flat[1:] - flat[:-1]
    pieces = [as_tensor(each).reshape(-1) for each in (to_begin, steps, to_end) if each is not None]
    return steps if len(pieces) == 1 else np.concatenate(pieces, dtype=flat.dtype)


def _spacing(given: Any, length: int) -> Any:
    """A step, or the steps between coordinates, which are one number if they are even."""
    if np.ndim(given) == 0:
        return given
    points = as_tensor(given)
    if points.shape != (length,):
        raise ValueError(f"distances must be a scalar, or 1d with the axis's length, {length}")
    steps = diff(as_tensor(points, FLOAT64 if points.dtype.kind in "iu" else None))
    return steps[0] if not is_tracked(steps) and (steps == steps[0]).all() else steps


def _central(f: TensorBuffer, axis: int, steps: Any) -> TensorBuffer:
    """The slope, at each inner point, of the parabola through it and its neighbours."""
    before, here, after = part(f, axis, None, -2), part(f, axis, 1, -1), part(f, axis, 2, None)
    if np.ndim(steps) == 0:
        return (after - before) / (2.0 * steps)
    back, on = along(steps[:-1], axis, f.ndim), along(steps[1:], axis, f.ndim)
    return (
        -on / (back * (back + on)) * before
        + (on - back) / (back * on) * here
        + back / (on * (back + on)) * after
    )


def _one_sided(f: TensorBuffer, axis: int, steps: Any, sign: int, order: int) -> TensorBuffer:
    """The slope of the line or parabola through the first points, or for a `sign` of -1 the last."""
    inwards = part(f, axis, None, None, sign)
    points = [part(inwards, axis, i, i + 1) for i in range(3)]
    even = np.ndim(steps) == 0
    near = steps if even else steps[::sign][0]
    if order == 1:
        first, second = points[:2][::sign]
        return (second - first) / near
    if even:
        weights = [-1.5 / near, 2.0 / near, -0.5 / near]
    else:
        far = steps[::sign][1]
        both = near + far
        weights = [-(2.0 * near + far) / (near * both), both / (near * far), -near / (far * both)]
    terms = [sign * weight * point for weight, point in zip(weights, points, strict=True)][::sign]
    return terms[0] + terms[1] + terms[2]


@implements(np.gradient)
def gradient(f: ArrayLike, *varargs: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    """Derivatives along axes, by central differences inside and one-sided ones at the ends."""
    f = as_tensor(f)
    axes = axes_of(axis, f.ndim)
    if not varargs or (len(varargs) == 1 and np.ndim(varargs[0]) == 0):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    f = as_tensor(f, FLOAT64 if f.dtype.kind in "iu" else None)
    results = []
    for each, given in zip(axes, varargs, strict=True):
        steps = _spacing(given, f.shape[each])
        if f.shape[each] < edge_order + 1:
            raise ValueError(
                "Shape of array too small to calculate a numerical gradient, at least (edge_order + 1) "
                "elements are required."
            )
        first, last = (_one_sided(f, each, steps, sign, edge_order)._view for sign in (1, -1))
        pieces = [first, _central(f, each, steps)._view, last]
        dtype = FLOAT64 if f.dtype == BOOL else f.dtype
        result = own(canvas(f.shape, dtype, f._view.layout.order, pieces))
        corners = [replaced((0,) * f.ndim, each, start) for start in (0, 1, f.shape[each] - 1)]
        results.append(paste(result, zip(corners, pieces, strict=True)))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.trapezoid)
def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """The integral along an axis, by the trapezoidal rule."""
    y = as_tensor(y)
    line = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = as_tensor(x)
        dx = along(diff(x), line, y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return np.sum(dx * (part(y, line, 1, None) + part(y, line, None, -1)) / 2.0, axis)


@implements(np.unwrap)
def unwrap(p: ArrayLike, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    """Phases without their jumps of a whole number of periods."""
    p = as_tensor(p)
    steps = diff(p, axis=axis)
    axis = normalize_axis_index(axis, p.ndim)
    dtype = np.result_type(steps.dtype, period.dtype if isinstance(period, TensorBuffer) else period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = np.mod(steps - -half, period) + -half
    if dtype.kind not in "iu" or period % 2 == 0:  # a step of half a period keeps its direction
        wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    corrections = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    rest = part(p, axis, 1, None) + np.cumsum(corrections, axis)
    return np.concatenate([part(p, axis, None, 1), rest], axis, dtype=dtype, casting="unsafe")
