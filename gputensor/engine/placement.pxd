cimport numpy as cnp

from gputensor.engine.layout cimport Layout
from gputensor.engine.storage cimport Backend, Block, TensorStorage, View


cpdef object joint_home(object first, object second)
cdef object home_among(object operands, object home)
cdef View allocated(Layout layout, object dtype, Backend backend, object home)
cdef TensorStorage uploaded(TensorStorage storage, Backend backend)
cpdef View to_device(View view, Backend backend)
cpdef object first_value(View view)
cpdef View borrow(cnp.ndarray array)
cdef bytes fingerprint(Block block)
cpdef bint may_move_to(TensorStorage storage, Backend backend) except -1
cdef bint has_buffer_on(TensorStorage storage, Backend backend) except -1
cdef int move(TensorStorage storage, Backend backend) except -1


cdef inline bint has_buffer_apart(TensorStorage storage) noexcept:
    # Whether, in host memory, it has kept a buffer that is other memory.
    return storage.loan is not None and storage.loan.fingerprint is not None


cdef inline bint is_partner(Backend backend) except -1:
    # Whether it does the float64 work of a device that cannot. See `route`.
    return backend.has_float64 and not (<Backend>backend.device._backend).has_float64


cdef inline bint is_across(TensorStorage storage, Backend backend) noexcept:
    # Whether one of the two is on a device's own back end, and the other on its partner.
    return (
        storage.backend is not None
        and storage.backend.has_float64 != backend.has_float64
        and storage.backend.device is backend.device
    )
