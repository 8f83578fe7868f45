// The CPU's scatter: positions are taken in order, as NumPy takes them, so it needs no atomics and
// gives NumPy's bits for any operation.
//
// INDEX   the row for each position. VALUE and OUT take a position or a row, and a column.
// WIDTH   columns in a vector.
// BATCH   0, or where a row is one element, how many positions INDEX and VALUE read at once. VALUE then
//         takes no column.
// FOLD    if defined, FOLD(old, value) is what gets written, and OLD reads the rows.
// The first dimension shares out the positions, `run` to each work-item, where their order is free. The
// second shares out the rows: each work-item sees every position, and takes those that name its own.

#ifdef FOLD
#define PUT(value, row, column) OUT_WRITE(FOLD(OLD_READ(row, column), value), row, column)
#else
#define PUT(value, row, column) OUT_WRITE(value, row, column)
#endif

KERNEL void scatter_in_order(
    INDEX_PARAMS, VALUE_PARAMS, OUT_PARAMS,
#ifdef FOLD
    OLD_PARAMS,
#endif
    idx_t count, idx_t run, idx_t columns
) {
    idx_t first = (idx_t)get_group_id(0) * run, end = first + min(run, count - first);
#if BATCH
    // With a batch of rows in registers, no load waits to learn where the store before it goes.
    for (idx_t position = first; position < end; position += BATCH) {
        INDEX_T1 rows[BATCH];
        VALUE_T1 values[BATCH];
        CAT(INDEX_T, _unpack)(INDEX_READ(position), rows);
        CAT(VALUE_T, _unpack)(VALUE_READ(position), values);
        UNROLL for (int l = 0; l < BATCH; l++) if (position + l < end) PUT(values[l], (idx_t)rows[l], 0);
    }
#else
    for (idx_t position = first; position < end; position++) {
        idx_t row = INDEX_READ(position);
        if (((uint)row * 0x9E3779B9u >> 16) * (uint)get_num_groups(1) >> 16 != get_group_id(1)) continue;
        for (idx_t column = 0; column < columns; column += WIDTH) PUT(VALUE_READ(position, column), row, column);
    }
#endif
}
