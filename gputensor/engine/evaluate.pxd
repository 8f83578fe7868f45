from gputensor.engine.formula cimport Formula
from gputensor.engine.layout cimport Layout
from gputensor.engine.storage cimport Backend, Node, TensorStorage, View


cdef View whole(TensorStorage storage)
cdef bint is_fusable(Backend backend, Node node) except -1
cdef int launch(Backend backend, Formula formula, list targets, TensorStorage stored, Node its_node) except -1
cpdef compute(TensorStorage storage)
cdef int compute_together(list storages) except -1
cpdef compute_all(list storages)
cdef Formula prepare(Backend backend, Layout shape, list values, list dtypes, bint rows)
cpdef Formula formula_of(View view, Backend backend)
cpdef View snapshot(View view, Backend backend, object order=*)
cdef View copied_element(TensorStorage storage)
cpdef object fetch(View view)
