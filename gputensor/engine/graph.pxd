from gputensor.engine.layout cimport Layout
from gputensor.engine.storage cimport Backend, NodeKind, TensorStorage, View


cdef Layout shape_of(tuple operands)
cdef View apply_on(Backend backend, object loop, tuple operands, Layout shape, object order, object home)
cpdef View copy(View view, object dtype=*, object order=*, object home=*)
cdef object cast_loop(object dtype)
cdef TensorStorage pend(NodeKind kind, object op, tuple inputs, Layout layout, object dtype, Backend backend)
