// A product with few rows on a CPU, such as vector by matrix. It is bound by reading B, so B streams past
// once, a few lines abreast, and is added into sums that stay in the L1 cache.
//
// A, B, OUT       readers of (batch, row, inner) and (batch, inner, column), and the writer.
// VALUE, VECTORS  the type that sums are held in, and WIDTH of them.
// SUMS            how many VECTORS a work-item's sums may take.
// ROWS            the number of rows.

// Enough streams to reach a core's bandwidth, and few enough to stay in registers.
#define LINES 6

INLINE void add_lines(A_PARAMS, B_PARAMS, VECTORS *sums, idx_t batch, idx_t column, int panels, idx_t k, int lines) {
    VALUE a[ROWS][LINES];
    UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int l = 0; l < LINES; l++) if (l < lines) a[r][l] = A_READ(batch, (idx_t)r, k + l);
    for (int p = 0; p < panels; p++) {
        VECTORS b[LINES];
        UNROLL for (int l = 0; l < LINES; l++) if (l < lines) b[l] = B_READ(batch, k + l, column + p * WIDTH);
        UNROLL for (int r = 0; r < ROWS; r++, sums++) {
            VECTORS sum = *sums;
            UNROLL for (int l = 0; l < LINES; l++) if (l < lines) sum = CAT(VECTORS, _add_product)(sum, CAT(VECTORS, _splat)(a[r][l]), b[l]);
            *sums = sum;
        }
    }
}

// Each share of the inner dimension is `span` long, and has its own batches in OUT.
KERNEL void matmul_streamed(A_PARAMS, B_PARAMS, RESULT_PARAMS, idx_t batches, idx_t rows, idx_t columns, idx_t inner, idx_t span,
                            idx_t block_columns) {
    VECTORS sums[SUMS];
    const idx_t across = (columns + block_columns - 1) / block_columns, block = get_group_id(0);
    const idx_t matrix = block / across, batch = matrix % batches, column = block % across * block_columns;
    const int panels = (min(block_columns, columns - column) + WIDTH - 1) / WIDTH;
    idx_t k = matrix / batches * span;
    const idx_t end = k + min(span, inner - k);
    for (int i = 0; i < panels * rows; i++) sums[i] = CAT(VECTORS, _zero)();
    for (; k + LINES <= end; k += LINES) add_lines(A_ARGS, B_ARGS, sums, batch, column, panels, k, LINES);
    for (; k < end; k++) add_lines(A_ARGS, B_ARGS, sums, batch, column, panels, k, 1);
    for (idx_t r = 0; r < rows; r++)
        for (int p = 0; p < panels; p++) STORE(sums[p * rows + r], matrix, r, column + p * WIDTH);
}
