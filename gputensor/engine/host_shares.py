"""NumPy's own FFTs, sorts and searches on several cores. Each takes whole rows, so the bits are NumPy's."""

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core import numpy_release
from gputensor.core.cores import cores_to_use
from gputensor.core.threads import run_together
from gputensor.engine.host_stacks import by_matrices
from gputensor.engine.savings import FACTORISATIONS, TRANSFORMS

# The elements that repay starting a thread.
_SHARE = 1 << 15
_MOST_THREADS = 8
# NumPy transforms several rows at once, in vectors. A share is a multiple of this many rows.
_ROWS_TOGETHER = 8
_ALONG_ONE = ("fft", "ifft", "rfft", "irfft")
# Earlier releases take axes and rows in another order, which changes the last bits.
_KNOWS_THE_PASSES = numpy_release.is_at_least("2.1.3")


def _stretches(length: int, size: int) -> list[slice]:
    """A stretch of an axis for each thread that work on `size` elements is worth."""
    groups = length // _ROWS_TOGETHER
    threads = max(min(cores_to_use(), _MOST_THREADS, size // _SHARE, groups), 1)
    ends = [groups * k // threads * _ROWS_TOGETHER for k in range(threads)]
    return [slice(*each) for each in zip(ends, [*ends[1:], None], strict=True)]


def _for_each(job: Callable[[slice], Any], stretches: list[slice]) -> list[Any]:
    """Each result, from a thread that has the caller's `np.errstate` and allocator."""
    results: list[Any] = [None] * len(stretches)

    def run(number: int) -> None:
        results[number] = job(stretches[number])

    run_together([partial(copy_context().run, run, number) for number in range(len(stretches))])
    return results


def _along(name: str, a: NDArray[Any], axis: int, norm: Any, in_place: bool) -> NDArray[Any]:
    function, length = getattr(np.fft, name), a.shape[axis]
    across = max((each for each in range(a.ndim) if each != axis), key=a.shape.__getitem__)
    if in_place and name in ("fft", "ifft"):
        result = a
    else:
        length = length // 2 + 1 if name == "rfft" else 2 * (length - 1) if name == "irfft" else length
        dtype = a.real.dtype if name == "irfft" else np.result_type(a.dtype, 1j)
        result = np.empty_like(a, dtype, shape=(*a.shape[:axis], length, *a.shape[axis + 1 :]))

    def job(stretch: slice) -> None:
        part = (*[slice(None)] * across, stretch)
        function(a[part], axis=axis, norm=norm, out=result[part])

    _for_each(job, _stretches(a.shape[across], a.size))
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


def transform(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call one of NumPy's transforms."""
    a = args[0] if len(args) == 1 and _KNOWS_THE_PASSES else None
    if type(a) is not np.ndarray or a.dtype.char not in "fdFD" or a.size < 2 * _SHARE:
        return function(*args, **options)
    passes = _passes(function.__name__, a.ndim, options) if a.ndim > 1 and min(a.shape) > 1 else None
    if passes is None or len({axis for _, axis in passes}) < len(passes):
        return function(*args, **options)
    for number, (name, axis) in enumerate(passes):
        a = _along(name, a, axis, options.get("norm"), in_place=number > 0)
    return a


def _is_plain(a: Any) -> bool:
    return type(a) is np.ndarray and a.flags.c_contiguous and a.dtype.kind in "iuf" and a.size >= 4 * _SHARE


def by_rows(
    axis_place: int, default: int | None, function: Callable[..., Any], *args: Any, **options: Any
) -> Any:
    """Call a function on stretches of the first axis. Its own axis is at `axis_place`, or is named."""
    a: Any = args[0] if args else None
    axis = args[axis_place] if len(args) > axis_place else options.get("axis", default)
    if not _is_plain(a) or len(args) > axis_place + 1 or options.keys() - {"axis", "kind", "keepdims"}:
        return function(*args, **options)
    if type(axis) is not int or not 0 < abs(axis) < a.ndim or any(type(each) is not int for each in args[1:]):
        return function(*args, **options)
    parts = _for_each(lambda rows: function(a[rows], *args[1:], **options), _stretches(len(a), a.size))
    # The method `sort` works in place.
    return parts[0] if len(parts) == 1 or parts[0] is None else np.concatenate(parts)


def _is_sorted(table: NDArray[Any]) -> bool:
    return bool((table[1:] >= table[:-1]).all())


def by_keys(place: int, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a function that looks up each element of the argument at `place`, on stretches of that."""
    if len(args) not in (2, 3) or options.keys() - {"side", "left", "right"} or not _is_plain(args[place]):
        return function(*args, **options)
    # A search starts from where the last one ended, which shows if the table is out of order.
    keys, table = args[place], np.asarray(args[1 - place])
    if not (table.ndim == 1 and table.dtype.kind in "iuf" and table.size <= keys.size) or not _is_sorted(
        table
    ):
        return function(*args, **options)
    before, after = args[:place], args[place + 1 :]
    parts = _for_each(
        lambda rows: function(*before, keys[rows], *after, **options), _stretches(len(keys), keys.size)
    )
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


#: By a function's name, what calls it on several cores. It takes the function, and then its arguments.
SHARES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(TRANSFORMS, transform),
    **dict.fromkeys(FACTORISATIONS, by_matrices),
    "median": partial(by_rows, 1, None),
    **dict.fromkeys(("argsort", "sort"), partial(by_rows, 1, -1)),
    **dict.fromkeys(("argpartition", "partition"), partial(by_rows, 2, -1)),
    "interp": partial(by_keys, 0),
    "searchsorted": partial(by_keys, 1),
}
