"""pyopencl's arrays and buffers as our views, and our views as its arrays, with no copy."""

from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from gputensor.backends.opencl.runtime.sharing import Sharing, retained
from gputensor.core.dtypes import SUPPORTED, DType
from gputensor.core.errors import DeviceError
from gputensor.engine.aliases import Shape
from gputensor.engine.storage import TensorStorage, View

_FLAGS = cl.mem_flags
# A storage may be read by kernels, and uploaded to and downloaded from.
_RESTRICTIONS = _FLAGS.WRITE_ONLY | _FLAGS.HOST_NO_ACCESS | _FLAGS.HOST_READ_ONLY | _FLAGS.HOST_WRITE_ONLY


class Theirs(NamedTuple):
    """A user's array or buffer. The strides and the offset count elements."""

    context: Any
    queue: Any
    #: A buffer, pooled or not, or an SVM allocation. An empty array may have None.
    data: Any
    events: list[Any] | None
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int


def describe(source: Any, dtype: Any) -> Theirs:
    """What an Array says of itself. A Buffer is one axis of `dtype`."""
    from pyopencl.array import Array

    if isinstance(source, Array):
        if dtype is not None:
            raise TypeError("a pyopencl Array has its own dtype; leave dtype out, and use view or astype")
        dtype = _checked(source.dtype)
        if any(distance % dtype.itemsize for distance in (source.offset, *source.strides)):
            raise ValueError(
                f"the offset {source.offset} and the strides {source.strides} must be whole elements of "
                f"{dtype.itemsize} bytes"
            )
        offset, *strides = (int(distance) // dtype.itemsize for distance in (source.offset, *source.strides))
        where = source.context, source.queue and retained(source.queue), source.base_data, source.events
        return Theirs(*where, dtype, source.shape, tuple(strides), offset)
    if not (isinstance(source, cl.MemoryObjectHolder) and source.type == cl.mem_object_type.BUFFER):
        raise TypeError(f"expected a pyopencl Array or Buffer, not {type(source).__name__}")
    if dtype is None:
        raise TypeError("a pyopencl Buffer holds only bytes, so give the dtype of its elements")
    dtype = _checked(np.dtype(dtype))
    return Theirs(source.context, None, source, None, dtype, (source.size // dtype.itemsize,), (1,), 0)


def _checked(dtype: DType) -> DType:
    if dtype not in SUPPORTED:
        raise TypeError(f"a TensorBuffer holds the numeric dtypes in native byte order, not {dtype}")
    return dtype


def wrap(sharing: Sharing, theirs: Theirs) -> tuple[TensorStorage, bool]:
    """A shared storage over all of a user's buffer, and whether it may be written to."""
    mem = theirs.data
    if not isinstance(mem, cl.MemoryObjectHolder):
        mem = mem.as_buffer(theirs.context, flags=_FLAGS.READ_WRITE | _FLAGS.USE_HOST_PTR)
    if mem.flags & _RESTRICTIONS:
        raise ValueError(
            "this buffer was made with WRITE_ONLY or a HOST_ flag, which restricts its use too far"
        )
    link = sharing.link(mem, theirs.data)
    # SVM, and the host memory under a buffer, go when their owner does, even with our commands in flight.
    # And without a queue of theirs to put a barrier in, the host's wait is the only order that there is.
    if not sharing.is_pooled(link) and (mem.flags & _FLAGS.USE_HOST_PTR or theirs.queue is None):
        link.waits = True
    link.join(theirs.queue)
    if theirs.events is not None and theirs.events is not link:
        link.theirs[id(theirs.events)] = theirs.events
    return sharing.storage_over(link, mem.size, theirs.dtype), not mem.flags & _FLAGS.READ_ONLY


def check_queue(sharing: Sharing, queue: Any) -> None:
    """Raise unless a queue can use this back end's buffers."""
    if not isinstance(queue, cl.CommandQueue):
        raise TypeError(f"queue must be a pyopencl.CommandQueue, not {type(queue).__name__}")
    if not sharing.backend.owns(queue.context):
        raise DeviceError(
            f"this queue's context is not that of {sharing.backend.device}. Make the queue from "
            "x.device.context, or move the array with x.to_device(gt.pyopencl_device(queue))."
        )


def hand_out(sharing: Sharing, view: View, queue: Any) -> Any:
    """A pyopencl Array over a view of a shared storage."""
    from pyopencl.array import Array

    link, itemsize = sharing.link_of(view.storage), view.dtype.itemsize
    link.handed_out = True
    link.join(queue)
    strides = None if view.layout.contiguous else tuple(stride * itemsize for stride in view.layout.strides)
    return Array(
        sharing.backend.queue if queue is None else queue,
        view.shape,
        view.dtype,
        data=link.mem,
        offset=view.offset * itemsize if view.size else 0,
        strides=strides,
        events=link,
    )


def context_and_queue(source: Any) -> tuple[Any, Any]:
    """A queue with its context, or a context with None."""
    if isinstance(source, cl.CommandQueue):
        return source.context, retained(source)
    if isinstance(source, cl.Context):
        return source, None
    raise TypeError(f"expected a pyopencl CommandQueue or Context, not {type(source).__name__}")
