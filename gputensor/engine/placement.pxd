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
cdef int move(TensorStorage storage, Backend backend) except -1


cdef inline bint has_buffer_apart(TensorStorage storage) noexcept:
    # Whether, in host memory, it has kept a buffer that is other memory.
    return storage.loan is not None and storage.loan.fingerprint is not None
