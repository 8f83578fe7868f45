// A large product of stored float64 or complex128 matrices, on the tensor cores of compute capability 9.0. Its slabs
// are copied to a ring of stages in local memory without passing through registers, as in tensor.cl, which leaves
// the tensor cores less time idle than tiled.cl does.
//
// OUT                 the writer of (batch, row, column), with result.cl.
// VALUE, PARTS        the type of a value, and the doubles in it.
// ROWS, COLUMNS       the tile. DEPTH is a slab's extent along the inner dimension.
// OWN_ROWS, OWN_COLUMNS   a warp's share of the tile.
// THREADS, STAGES     work-items in a group, and slabs in the ring.
// A_ALONG_INNER, B_ALONG_INNER   1 if the operand's memory runs along the inner dimension.
// A_PACK, B_PACK      values in one copy: 2 for float64 whose lines are aligned words, and otherwise 1.

// One instruction takes this much of the inner dimension, and a slab has an even number of such steps.
#define STEP 8
// Rows of tiles in a band (see corner.cl).
#define BAND (1024 / ROWS)

// A slab keeps the order of its memory. Its lines are padded so that what a warp loads lies in different banks.
#define LINES(along_inner, side) ((along_inner) ? (side) : DEPTH)
#define PITCH(along_inner, side) ((along_inner) ? DEPTH + 4 : (side) + 4 / PARTS)
#define A_VALUES (LINES(A_ALONG_INNER, ROWS) * PITCH(A_ALONG_INNER, ROWS))
#define STAGE_VALUES (A_VALUES + LINES(B_ALONG_INNER, COLUMNS) * PITCH(B_ALONG_INNER, COLUMNS))
#define PLACE(along_inner, side, free, k) ((along_inner) ? (free) * PITCH(1, side) + (k) : (k) * PITCH(0, side) + (free))

// Sum i of a work-item, in blocks of 16 x 8 that are laid out as the PTX manual says for mma.m16n8k8.
#define SUMS (OWN_ROWS * OWN_COLUMNS / 32)
#define EACH_SUM(i) UNROLL for (int i = 0; i < SUMS; i++)
#define WARP_ROW (int)(thread / 32 / (COLUMNS / OWN_COLUMNS) * OWN_ROWS)
#define WARP_COLUMN (int)(thread / 32 % (COLUMNS / OWN_COLUMNS) * OWN_COLUMNS)
#define ROW_OF(i) (row + WARP_ROW + (int)(thread % 32 / 4) + (i) / (OWN_COLUMNS / 2) * 16 + (i) / 2 % 2 * 8)
#define COLUMN_OF(i) (column + WARP_COLUMN + (int)(thread % 4 * 2) + (i) % (OWN_COLUMNS / 2) / 4 * 8 + (i) % 2)

// Start the copies of the slab whose corner is at `first`. The operand has `free` of its rows or columns and
// `depth` of its inner dimension. Values past those are not read, and become zeros.
INLINE void fetch(bool along_inner, int side, int pack, __local VALUE *slab, __global const VALUE *first, idx_t pitch,
                  int free, int depth) {
    const uint thread = get_local_id(0), copies = (along_inner ? DEPTH : side) / pack;
    const int own_line = thread / copies, place = thread % copies * pack, lines = (along_inner ? free : depth) - own_line;
    const int bytes = sizeof(VALUE) * clamp((along_inner ? depth : free) - place, 0, pack);
    const uint target = (uint)(size_t)(slab + own_line * PITCH(along_inner, side) + place);
    first += own_line * (long)pitch + place;
    UNROLL for (int line = 0; line < LINES(along_inner, side); line += THREADS / copies) {
#define COPY "r"(target + line * PITCH(along_inner, side) * (uint)sizeof(VALUE)), "l"((size_t)(first + line * (long)pitch)), \
    "r"(line < lines ? bytes : 0)
        if (pack * PARTS == 2) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::COPY : "memory");
        else asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::COPY : "memory");
    }
}

// A work-item's part of the blocks of each operand, for one step.
typedef struct { VALUE a[OWN_ROWS / 16][4], b[OWN_COLUMNS / 8][2]; } Fragments;

INLINE void load(Fragments *own, __local const VALUE *stage, int k) {
    const uint thread = get_local_id(0);
    __local const VALUE *left = stage + PLACE(A_ALONG_INNER, ROWS, WARP_ROW + thread % 32 / 4, thread % 4);
    __local const VALUE *right = stage + A_VALUES + PLACE(B_ALONG_INNER, COLUMNS, WARP_COLUMN + thread % 32 / 4, thread % 4);
    UNROLL for (int j = 0; j < OWN_COLUMNS / 8; j++)
        UNROLL for (int v = 0; v < 2; v++) own->b[j][v] = right[PLACE(B_ALONG_INNER, COLUMNS, j * 8, k + v * 4)];
    UNROLL for (int i = 0; i < OWN_ROWS / 16; i++)
        UNROLL for (int v = 0; v < 4; v++) own->a[i][v] = left[PLACE(A_ALONG_INNER, ROWS, i * 16 + v % 2 * 8, k + v / 2 * 4)];
}

// One block, from the real or the imaginary parts of each.
#define BLOCK(sum, a, b) \
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+d"(sums[sum][s]), "+d"(sums[sum][s + 1]), "+d"(sums[sum][s + 2]), "+d"(sums[sum][s + 3]) \
        : "d"(a(0)), "d"(a(1)), "d"(a(2)), "d"(a(3)), "d"(b(0)), "d"(b(1)))
#define EACH_BLOCK(sum, a, b) \
    UNROLL for (int i = 0; i < OWN_ROWS / 16; i++) UNROLL for (int j = 0; j < OWN_COLUMNS / 8; j++) { \
        const int s = i * (OWN_COLUMNS / 2) + 4 * j; \
        BLOCK(sum, a, b); \
    }

INLINE void multiply(double sums[PARTS][SUMS], const Fragments *own) {
#if PARTS == 2
#define A_RE(v) own->a[i][v].x
#define A_IM(v) own->a[i][v].y
#define B_RE(v) own->b[j][v].x
#define B_IM(v) own->b[j][v].y
#define MINUS_B_IM(v) -own->b[j][v].y
#define SUM(i) (VALUE)(sums[0][i], sums[1][i])
    EACH_BLOCK(0, A_RE, B_RE) EACH_BLOCK(1, A_RE, B_IM) EACH_BLOCK(0, A_IM, MINUS_B_IM) EACH_BLOCK(1, A_IM, B_RE)
#else
#define A_RE(v) own->a[i][v]
#define B_RE(v) own->b[j][v]
#define SUM(i) sums[0][i]
    EACH_BLOCK(0, A_RE, B_RE)
#endif
}

// An operand's lines are `pitch` apart, and its matrices `apart`. Each share of the inner dimension is `span` long,
// and has its own batches in OUT. A launch covers the rows from `top` to `bottom`.
__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void matmul_doubles(__global const VALUE *a, idx_t a_offset, idx_t a_apart, idx_t a_pitch,
                    __global const VALUE *b, idx_t b_offset, idx_t b_apart, idx_t b_pitch,
                    RESULT_PARAMS, idx_t batches, idx_t rows, idx_t columns, idx_t inner, idx_t span, idx_t top, idx_t bottom) {
    __local VALUE ring[STAGES][STAGE_VALUES] __attribute__((aligned(16)));
    const uint thread = get_local_id(0);
    const Corner corner = corner_of(BAND, bottom - top, ROWS, columns, COLUMNS);
    const idx_t row = top + corner.row, column = corner.column;
    if (IS_UNWANTED(row, row + ROWS, column, column + COLUMNS)) return;
    const idx_t batch = corner.matrix % (uint)batches, begin = corner.matrix / (uint)batches * span;
    const int height = min(rows - row, (idx_t)ROWS), width = min(columns - column, (idx_t)COLUMNS);
    const idx_t length = min(span, inner - begin);
    a += a_offset + batch * a_apart + (A_ALONG_INNER ? row * a_pitch + begin : begin * a_pitch + row);
    b += b_offset + batch * b_apart + (B_ALONG_INNER ? column * b_pitch + begin : begin * b_pitch + column);

#define FETCH(stage, k) { \
        const int depth = min(length - (k), (idx_t)DEPTH); \
        if (depth > 0) { \
            fetch(A_ALONG_INNER, ROWS, A_PACK, ring[stage], a + (k) * (A_ALONG_INNER ? 1 : a_pitch), a_pitch, height, depth); \
            fetch(B_ALONG_INNER, COLUMNS, B_PACK, ring[stage] + A_VALUES, b + (k) * (B_ALONG_INNER ? 1 : b_pitch), b_pitch, width, depth); \
        } \
        asm volatile("cp.async.commit_group;" ::: "memory"); \
    }
#define AWAIT(unfinished) asm volatile("cp.async.wait_group %0;" ::"n"(unfinished) : "memory"); barrier(CLK_LOCAL_MEM_FENCE)

    double sums[PARTS][SUMS];
    UNROLL for (int p = 0; p < PARTS; p++) EACH_SUM(i) sums[p][i] = 0;
    UNROLL for (int s = 0; s < STAGES; s++) FETCH(s, s * DEPTH)
    AWAIT(STAGES - 1);
    // The fragments of each step are loaded while those of the one before are multiplied, even across slabs.
    Fragments own[2];
    load(own, ring[0], 0);
    uint current = 0;
    _Pragma("unroll 1") for (idx_t k = 0; k < length; k += DEPTH) {
        UNROLL for (int step = 1; step < DEPTH / STEP; step++) {
            load(own + step % 2, ring[current], step * STEP);
            multiply(sums, own + (step - 1) % 2);
        }
        AWAIT(STAGES - 2);
        const uint spent = current;
        current = current + 1 == STAGES ? 0 : current + 1;
        load(own, ring[current], 0);
        FETCH(spent, k + STAGES * DEPTH)
        multiply(sums, own + 1);
    }

    // No load may pass a store to the same array, so an update's loads all come first.
    VALUE results[SUMS];
    EACH_SUM(i) results[i] = FINISHED(SUM(i), batch, min(ROW_OF(i), rows - 1), min(COLUMN_OF(i), columns - 1));
    UNROLL for (int i = 0; i < SUMS; i += 2 / PARTS) {
        const idx_t r = ROW_OF(i), c = COLUMN_OF(i);
        if (r < rows && c < columns) OUT_WRITE(CAT(OUT_T, _pack)(results + i), (idx_t)corner.matrix, r, c);
    }
}
