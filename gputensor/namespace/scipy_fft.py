"""`gputensor.fft` as a back end of `scipy.fft`, through the uarray protocol.

A result is of its input's kind: a TensorBuffer, or else an ndarray. Small ndarrays, the other transforms
and wrong arguments go to SciPy's own back end, so the errors are SciPy's too.
"""

import inspect
import operator
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from gputensor.core.device import requested
from gputensor.core.dtypes import FLOAT16, FLOAT32, is_supported
from gputensor.dispatch.fallback import fall_back, may_leave_cpu
from gputensor.engine.marks import as_drop_in
from gputensor.engine.route import is_small
from gputensor.functions.creation.conversion import asarray
from gputensor.functions.fft.cosines import cosine_transform
from gputensor.tensor.buffer import TensorBuffer

_SUFFIXES = ("", "2", "n")
_TRANSFORMS = {
    kind + suffix: kind for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for suffix in _SUFFIXES
}
_TRANSFORMS |= {kind + suffix: kind for kind in ("dct", "idct", "dst", "idst") for suffix in ("", "n")}
#: The functions of `scipy.fft` that run on a device.
NAMES = tuple(_TRANSFORMS)
_INVERSE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}
_signature = cache(inspect.signature)
_Transform = Callable[[Any], Any]


def least_on_cpu(name: str) -> int:
    """From this many bytes, a CPU's kernels beat SciPy. Our cosine transforms take more passes."""
    return 1 << 21 if "fft" in name else 1 << 22


def _integers(value: Any) -> list[int]:
    return [operator.index(each) for each in (value if np.ndim(value) else [value])]


def _lengths(kind: str, shape: tuple[int, ...], s: Any, axes: Any) -> tuple[list[int], list[int]]:
    """SciPy's `s` and `axes` spelled out. It raises for any that are wrong, or that leave nothing to do."""
    axes = range(-len(shape if s is None else _integers(s)), 0) if axes is None else _integers(axes)
    axes = [range(len(shape))[axis] for axis in axes]
    given = [-1] * len(axes) if s is None else _integers(s)
    lengths = [shape[axis] if n == -1 else n for n, axis in zip(given, axes, strict=True)]
    if s is None and kind in ("irfft", "hfft"):
        lengths[-1] = 2 * (lengths[-1] - 1)
    if len(set(axes)) < len(axes) or min(lengths) < 1:
        raise ValueError
    return lengths, axes


def _cosines(
    kind: str, x: Any, lengths: list[int], axes: list[int], given: dict[str, Any]
) -> _Transform | None:
    number, norm, orthogonalize = given["type"], given["norm"] or "backward", given["orthogonalize"]
    is_sine = kind.endswith("st")
    if (
        not isinstance(number, (int, np.integer))
        or not 1 <= number <= 4
        or orthogonalize not in (None, False, True)
    ):
        return None
    if number == 1 and not is_sine and 1 in lengths:
        return None
    if orthogonalize is None or x.dtype.kind == "c":  # SciPy ignores it for complex input
        orthogonalize = norm == "ortho"
    if kind.startswith("i"):
        number, norm = {2: 3, 3: 2}.get(int(number), number), _INVERSE_NORM[norm]
    return lambda a: cosine_transform(a, int(number), is_sine, lengths, axes, norm, bool(orthogonalize))


def arguments_of(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by name, with the defaults among them. The input comes first."""
    bound = _signature(method).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def planned(name: str, x: Any, given: dict[str, Any]) -> _Transform | None:
    """The transform of a TensorBuffer that these arguments of SciPy's ask for, or None."""
    kind, norm = _TRANSFORMS[name], given["norm"]
    if name == kind:
        s, axes = (None if given["n"] is None else [given["n"]]), [given["axis"]]
    else:
        s, axes = given["s"], given["axes"]
    try:
        lengths, axes = _lengths(kind, x.shape, s, axes)
        inverse_norm = _INVERSE_NORM[norm]
        workers = 1 if given["workers"] is None else operator.index(given["workers"])
        is_wrong = (
            (name == kind and s is not None and s[0] < 1) or not workers or workers < -(os.cpu_count() or 1)
        )
    except (TypeError, ValueError, LookupError):
        return None
    if is_wrong or given.get("plan") is not None or (x.dtype.kind == "c" and kind in ("rfft", "ihfft")):
        return None
    if "fft" not in kind:
        return _cosines(kind, x, lengths, axes, given)
    if kind == "hfft":
        return lambda a: np.fft.irfftn(a.conj(), lengths, axes, inverse_norm)  # type: ignore[arg-type]
    if kind == "ihfft":
        return lambda a: np.fft.rfftn(a, lengths, axes, inverse_norm).conj()  # type: ignore[arg-type]
    return lambda a: getattr(np.fft, f"{kind}n")(a, lengths, axes, norm)


def in_c_order(result: Any) -> Any:
    """SciPy's transforms give C order, whatever their input's. Compiled code and `view` may rely on that."""
    return result.astype(result.dtype, order="C", copy=False)


def _in_scipy(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Ask for SciPy's back end by name: after `set_global_backend`, declining would leave no other."""
    with sys.modules["scipy.fft"].set_backend("scipy", only=True):
        return method(*args, **kwargs)


def __ua_function__(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a function of `scipy.fft`. Another library's array is left to the next back end."""
    name, given = method.__name__, arguments_of(method, args, kwargs)
    x = next(iter(given.values()))
    is_ours = isinstance(x, TensorBuffer)
    if hasattr(x, "__dlpack_device__") and not (is_ours or isinstance(x, np.ndarray)):
        return NotImplemented
    is_large = type(x) is np.ndarray and is_supported(x.dtype) and not is_small(x.size)
    if is_large and x.nbytes < least_on_cpu(name):
        is_large = not may_leave_cpu([], x.size, requested())
    transform = planned(name, x, given) if name in _TRANSFORMS and (is_ours or is_large) else None
    if transform is None:
        in_scipy = partial(_in_scipy, method)
        return (
            fall_back(f"scipy.fft.{name}", in_scipy, args, kwargs) if is_ours else in_scipy(*args, **kwargs)
        )
    result = in_c_order(transform(asarray(x, FLOAT32 if x.dtype == FLOAT16 else None)))
    if not isinstance(x, TensorBuffer):
        return result.download()
    return as_drop_in(result) if x._is_drop_in else result
