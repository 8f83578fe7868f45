// ufunc.at on a GPU, for operations whose order cannot change the result: integer sums, and idempotent
// ones such as a maximum. See each_value.cl for the walk.
//
// INDEX, VALUE  as in assign.cl. AT gives the address of an element of the rows.
// ELEMENT       the C type of the rows, of BYTES bytes, and RAW the unsigned integer of that size.
// SIGN          1 to add and -1 to subtract. For 0, FOLD(old, value) is the operation.
// IS_REAL       1 for floats.

#if BYTES == 8
#define WORD ulong
#define EXCHANGE atom_cmpxchg
#else
#define WORD uint
#define EXCHANGE atomic_cmpxchg
#endif
#define RAW_OF(v) CAT(as_, RAW)((ELEMENT)(v))

INLINE RAW combined(RAW bits, ELEMENT value) {
    ELEMENT old = CAT(as_, ELEMENT)(bits);
#if SIGN
    return bits + RAW_OF(value);
#elif IS_REAL
    // Between two zeros or two NaNs the order would decide, so the bits do.
    return min(RAW_OF(FOLD(old, value)), RAW_OF(FOLD(value, old)));
#else
    return RAW_OF(FOLD(old, value));
#endif
}

INLINE void update(__global ELEMENT *data, idx_t address, ELEMENT value) {
#if SIGN && BYTES == 8
    add_global((__global ulong *)data + address, value);
#elif SIGN && BYTES == 4
    atomic_add((__global uint *)data + address, (uint)value);
#else
    // Compare and swap, on the word that holds the element.
    const int share = sizeof(WORD) / BYTES, shift = address % share * BYTES * 8;
    __global WORD *word = (__global WORD *)data + address / share;
    for (WORD seen = NVIDIA ? *word : EXCHANGE(word, 0, 0);;) {
        RAW old = seen >> shift;
        WORD wanted = seen ^ (WORD)(RAW)(old ^ combined(old, value)) << shift;
        WORD found = wanted == seen ? seen : EXCHANGE(word, seen, wanted);
        if (found == seen) break;
        seen = found;
    }
#endif
}

TALLY_KERNEL void fold_atomic(
    INDEX_PARAMS, VALUE_PARAMS, idx_t count, idx_t columns, idx_t slots, idx_t spread,
    AT_PARAMS, __global ELEMENT *data
) {
#if LOCAL_SLOTS
    __local ulong sums[LOCAL_SLOTS];
    CLEAR_LOCAL(sums, slots);
#endif
    EACH_VALUE(i) {
        idx_t row = INDEX_READ(POSITION(i));
        VALUE_T value = VALUE_READ(POSITION(i), COLUMN(i));
#if LOCAL_SLOTS
        add_local(sums + OWN_COPY(row * columns + COLUMN(i)), (ulong)value * SIGN);
#elif SIGN
        update(data, AT_READ(row, COLUMN(i)), (ulong)value * SIGN);
#else
        update(data, AT_READ(row, COLUMN(i)), value);
#endif
    }
#if LOCAL_SLOTS
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_SLOT(slot, slots) {
        ulong sum = 0;
        EACH_COPY(at, slot) sum += sums[at];
        if (sum) update(data, AT_READ(POSITION(slot), COLUMN(slot)), sum);
    }
#endif
}
