"""The tables that FFT kernels read, worked out on the host in double precision and rounded once."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.core.dtypes import DType

#: The size of the fine half of a long line's table of twists: 16 KB at most, which stays in any cache.
FINE_TWISTS = 1024
_QUARTER_TURNS = np.array([1, -1j, -1, 1j])


def roots(turns: Any, n: int) -> NDArray[Any]:
    """exp(-2 pi i turns / n). The nearest quarter turn is taken out in integers, so no accuracy is lost."""
    quarters, rest = np.divmod(8 * np.asarray(turns, np.int64) + n, 2 * n)
    return np.exp((rest - n) * (-0.25j * np.pi / n)) * _QUARTER_TURNS[quarters % 4]


def spans(radices: tuple[int, ...]) -> list[int]:
    """For each stage, the length of the transforms that those before it have finished."""
    return [math.prod(radices[:stage]) for stage in range(len(radices))]


def stage_roots(*transforms: tuple[int, ...]) -> NDArray[Any]:
    """The twiddles of each stage in turn, by input and then by butterfly.

    A transform of length n has n - 1 of them, and a stage's start at its span less one.
    """
    stages = [stage for radices in transforms for stage in zip(radices, spans(radices), strict=True)]
    tables = [roots(np.outer(np.arange(1, radix), np.arange(span)), radix * span) for radix, span in stages]
    return np.concatenate([*tables, [1]], axis=None)


def digit_reversal(radices: tuple[int, ...], spare: int) -> NDArray[Any]:
    """Where decimation in time wants each input. `spare` more entries point just past the end."""
    n = math.prod(radices)
    return np.concatenate([np.arange(n).reshape(radices[::-1]).T, np.full(spare, n)], axis=None)


def twiddles(n: int, span: int, fine: int) -> NDArray[Any]:
    """The two factors of the twiddles between passes: [value, offset % fine], [offset // fine, value]."""
    values = np.arange(n)
    halves = np.outer(values, np.arange(fine)), np.outer(np.arange(0, span, fine), values)
    return roots(np.concatenate(halves, axis=None), n * span)


def twists(size: int, spare: int, two_levels: bool) -> NDArray[Any]:
    if two_levels:
        return roots(np.r_[: FINE_TWISTS + spare, : size + 1 : FINE_TWISTS], 2 * size)
    return roots(np.arange(size + spare), 2 * size)


def chirp(size: int, spare: int = 0) -> NDArray[Any]:
    k = np.arange(size + spare, dtype=np.uint64)
    return roots(k * k % (2 * size), 2 * size)


def chirp_filter(size: int, factors: tuple[int, ...], lanes: int) -> NDArray[Any]:
    """The spectrum that Bluestein's convolution multiplies by, in the order that its passes leave.

    Each `lanes` blocks are interleaved.
    """
    taps = np.zeros(math.prod(factors), complex)
    taps[:size] = chirp(size).conj()
    taps[:-size:-1] = taps[1:size]
    blocks = np.fft.fft(taps, norm="forward", out=taps).reshape(factors).T.reshape(-1, factors[0])
    blocks = np.pad(blocks, ((0, -len(blocks) % lanes), (0, 0)))
    return blocks.reshape(-1, lanes, factors[0]).transpose(0, 2, 1)


class Table:
    """A table on a device. Plans share it, and its memory goes with the last of them."""

    def __init__(self, backend: OpenCLBackend, values: NDArray[Any]) -> None:
        self.storage = backend.constant(values).storage


_tables: weakref.WeakValueDictionary[Any, Table] = weakref.WeakValueDictionary()


def table(backend: OpenCLBackend, dtype: DType, make: Callable[..., NDArray[Any]], *args: Any) -> Table:
    """`make(*args)` on the device, as `dtype`."""
    key = (backend, dtype, make, args)
    found = _tables.get(key)
    if found is None:
        found = _tables[key] = Table(backend, make(*args).astype(dtype, order="C", copy=False))
    return found
