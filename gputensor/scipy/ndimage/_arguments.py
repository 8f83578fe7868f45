"""The arguments that most of `scipy.ndimage` shares: the input, `mode`, `axes` and `output`.

What SciPy would refuse or warn of raises `NoKernel`, so that SciPy does that itself.
"""

import operator
from typing import Any

import numpy as np

from gputensor.backends.primitives import boundary
from gputensor.core.dtypes import SUPPORTED, DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.dispatch.results import write
from gputensor.engine.aliases import Shape
from gputensor.tensor.buffer import TensorBuffer

#: None, a dtype, or a TensorBuffer or an ndarray to write to.
Output = Any

_MODES = {
    "nearest": boundary.NEAREST,
    "wrap": boundary.WRAP,
    "grid-wrap": boundary.WRAP,
    "reflect": boundary.REFLECT,
    "grid-mirror": boundary.REFLECT,
    "mirror": boundary.MIRROR,
    "constant": boundary.CONSTANT,
    "grid-constant": boundary.CONSTANT,
}


def as_image(input: ArrayLike, kinds: str = "biuf") -> TensorBuffer:
    """An input with one of these kinds of dtype. SciPy's loops take no float16."""
    image = as_tensor(input)
    if image.dtype.kind not in kinds or image.dtype.char == "e":
        raise NoKernel
    return image


def mode_of(name: Any) -> int:
    """A filter's `mode`, as a number of `primitives/boundary.py`."""
    if not isinstance(name, str) or name not in _MODES:
        raise NoKernel
    return _MODES[name]


def for_each_axis(value: Any, count: int) -> list[Any]:
    """An argument that is one value for all of `count` axes, or a sequence with one for each."""
    if isinstance(value, TensorBuffer):
        value = value.download()[()]
    if value is None or isinstance(value, (str, int, float)) or not np.iterable(value):
        return [value] * count
    values = [each.download()[()] if isinstance(each, TensorBuffer) else each for each in value]
    if len(values) != count:
        raise NoKernel
    return values


def as_integer(value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise NoKernel from None


def as_axis(axis: Any, ndim: int) -> int:
    """One axis, counted from the first."""
    if not -ndim <= (number := as_integer(axis)) < ndim:
        raise NoKernel
    return number % ndim


def as_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """Distinct axes, in the order given. None is all of them."""
    if axes is None:
        return tuple(range(ndim))
    found = tuple(as_axis(axis, ndim) for axis in (axes if np.iterable(axes) else (axes,)))
    if len(set(found)) != len(found):
        raise NoKernel
    return found


def is_array(output: Output) -> bool:
    return isinstance(output, (TensorBuffer, np.ndarray))


def output_dtype(output: Output, default: DType, shape: Shape, is_complex: bool = False) -> DType:
    """The dtype of a result of this shape. `default` is that for `output=None`, usually the input's.

    Call it before any work: it also checks an array, so that `deliver` cannot fail.
    """
    if output is None:
        return np.promote_types(default, np.complex64) if is_complex else default
    if type(output) is np.ndarray or isinstance(output, TensorBuffer):
        if output.shape != shape or not output.flags.writeable:
            raise NoKernel
        dtype = output.dtype
    elif isinstance(output, (type, np.dtype, str)):
        dtype = np.dtype(output)
        if isinstance(output, str) and dtype.kind == "b":
            raise NoKernel
    else:
        raise NoKernel
    if dtype not in SUPPORTED or dtype.char == "e" or (dtype.kind == "c") != is_complex:
        raise NoKernel
    return dtype


def deliver(result: TensorBuffer, output: Output) -> Any:
    """Return a new result, or write it to `output` if that is an array. It may be the input itself."""
    if not is_array(output):
        return result
    write(output, result._view)
    return output
