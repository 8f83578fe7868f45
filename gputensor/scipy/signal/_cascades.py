"""Running recursive filters along the last axis, with gradients.

`taps` has a numerator and a denominator that starts with 1 for each section, so its shape is
(sections, 2, order + 1). States have the lines' other axes, and then each section's states in turn.
"""

from typing import Any

import numpy as np

from gputensor.autograd.algebra import conj
from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.primitives.recurrence import Cascade, recur
from gputensor.backends.primitives.recurrence_powers import reach
from gputensor.core.errors import NoKernel
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import as_tensor, own
from gputensor.engine import recording
from gputensor.engine.route import route
from gputensor.engine.work import Work
from gputensor.scipy.signal._fir import convolved, tap_gradient
from gputensor.scipy.signal._lines import Parameter, on_host, padded

# The sections that one pass takes. The states of more would not stay in a CPU's registers.
_MAX_SECTIONS = 6
# One sample after another, a GPU takes as long over a line as SciPy does over this many, with the transfers.
_FEW_LINES, _LONG_LINE = 10, 1 << 14


def _inverse(order: tuple[int, ...]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _one_pass(x: Any, cascade: Cascade, initial: Any, backwards: bool) -> tuple[Any, Any]:
    """The primitive takes the axes in the order in which they are stored, which the result then keeps."""
    last, order = x.ndim - 1, x._view.layout.order or tuple(range(x.ndim))
    outer = (*(each for each in order if each != last), last)
    source = as_tensor(x, cascade.dtype)._view.transpose(order)
    shape = (*(x.shape[each] for each in outer[:-1]), cascade.states)
    given = (
        []
        if initial is None
        else [as_tensor(initial, cascade.dtype)._view.transpose(outer).broadcast_to(shape)]
    )
    with Work(source, *given, size=x.size * (2 + cascade.states // 4)) as work:
        starts = work.contiguous(given[0]) if given else None
        target, final = work.empty(source.shape, cascade.dtype), work.empty(shape, cascade.dtype)
        recur(work.backend, work.fused(source), cascade, order.index(last), backwards, starts, target, final)
    return own(target.transpose(_inverse(order))), own(final.transpose(_inverse(outer)))


@differentiable("lfilter")
def _section(x: Any, taps: Any, initial: Any, backwards: bool, is_sos: bool) -> Any:
    return _one_pass(x, Cascade.of(on_host(taps)[None], is_sos), initial, backwards)[0]


@_section.gradient("x")
def _(g: Any, taps: Any, backwards: bool, is_sos: bool) -> Any:
    return _section(g, conj(taps), None, not backwards, is_sos)


def _through_poles(g: Any, taps: Any, backwards: bool) -> Any:
    """The gradient of what the numerator and the initial states feed to the denominator, in order of time."""
    unit = np.eye(1, taps.shape[1], dtype=taps.dtype)
    fed = _section(g, np.concatenate([unit, conj(taps[1:])]), None, not backwards, False)
    return fed[..., ::-1] if backwards else fed


@_section.gradient("initial")
def _(g: Any, taps: Any, backwards: bool) -> Any:
    return padded(_through_poles(g, taps, backwards), 0, taps.shape[1] - 1 - g.shape[-1])


@_section.gradient("taps")
def _(g: Any, x: Any, result: Any, taps: Any, backwards: bool) -> Any:
    fed, step = _through_poles(g, taps, backwards), -1 if backwards else 1
    b, a = (tap_gradient(fed, each[..., ::step], taps.shape[1], 1, 1, 0) for each in (x, result))
    return np.stack([b, -a])


def final_states(x: Any, y: Any, b: Parameter, a: Parameter, initial: Any) -> Any:
    """The states of one section that has turned `x` into `y`, from the last few samples of both."""
    order, n = max(len(b), len(a)) - 1, x.shape[-1]
    kept = min(order, n)
    states = convolved(x[..., -kept:], b, kept, order)
    if len(a) > 1:
        states = states - convolved(y[..., -kept:], a, kept, order)
    return states + padded(initial, -n, n) if initial is not None and n < order else states


def _suits_the_host(x: Any, taps: Parameter, is_sos: bool) -> bool:
    """Whether these are a few long lines that cannot be cut into chunks, on a GPU."""
    n = x.shape[-1]
    if n < _LONG_LINE or x.size > _FEW_LINES * n or recording.current():
        return False
    backend = route((x._view,), x.size, dtype=taps.dtype)
    if backend.works_in_place or backend.device.kind == "host":
        return False
    return reach(Cascade.of(taps, is_sos), n.bit_length()) is None


def filtered(
    x: Any, taps: Parameter, initial: Any, is_sos: bool, backwards: bool = False, needs_states: bool = True
) -> tuple[Any, Any]:
    """Lines through a cascade, in the dtype of its taps, and the final states if they are needed."""
    sections, order = len(taps), taps.shape[2] - 1
    finals: list[Any] = []
    has_gradient = is_tracked(x, taps, initial)
    step = 1 if has_gradient else ceil_div(sections, ceil_div(sections, _MAX_SECTIONS))
    for start in range(0, sections, step):
        states = None if initial is None else initial[..., start * order : (start + step) * order]
        if has_gradient:
            x, section = as_tensor(x, taps.dtype), taps[start]
            y = _section(x, as_tensor(section), states, backwards, is_sos)
            in_time = [each[..., :: -1 if backwards else 1] for each in (x, y)]
            x, final = (
                y,
                final_states(in_time[0], in_time[1], section[0], section[1], states)
                if needs_states
                else None,
            )
        elif _suits_the_host(x, taps[start : start + step], is_sos):
            raise NoKernel
        else:
            x, final = _one_pass(x, Cascade.of(taps[start : start + step], is_sos), states, backwards)
        finals.append(final)
    return x, np.concatenate(finals, -1) if needs_states and len(finals) > 1 else finals[0]
