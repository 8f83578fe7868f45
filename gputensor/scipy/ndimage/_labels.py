"""Finding the objects of an image: `label`, and the boxes around them."""

import functools
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.typing import NDArray

from gputensor.backends.primitives import components as primitive
from gputensor.core.dtypes import BOOL, INT32
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor, own
from gputensor.engine.work import Work
from gputensor.scipy._mirroring import implements
from gputensor.scipy.ndimage._arguments import Output, as_image, deliver, is_array, output_dtype
from gputensor.tensor.buffer import TensorBuffer

# SciPy's nanoseconds for an element.
_COST = 8
_cross = functools.cache(lambda rank: scipy.ndimage.generate_binary_structure(rank, 1))


def components(image: TensorBuffer, structure: NDArray[Any]) -> tuple[TensorBuffer, TensorBuffer]:
    """The int32 labels of the nonzero elements, and the number of components. Nothing is read back."""
    if not (image.ndim and 0 < image.size <= primitive.MOST_ELEMENTS):
        raise NoKernel
    mask = as_tensor(image, BOOL)._view
    with Work(mask, size=mask.size * _COST // 4) as work:
        labels, total = work.empty(mask.shape, INT32), work.empty((), INT32)
        primitive.components(work.backend, work.fused(mask), structure, labels, total)
    return own(labels), own(total)


def _order_of(output: Output, rank: int) -> list[int]:
    """The order in which SciPy walks the axes: that of `output`'s least stride comes last."""
    if not is_array(output) or output.flags.c_contiguous:
        return list(range(rank))
    forwards = [axis for axis in range(rank) if output.strides[axis] > 0]
    if not forwards:
        raise NoKernel
    last = min(forwards, key=output.strides.__getitem__)
    return [*(axis for axis in range(rank) if axis != last), last]


@implements(scipy.ndimage.label, cost=_COST)
def label(input: ArrayLike, structure: Any = None, output: Output = None) -> Any:
    """Number the connected groups of elements that are not zero."""
    image = as_image(input)
    dtype = output_dtype(output, INT32, image.shape)
    if isinstance(structure, TensorBuffer):
        structure = structure.download()
    structure = _cross(image.ndim) if structure is None else np.asarray(structure, bool)
    if structure.shape != (3,) * image.ndim or (structure != np.flip(structure)).any() or dtype == BOOL:
        raise NoKernel
    order = _order_of(output, image.ndim)
    labels, total = components(image.transpose(order), structure.transpose(order))
    count = int(total)
    if count > (2 ** np.finfo(dtype).nmant if dtype.kind == "f" else np.iinfo(dtype).max):
        raise NoKernel
    result = deliver(as_tensor(labels.transpose(np.argsort(order).tolist()), dtype), output)
    return count if is_array(output) else (result, count)
