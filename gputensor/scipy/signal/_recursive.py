"""`lfilter`, `sosfilt`, and their forms with no delay."""

from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np
import scipy.signal

from gputensor.autograd.rules import is_tracked
from gputensor.backends.primitives.recurrence import MAX_STATES
from gputensor.core.dtypes import DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.scipy._mirroring import implements
from gputensor.scipy._quirks import is_complex_and_not_finite
from gputensor.scipy.ndimage._arguments import as_integer
from gputensor.scipy.signal._cascades import filtered, final_states
from gputensor.scipy.signal._fir import convolved
from gputensor.scipy.signal._lines import (
    Parameter,
    bulk_cost,
    extensions,
    in_c_order,
    lines_of,
    on_host,
    parameter,
    restored,
)

#: Takes lines, their initial states or None, `backwards` and `needs_states`. Gives the lines and the states.
_Filter = Callable[..., tuple[Any, Any]]


def _common_dtype(*operands: Any) -> DType:
    dtype: DType = reduce(np.promote_types, [each.dtype for each in operands if each is not None])
    if dtype.char not in "fdFD":
        raise NoKernel
    return dtype


def _polynomials(b: ArrayLike, a: ArrayLike) -> tuple[Parameter, Parameter]:
    b, a = np.atleast_1d(parameter(b)), np.atleast_1d(parameter(a))
    if (b.ndim, a.ndim) != (1, 1) or not (b.size and a.size) or not on_host(a)[0] or len(a) > MAX_STATES + 1:
        raise NoKernel
    return b, a


def _taps(b: Parameter, a: Parameter) -> Parameter:
    count = max(len(b), len(a))
    pieces = [piece for each in (b, a) for piece in (each, np.zeros(count - len(each), each.dtype))]
    return np.concatenate(pieces).reshape(1, 2, count)


def _in_two_steps(
    b: Parameter, a: Parameter, x: Any, initial: Any, backwards: bool = False, needs_states: bool = True
) -> tuple[Any, Any]:
    """A FIR filter, or one whose numerator is too long for the recurrence: a convolution, then the poles."""
    x, n, order = as_tensor(x, b.dtype), x.shape[-1], len(b) - 1
    step = -1 if backwards else 1
    y = convolved(x, b[::step], order if backwards else 0, n)
    if initial is not None and order:
        y[..., ::step][..., :order] += initial[..., :n]
    if len(a) > 1:
        y, _ = filtered(y, _taps(np.ones(1, a.dtype), a), None, False, backwards, needs_states=False)
    if not needs_states:
        return y, None
    return y, final_states(x[..., ::step], y[..., ::step], b, a, initial) if order else y[..., :0].copy()


def _direct_form(b: Parameter, a: Parameter, dtype: DType) -> _Filter:
    b, a = b.astype(dtype), a.astype(dtype)
    b, a = b / a[0], a / a[0]
    if len(a) == 1 or len(b) > MAX_STATES + 1:
        return partial(_in_two_steps, b, a)
    taps = _taps(b, a)
    return lambda x, initial, **options: filtered(x, taps, initial, False, **options)


def _second_order(sos: Parameter, dtype: DType) -> _Filter:
    taps = sos.astype(dtype).reshape(-1, 2, 3)
    return lambda x, initial, **options: filtered(x, taps, initial, True, **options)


def _sections(sos: ArrayLike) -> Parameter:
    sos = np.atleast_2d(parameter(sos))
    if sos.shape[1:] != (6,) or not sos.size or (on_host(sos)[:, 3] != 1).any():
        raise NoKernel
    return sos


def _lfilter_rate(b: Any, a: Any) -> float:
    """SciPy's nanoseconds for each sample."""
    if np.size(a) == 1:
        return min(2 + np.size(b) / 4, 10 + np.size(b) / 8)
    return 5 + max(np.size(a), np.size(b)) / 4


def _sosfilt_rate(sos: Any) -> float:
    return 4 + np.size(sos) / 6


@implements(
    scipy.signal.lfilter,
    cost=lambda b, a, x, *_, **__: np.size(x) * _lfilter_rate(b, a),
    compiles=5,
    quirks=[is_complex_and_not_finite("b", "x")],
)
def lfilter(b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike = None) -> Any:
    """Filter along an axis with a ratio of polynomials."""
    (b, a), (lines, axis) = _polynomials(b, a), lines_of(x, axis, b, a, zi)
    if zi is not None:
        zi = as_tensor(zi)
        if zi.ndim != lines.ndim or zi.shape[axis] != max(len(b), len(a)) - 1:
            raise NoKernel
        zi = np.moveaxis(zi, axis, -1)
        if any(own not in (1, n) for own, n in zip(zi.shape[:-1], lines.shape, strict=False)):
            raise NoKernel
    y, zf = _direct_form(b, a, _common_dtype(b, a, lines, zi))(lines, zi, needs_states=zi is not None)
    y = in_c_order(y, axis)
    return y if zi is None else (y, restored(zf, axis))


@implements(scipy.signal.sosfilt, cost=lambda sos, x, *_, **__: np.size(x) * _sosfilt_rate(sos), compiles=5)
def sosfilt(sos: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike = None) -> Any:
    """Filter along an axis with a cascade of second-order sections."""
    sos, (lines, axis) = _sections(sos), lines_of(x, axis, sos, zi)
    outer = lines.shape[:-1]
    if zi is not None:
        zi = as_tensor(zi)
        if zi.shape != (len(sos), *outer[:axis], 2, *outer[axis:]):
            raise NoKernel
        zi = np.moveaxis(zi, (0, axis + 1), (-2, -1)).reshape(*outer, -1)
    y, zf = _second_order(sos, _common_dtype(sos, lines, zi))(lines, zi, needs_states=zi is not None)
    y = in_c_order(y, axis) if axis == len(outer) else restored(y, axis)
    if zi is None:
        return y
    return y, np.moveaxis(zf.reshape(*outer, -1, 2), (-2, -1), (0, axis + 1))


@lru_cache(128)
def _remembered_states(solve: Callable[..., Any], *operands: tuple[bytes, DType, Any]) -> Any:
    return solve(*(np.frombuffer(data, dtype).reshape(shape) for data, dtype, shape in operands)).ravel()


def _steady_states(solve: Callable[..., Any], *coefficients: Parameter) -> Parameter:
    """The states that an input of ones leaves as they are, from SciPy's `lfilter_zi` or `sosfilt_zi`."""
    states = _remembered_states(
        solve, *((on_host(each).tobytes(), each.dtype, each.shape) for each in coefficients)
    )
    if not is_tracked(*coefficients):
        return states
    taps = _taps(*coefficients) if len(coefficients) == 2 else coefficients[0].reshape(-1, 2, 3)
    b, a = taps[:, 0] / taps[:, 1, :1], taps[:, 1] / taps[:, 1, :1]
    level, pieces = 1, []
    for section, gain in enumerate(b.sum(1) / a.sum(1)):
        pieces.append(level * np.cumsum((b[section] - gain * a[section])[:0:-1])[::-1])
        level = level * gain
    return np.concatenate(pieces).astype(states.dtype)


def _edge(lines: Any, padtype: Any, padlen: Any, taps: int) -> int:
    """How many samples extend each end."""
    edge = 0 if padtype is None else 3 * taps if padlen is None else as_integer(padlen)
    if padtype not in ("odd", "even", "constant", None) or edge >= lines.shape[-1] or lines.dtype.kind == "b":
        raise NoKernel
    return edge


def _there_and_back(run: _Filter, steady: Parameter, lines: Any, padtype: Any, edge: int) -> Any:
    """The extensions only matter for the states that they leave, so they are never joined to the lines."""
    if edge <= 0:
        y, _ = run(lines, steady * lines[..., :1], needs_states=False)
        return run(y, steady * y[..., -1:], backwards=True, needs_states=False)[0]
    before, after = extensions(lines, padtype, edge)
    y, states = run(lines, run(before, steady * before[..., :1])[1])
    after, _ = run(after, states, needs_states=False)
    _, states = run(after, steady * after[..., -1:], backwards=True)
    return run(y, states, backwards=True, needs_states=False)[0]


@implements(
    scipy.signal.filtfilt, cost=bulk_cost(lambda b, a, *_, **__: 2.5 * _lfilter_rate(b, a)), compiles=12
)
def filtfilt(
    b: ArrayLike,
    a: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> Any:
    """`lfilter` forwards and then backwards."""
    (b, a), (lines, axis) = _polynomials(b, a), lines_of(x, axis, b, a)
    if method != "pad" or len(b) == len(a) == 1:
        raise NoKernel
    edge = _edge(lines, padtype, padlen, max(len(b), len(a)))
    steady = _steady_states(scipy.signal.lfilter_zi, b, a)
    run = _direct_form(b, a, _common_dtype(b, a, lines, steady))
    return restored(_there_and_back(run, steady, lines, padtype, edge), axis)


@implements(
    scipy.signal.sosfiltfilt, cost=bulk_cost(lambda sos, *_, **__: 2.5 * _sosfilt_rate(sos)), compiles=12
)
def sosfiltfilt(
    sos: ArrayLike, x: ArrayLike, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> Any:
    """`sosfilt` forwards and then backwards."""
    sos, (lines, axis) = _sections(sos), lines_of(x, axis, sos)
    unused = int((on_host(sos)[:, 2::3] == 0).sum(0).min())
    edge = _edge(lines, padtype, padlen, 2 * len(sos) + 1 - unused)
    steady = _steady_states(scipy.signal.sosfilt_zi, sos)
    run = _second_order(sos, _common_dtype(sos, lines, steady))
    return restored(_there_and_back(run, steady, lines, padtype, edge), axis)
