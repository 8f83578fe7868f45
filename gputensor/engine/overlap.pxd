from gputensor.engine.storage cimport View


cpdef bint overlaps(View a, View b, Py_ssize_t max_work=*) except -1
cpdef bint coincide(View a, View b) except -1
