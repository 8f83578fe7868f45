"""Which device a result belongs to, and getting values in host memory onto a device.

A storage's *home* is the device that it belongs to, wherever its values are now. None stands for the best
device, which is not looked for until it is needed.
"""

cimport numpy as cnp

from gputensor.engine.dtypes cimport ITEM_SIZES, code_of, is_double, make_scalar
from gputensor.engine.layout cimport as_shape_layout, line, stretched
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.pool cimport Lease
from gputensor.engine.storage cimport (
    MOVING,
    ON_DEVICE,
    ON_HOST,
    RECORDED,
    SHARED,
    adopt,
    as_ndarray,
    flat_view,
    host_device,
    is_held_on_host,
    memory_of,
    moved,
    new_storage,
    new_view,
    on_host,
    recordings,
)

from gputensor.core.device import resolve
from gputensor.core.errors import DeviceError
from gputensor.engine import hooks, recording

cnp.import_array()

cdef extern from "fingerprint.h":
    void take_fingerprint(const char *data, size_t nbytes, char *result) nogil

# The device that a home of None has been found to stand for, unless that is the host.
cdef object best = None


cpdef object joint_home(object first, object second):
    """The device of a result whose operands belong to these two. The host gives way to any other."""
    global best
    if first is second or second is host_device:
        return first
    if first is host_device:
        return second
    if best is not None and (first is None and second is best or second is None and first is best):
        return best
    is_open, first, second = (first is None, second is None), resolve(first), resolve(second)
    if first is second and True in is_open and first.kind != "host":
        best = first
    if first is not second and host_device not in (first, second):
        raise DeviceError(
            f"the operands are on two devices, {first} ({first.name}) and {second} ({second.name}). "
            "Bring them together with x.to_device(...)."
        )
    return second if first.kind == "host" else first


cdef object home_among(object operands, object home):
    for operand in operands:
        if type(operand) is View and (<View>operand).storage.home is not home:
            home = joint_home(home, (<View>operand).storage.home)
    return home


def home_of(views):
    """The device that a result of these views belongs to."""
    return home_among(views, host_device)


cdef View allocated(Layout layout, object dtype, Backend backend, object home):
    """New memory of undefined values, in a gapless layout: the host's, if the back end lacks the dtype."""
    cdef int code = code_of(dtype)
    cdef TensorStorage storage
    if code < 0:
        raise TypeError(f"a storage cannot hold dtype {dtype!r}")
    if backend.device is host_device or (is_double(code) and not backend.has_float64):
        storage = on_host(layout.size, dtype, code, home)
    else:
        storage = new_storage(layout.size, dtype, code, backend.device)
        backend.give_memory(storage, False)
    return new_view(storage, dtype, code, layout, 0)


cdef TensorStorage uploaded(TensorStorage storage, Backend backend):
    """A copy on a device of a storage in host memory."""
    cdef TensorStorage copy
    # It needs no step, unless the block goes on to change it.
    if recordings and recording.current() is not None:
        with recording.acting_for(None):
            copy = uploaded(storage, backend)
        recording.note_birth(copy)
        return copy
    values = as_ndarray(memory_of(storage), storage.dtype, storage.code, line(storage.size), 0, False)
    copy = new_storage(storage.size, storage.dtype, storage.code, backend.device)
    backend.give_memory(copy, False)
    backend.upload(flat_view(copy), values)
    return copy


cdef bytes fingerprint(Block block):
    cdef char result[32]
    with nogil:
        take_fingerprint(block.data, block.nbytes, result)
    return result[:32]


cdef bint is_tied(TensorStorage storage) noexcept:
    """Whether it must keep the buffer that it has, which is its device's own and no partner's."""
    return storage.pins[<int>SHARED] or storage.pins[<int>RECORDED]


cpdef bint may_move_to(TensorStorage storage, Backend backend) except -1:
    """Whether a storage's pins let it live on a device's back end. If not, a kernel there gets a copy."""
    if is_held_on_host(<TensorStorage?>storage):
        return False
    return not (is_tied(storage) and is_partner(<Backend?>backend))


cdef bint has_buffer_on(TensorStorage storage, Backend backend) except -1:
    """Whether a storage in host memory has kept a buffer that this back end can use."""
    if type(storage.lease) is Lease and not is_tied(storage):
        return (<Lease>storage.lease).pool is backend.pool
    return storage.mem is not None and not is_partner(backend)  # whose buffers are all its own pool's


cdef int move(TensorStorage storage, Backend backend) except -1:
    """Move a storage from host memory to its device. Needs the lock."""
    cdef TensorStorage copy
    cdef Block block = memory_of(storage)
    storage.state = MOVING  # from here on, other threads wait for the lock before they touch it
    try:
        if not has_buffer_on(storage, backend):
            copy = uploaded(storage, backend)
            storage.set_buffer(copy.mem, copy.lease)
        elif has_buffer_apart(storage) and storage.loan.fingerprint != fingerprint(block):
            storage.loan.fingerprint = b""  # which matches nothing, should the upload fail
            values = as_ndarray(block, storage.dtype, storage.code, line(storage.size), 0, False)
            with recording.acting_for(None):
                backend.upload(flat_view(storage), values)
    finally:
        storage.state = ON_HOST
    storage.state, storage.backend, storage.home = ON_DEVICE, backend, backend.device
    storage.block = storage.loan = None
    return 0


cpdef View to_device(View view, Backend backend):
    """The view's values where a device's kernels can read them.

    A storage that belongs to the device moves there. One that is held on the host is copied, as it is now.
    So is one that the router has left on the other side of a device and its partner.
    """
    cdef TensorStorage storage = view.storage
    if storage.backend is None:
        with engine_lock:
            if storage.backend is None and may_move_to(storage, backend):
                move(storage, backend)
    if is_across(storage, backend):
        view = hooks.copy_to_host(view)
        storage = view.storage
    elif storage.backend is not None:
        is_foreign = storage.backend is not backend and storage.backend.is_recorded_host
        return hooks.carry(view, backend) if is_foreign else view
    if view.layout.size < storage.size or view.code != storage.code:
        view = borrow(as_ndarray(memory_of(storage), view.dtype, view.code, view.layout, view.offset, False))
    return new_view(uploaded(view.storage, backend), view.dtype, view.code, view.layout, view.offset)


cpdef object first_value(View view):
    """The first element of a view in host memory, as a NumPy scalar."""
    cdef Block block = memory_of(view.storage)
    if not 0 <= view.offset < block.nbytes // ITEM_SIZES[view.code]:
        raise IndexError("the view has no first element")
    return make_scalar(block.data + view.offset * ITEM_SIZES[view.code], view.code)


cpdef View borrow(cnp.ndarray array):
    """An ndarray as a host operand. It may share the array's memory, and is only good for reading now."""
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(<cnp.ndarray?>array)):
        if not cnp.PyArray_STRIDE(array, axis):
            break
    else:
        return adopt(array, host_device)
    given = <object>array
    once_each = tuple([slice(None if step else 1) for step in given.strides])
    cdef View distinct = adopt(given[once_each], host_device)
    return moved(distinct, stretched(distinct.layout, as_shape_layout(given.shape)), distinct.offset)
