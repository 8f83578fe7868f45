// rows[index] = values, with a work-item for each vector of the values.
//
// Where a row may be named twice, the positions first compete for it with an atomic maximum, and only
// the last one writes. `owners` holds the winners: by row, or where the rows far outnumber the positions,
// in a hash table with linear probing. Its key is the row that an entry's own position names.
//
// INDEX   the row for each position. VALUE and OUT take a position or a row, and a column.
// WIDTH   columns in a vector.
// OWNERS  0 if every position writes, 1 for a table by row, 2 for a hash table of 2^bits entries.
// A launch covers `count` positions from `first`, and `owners` counts from there, with -1 for none.

#define ROW(position) ((idx_t)INDEX_READ(position))
// Knuth's multiplicative hash.
#define HOME(row) ((uint)((ulong)(row) * 0x9E3779B97F4A7C15ul >> (64 - bits)))
#define NEXT(slot) ((slot + 1) & ((1u << bits) - 1))

#if OWNERS
KERNEL void claim_rows(INDEX_PARAMS, __global int *owners, idx_t bits, idx_t first, idx_t count) {
    // Later positions go first, so that most of their rivals give way without an atomic.
    int position = count - 1 - (idx_t)get_global_id(0);
    if (position < 0) return;
    idx_t row = ROW(first + position);
#if OWNERS == 1
    idx_t slot = row;
#else
    uint slot = HOME(row);
    for (;; slot = NEXT(slot)) {
        int rival = atomic_cmpxchg(owners + slot, -1, position);
        if (rival < 0) return;
        if (ROW(first + rival) == row) break;
    }
#endif
    if (GLIMPSE(owners + slot) < position) atomic_max(owners + slot, position);
}
#endif

KERNEL void assign_rows(
    INDEX_PARAMS, VALUE_PARAMS, OUT_PARAMS,
#if OWNERS
    __global const int *owners, idx_t bits,
#endif
    idx_t first, idx_t count, idx_t vectors
) {
    idx_t item = get_global_id(0), position = item / vectors, column = (item - position * vectors) * WIDTH;
    if (position >= count) return;
    idx_t row = ROW(first + position);
#if OWNERS == 1
    if (owners[row] != position) return;
#elif OWNERS == 2
    for (uint slot = HOME(row); owners[slot] != position; slot = NEXT(slot)) {
        if (ROW(first + owners[slot]) == row) return;
    }
#endif
    OUT_WRITE(VALUE_READ(first + position, column), row, column);
}
