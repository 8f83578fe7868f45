"""What the router assumes of each of NumPy's functions: how much work a call is, and what kernels save on it.

It is kept apart from the functions themselves, which a program that never needs a device does not load. The
savings are in nanoseconds for each element. They are rough: those of two x86-64 cores over NumPy's one.
"""

import math
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from gputensor.engine import matrix_sizes

#: For a ufunc that is as cheap as an addition, and for one such as `exp`.
ARITHMETIC, COSTLY = 0.15, 3.0
#: The same on a CPU, where a batch has most of the gain already.
CPU_ARITHMETIC, CPU_COSTLY = 0.04, 1.5
#: For a random number, and for one from a ziggurat.
DRAW, REJECTING_DRAW = 1.5, 6.0
#: For each term of a matrix product, on a GPU.
TERM = 0.03
#: On Linux, a machine that has none of these has no GPU.
GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dri", "/dev/dxg", "/dev/mali0")
#: As far as one can tell without a driver.
MAY_HAVE_GPU = sys.platform != "linux" or any(map(os.path.exists, GPU_FILES))


def _rates(table: dict[float, str]) -> dict[str, float]:
    return {name: rate for rate, names in table.items() for name in names.split()}


#: These only make formulas.
FUSING = _rates(
    {
        0.2: "append astype block column_stack concatenate copy copyto dstack hstack stack vstack",
        0.5: "diff fftshift ifftshift outer pad roll tile tril triu",
        1.5: "around choose cross gradient isclose nan_to_num polyval round select sinc where",
    }
)
#: These compile several large kernels for each shape.
TRANSFORMS = _rates(
    {
        1: "fft hfft ifft ihfft irfft rfft",
        2: "fft2 fftn ifft2 ifftn irfft2 irfftn rfft2 rfftn",
    }
)
#: These are weighed by their terms.
PRODUCTS = _rates({0: "dot inner matmul tensordot"})
#: These gain much on stacks of small matrices and little on a large one, so each has a low rate.
FACTORISATIONS = _rates(
    {2: "cholesky det inv qr slogdet solve", 8: "cond eigh eigvalsh lstsq matrix_rank pinv svd svdvals"}
)
#: The kernels that a function builds in a typical program, where that is more than one.
COMPILES = dict.fromkeys(TRANSFORMS, 6) | dict.fromkeys(PRODUCTS, 5)
if MAY_HAVE_GPU:  # a CPU leaves the large ones to LAPACK
    COMPILES |= dict.fromkeys(FACTORISATIONS, 40)
RATES = FUSING | TRANSFORMS | PRODUCTS | FACTORISATIONS
RATES |= _rates(
    {
        0.02: "all any array_equal count_nonzero",
        0.15: "amax amin argmax argmin max mean min ptp reduce sum vdot",
        0.5: "argwhere clip flatnonzero nonzero norm prod sort vector_norm",
        1: "accumulate allclose average bincount compress cumprod cumsum cumulative_sum einsum extract "
        "getitem nanmax nanmean nanmin nansum packbits put putmask reduceat setitem std take take_along_axis "
        "trapezoid unpackbits var",
        3: "argpartition at convolve correlate corrcoef cov isin median nanstd nanvar partition percentile "
        "quantile unique unwrap",
        8: "argsort digitize histogram histogram2d histogramdd interp lexsort nanmedian nanpercentile "
        "nanquantile searchsorted",
    }
)
#: What differs on a CPU.
CPU_RATES = dict.fromkeys(("copy", "roll", "where"), CPU_ARITHMETIC)
CPU_RATES |= _rates({0.4: "getitem setitem take", 0.03: "amax amin max mean min sum"})
#: NumPy is this many times slower along an axis than over a whole array.
ALONG_AXES = _rates({8: "all amax amin any argmax argmin max mean min norm ptp reduce sum"})


def _count(value: Any) -> int:
    """The elements in an array, a number, or a list or tuple of those, by a glance at its first item."""
    if isinstance(value, (list, tuple, range)):
        return len(value) * _count(value[0]) if value else 0
    return int(getattr(value, "size", 1))


def _picked(a: Any, key: Any, *_: Any, **__: Any) -> float:
    """The elements that an index selects, at most, or that its masks have."""
    items, lengths = key if type(key) is tuple else (key,), [*getattr(a, "shape", ())]
    if not lengths or any(item is ... for item in items):
        return 1 << 62
    kept, counts = 1, {}
    for item in items:
        if type(item) is slice and lengths:
            length, bounds = lengths.pop(0), (item.start, item.stop, item.step)
            is_plain = item.step != 0 and all(each is None or type(each) is int for each in bounds)
            kept *= len(range(length)[item]) if is_plain else length
        elif item is not None:
            del lengths[: item.ndim if getattr(item, "dtype", None) == "?" else 1]
            count = _count(item)
            counts[getattr(item, "shape", count)] = count  # indices of one shape go together
    return kept * math.prod(counts.values()) * math.prod(lengths)


def _taken(a: Any, indices: Any = (), axis: Any = None, *_: Any, **__: Any) -> float:
    if axis is None:
        return _count(indices)
    is_plain = type(axis) is int and -getattr(a, "ndim", 0) <= axis < getattr(a, "ndim", 0)
    return _count(indices) * a.size / max(a.shape[axis], 1) if is_plain else 1 << 62


def _searched(keys: Any, table: Any, other: Any) -> float:
    """A search takes a few steps, unless NumPy must first convert the table."""
    dtype = getattr(table, "dtype", None)
    is_as_it_is = (
        dtype is not None and dtype == other and table.ndim == 1 and table.strides == (table.itemsize,)
    )
    return _count(keys) * 8 if is_as_it_is else 1 << 62


def _search(a: Any = None, v: Any = None, *_: Any, **__: Any) -> float:
    first = v[0] if type(v) in (list, tuple) and v else v
    return _searched(v, a, getattr(a if type(first) is int else first, "dtype", type(first)))


def _stopping_early(a: Any = None, *others: Any, **keywords: Any) -> float:
    """NumPy reads a mask 32 elements at a time, and stops as soon as it knows."""
    is_mask = not (others or keywords) and getattr(a, "dtype", None) == "?" and a.flags.forc
    return a.size / 1024 if is_mask else 1 << 62


# A tall matrix's products repay their waits from this many terms: its rows times the square of its columns.
_LEAST_TALL_TERMS = 800_000
# From these many rows and columns, `backends.lapack` gains more on NumPy than the way through a CPU costs.
# For `svd` the gain is in memory.
_CPU_GAINING_SIDES = {"qr": 384, "cholesky": 512, "inv": 512, "svd": 512}
# From these many, a GPU's launches and transfers take less time than LAPACK does.
_GPU_GAINING_SIDE, _GPU_GAINING_SIDES = 256, dict.fromkeys(("cholesky", "det", "slogdet", "solve"), 384)
# The rates in `FACTORISATIONS` hold up to about this side. Beyond it the work on an element grows in step.
_RATED_SIDE = 128


def is_bound_for_gpu(operands: Iterable[Any], needs_doubles: bool = True) -> bool:
    """Whether the first of our arrays among these belongs to a device with memory of its own.

    If that is the best device, which nobody may have looked for yet, this is a guess.
    """
    homes = (each._view.storage.home for each in operands if hasattr(each, "_view"))
    if (home := next(homes, None)) is None:
        return MAY_HAVE_GPU
    backend = home._backend
    return home.kind != "host" and not backend.works_in_place and (backend.has_float64 or not needs_doubles)


def _factorised(name: str, a: Any = None, *others: Any, **_: Any) -> float:
    """One matrix leaves no work for a device if LAPACK would be as fast, or if its products are few."""
    shape: tuple[int, ...] = getattr(a, "shape", ())
    if len(shape) != 2:
        return 1 << 62
    side, length = sorted(shape)
    right_sides = _count(others[0]) // max(shape[0], 1) if name in ("lstsq", "solve") and others else 0
    terms = length * side * max(side, right_sides)
    if length >= matrix_sizes.TALL_ASPECT * side:
        return 0 if terms < _LEAST_TALL_TERMS else 1 << 62
    if is_bound_for_gpu((a, *others)):
        is_gaining = terms >= _GPU_GAINING_SIDES.get(name, _GPU_GAINING_SIDE) ** 3
    elif name == "lstsq":
        is_gaining = matrix_sizes.gains_by_reducing(shape[0], shape[1], right_sides)
    else:
        is_gaining = side >= _CPU_GAINING_SIDES.get(name, math.inf)
    return 1 << 62 if is_gaining or side <= matrix_sizes.GPU_ELIMINATED else 0


def factorisation_weight(name: str, shape: tuple[int, ...]) -> float:
    """How many times its rate in `FACTORISATIONS` a call saves on matrices of this shape."""
    if MAY_HAVE_GPU:
        return max(min(shape[-2:], default=0) / _RATED_SIDE, 1)
    # A stack of matrices that are too large for a CPU's kernels to gain on earns no driver.
    most = matrix_sizes.CPU_REAL_ELIMINATED if name in matrix_sizes.ELIMINATING else matrix_sizes.CPU_SIDE
    return 0 if len(shape) > 2 and max(shape[-2:]) > most else 1


#: For a call that may be small work on a large array: that work, from the call's arguments.
SMALL_WORK: dict[str, Callable[..., float]] = {
    "at": _picked,
    "getitem": _picked,
    "setitem": _picked,
    "put": lambda a=None, ind=(), *_, **__: _count(ind),
    "take": _taken,
    "searchsorted": _search,
    "interp": lambda x=None, xp=None, fp=None, *rest, **named: max(
        _searched(x, xp, "d"), _searched(x, fp, "d"), 1 << 62 if "period" in named or rest[2:] else 0
    ),
    **dict.fromkeys(("all", "any", "argmax", "argmin"), _stopping_early),
    **{name: partial(_factorised, name) for name in FACTORISATIONS},
}

#: For each element of a mask that is used as an index. That takes two kernels, and a wait between them.
MASK = 0.2
#: These read a count back before they can make their result.
COUNTING = {"argwhere", "compress", "extract", "flatnonzero", "getitem", "nonzero", "unique"}
#: These never run as NumPy's own, which would treat an array's memory differently. Each is in this
#: module of `gputensor.functions`.
NEEDING_OURS = {
    **dict.fromkeys(("getitem", "setitem"), "indexing.subscripts"),
    **dict.fromkeys(("byteswap", "getfield", "view"), "manipulation.reinterpret"),
    **{"broadcast_arrays": "manipulation.views", "put": "indexing.putting", "resize": "everything"},
}
