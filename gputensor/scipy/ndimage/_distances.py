"""The Euclidean distance transform. Two scans settle the first axis, and a primitive the others."""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np
import scipy.ndimage

from gputensor.backends.primitives.nearest_zeros import nearest_zeros, site_bits
from gputensor.core.dtypes import BOOL, FLOAT64, INT32, INT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor, has_no_float64_kernels, own
from gputensor.engine.recipes import repeatable
from gputensor.engine.storage import View
from gputensor.engine.trace import step
from gputensor.engine.work import Work
from gputensor.functions.manipulation.positional import coordinate
from gputensor.scipy._mirroring import implements
from gputensor.scipy.ndimage._arguments import Output, deliver, for_each_axis, is_array, output_dtype
from gputensor.tensor.buffer import TensorBuffer

# SciPy's nanoseconds for an element, for each axis.
_COST = 30
# Differences of indices along an axis up to this long fit in 32 bits, with room for "none".
_LONGEST = 1 << 29
# With more axes, their sizes would not fit among a kernel's arguments.
_MOST_AXES = 24


def _along_first_axis(mask: TensorBuffer) -> Any:
    """The index of each element's nearest zero in its line, the lower of two, or -1."""
    index, far = coordinate(mask.shape, 0, mask).astype(INT32), 2 * mask.shape[0]
    before = np.maximum.accumulate(np.where(mask, -far, index))
    after = np.minimum.accumulate(np.where(mask, far, index)[::-1])[::-1]
    nearest = np.where((index - before <= after - index) | (after == far), before, after)
    return np.maximum(nearest, -1)


@step
def _along_other_axes(sites: View, spacings: tuple[float, ...], settles_ties: bool) -> View:
    with Work(sites, size=sites.size * _COST // 4, dtype=FLOAT64) as work:
        result = work.empty(sites.shape, sites.dtype)
        nearest_zeros(work.backend, work.fused(sites), spacings, settles_ties, result)
    return result


def _nearest(mask: TensorBuffer, spacings: tuple[float, ...], settles_ties: bool) -> list[Any]:
    """For each axis, the index along it of each element's nearest zero."""
    if mask.ndim == 1:
        return [_along_first_axis(mask)]
    bits, *shifts = site_bits(mask.shape)
    sites = _along_first_axis(mask).astype(INT32 if bits < 31 else INT64) << shifts[0]
    sites = own(_along_other_axes(sites._view, spacings, settles_ties))
    later = [(sites & ((1 << end) - 1)) >> start for end, start in itertools.pairwise(shifts)]
    return [as_tensor(each, INT32) for each in (sites >> shifts[0], *later)]


def _spacings(sampling: Any, rank: int) -> tuple[float, ...]:
    found = np.asarray(for_each_axis(1 if sampling is None else sampling, rank))
    # Beyond these bounds, the cube of a distance may overflow or vanish.
    if (
        found.ndim != 1
        or found.dtype.kind not in "iuf"
        or not all(1e-80 < each < 1e80 for each in found.tolist())
    ):
        raise NoKernel
    return tuple(map(float, found))


@implements(
    scipy.ndimage.distance_transform_edt,
    cost=lambda input, *_, **__: _COST * np.ndim(input) * math.prod(np.shape(input)),
    compiles=6,
)
@repeatable
def distance_transform_edt(
    input: ArrayLike,
    sampling: Any = None,
    return_distances: bool = True,
    return_indices: bool = False,
    distances: Output = None,
    indices: Output = None,
) -> Any:
    """Each element's distance from the nearest zero, or where that zero is, or both."""
    mask = as_tensor(np.atleast_1d(as_tensor(input, BOOL)))
    shape, spacings = mask.shape, _spacings(sampling, mask.ndim)
    if not (return_distances or return_indices) or not mask.size or has_no_float64_kernels(mask):
        raise NoKernel
    if max(shape) > _LONGEST or mask.ndim > _MOST_AXES:
        raise NoKernel
    wanted = (
        (return_distances, distances, FLOAT64, shape),
        (return_indices, indices, INT32, (mask.ndim, *shape)),
    )
    for is_wanted, output, dtype, own_shape in wanted:
        if is_array(output) and not (is_wanted and output_dtype(output, dtype, own_shape) == dtype):
            raise NoKernel
    nearest, results = _nearest(mask, spacings, bool(return_indices)), []
    if return_distances:
        steps = (each - coordinate(shape, axis, mask).astype(INT32) for axis, each in enumerate(nearest))
        squares = (np.square(each * spacing) for each, spacing in zip(steps, spacings, strict=True))
        results.append((np.sqrt(functools.reduce(operator.add, squares)), distances))
    if return_indices:
        results.append((np.stack(nearest), indices))
    delivered = [(deliver(result, output), is_array(output)) for result, output in results]
    returned = tuple(result for result, was_given in delivered if not was_given)
    return returned if len(returned) == 2 else returned[0] if returned else None
