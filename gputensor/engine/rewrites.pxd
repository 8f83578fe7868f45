from gputensor.engine.storage cimport Backend, View


cdef bint rewrites(Backend backend, View target, object value) except -1
