// A matrix product on a CPU. Each work-item owns a block of the result. It copies a slab of each operand
// into its cache, then sweeps the block with a strip of sums that stays in registers, as in Goto and van de
// Geijn, "Anatomy of high-performance matrix multiplication" (2008).
//
// A, B, OUT       readers of (batch, row, inner), in either order, and (batch, inner, column); the writer.
// VALUE, VECTORS  the type that sums are held in, and WIDTH of them.
// ROWS, COLUMNS   the largest block. DEPTH is a slab's extent along the inner dimension.
// STRIP           the rows of the strip, which is one vector wide.
// A_ALONG_INNER, B_ALONG_INNER   1 if the operand's memory runs along the inner dimension.

#define PANELS (COLUMNS / WIDTH)
// The slab of A keeps the order that its memory has, since its values are read singly.
#if A_ALONG_INNER
#define LEFT(i, k) left[(i) * DEPTH + (k)]
#else
#define LEFT(i, k) left[(k) * ROWS + (i)]
#endif

// Each share of the inner dimension is `span` long, and has its own batches in OUT.
KERNEL void matmul_blocked(A_PARAMS, B_PARAMS, OUT_PARAMS, idx_t batches, idx_t rows, idx_t columns, idx_t inner, idx_t span,
                           idx_t block_rows, idx_t block_columns) {
    VALUE left[ROWS * DEPTH] __attribute__((aligned(64)));
    VECTORS right[PANELS][DEPTH + 1], totals[ROWS][PANELS];
    const idx_t down = (rows + block_rows - 1) / block_rows, across = (columns + block_columns - 1) / block_columns;
    const idx_t block = get_group_id(0), matrix = block / (down * across), batch = matrix % batches;
    const idx_t row = block / across % down * block_rows, column = block % across * block_columns;
    const int height = min(block_rows, rows - row), panels = (min(block_columns, columns - column) + WIDTH - 1) / WIDTH;
    const int padded = (height + STRIP - 1) / STRIP * STRIP;
    const idx_t begin = matrix / batches * span, end = begin + min(span, inner - begin);

    for (idx_t first = begin; first < end; first += DEPTH) {
        const int depth = min((idx_t)DEPTH, end - first);
#if A_ALONG_INNER
        for (int i = 0; i < padded; i++)
            for (int k = 0; k < depth; k += WIDTH)
                CAT(VECTORS, _unpack)(A_READ(batch, min(row + i, rows - 1), first + k), &LEFT(i, k));
#else
        for (int k = 0; k < depth; k++)
            for (int i = 0; i < padded; i += WIDTH)
                CAT(VECTORS, _unpack)(A_READ(batch, first + k, min(row + i, rows - 1)), &LEFT(i, k));
#endif
#if B_ALONG_INNER
        for (int p = 0; p < panels; p++) for (int k = 0; k < depth; k++)
#else
        for (int k = 0; k < depth; k++) for (int p = 0; p < panels; p++)
#endif
            right[p][k] = B_READ(batch, first + k, column + p * WIDTH);

        for (int i = 0; i < height; i += STRIP)
            for (int p = 0; p < panels; p++) {
                VECTORS sums[STRIP];
                UNROLL for (int s = 0; s < STRIP; s++) sums[s] = CAT(VECTORS, _zero)();
                _Pragma("unroll 4") for (size_t k = 0; k < depth; k++) {
                    const VECTORS b = right[p][k];
                    UNROLL for (int s = 0; s < STRIP; s++)
                        sums[s] = CAT(VECTORS, _add_product)(sums[s], CAT(VECTORS, _splat)(LEFT((size_t)i + s, k)), b);
                }
                UNROLL for (int s = 0; s < STRIP; s++) {
                    if (first > begin) sums[s] = CAT(VECTORS, _plus)(sums[s], totals[i + s][p]);
                    if (first + depth < end) totals[i + s][p] = sums[s];
                    else if (i + s < height) OUT_WRITE(sums[s], matrix, row + i + s, column + p * WIDTH);
                }
            }
    }
}
