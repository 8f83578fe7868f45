// The last step of a selection: the winners' values, and for a few, their order. A candidate's place is the number
// of those that rank before it, which takes no exchanges. For a very short row that is the whole selection.
// Needs keys.cl for `select_rank`. Here IN reads single elements.
//
// LISTED           1 if the candidates are the `count` indices already in `indices`, equal values in order of index.
//                  Otherwise they are the whole row.
// VALUES, INDICES  which results to write, `k` to a row.
// GROUP            work-items in a group.
// CAPACITY         the most candidates in a row, and on a GPU, in a group.

#define WRITE(place, value, index) {                                       \
    if (VALUES) CAT(IN_T1, _store)(values + row * k + (place), value);     \
    if (INDICES) indices[row * k + (place)] = index;                       \
}
#define KEY_OF(value) ((key_t)CAT(IN_T1, _key)(value) ^ (largest ? LAST_KEY : (key_t)0))

// `run` is the rows for each group.
KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void select_rank(IN_PARAMS, __global RESULT_MEMORY *values, __global long *indices, idx_t largest, idx_t rows,
                 idx_t count, idx_t k, idx_t run) {
    const idx_t first_row = (idx_t)get_group_id(0) * run, end_row = min(first_row + run, rows);
#if GPU_SHAPED
    __local key_t keys[CAPACITY];
    IN_T1 held[CAPACITY / GROUP];
    idx_t from[CAPACITY / GROUP];
    const int size = (end_row - first_row) * count;
#define EACH_CANDIDATE UNROLL for (int r = 0, slot = get_local_id(0); r < CAPACITY / GROUP; r++, slot += GROUP) if (slot < size)
    EACH_CANDIDATE {
        from[r] = LISTED ? indices[first_row * count + slot] : (uint)slot % (uint)count;
        held[r] = IN_READ(first_row + (uint)slot / (uint)count, from[r]);
        keys[slot] = KEY_OF(held[r]);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    EACH_CANDIDATE {
        const int line = (uint)slot / (uint)count, start = line * count;
        const idx_t row = first_row + line;
        const key_t key = keys[slot];
        int place = 0;
        for (int other = start; other < start + count; other++)
            place += other < slot ? keys[other] <= key : keys[other] < key;
        if (place < k) WRITE(place, held[r], from[r]);
    }
#else
    key_t keys[CAPACITY];
    IN_T1 held[CAPACITY];
    idx_t from[CAPACITY];
    for (idx_t row = first_row; row < end_row; row++) {
        for (int i = 0; i < count; i++) {
            from[i] = LISTED ? indices[row * count + i] : i;
            held[i] = IN_READ(row, from[i]);
            keys[i] = KEY_OF(held[i]);
        }
        for (int start = 0; start < count; start += WIDTH) {
            const int end = min(start + WIDTH, (int)count);
            const keys_t own = MANY(vload)(0, keys + start);
            flags_t counts = 0;
            for (int other = 0; other < start; other++) counts -= keys[other] <= own;
            for (int other = start; other < end; other++)
                counts -= (keys[other] < own) | ((keys[other] == own) & (LANE > (KEY_SIGNED)(other - start)));
            for (int other = end; other < count; other++) counts -= keys[other] < own;
            KEY_SIGNED places[WIDTH];
            MANY(vstore)(counts, 0, places);
            for (uint bits = bits_of(counts < (KEY_SIGNED)k) & ((1u << (end - start)) - 1); bits; bits &= bits - 1) {
                const int l = lowest_bit(bits);
                WRITE(places[l], held[start + l], from[start + l]);
            }
        }
    }
#endif
}

// The values at `indices`, left in their order. `run` is the results for each work-item.
KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void select_values(IN_PARAMS, __global RESULT_MEMORY *values, __global const long *indices, idx_t largest,
                   idx_t rows, idx_t count, idx_t k, idx_t run) {
    const idx_t first = (idx_t)get_global_id(0) * run;
    for (idx_t i = first; i < min(first + run, rows * k); i++) CAT(IN_T1, _store)(values + i, IN_READ(i / k, indices[i]));
}
