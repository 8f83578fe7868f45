// The CPU's scatter: positions are taken in order, as NumPy takes them, so it needs no atomics and
// gives NumPy's bits for any operation.
//
// INDEX  the row for each position. VALUE and OUT take a position or a row, and a column.
// WIDTH  columns in a vector.
// SINGLE 1 if a row is one element. Rows are then not shared out.
// FOLD   if defined, FOLD(old, value) is what gets written, and OLD reads the rows.
// The first dimension shares out the positions, `run` to each work-item, where their order is free. The
// second shares out the rows: each work-item sees every position, and takes those that name its own.

KERNEL void scatter_in_order(
    INDEX_PARAMS, VALUE_PARAMS, OUT_PARAMS,
#ifdef FOLD
    OLD_PARAMS,
#endif
    idx_t count, idx_t run, idx_t columns
) {
    idx_t first = (idx_t)get_group_id(0) * run, end = first + min(run, count - first);
    for (idx_t position = first; position < end; position++) {
        idx_t row = INDEX_READ(position);
#if SINGLE
        idx_t column = 0;
#else
        if (((uint)row * 0x9E3779B9u >> 16) * (uint)get_num_groups(1) >> 16 != get_group_id(1)) continue;
        for (idx_t column = 0; column < columns; column += WIDTH)
#endif
        {
#ifdef FOLD
            OUT_WRITE(FOLD(OLD_READ(row, column), VALUE_READ(position, column)), row, column);
#else
            OUT_WRITE(VALUE_READ(position, column), row, column);
#endif
        }
    }
}
