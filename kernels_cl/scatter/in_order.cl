// The CPU's scatter: positions are taken in order, as NumPy takes them, so it needs no atomics and
// gives NumPy's bits for any operation.
//
// INDEX   the row for each position. VALUE and OUT take a position or a row, and a column.
// WIDTH   columns in a vector.
// BATCH   0, or where a row is one element, how many positions INDEX and VALUE read at once. VALUE then
//         takes no column, and the rows are every `step` of `data`, whose type is STORED_OUT.
// FOLD    if defined, FOLD(old, value) is what gets written, and OLD reads the old value.
// The first dimension shares out the positions, `run` to each work-item, where their order is free. The
// second shares out the rows: each work-item sees every position, and takes those that name its own.

#ifdef FOLD
#define NEW(old, value) FOLD(old, value)
#else
#define NEW(old, value) value
#endif
#define PUT_AT(p, value) CAT(OUT_T, _store)(p, NEW(CAT(OUT_T, _load)(p), value))

KERNEL void scatter_in_order(
    INDEX_PARAMS, VALUE_PARAMS,
#if BATCH
    __global STORED_OUT *data, idx_t offset, idx_t step,
#else
    OUT_PARAMS, OLD_PARAMS,
#endif
    idx_t count, idx_t run, idx_t columns
) {
    idx_t first = (idx_t)get_group_id(0) * run, end = first + min(run, count - first);
#if BATCH
    // With a batch of addresses in registers, no load waits to learn where the store before it goes.
    data += offset;
    for (idx_t position = first; position < end; position += BATCH) {
        idx_t addresses[BATCH];
        VALUE_T1 values[BATCH];
        CAT(IDX, BATCH) places = CAT(TO_IDX, BATCH)(INDEX_READ(position)) * step;
        CAT(vstore, BATCH)(places, 0, addresses);
        CAT(VALUE_T, _unpack)(VALUE_READ(position), values);
        if (position + BATCH <= end && all(places == places.s0)) {
            // A run of one row, as in a labelled image, need not pass through memory at each step.
            OUT_T row = CAT(OUT_T, _load)(data + places.s0);
            UNROLL for (int l = 0; l < BATCH; l++) row = NEW(row, values[l]);
            CAT(OUT_T, _store)(data + places.s0, row);
        } else if (position + BATCH <= end) {
            UNROLL for (int l = 0; l < BATCH; l++) PUT_AT(data + addresses[l], values[l]);
        } else {
            for (int l = 0; position + l < end; l++) PUT_AT(data + addresses[l], values[l]);
        }
    }
#else
    for (idx_t position = first; position < end; position++) {
        idx_t row = INDEX_READ(position);
        if (((uint)row * 0x9E3779B9u >> 16) * (uint)get_num_groups(1) >> 16 != get_group_id(1)) continue;
        for (idx_t column = 0; column < columns; column += WIDTH) {
            OUT_WRITE(NEW(OLD_READ(row, column), VALUE_READ(position, column)), row, column);
        }
    }
#endif
}
