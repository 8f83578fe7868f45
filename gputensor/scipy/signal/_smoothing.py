"""Fitting polynomials to lines: `detrend` and `savgol_filter`."""

import itertools
from typing import Any

import numpy as np
import scipy.signal
from numpy.polynomial import legendre

from gputensor.core.dtypes import FLOAT64, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor, positions
from gputensor.scipy._mirroring import implements
from gputensor.scipy._quirks import Arguments, first_array, is_finite
from gputensor.scipy.ndimage._arguments import as_integer
from gputensor.scipy.ndimage._linear import convolve1d
from gputensor.scipy.signal._lines import designed, in_c_order, lines_of, on_host, restored


def without_trend(lines: Any, kind: Any) -> Any:
    """Lines less their means, or less the straight lines that fit them best."""
    if kind not in ("constant", "c", "linear", "l"):
        raise NoKernel
    n, centred = lines.shape[-1], lines - np.mean(lines, -1, keepdims=True)
    if kind in ("constant", "c") or n == 1:
        return centred
    ramp = (2 * positions((n,), lines) - (n - 1)).astype(real_dtype(lines.dtype)) * (1 / n)
    slopes = np.sum(centred * ramp, -1, keepdims=True) * (3 * n / (n * n - 1))
    if not np.isfinite(slopes).all():  # which SciPy's least squares refuses
        raise NoKernel
    return centred - slopes * ramp


def _detrend_cost(data: Any, axis: Any = -1, type: Any = "linear", *_: Any, **__: Any) -> float:
    return float(np.size(data) * (20 if type in ("linear", "l") else 1.5))


@implements(scipy.signal.detrend, cost=_detrend_cost, compiles=4)
def detrend(
    data: ArrayLike, axis: int = -1, type: str = "linear", bp: ArrayLike = 0, overwrite_data: bool = False
) -> Any:
    """Remove the mean along an axis, or a straight line from each piece between the breakpoints."""
    lines, axis = lines_of(data, axis)
    if type not in ("linear", "l"):
        return restored(without_trend(lines, type), axis)
    n, breaks = lines.shape[-1], np.atleast_1d(on_host(bp))
    if breaks.ndim != 1 or breaks.dtype.kind != "i" or not ((breaks >= 0) & (breaks <= n)).all():
        raise NoKernel
    values = as_tensor(lines, None if lines.dtype.char in "fdFD" else FLOAT64)
    ends = sorted({0, *breaks.tolist(), n})
    pieces = [without_trend(values[..., start:stop], type) for start, stop in itertools.pairwise(ends)]
    result = np.concatenate(pieces, -1) if len(pieces) > 1 else pieces[0]
    if overwrite_data and values is lines and lines.flags.writeable and as_tensor(data) is data:
        lines[...] = result
        return restored(lines, axis)
    return restored(result, axis) if axis else in_c_order(result, axis)


def _edge_fit(length: int, order: int, deriv: int, delta: float) -> Any:
    """Two matrices: one takes a window to its fitted polynomial, and the other that to its values."""
    places, basis = np.linspace(-1, 1, length), np.eye(order + 1)
    derivatives = legendre.legder(basis, deriv, 2 / max(length - 1, 1) / delta)
    return np.stack([np.linalg.pinv(legendre.legvander(places, order)), legendre.legval(places, derivatives)])


def _cannot_fit_ends(given: Arguments) -> bool:
    """A quirk: SciPy's least squares raises an error for a NaN or an infinity in the window at either end."""
    if given.get("mode", "interp") != "interp":
        return False
    (lines, _), length = lines_of(first_array(given), given.get("axis", -1)), given["window_length"]
    return not is_finite(np.concatenate([lines[..., :length], lines[..., -length:]], -1))


@implements(
    scipy.signal.savgol_filter,
    cost=lambda x, window_length, *_, **__: np.size(x) * (4 + window_length / 3),
    quirks=[_cannot_fit_ends],
)
def savgol_filter(
    x: ArrayLike,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: float = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: float = 0.0,
) -> Any:
    """Replace each sample along an axis by a polynomial that is fitted to its window, or by a derivative."""
    lines, axis = lines_of(x, axis)
    length, order, deriv = map(as_integer, (window_length, polyorder, deriv))
    is_wrong = mode not in ("mirror", "constant", "nearest", "interp", "wrap") or min(order, deriv) < 0
    if is_wrong or lines.dtype.kind == "c" or (mode == "interp" and length > lines.shape[-1]):
        raise NoKernel
    lines = as_tensor(lines, None if lines.dtype.char in "fd" else FLOAT64)
    taps = designed(scipy.signal.savgol_coeffs, length, order, deriv, delta)
    y = convolve1d(restored(lines, axis), taps, axis, None, "constant" if mode == "interp" else mode, cval)
    if mode == "interp" and (half := length // 2):
        fit, evaluate = designed(_edge_fit, length, order, deriv, delta).astype(lines.dtype)
        ends = np.moveaxis(y, axis, -1)
        ends[..., :half] = lines[..., :length] @ fit.T @ evaluate[:, :half]
        ends[..., -half:] = lines[..., -length:] @ fit.T @ evaluate[:, -half:]
    return y
