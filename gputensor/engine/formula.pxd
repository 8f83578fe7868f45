cimport cython

from gputensor.engine.layout cimport Layout
from gputensor.engine.storage cimport View


cdef enum StepKind:
    LOAD_STEP, SCALAR_STEP, APPLY_STEP, POSITION_STEP, GATHER_STEP, REDUCE_STEP, CLAMPED_STEP


cdef enum:
    MAX_WORDS = 2560
    # Addresses below this fit 32 bits, with room for a work-group that overshoots the end.
    NARROW = 2130706432


cdef struct Key:
    # A structure spelled out in numbers and addresses. `structure_for` describes them.
    int count
    size_t words[MAX_WORDS]


@cython.final
cdef class Structure:
    cdef readonly tuple shape, steps, results, layouts
    cdef readonly int row_rank
    cdef readonly Py_ssize_t interleaved
    cdef readonly bint wide
    cdef bint gathers, ends_in_reduction
    cdef Py_hash_t _hash
    cdef Layout _shape


@cython.final
@cython.no_gc
cdef class Formula:
    cdef readonly Structure structure
    cdef readonly list leaves, scalars


cdef Structure structure_for(Key *key, Layout shape, list leaves, int *results, int count, int row_rank,
                             Py_ssize_t interleaved, bint wide)
cdef Formula new_formula(Structure structure, list leaves, list scalars)
cdef Formula reading(View view)
cdef Formula constant(object value, Layout shape)
cpdef bint is_wide(View view) except -1


cdef inline void add_step(Key *key, StepKind kind, object what, int arguments) noexcept:
    # The caller adds the arguments.
    key.words[key.count] = <size_t>kind | <size_t>arguments << 8
    key.words[key.count + 1] = <size_t><void *>what
    key.count += 2


cdef inline void add_word(Key *key, size_t word) noexcept:
    key.words[key.count] = word
    key.count += 1
