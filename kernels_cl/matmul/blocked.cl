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
// The slab of A keeps the order that its memory has, since its values are read singly. Where that is along the
// inner dimension, it is copied a strip at a time.
#if A_ALONG_INNER
#define LEFT(i, k) left[(i) * DEPTH + (k)]
#else
#define LEFT(i, k) left[(k) * ROWS + (i)]
#endif

#define ADD_LINE(k) \
    UNROLL for (int s = 0; s < STRIP; s++) sums[s] = CAT(VECTORS, _add_product)(sums[s], CAT(VECTORS, _splat)(LEFT(s, k)), right[k])

// One strip of one panel, which replaces its totals or is added to them.
INLINE void multiply(const VALUE *left, const VECTORS *right, int depth, VECTORS *totals, bool adding) {
    VECTORS sums[STRIP];
    UNROLL for (int s = 0; s < STRIP; s++) sums[s] = CAT(VECTORS, _zero)();
    for (; depth >= 4; depth -= 4, left = &LEFT(0, 4), right += 4) UNROLL for (int k = 0; k < 4; k++) ADD_LINE(k);
    for (; depth > 0; depth--, left = &LEFT(0, 1), right++) ADD_LINE(0);
    if (adding) UNROLL for (int s = 0; s < STRIP; s++) sums[s] = CAT(VECTORS, _plus)(sums[s], totals[s * PANELS]);
    UNROLL for (int s = 0; s < STRIP; s++) totals[s * PANELS] = sums[s];
}

// Each share of the inner dimension is `span` long, and has its own batches in OUT.
KERNEL void matmul_blocked(A_PARAMS, B_PARAMS, RESULT_PARAMS, idx_t batches, idx_t rows, idx_t columns, idx_t inner, idx_t span,
                           idx_t block_rows, idx_t block_columns) {
    VALUE left[(A_ALONG_INNER ? STRIP : ROWS) * DEPTH] __attribute__((aligned(64)));
    VECTORS right[PANELS][DEPTH + 1], totals[ROWS][PANELS];
    const idx_t down = (rows + block_rows - 1) / block_rows, across = (columns + block_columns - 1) / block_columns;
    const idx_t block = get_group_id(0), matrix = block / (down * across), batch = matrix % batches;
    const idx_t row = block / across % down * block_rows, column = block % across * block_columns;
    if (IS_UNWANTED(row, row + block_rows, column, column + block_columns)) return;
    const int height = min(block_rows, rows - row), panels = (min(block_columns, columns - column) + WIDTH - 1) / WIDTH;
    const idx_t begin = matrix / batches * span, end = begin + min(span, inner - begin);

    for (idx_t first = begin; first < end; first += DEPTH) {
        const int depth = min((idx_t)DEPTH, end - first);
#if !A_ALONG_INNER
        for (int k = 0; k < depth; k++)
            for (int i = 0; i < (height + STRIP - 1) / STRIP * STRIP; i += WIDTH)
                CAT(VECTORS, _unpack)(A_READ(batch, first + k, min(row + i, rows - 1)), &LEFT(i, k));
#endif
#if B_ALONG_INNER
        for (int p = 0; p < panels; p++) for (int k = 0; k < depth; k++)
#else
        for (int k = 0; k < depth; k++) for (int p = 0; p < panels; p++)
#endif
            right[p][k] = B_READ(batch, first + k, column + p * WIDTH);

        for (int i = 0; i < height; i += STRIP) {
#if A_ALONG_INNER
            for (int s = 0; s < STRIP; s++)
                for (int k = 0; k < depth; k += WIDTH)
                    CAT(VECTORS, _unpack)(A_READ(batch, min(row + i + s, rows - 1), first + k), &LEFT(s, k));
#endif
            for (int p = 0; p < panels; p++) multiply(&LEFT(A_ALONG_INNER ? 0 : i, 0), right[p], depth, &totals[i][p], first > begin);
            if (first + depth == end)
                for (int r = i; r < min(i + STRIP, height); r++)
                    for (int p = 0; p < panels; p++) STORE(totals[r][p], matrix, row + r, column + p * WIDTH);
        }
    }
}
