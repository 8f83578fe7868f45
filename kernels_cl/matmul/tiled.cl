// A matrix product on a GPU. Each group owns a tile of the result, held in registers, and walks the inner
// dimension a slab at a time: while it multiplies one slab out of local memory, the loads of the next are in
// flight. The blocking is that of Volkov and Demmel, "Benchmarking GPUs to tune dense linear algebra" (2008),
// with the two buffers and the ragged first slab of NVIDIA's CUTLASS.
//
// A, B, OUT           readers of (batch, row, inner) and (batch, column, inner), and the writer.
// VALUE               the type that sums are held in.
// ROWS, COLUMNS       the tile. DEPTH is a slab's extent along the inner dimension.
// A_PITCH, B_PITCH    the distance between a slab's lines in local memory.
// THREADS             work-items in a group.
// OWN_ROWS, OWN_COLUMNS   the share of the tile of a work-item or, with MMA, of a warp.
// ROW_RUN, COLUMN_RUN     how many of a work-item's rows and columns are adjacent, and move as one vector.
// ROW_VECTOR, COLUMN_VECTOR   the types of those vectors.
// MMA                 0, or the compute capability whose float64 tensor cores do the multiplying.
// PARTS               2 for complex values, and otherwise 1.

// Rows of tiles in a band (see corner.cl).
#define BAND 8

#if NVIDIA && MMA

// A warp multiplies 16 x 8 x 8 blocks, whose fragments are laid out as the PTX manual says for mma.m16n8k8.
#define SUM_ROWS (OWN_ROWS / 8)
#define SUM_COLUMNS (OWN_COLUMNS / 4)
#define WARP_ROW (thread / 32 / (COLUMNS / OWN_COLUMNS) * OWN_ROWS)
#define WARP_COLUMN (thread / 32 % (COLUMNS / OWN_COLUMNS) * OWN_COLUMNS)
#define COLUMN_OF(j) (WARP_COLUMN + thread % 4 * 2 + (j) / 2 * 8 + (j) % 2)

INLINE void multiply_block(double *upper, double *lower, const double *a, const double *b) {
#if MMA >= 90
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
        : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
    UNROLL for (int part = 0; part < 4; part++) {
        double *sums = part % 2 ? lower : upper;
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(sums[0]), "+d"(sums[1]) : "d"(a[part]), "d"(b[part / 2]));
    }
#endif
}

#if PARTS == 2

#define ROW_OF(i) (WARP_ROW + thread % 32 / 4 + (i) * 8)

// A complex product is four real ones.
INLINE void multiply(VALUE sums[SUM_ROWS][SUM_COLUMNS], __local const VALUE *left, __local const VALUE *right) {
    const uint thread = get_local_id(0);
    left += thread % 4 * A_PITCH + ROW_OF(0);
    right += thread % 4 * B_PITCH + WARP_COLUMN + thread % 32 / 4;
    UNROLL for (int k = 0; k < DEPTH; k += 8)
        UNROLL for (int i = 0; i < SUM_ROWS; i += 2) {
            double a_re[4], a_im[4];
            UNROLL for (int part = 0; part < 4; part++) {
                const VALUE a = left[(k + part / 2 * 4) * A_PITCH + (i + part % 2) * 8];
                a_re[part] = a.x, a_im[part] = a.y;
            }
            UNROLL for (int j = 0; j < SUM_COLUMNS; j += 2) {
                const VALUE near = right[k * B_PITCH + j * 4], far = right[(k + 4) * B_PITCH + j * 4];
                const double b_re[2] = {near.x, far.x}, b_im[2] = {near.y, far.y}, minus_b_im[2] = {-near.y, -far.y};
                double re[4], im[4];
                UNROLL for (int s = 0; s < 4; s++) re[s] = sums[i + s / 2][j + s % 2].x, im[s] = sums[i + s / 2][j + s % 2].y;
                multiply_block(re, re + 2, a_re, b_re);
                multiply_block(im, im + 2, a_re, b_im);
                multiply_block(re, re + 2, a_im, minus_b_im);
                multiply_block(im, im + 2, a_im, b_re);
                UNROLL for (int s = 0; s < 4; s++) sums[i + s / 2][j + s % 2] = (VALUE)(re[s], im[s]);
            }
        }
}

#else

// A block's rows are interleaved, so that the two which a work-item holds are one load.
#define ROW_OF(i) (WARP_ROW + thread % 32 / 4 * 2 + (i) / 2 * 16 + (i) % 2)

INLINE void multiply(VALUE sums[SUM_ROWS][SUM_COLUMNS], __local const VALUE *left, __local const VALUE *right) {
    const uint thread = get_local_id(0);
    left += thread % 4 * A_PITCH + ROW_OF(0);
    right += thread % 4 * B_PITCH + WARP_COLUMN + thread % 32 / 4;
    UNROLL for (int k = 0; k < DEPTH; k += 8) {
        f64x1 b[OWN_COLUMNS / 8][2];
        UNROLL for (int j = 0; j < OWN_COLUMNS / 8; j++)
            UNROLL for (int part = 0; part < 2; part++) b[j][part] = right[(k + part * 4) * B_PITCH + j * 8];
        UNROLL for (int i = 0; i < SUM_ROWS; i += 2) {
            f64x1 a[4];
            UNROLL for (int part = 0; part < 2; part++)
                f64x2_unpack(*(__local const f64x2 *)(left + (k + part * 4) * A_PITCH + i * 8), a + 2 * part);
            UNROLL for (int j = 0; j < OWN_COLUMNS / 8; j++) multiply_block(sums[i] + 2 * j, sums[i + 1] + 2 * j, a, b[j]);
        }
    }
}

#endif
#else

// Neighbouring work-items form patches up to 8 wide, so that a warp reads few distinct words of either slab.
#define SUM_ROWS OWN_ROWS
#define SUM_COLUMNS OWN_COLUMNS
#define DOWN (ROWS / OWN_ROWS)
#define ACROSS (COLUMNS / OWN_COLUMNS)
#define PATCH (ACROSS < 8 ? ACROSS : 8)
// Unrolled, this loop takes some compilers ten seconds.
#if NVIDIA
#define EACH_LINE(k) UNROLL for (int k = 0; k < DEPTH; k++)
#else
#define EACH_LINE(k) _Pragma("unroll 1") for (int k = 0; k < DEPTH; k++)
#endif
#define ROW_OF(i) ((thread / PATCH % DOWN + (i) / ROW_RUN * DOWN) * ROW_RUN + (i) % ROW_RUN)
#define COLUMN_OF(j) ((thread % PATCH + thread / (PATCH * DOWN) * PATCH) * COLUMN_RUN + (j) * ACROSS)

INLINE void multiply(VALUE sums[SUM_ROWS][SUM_COLUMNS], __local const VALUE *left, __local const VALUE *right) {
    const uint thread = get_local_id(0);
    left += ROW_OF(0);
    right += COLUMN_OF(0);
    EACH_LINE(k) {
        VALUE a[OWN_ROWS], b[OWN_COLUMNS];
        UNROLL for (int i = 0; i < OWN_ROWS; i += ROW_RUN)
            CAT(ROW_VECTOR, _unpack)(*(__local const ROW_VECTOR *)(left + k * A_PITCH + i * DOWN), a + i);
        UNROLL for (int j = 0; j < OWN_COLUMNS; j += COLUMN_RUN)
            CAT(COLUMN_VECTOR, _unpack)(*(__local const COLUMN_VECTOR *)(right + k * B_PITCH + j * ACROSS), b + j);
        UNROLL for (int i = 0; i < OWN_ROWS; i++)
            UNROLL for (int j = 0; j < OWN_COLUMNS; j++) sums[i][j] = CAT(VALUE, _add_product)(sums[i][j], a[i], b[j]);
    }
}

#endif

#define FETCH(k, ragged, depth) \
    A_fetch(A_ARGS, &a, batch, row, rows, k, ragged, depth), B_fetch(B_ARGS, &b, batch, column, columns, k, ragged, depth)
#define STASH(buffer, ragged, depth) \
    A_stash(A_ARGS, &a, left[buffer], ragged, depth), B_stash(B_ARGS, &b, right[buffer], ragged, depth)

// Each share of the inner dimension is `span` long, and has its own batches in OUT. A launch covers the rows
// from `top` to `bottom`.
__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1), vec_type_hint(float16)))
void matmul_tiled(A_PARAMS, B_PARAMS, RESULT_PARAMS, idx_t batches, idx_t rows, idx_t columns, idx_t inner, idx_t span,
                  idx_t top, idx_t bottom) {
    __local VALUE left[2][DEPTH * A_PITCH] __attribute__((aligned(16)));
    __local VALUE right[2][DEPTH * B_PITCH] __attribute__((aligned(16)));
    const Corner corner = corner_of(BAND, bottom - top, ROWS, columns, COLUMNS);
    const uint thread = get_local_id(0), matrix = corner.matrix;
    const idx_t row = top + corner.row, column = corner.column;
#ifndef POCL_DEVICE_ADDRESS_BITS  // PoCL 3.1 aborts on this return, which only saves time there.
    if (IS_IDLE || IS_UNWANTED(row, row + ROWS, column, column + COLUMNS)) return;
#endif
    const idx_t batch = matrix % (uint)batches;
    idx_t k = matrix / (uint)batches * span;
    const idx_t end = k + min(span, inner - k);

    // Taking the remainder first leaves the loop with whole slabs, and no tests.
    const int depth = (end - k - 1) % DEPTH + 1;
    A_Slab a;
    B_Slab b;
    FETCH(k, true, depth);
    STASH(0, true, depth);
    barrier(CLK_LOCAL_MEM_FENCE);

    VALUE sums[SUM_ROWS][SUM_COLUMNS];
    UNROLL for (int i = 0; i < SUM_ROWS; i++)
        UNROLL for (int j = 0; j < SUM_COLUMNS; j++) sums[i][j] = (VALUE)0;
    int current = 0;
    k += depth;
    if (k < end) FETCH(k, false, DEPTH);
    _Pragma("unroll 1") while (k < end) {
        multiply(sums, left[current], right[current]);
        current ^= 1;
        STASH(current, false, DEPTH);
        // Loads that start before the barrier cannot be put off by a compiler that is short of registers.
        k += DEPTH;
        FETCH(min(k, end - DEPTH), false, DEPTH);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    multiply(sums, left[current], right[current]);

#if RESULT_IS_READ
    // No load may pass a store to the same array, so all of the loads come first.
    UNROLL for (int i = 0; i < SUM_ROWS; i++)
        UNROLL for (int j = 0; j < SUM_COLUMNS; j++) {
            const idx_t r = row + (int)ROW_OF(i), c = column + (int)COLUMN_OF(j / COLUMN_RUN * COLUMN_RUN) + j % COLUMN_RUN;
            // NVIDIA's compiler starts the loads together only if no test lies between them.
            if (NVIDIA || (r < rows && c < columns)) sums[i][j] = FINISHED(sums[i][j], batch, min(r, rows - 1), min(c, columns - 1));
        }
#endif
    UNROLL for (int i = 0; i < SUM_ROWS; i++)
        UNROLL for (int j = 0; j < SUM_COLUMNS; j += COLUMN_RUN) {
            const idx_t r = row + (int)ROW_OF(i), c = column + (int)COLUMN_OF(j);
            if (r < rows && c < columns) OUT_WRITE(CAT(COLUMN_VECTOR, _pack)(sums[i] + j), (idx_t)matrix, r, c);
        }
}
