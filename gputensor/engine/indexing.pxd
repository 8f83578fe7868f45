from gputensor.engine.handle cimport Handle


cdef object item_at(Handle array, Py_ssize_t index)
cdef object get_item(Handle array, object key)
cdef int set_item(Handle array, object key, object value) except -1
