// A matrix product as dot products, straight from global memory: for results too narrow to fill a tile.
// A patch of results is summed in registers, spread along the inner dimension over the lanes of a vector on
// a CPU, and over neighbouring work-items on a GPU.
//
// A, B, OUT       readers of (batch, row, inner) and (batch, column, inner), and the writer.
// VALUE, VECTORS  the type that sums are held in, and WIDTH of them.
// ROWS, COLUMNS   the patch.
// SHARERS         work-items that share a patch, out of the THREADS in a group.
// STRIDE          how far apart they are: 1, or THREADS / SHARERS for a matrix whose memory runs across the inner
//                 dimension, so that neighbours take neighbouring patches.
// ABREAST         how many steps of the inner dimension a GPU's work-item loads at once.

#define EACH_SUM UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < COLUMNS; j++)

// Lanes from `count` on are left out.
INLINE void add_products(A_PARAMS, B_PARAMS, VECTORS sums[ROWS][COLUMNS], idx_t batch, idx_t row, idx_t rows, idx_t column,
                         idx_t columns, idx_t k, idx_t count) {
    VECTORS a[ROWS], b[COLUMNS];
    UNROLL for (int i = 0; i < ROWS; i++) a[i] = A_READ(batch, min(row + i, rows - 1), k);
    UNROLL for (int j = 0; j < COLUMNS; j++) b[j] = B_READ(batch, min(column + j, columns - 1), k);
    EACH_SUM {
        VECTORS sum = CAT(VECTORS, _add_product)(sums[i][j], a[i], b[j]);
        sums[i][j] = count == WIDTH ? sum : CAT(VECTORS, _select)(CAT(LANES, WIDTH) < count, sum, sums[i][j]);
    }
}

// Each share of the inner dimension is `span` long, and has its own batches in OUT. A work-item takes `run`
// consecutive patches, of `patches` in all.
KERNEL void matmul_dots(A_PARAMS, B_PARAMS, RESULT_PARAMS, idx_t batches, idx_t rows, idx_t columns, idx_t inner, idx_t span,
                        idx_t patches, idx_t run) {
    __local VALUE shared[SHARERS > 1 ? THREADS : 1];
    const int lane = (uint)get_local_id(0) / STRIDE % SHARERS;
    const int place = STRIDE > 1 ? (uint)get_local_id(0) % STRIDE : (uint)get_local_id(0) / SHARERS;
    const idx_t down = (rows + ROWS - 1) / ROWS, across = (columns + COLUMNS - 1) / COLUMNS;
    const idx_t first = ((idx_t)get_group_id(0) * (THREADS / SHARERS) + place) * run;
    // Spare work-items repeat the last patch, so that they reach the barriers.
    const idx_t patch = min(first, patches - 1), line = patch / across;
    idx_t matrix = line / down, row = (line - matrix * down) * ROWS, column = (patch - line * across) * COLUMNS;
    idx_t share = matrix < batches ? 0 : matrix / batches;
#if !GPU_SHAPED
    for (idx_t left = min(run, patches - first); left > 0; left--)
#endif
    {
        const idx_t batch = matrix - share * batches, end = share * span + min(span, inner - share * span);
        VECTORS sums[ROWS][COLUMNS];
        EACH_SUM sums[i][j] = CAT(VECTORS, _zero)();
        idx_t k = share * span + lane;
#if GPU_SHAPED
        // Memory is kept busy only by many loads at once, so these are started before any of them is used.
        for (; k + (ABREAST - 1) * SHARERS < end; k += ABREAST * SHARERS) {
            A_Leaves a[ABREAST][ROWS];
            B_Leaves b[ABREAST][COLUMNS];
            UNROLL for (int s = 0; s < ABREAST; s++) {
                UNROLL for (int i = 0; i < ROWS; i++) a[s][i] = A_LOAD(batch, min(row + i, rows - 1), k + s * SHARERS);
                UNROLL for (int j = 0; j < COLUMNS; j++) b[s][j] = B_LOAD(batch, min(column + j, columns - 1), k + s * SHARERS);
            }
            UNROLL for (int s = 0; s < ABREAST; s++)
                EACH_SUM sums[i][j] = CAT(VALUE, _add_product)(sums[i][j], A_EVAL(a[s][i]).v0, B_EVAL(b[s][j]).v0);
        }
#endif
        for (; k + WIDTH <= end; k += SHARERS * WIDTH) add_products(A_ARGS, B_ARGS, sums, batch, row, rows, column, columns, k, WIDTH);
        if (WIDTH > 1 && k < end) add_products(A_ARGS, B_ARGS, sums, batch, row, rows, column, columns, k, end - k);
        VALUE totals[ROWS * COLUMNS];
        EACH_SUM {
            UNROLL for (int apart = WIDTH / 2; apart > 0; apart /= 2)
                sums[i][j] = CAT(VECTORS, _plus)(sums[i][j], CAT(VECTORS, _fold)(sums[i][j], apart));
            totals[i * COLUMNS + j] = CAT(VECTORS, _first)(sums[i][j]);
        }
#if SHARERS > 1
        _Pragma("unroll 1") for (int s = 0; s < ROWS * COLUMNS; s++) totals[s] = sum_shared(totals[s], lane, shared);
#endif
        if (lane == 0 && first < patches)
            EACH_SUM if (row + i < rows && column + j < columns) STORE(totals[i * COLUMNS + j], matrix, row + i, column + j);
        if ((column += COLUMNS) >= columns) column = 0, row += ROWS;
        if (row >= rows) row = 0, share += ++matrix == (share + 1) * batches;
    }
}
