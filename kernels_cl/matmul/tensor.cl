// A matrix product of 16-bit floats on NVIDIA's tensor cores, summed in float32. Each group owns a tile of the
// result. Slabs of the operands are copied to a ring of stages in local memory, without passing through registers,
// while earlier ones are multiplied. The pipeline is that of NVIDIA's CUTLASS.
//
// A float32 product comes as three planes of bfloat16 for each operand, which add up to it exactly (planes.cl).
// Tensor cores truncate as they add. So the product of the leading planes is summed there for just one slab, and
// the small products have sums of their own, as in Ootomo and Yokota, "Recovering single precision accuracy from
// Tensor Cores while surpassing the FP32 theoretical peak performance" (2022).
//
// It follows slabs.cl, and warp.cl or warpgroup.cl.
// OUT                 the writer of (batch, row, column), with result.cl.
// OUT_IN_WORDS        1 if it writes aligned words of eight float16s, and 0 if pairs of real values.
// ROWS, COLUMNS       the tile. DEPTH is a slab's extent along the inner dimension: 32 or 64.
// OWN_ROWS, OWN_COLUMNS   a warp's share of the tile.
// THREADS, STAGES     work-items in a group, and slabs in the ring.
// PLANES              1 for float16, and 3 for float32.
// PARTS               2 for complex64, whose planes are those of a real product twice as deep and wide. Otherwise 1.
// A_ALONG_INNER, B_ALONG_INNER   1 if the operand's memory runs along the inner dimension.

// Rows of tiles in a band (see corner.cl).
#define BAND (2048 / ROWS)
// How many slabs are on their way while one is multiplied.
#define AHEAD (STAGES - 1 - UNFINISHED)
// Sum i of a work-item, in blocks of 16 x 8 that are laid out as the PTX manual says for mma.m16n8k16.
#define ROW_OF(i) (row + WARP_ROW + (int)(thread % 32 / 4) + (i) / (OWN_COLUMNS / 2) * 16 + (i) / 2 % 2 * 8)
#define BLOCK_COLUMN_OF(i) (column + WARP_COLUMN + (i) % (OWN_COLUMNS / 2) / 4 * 8)
#define COLUMN_OF(i) (BLOCK_COLUMN_OF(i) + (int)(thread % 4 * 2) + (i) % 2)

// Four neighbouring work-items each have a pair of values from four blocks. This gives each one block's eight.
INLINE void transpose_pairs(uint pairs[4]) {
    UNROLL for (int apart = 1; apart <= 2; apart *= 2)
        UNROLL for (int low = 0; low < 4; low++) {
            if (low & apart) continue;
            const bool is_high = get_local_id(0) & apart;
            uint pair = is_high ? pairs[low] : pairs[low + apart];
            asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(pair) : "r"(apart));
            pairs[low] = is_high ? pair : pairs[low];
            pairs[low + apart] = is_high ? pairs[low + apart] : pair;
        }
}

// An operand's lines are `pitch` apart, its matrices `apart`, and its planes `plane`. All are multiples of 8, as is
// its offset. Each share of the inner dimension is `span` long, a multiple of DEPTH, and has its own batches in OUT.
__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void matmul_tensor(__global const ushort *a, idx_t a_offset, idx_t a_apart, idx_t a_pitch, idx_t a_plane,
                   __global const ushort *b, idx_t b_offset, idx_t b_apart, idx_t b_pitch, idx_t b_plane,
                   RESULT_PARAMS, idx_t batches, idx_t rows, idx_t columns, idx_t inner, idx_t span) {
    __local uint4 memory[(STAGES * STAGE_BYTES + RING_ALIGNMENT) / 16];
    const uint ring = ((uint)(size_t)memory + RING_ALIGNMENT - 1) / RING_ALIGNMENT * RING_ALIGNMENT;
    columns *= PARTS, inner *= PARTS, span *= PARTS;
    const Corner corner = corner_of(BAND, rows, ROWS, columns, COLUMNS);
    const uint thread = get_local_id(0), matrix = corner.matrix;
    const idx_t row = corner.row, column = corner.column;
    if (IS_IDLE || IS_UNWANTED(row, row + ROWS, column / PARTS, (column + COLUMNS) / PARTS)) return;
    const idx_t batch = matrix % (uint)batches, begin = matrix / (uint)batches * span;
    const int length = min(span, inner - begin);

    Source left = source_of(A_ALONG_INNER, ROWS, a + a_offset + batch * a_apart, a_pitch, a_plane, row, rows, begin);
    Source right = source_of(B_ALONG_INNER, COLUMNS, b + b_offset + batch * b_apart, b_pitch, b_plane, column, columns, begin);
    UNROLL for (int s = 0; s < AHEAD; s++) fetch(&left, &right, ring + s * STAGE_BYTES, length - s * DEPTH);

    float sums[SUMS];
    EACH_SUM(i) sums[i] = 0;
#if PLANES > 1
    float leading[SUMS], small[SUMS];
    EACH_SUM(i) leading[i] = small[i] = 0;
#endif
    uint current = 0, next = AHEAD;
    _Pragma("unroll 1") for (int k = 0; k < length; k += DEPTH) {
        asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
        publish();
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint stage = ring + current * STAGE_BYTES;
#define FETCH_NEXT() fetch(&left, &right, ring + next * STAGE_BYTES, length - k - AHEAD * DEPTH)
#if PLANES > 1
        // The product of the two last planes is under 2^-33 of the whole. The order keeps the tensor cores busy
        // while the copies are started, and while the leading sums are added up.
        multiply(small, stage, 2, 1, true), multiply(small, stage, 1, 2, true), multiply(small, stage, 1, 1, true);
        FETCH_NEXT();
        multiply(leading, stage, 0, 0, false);
        end_products();
        multiply(small, stage, 2, 0, true), multiply(small, stage, 0, 2, true);
        multiply(small, stage, 1, 0, true), multiply(small, stage, 0, 1, true);
        end_products();
        AWAIT_PRODUCTS(1, leading);
        EACH_SUM(i) sums[i] += leading[i];
        AWAIT_PRODUCTS(0, small);
#elif BY_WARPGROUPS
        multiply(sums, stage, 0, 0, true);
        end_products();
        FETCH_NEXT();
        AWAIT_PRODUCTS(UNFINISHED, sums);
#else
        FETCH_NEXT();
        multiply(sums, stage);
#endif
        current = current + 1 == STAGES ? 0 : current + 1;
        next = next + 1 == STAGES ? 0 : next + 1;
    }
#if PLANES > 1
    EACH_SUM(i) sums[i] += small[i];
#elif BY_WARPGROUPS
    AWAIT_PRODUCTS(0, sums);
#endif

#if RESULT_IS_READ
    // No load may pass a store to the same array, so all of the loads come first.
    UNROLL for (int i = 0; i < SUMS; i += PARTS) {
        const idx_t r = min(ROW_OF(i), rows - 1), c = min(COLUMN_OF(i), columns - 1) / PARTS;
#if PARTS == 2
        const float2 value = FINISHED((float2)(sums[i], sums[i + 1]), batch, r, c);
        sums[i] = value.x, sums[i + 1] = value.y;
#else
        sums[i] = FINISHED(sums[i], batch, r, c);
#endif
    }
#endif
    EACH_SUM(i) {
#if OUT_IN_WORDS
        if (i % 16 != 0 && i % 16 != 2) continue;
        uint pairs[4];
        UNROLL for (int p = 0; p < 4; p++)
            asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pairs[p]) : "f"(sums[i + 4 * p + 1]), "f"(sums[i + 4 * p]));
        transpose_pairs(pairs);
        const idx_t r = ROW_OF(i), word = BLOCK_COLUMN_OF(i) / 8 + (int)(thread % 4);
        if (r < rows && word < columns / 8) OUT_WRITE(as_double2((uint4)(pairs[0], pairs[1], pairs[2], pairs[3])), batch, r, word);
#else
        if (i % 2) continue;
        const idx_t r = ROW_OF(i), c = COLUMN_OF(i);
        if (r < rows && c < columns) OUT_WRITE((float2)(sums[i], sums[i + 1]), (idx_t)matrix, r, c / PARTS);
#endif
    }
}
