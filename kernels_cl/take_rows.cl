// Copies the rows that INDEX names. TABLE takes a row and a column, and OUT a position and a column.
//
// WIDTH  columns in a vector. A row has `vectors` of them.
// BATCH  on a GPU, vectors for each work-item. Each waits for its index and then for its row, so several
//        must be under way to keep the memory busy.
// `run` is the size of a GPU's work-group, or how many rows a CPU's work-item copies.

#define ROW(position) row_of(INDEX_READ(position), length)

INLINE idx_t row_of(long index, idx_t length) { return clamp(index < 0 ? index + length : index, 0l, length - 1l); }

KERNEL void take_rows(INDEX_PARAMS, TABLE_PARAMS, OUT_PARAMS, idx_t length, idx_t count, idx_t vectors, idx_t run) {
#if GPU_SHAPED
    idx_t first = (idx_t)get_group_id(0) * run * BATCH + get_local_id(0);
    idx_t positions[BATCH], columns[BATCH], rows[BATCH];
    TABLE_T values[BATCH];
    UNROLL for (int k = 0; k < BATCH; k++) {
        idx_t vector = min(first + k * run, count * vectors - 1);
        positions[k] = vector / vectors;
        columns[k] = (vector - positions[k] * vectors) * WIDTH;
        rows[k] = ROW(positions[k]);
    }
    UNROLL for (int k = 0; k < BATCH; k++) values[k] = TABLE_READ(rows[k], columns[k]);
    UNROLL for (int k = 0; k < BATCH; k++) {
        if (first + k * run < count * vectors) OUT_WRITE(values[k], positions[k], columns[k]);
    }
#else
    idx_t first = (idx_t)get_group_id(0) * run;
    for (idx_t position = first; position < first + min(run, count - first); position++) {
        idx_t row = ROW(position);
        for (idx_t v = 0; v < vectors; v++) OUT_WRITE(TABLE_READ(row, v * WIDTH), position, v * WIDTH);
    }
#endif
}
