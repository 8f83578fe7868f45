"""FIR filters along the last axis, with gradients."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gputensor.autograd.algebra import conj
from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.primitives.polyphase import polyphase
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import as_tensor, own
from gputensor.engine.work import Work
from gputensor.scipy._stencils import correlated
from gputensor.scipy.signal._lines import Parameter, on_host, packed, padded


def convolved(x: Any, taps: Parameter, first: int, count: int) -> Any:
    """`count` samples of the full convolution of each line with `taps`, from the one at `first`."""
    if not is_tracked(taps) and not np.isfinite(on_host(taps)).all():  # the stencil would multiply its zeros
        return resampled(x, taps, 1, 1, first, count)
    outer, weights = x.ndim - 1, taps[::-1].reshape(*[1] * (x.ndim - 1), -1)
    before = (*[0] * outer, len(taps) - 1 - first)
    return correlated(as_tensor(x, taps.dtype), weights, before, (*x.shape[:-1], count))


def resampled(x: Any, taps: Parameter, up: int, down: int, first: int, count: int) -> Any:
    """The same of lines with `up - 1` zeros after each sample, keeping one result in `down`."""
    x = as_tensor(x, taps.dtype)
    return _resampled(x, as_tensor(taps) if is_tracked(x) else taps, up, down, first, count)


@differentiable("upfirdn")
def _resampled(x: Any, taps: Parameter, up: int, down: int, first: int, count: int) -> Any:
    whole = np.concatenate([taps, np.zeros(-len(taps) % up, taps.dtype)])
    phases = as_tensor(whole.reshape(-1, up).T[:, ::-1].copy())._view
    lines = packed(x).reshape(-1, x.shape[-1])._view
    size = lines.shape[0] * count * (1 + phases.shape[1] // 4)
    with Work(lines, phases, size=size) as work:
        target = work.empty((lines.shape[0], count), x.dtype)
        polyphase(work.backend, work.computed(lines), work.contiguous(phases), down, first, target)
    return own(target).reshape(*x.shape[:-1], count)


@_resampled.gradient("x")
def _(g: Any, taps: Any, up: int, down: int, first: int, shape: tuple[int, ...]) -> Any:
    return _resampled(g, conj(taps)[::-1], down, up, len(taps) - 1 - first, shape[-1])


@_resampled.gradient("taps")
def _(g: Any, x: Any, up: int, down: int, first: int, shape: tuple[int]) -> Any:
    return tap_gradient(g, x, *shape, up, down, first)


def tap_gradient(g: Any, x: Any, length: int, up: int, down: int, first: int) -> Any:
    """The gradient of the `length` taps with which `resampled` turned `x` into what has the gradient `g`."""
    per_phase, common = ceil_div(length, up), math.gcd(up, down)
    period, hop = up // common, down // common
    before = per_phase - 1 - first // up
    reach = (first + (g.shape[-1] - 1) * down) // up + 1
    x = padded(padded(conj(x), max(before, 0), max(reach - x.shape[-1], 0)), min(before, 0), 0)
    windows = sliding_window_view(x, per_phase, -1)
    rows: list[Any] = [np.zeros(per_phase, g.dtype)] * up
    for m in range(min(period, g.shape[-1])):
        start, phase = divmod(first % up + m * down, up)
        weights = g[..., m::period, None]
        products = weights * windows[..., start::hop, :][..., : weights.shape[-2], :]
        rows[phase] = np.sum(products, tuple(range(g.ndim)))[::-1]
    return np.stack(rows, 1).reshape(-1)[:length]
