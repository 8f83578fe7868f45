// A sparse product on a CPU. It follows path.cl.
//
// A work-item takes the rows that end within its `share` of the path. It adds each row's terms in order, so a
// product has SciPy's own bits. A sum of values alone goes by blocks, which keeps a long one accurate.
//
// WIDTH    columns in a vector: no more than there are. A row's last vector overlaps the one before it.
// VECTORS  vectors whose sums are under way together.

#define BLOCK 256
// Fewer values than this take one plain loop, since the end of each loop is a branch that is hard to predict.
#define SHORT 48

KERNEL void sparse_rows(MATRIX_PARAMS, OUT_PARAMS, idx_t share) {
    idx_t steps = (idx_t)get_group_id(0) * share;
    idx_t row = rows_ended(MATRIX_ARGS, steps, 0, rows);
    idx_t end_row = rows_ended(MATRIX_ARGS, steps + min(share, rows + count - steps), row, rows);
    for (idx_t start = POINTER(row), stop; row < end_row; row++, start = stop) {
        stop = POINTER(row + 1);
#if !HAS_DENSE
        T total = F(zero)();
        idx_t entry = start;
        while (stop - entry >= SHORT) {
            T sums[4] = {F(zero)(), F(zero)(), F(zero)(), F(zero)()};
            for (idx_t end = entry + (min(stop - entry, (idx_t)BLOCK) & ~3); entry < end; entry += 4) {
                UNROLL for (int k = 0; k < 4; k++) sums[k] = F(plus)(sums[k], VALUES_READ(entry + k));
            }
            total = F(plus)(total, F(plus)(F(plus)(sums[0], sums[1]), F(plus)(sums[2], sums[3])));
        }
        _Pragma("nounroll") for (; entry < stop; entry++) total = F(plus)(total, VALUES_READ(entry));
        OUT_WRITE(total, row, 0);
#elif WIDTH == 1 && VECTORS == 1
        T sum = F(zero)();
        _Pragma("nounroll") for (idx_t entry = start; entry < stop; entry++) sum = F(plus)(sum, TERM(entry, INDEX(entry), 0));
        OUT_WRITE(sum, row, 0);
#else
        for (idx_t first = 0; first < columns; first += VECTORS * WIDTH) {
            T sums[VECTORS];
            idx_t at[VECTORS];
            UNROLL for (int v = 0; v < VECTORS; v++) sums[v] = F(zero)(), at[v] = min(first + v * WIDTH, columns - WIDTH);
            for (idx_t entry = start; entry < stop; entry++) {
                idx_t index = INDEX(entry);
                UNROLL for (int v = 0; v < VECTORS; v++) sums[v] = F(plus)(sums[v], TERM(entry, index, at[v]));
            }
            UNROLL for (int v = 0; v < VECTORS; v++) OUT_WRITE(sums[v], row, at[v]);
        }
#endif
    }
}
