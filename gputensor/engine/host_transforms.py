"""NumPy's own FFTs on several cores. Each thread takes some of the rows, so the bits are NumPy's."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core.cores import cores_to_use
from gputensor.core.threads import run_together

# The elements that repay starting a thread.
_SHARE = 1 << 15
_MOST_THREADS = 8
# NumPy transforms several rows at once, in vectors. A share is a multiple of this many rows.
_ROWS_TOGETHER = 8
_ALONG_ONE = ("fft", "ifft", "rfft", "irfft")
_cores = cache(cores_to_use)


def _along(name: str, a: NDArray[Any], axis: int, norm: Any, in_place: bool) -> NDArray[Any]:
    function, length = getattr(np.fft, name), a.shape[axis]
    across = max((each for each in range(a.ndim) if each != axis), key=a.shape.__getitem__)
    rows = a.shape[across] // _ROWS_TOGETHER
    threads = max(min(_cores(), _MOST_THREADS, a.size // _SHARE, rows), 1)
    if in_place and name in ("fft", "ifft"):
        result = a
    else:
        length = {"rfft": length // 2 + 1, "irfft": 2 * (length - 1)}.get(name, length)
        dtype = a.real.dtype if name == "irfft" else np.result_type(a.dtype, 1j)
        result = np.empty_like(a, dtype, shape=(*a.shape[:axis], length, *a.shape[axis + 1 :]))
    modes, ends = np.geterr(), [rows * k // threads * _ROWS_TOGETHER for k in range(threads)]

    def transform(start: int, stop: int | None) -> None:
        part = (*[slice(None)] * across, slice(start, stop))
        with np.errstate(**modes):
            function(a[part], axis=axis, norm=norm, out=result[part])

    run_together([partial(transform, *each) for each in zip(ends, [*ends[1:], None], strict=True)])
    return result


def _passes(name: str, ndim: int, options: dict[str, Any]) -> list[tuple[str, int]] | None:
    """The transforms along one axis that NumPy would make, in order. None unless the call is a plain one."""
    if name in _ALONG_ONE:
        keyword, axes = "axis", [options.get("axis", -1)]
    else:
        keyword, axes = "axes", options.get("axes", (-2, -1) if name.endswith("2") else tuple(range(ndim)))
        name = name[:-1]
    if name not in _ALONG_ONE or options.keys() - {keyword, "norm"} or type(axes) not in (list, tuple):
        return None
    if not axes or not all(type(axis) is int and -ndim <= axis < ndim for axis in axes):
        return None
    *others, last = (axis % ndim for axis in axes)
    if name == "irfft":
        return [*(("ifft", axis) for axis in others), (name, last)]
    return [(name, last), *((name.removeprefix("r"), axis) for axis in others[::-1])]


def shared(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call one of NumPy's transforms."""
    a = args[0] if len(args) == 1 else None
    if type(a) is not np.ndarray or a.dtype.char not in "fdFD" or a.size < 2 * _SHARE or _cores() == 1:
        return function(*args, **options)
    passes = _passes(function.__name__, a.ndim, options) if a.ndim > 1 and min(a.shape) > 1 else None
    if passes is None or len({axis for _, axis in passes}) < len(passes):
        return function(*args, **options)
    for number, (name, axis) in enumerate(passes):
        a = _along(name, a, axis, options.get("norm"), in_place=number > 0)
    return a
