"""Working beside pyopencl: its contexts and queues as devices, and its arrays as ours, with no copy."""

from typing import Any

from numpy.typing import DTypeLike

from gputensor.backends import interop
from gputensor.core.device import Device, DeviceLike, resolve
from gputensor.core.errors import DeviceError
from gputensor.dispatch.operands import own
from gputensor.engine import exchange, graph
from gputensor.engine.lock import lock
from gputensor.engine.write import share
from gputensor.interop.dlpack import foreign
from gputensor.tensor.buffer import TensorBuffer, checked_view


def pyopencl_device(source: Any, /) -> Device:
    """The device that works in a `pyopencl.CommandQueue` or `pyopencl.Context`: the same one each time.

    An in-order queue is used as it is. For an out-of-order queue, or a context that has no device yet, it
    makes an in-order queue of its own. The device lasts as long as the process.
    """
    return interop.device_for(*interop.arrays().context_and_queue(source), exact=True)


def from_pyopencl(
    source: Any, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> TensorBuffer:
    """An array over the memory of a `pyopencl.array.Array`, or of a `pyopencl.Buffer` as one axis of `dtype`.

    From then on, our work on that memory is ordered with the Array's queue and events, in both directions.
    `device` must be in the same context. By default it is the one that has the Array's queue, else another
    of that context, else a new one.
    """
    exchange.refuse_import()
    arrays = interop.arrays()
    theirs = arrays.describe(source, dtype)
    home = (
        interop.device_for(theirs.context, theirs.queue, exact=False) if device is None else resolve(device)
    )
    if not home._backend.owns(theirs.context):
        raise DeviceError(
            f"this memory is not in the context of {home} ({home.name}). Leave out device, and then copy the "
            "result with to_device."
        )
    if theirs.data is None:
        return own(graph.empty(theirs.shape, theirs.dtype, home))
    with lock:
        storage, writeable = arrays.wrap(home._backend.sharing, theirs)
    return foreign(
        checked_view(storage, theirs.dtype, theirs.shape, theirs.strides, theirs.offset), writeable
    )


def to_pyopencl(x: TensorBuffer, /, queue: Any = None) -> Any:
    """A `pyopencl.array.Array` over the memory of `x`, on its device's queue or another of that context.

    From then on, our work on that memory is ordered with the queue, in both directions. pyopencl has no
    read-only arrays, so a scalar or a read-only array is copied.
    """
    if not isinstance(x, TensorBuffer):
        raise TypeError(f"expected a TensorBuffer, not {type(x).__name__}; to convert it, use gt.asarray")
    if x.device.kind == "host":
        raise DeviceError(
            "this array is on the host, so it has no OpenCL buffer. Move it with x.to_device(...)."
        )
    arrays, sharing = interop.arrays(), x.device._backend.sharing
    if queue is not None:
        arrays.check_queue(sharing, queue)
    if not x._writeable:
        x = own(graph.copy(x._view))
    elif x._view.storage.is_held_on_host:
        raise BufferError(
            "this array's memory is lent to an ndarray or as an address, so it must stay on the host. Drop "
            "that ndarray first, or share x.copy()."
        )
    share(x._view.storage)
    with lock:
        return arrays.hand_out(sharing, x._view, queue)
