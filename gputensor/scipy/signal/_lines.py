"""What the functions that work along one axis share. They move it to the end, which only makes a view."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.config import config
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor, own
from gputensor.engine import graph
from gputensor.engine.hosted import arrays_in, replacing_arrays
from gputensor.scipy._stencils import beside
from gputensor.scipy.ndimage._arguments import as_axis

#: An array on the host or on a device, as `parameter` returns.
Parameter = Any

#: Designs and windows up to this long are kept. A longer one would hold on to too much memory.
LONGEST_KEPT = 1 << 16


def bulk_cost(rate: float | Callable[..., float]) -> Callable[..., float]:
    """The `cost` of a function whose steps would each run on the host for a small signal, slower than SciPy.

    `rate` gives SciPy's nanoseconds for each element of the largest array.
    """

    def cost(*args: Any, **kwargs: Any) -> float:
        size = max(each.size for each in arrays_in((args, kwargs)))
        if size < config.min_device_size:  # not `is_small`, which holds for all work until it has been earned
            return size
        return size * (rate(*args, **kwargs) if callable(rate) else rate)

    return cost


def lines_of(x: ArrayLike, axis: Any, *others: Any) -> tuple[Any, int]:
    """An array with `axis` last, and that axis counted from the first. An empty one is left to SciPy.

    An ndarray goes to the device of the call's `others`.
    """
    x = beside(x, *others)
    axis = as_axis(axis, x.ndim)
    if not x.size:
        raise NoKernel
    return x if axis == x.ndim - 1 else np.moveaxis(x, axis, -1), axis


def restored(lines: Any, axis: int) -> Any:
    """An array with its last axis moved back to `axis`."""
    return lines if axis == lines.ndim - 1 else np.moveaxis(lines, -1, axis)


def in_c_order(lines: Any, axis: int) -> Any:
    """`restored`, for a result that SciPy gives in C order. Compiled code and `view` may rely on that."""
    return restored(lines, axis).astype(lines.dtype, order="C", copy=False)


def packed(lines: Any) -> Any:
    """Lines whose samples are neighbours in memory, for a kernel that reads each several times."""
    return lines if lines.element_strides[-1] == 1 else own(graph.copy(lines._view, order=None))


def on_host(value: ArrayLike) -> NDArray[Any]:
    """The values of a small argument, such as a filter's coefficients. They are only for reading."""
    tensor = as_tensor(value)
    return value if type(value) is np.ndarray else untracked(tensor).download()


def parameter(value: ArrayLike) -> Parameter:
    """A small argument as an ndarray, unless it is to get a gradient."""
    return value if is_tracked(value) else on_host(value)


def padded(lines: Any, before: int, after: int) -> Any:
    """Lines with zeros at their ends. A negative number cuts samples off."""
    lines = lines[..., max(-before, 0) : max(lines.shape[-1] + after, 0)]
    widths = [*[(0, 0)] * (lines.ndim - 1), (max(before, 0), max(after, 0))]
    return np.pad(lines, widths) if any(widths[-1]) else lines


def extensions(lines: Any, kind: str, count: int) -> tuple[Any, Any]:
    """What goes before and after lines of more than `count` samples: "odd", "even" or "constant" ends."""
    first, last = lines[..., :1], lines[..., -1:]
    if kind == "constant":
        shape = (*lines.shape[:-1], count)
        return np.broadcast_to(first, shape), np.broadcast_to(last, shape)
    before, after = lines[..., count:0:-1], lines[..., -2 : -count - 2 : -1]
    return (before, after) if kind == "even" else (2 * first - before, 2 * last - after)


@lru_cache(128)
def _remembered(design: Callable[..., Any], args: tuple[Hashable, ...]) -> NDArray[Any]:
    values: NDArray[Any] = design(*args)
    values.flags.writeable = False
    return values


def is_key(value: Any) -> bool:
    """Whether an argument is a name or a number, or a tuple of those, by which a result can be kept."""
    return all(map(is_key, value)) if type(value) is tuple else isinstance(value, (str, int, float))


def designed(design: Callable[..., Any], length: int, *args: Any) -> NDArray[Any]:
    """`design(length, *args)`, such as a window, which often takes longer than the kernels that use it."""
    if length <= LONGEST_KEPT and is_key(args):
        return _remembered(design, (length, *args))
    if is_tracked(*arrays_in(args)):
        raise NoKernel
    return design(length, *replacing_arrays(args, on_host))  # type: ignore[no-any-return]
