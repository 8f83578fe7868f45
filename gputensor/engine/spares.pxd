cdef enum:
    # Smaller blocks are the C library's to reuse.
    LEAST_SPARE = 65536

cdef void *take_memory(size_t nbytes) noexcept
cdef void give_memory_back(void *memory, size_t nbytes) noexcept
cdef object call_with_spares(object function, tuple args, dict kwargs)
