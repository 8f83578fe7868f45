cimport numpy as cnp

from gputensor.engine.layout cimport Layout
from gputensor.engine.loops cimport InnerLoop, Operand, RowsLoop


cdef extern from "batch_types.h":
    enum:
        ACCESS_RANK, LONGEST_FOLD

    ctypedef struct Access:
        char *data
        int rank, itemsize
        bint is_shifted
        cnp.npy_intp lengths[ACCESS_RANK]
        cnp.npy_intp steps[ACCESS_RANK]
        cnp.npy_intp shifts[ACCESS_RANK]

    ctypedef enum Action:
        APPLY_LOOP, PACK, UNPACK, FOLD_FROM_ZERO, FOLD_FROM_FIRST


ctypedef void (*Piece)(int member, cnp.npy_intp piece) noexcept nogil


cdef enum:
    # Fewer elements than this fit the first-level cache as they are.
    LEAST_BATCHED = 4096


cdef struct Job:
    # One operation. With no `function`, it copies its input.
    Action action
    InnerLoop function
    RowsLoop rows
    void *extra
    # The name that a warning gives it, and what an element costs, in additions.
    const char *name
    int weight
    # The inputs, and then the output, each with the dtype that the loop has for it.
    int count
    Operand *operands[4]
    Access accesses[4]
    int codes[4]
    Py_ssize_t size
    # Whether the output is a whole storage that was made for it.
    bint is_new


cdef bint may_batch(Py_ssize_t size) except -1
cdef bint describe(
    Access *access, Operand *operand, Layout shape, const int *order, const Py_ssize_t *shifts
) noexcept
cdef bint submit(Job *job) except -1
cdef void run_alone(Job *job) noexcept
cdef bint add_planes(
    RowsLoop add, char *source, char *result, Py_ssize_t outer, Py_ssize_t count, Py_ssize_t inner,
    int itemsize,
) noexcept
cdef void share(Piece run, cnp.npy_intp pieces, cnp.npy_intp work) noexcept
