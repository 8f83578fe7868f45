cimport numpy as cnp

from gputensor.engine.layout cimport Layout
from gputensor.engine.storage cimport Backend, TensorStorage, View


cpdef object joint_home(object first, object second)
cdef object home_among(object operands, object home)
cdef View allocated(Layout layout, object dtype, Backend backend, object home)
cdef TensorStorage uploaded(TensorStorage storage, Backend backend)
cpdef View to_device(View view, Backend backend)
cpdef object first_value(View view)
cpdef View borrow(cnp.ndarray array)
