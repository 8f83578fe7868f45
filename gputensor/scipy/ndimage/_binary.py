"""Binary morphology. An erosion is the minimum of bools over a window, and a dilation their maximum.

To repeat one until nothing changes would take a pass for each step of the longest path. So whole connected
components are flooded at once. After its first pass SciPy visits only the elements that change, so on a CPU
it keeps the calls that would still take many passes.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage
from numpy.typing import NDArray

from gputensor.backends.primitives.stencil import MAXIMUM, MINIMUM, Window
from gputensor.core.dtypes import BOOL
from gputensor.core.errors import NoKernel
from gputensor.dispatch.fallback import may_leave_cpu
from gputensor.dispatch.operands import ArrayLike, as_tensor, lacks_float64
from gputensor.scipy._constants import repeatable_filter
from gputensor.scipy._mirroring import FasterInSciPy, implements
from gputensor.scipy._stencils import beside, extremes
from gputensor.scipy.ndimage._arguments import (
    Output,
    as_axes,
    as_image,
    as_integer,
    deliver,
    for_each_axis,
    is_array,
    output_dtype,
)
from gputensor.scipy.ndimage._labels import components
from gputensor.scipy.ndimage._ranks import box_extreme
from gputensor.scipy.ndimage._windows import line_window, mirrored_origin, on_all_axes, on_host, window_of
from gputensor.tensor.buffer import TensorBuffer

# Asking whether anything has changed waits for the device, so it is done after this many passes.
_PASSES_PER_CHECK = 32
# From this many steps of a cross on, its distances are found faster than the steps are taken.
_MANY_STEPS, _RADIX = 16, 4
# About how many nanoseconds SciPy takes for an element: in one pass, and to go on until nothing changes.
_PASS_COST, _FLOOD_COST = 10, 40
# About how many nanoseconds a pass of ours takes on a CPU: to start, and for each element.
_OUR_START_COST, _OUR_PASS_COST = 40_000, 0.3
# SciPy's nanoseconds for an element when few change, and the passes that a cross's distances are worth.
_LEAST_COST, _CROSS_PASSES = 6, 12


class _Step(NamedTuple):
    """One erosion or dilation."""

    fold: int
    window: Window
    border: bool

    def once(self, x: TensorBuffer) -> TensorBuffer:
        if self.window.footprint is None:
            return self.of_box(x, 1)
        if not self.window.taps():
            return np.full_like(x, self.fold == MINIMUM, order="C")  # type: ignore[return-value]
        return extremes(x, self.window, self.fold, np.bool_(self.border), BOOL)

    def of_box(self, x: TensorBuffer, iterations: int) -> TensorBuffer:
        """The steps of a full box are one step of a larger box."""
        lines = []
        for axis, (size, before) in enumerate(zip(self.window.shape, self.window.before, strict=True)):
            before, after = (min(each * iterations, x.shape[axis]) for each in (before, size - 1 - before))
            if (size := before + 1 + after) > 1:
                lines.append(line_window(x.ndim, axis, size, before - size // 2, "constant"))
        return box_extreme(x, lines, self.fold, float(self.border), BOOL)

    def of_cross(self, x: TensorBuffer, iterations: int) -> TensorBuffer:
        """The steps of a cross reach what is within so many steps along the axes, from a value that spreads.

        Each pass over those distances adds one digit, in base `_RADIX`, of the steps along one axis.
        """
        spreads, limit = self.fold == MAXIMUM, min(iterations, sum(x.shape))
        dtype = np.min_scalar_type(2 * limit + 1)
        near, far = dtype.type(0), dtype.type(limit + 1)
        distances = as_tensor(np.where(x, near, far) if spreads else np.where(x, far, near))
        for axis in self.window.moves_along(x.shape, x.shape):
            unit, longest = 1, min(limit, x.shape[axis])
            while unit <= longest:
                reach = min(_RADIX - 1, longest // unit) * unit
                steps = abs(np.arange(-reach, reach + 1))
                window = line_window(x.ndim, axis, steps.size, 0, "constant")
                window = window._replace(footprint=(steps % unit == 0).tobytes())
                heights, outside = (
                    steps[::unit].astype(float).tobytes(),
                    near if self.border == spreads else far,
                )
                distances = extremes(distances, window, MINIMUM, outside, dtype, heights)
                unit *= _RADIX
        return as_tensor(distances < far if spreads else distances == far)

    def has_centre(self) -> bool:
        """Whether the window has the result's own place, so that no step undoes an earlier one."""
        shape, before, _, footprint = self.window
        return footprint is None or bool(footprint[np.ravel_multi_index(before, shape)])

    def is_cross(self) -> bool:
        """Whether the window has the result's own place, and the two next to it along each of its axes."""
        shape, before, *_ = self.window
        distances = abs(np.array(self.window.places()).T - before).sum(1)
        is_centred = all((size, own) in ((1, 0), (3, 1)) for size, own in zip(shape, before, strict=True))
        return is_centred and distances.size == 1 + 2 * shape.count(3) and distances.max() <= 1

    def neighbours(self) -> NDArray[Any]:
        """The places next to the result's own, and that one, which the window has in both directions."""
        near, places = np.zeros((3,) * len(self.window.shape), bool), np.array(self.window.places()).T
        distances = places - self.window.before
        near[tuple(distances[(abs(distances) <= 1).all(1)].T + 1)] = True
        return near & np.flip(near)  # type: ignore[no-any-return]


def _step(
    fold: int, x: TensorBuffer, structure: Any, origin: Any, border: Any, axes: Any, flips: bool
) -> _Step:
    axes = as_axes(axes, x.ndim)
    flags = (
        scipy.ndimage.generate_binary_structure(len(axes), 1)
        if structure is None
        else on_host(structure, bool)
    )
    origins = for_each_axis(origin, len(axes))
    if flags.ndim != len(axes):
        raise NoKernel
    if flips:
        flags, origins = np.flip(flags), list(map(mirrored_origin, origins, flags.shape))
    window = window_of(*on_all_axes(x.ndim, axes, flags.shape, origins), "constant", flags)
    return _Step(fold, window, bool(as_integer(border)))


def _flooded(x: Any, mask: TensorBuffer | None, fold: int, neighbours: NDArray[Any]) -> Any:
    """`x` with the value that `fold` spreads in each whole component of the mask that has it somewhere."""
    mask, spreading = np.ones_like(x) if mask is None else mask, x if fold == MAXIMUM else ~x
    labels, count = components(mask, neighbours)
    is_reached = np.zeros_like(x, shape=int(count) + 1)
    is_reached[labels[spreading & mask]] = True
    reached = np.take(is_reached, labels, mode="clip")
    return x | reached if fold == MAXIMUM else x & ~reached


def _leave_if_slower(passes: float, x: TensorBuffer, mask: TensorBuffer | None) -> None:
    """Give the call to SciPy if so many passes on a CPU may take longer than all its steps."""
    theirs, views = _LEAST_COST * x.size, [each._view for each in (x, mask) if each is not None]
    if passes * (_OUR_START_COST + _OUR_PASS_COST * x.size) > theirs and may_leave_cpu(views, theirs):
        raise FasterInSciPy


def _repeated(
    step: _Step, x: TensorBuffer, iterations: Any, mask: TensorBuffer | None, brute_force: bool
) -> TensorBuffer:
    """`x` after so many steps, or for under 1 until nothing changes. Only the places of the mask change."""
    iterations, start = as_integer(iterations), x
    if not x.size or (step.window.footprint is None and mask is None):
        return step.of_box(x, iterations if iterations > 0 else x.size)
    if iterations >= _MANY_STEPS and mask is None and step.is_cross() and not lacks_float64(x):
        if not brute_force:
            _leave_if_slower(_CROSS_PASSES, x, mask)
        return step.of_cross(x, iterations)
    only_spreads = iterations != 1 and step.has_centre()
    near = step.neighbours() if iterations < 1 and only_spreads else None
    floods_once = near is not None and near.sum() == step.window.taps()
    if only_spreads and not (floods_once or brute_force):
        _leave_if_slower(iterations if iterations > 0 else math.inf, x, mask)
    for done in itertools.count(1):
        earlier, x = x, step.once(x) if mask is None else as_tensor(np.where(mask, step.once(x), start))
        if done == iterations or (done % _PASSES_PER_CHECK == 0 and not np.any(x != earlier)):
            break
        if near is not None and near.sum() > 1 and done % _PASSES_PER_CHECK == 1:
            x = _flooded(x, mask, step.fold, near)
            if floods_once:
                break
    return x


def _as_mask(given: ArrayLike, x: TensorBuffer, iterations: Any) -> TensorBuffer | None:
    """A mask as bools. SciPy casts it to int8 after one step, so one with 0.5 or 256 is left to SciPy."""
    if given is None:
        return None
    mask: Any = as_image(beside(given, x))
    if mask.shape != x.shape:
        raise NoKernel
    if as_integer(iterations) != 1 and mask.dtype.itemsize > 1:
        is_kept = (abs(mask) >= 1) & (abs(mask) < 256) if mask.dtype.kind == "f" else mask % 256 != 0
        if np.any((mask != 0) & ~is_kept):
            raise NoKernel
    return as_tensor(mask, BOOL)


def _as_bools(input: ArrayLike, output: Output, *others: Any) -> TensorBuffer:
    x = as_image(beside(input, output, *others))
    if not x.ndim:
        raise NoKernel
    if is_array(output):
        output_dtype(output, BOOL, x.shape)
    return as_tensor(x, BOOL)


def _finish(result: TensorBuffer, output: Output) -> Any:
    return deliver(result if result.flags.c_contiguous else result.copy(), output)


def _cost(input: Any, structure: Any = None, iterations: int = 1, *_: Any, **__: Any) -> float:
    return np.size(input) * (_PASS_COST if iterations == 1 else _FLOOD_COST / 2)


@implements(scipy.ndimage.binary_erosion, cost=_cost)
@repeatable_filter
def binary_erosion(
    input: ArrayLike,
    structure: ArrayLike = None,
    iterations: int = 1,
    mask: ArrayLike = None,
    output: Output = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Any:
    """Where the whole structure lies on nonzero elements."""
    x = _as_bools(input, output, mask, structure)
    mask = _as_mask(mask, x, iterations)
    step = _step(MINIMUM, x, structure, origin, border_value, axes, False)
    return _finish(_repeated(step, x, iterations, mask, brute_force), output)


@implements(scipy.ndimage.binary_dilation, cost=_cost)
@repeatable_filter
def binary_dilation(
    input: ArrayLike,
    structure: ArrayLike = None,
    iterations: int = 1,
    mask: ArrayLike = None,
    output: Output = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Any:
    """What the structure covers, laid on each nonzero element."""
    x = _as_bools(input, output, mask, structure)
    mask = _as_mask(mask, x, iterations)
    step = _step(MAXIMUM, x, structure, origin, border_value, axes, True)
    return _finish(_repeated(step, x, iterations, mask, brute_force), output)


def _in_turn(*folds: int) -> Any:
    def function(
        input: ArrayLike,
        structure: ArrayLike = None,
        iterations: int = 1,
        output: Output = None,
        origin: Any = 0,
        mask: ArrayLike = None,
        border_value: int = 0,
        brute_force: bool = False,
        *,
        axes: Any = None,
    ) -> Any:
        """An erosion and a dilation, one after the other."""
        x = _as_bools(input, output, mask, structure)
        mask = _as_mask(mask, x, iterations)
        for fold in folds:
            step = _step(fold, x, structure, origin, border_value, axes, fold == MAXIMUM)
            x = _repeated(step, x, iterations, mask, brute_force)
        return _finish(x, output)

    return repeatable_filter(function)


def _twice(*args: Any, **kwargs: Any) -> float:
    return 2 * _cost(*args, **kwargs)


binary_opening = implements(scipy.ndimage.binary_opening, cost=_twice)(_in_turn(MINIMUM, MAXIMUM))
binary_closing = implements(scipy.ndimage.binary_closing, cost=_twice)(_in_turn(MAXIMUM, MINIMUM))


@implements(scipy.ndimage.binary_hit_or_miss, cost=2 * _PASS_COST, compiles=3)
@repeatable_filter
def binary_hit_or_miss(
    input: ArrayLike,
    structure1: ArrayLike = None,
    structure2: ArrayLike = None,
    output: Output = None,
    origin1: Any = 0,
    origin2: Any = None,
    *,
    axes: Any = None,
) -> Any:
    """Where the first structure lies on nonzero elements, and the second on zeros."""
    x = _as_bools(input, output, structure1, structure2)
    if structure1 is None:
        structure1 = scipy.ndimage.generate_binary_structure(len(as_axes(axes, x.ndim)), 1)
    structure2 = ~on_host(structure1, bool) if structure2 is None else structure2
    hits = _step(MINIMUM, x, structure1, origin1, 0, axes, False)
    misses = _step(MAXIMUM, x, structure2, origin1 if origin2 is None else origin2, 0, axes, False)
    result = deliver(hits.once(x) & ~misses.once(x), output)
    return None if is_array(output) else result


@implements(scipy.ndimage.binary_propagation, cost=_FLOOD_COST, compiles=8)
def binary_propagation(
    input: ArrayLike,
    structure: ArrayLike = None,
    mask: ArrayLike = None,
    output: Output = None,
    border_value: int = 0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """Dilation within the mask, until nothing changes."""
    return binary_dilation(input, structure, -1, mask, output, border_value, origin, axes=axes)


@implements(scipy.ndimage.binary_fill_holes, cost=_FLOOD_COST, compiles=8)
def binary_fill_holes(
    input: ArrayLike, structure: ArrayLike = None, output: Output = None, origin: Any = 0, *, axes: Any = None
) -> Any:
    """The input, with the background that no path joins to the border."""
    x = _as_bools(input, output, structure)
    step = _step(MAXIMUM, x, structure, origin, 1, axes, True)
    result = _finish(~_repeated(step, np.zeros_like(x, order="C"), -1, ~x, False), output)  # type: ignore[arg-type]
    return None if is_array(output) else result
