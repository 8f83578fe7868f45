// Multiplies a stage of tensor.cl a warp at a time, from registers, as compute capability 8.0 and later can.

// A product is finished before the next one starts.
#define UNFINISHED 0

// A barrier is enough to show a work-item's copies to the others.
INLINE void publish(void) {}

// Four blocks of 8 x 8. Each eight work-items name the corner of one.
INLINE void load_blocks(bool along_inner, uint slab, uint side, uint k, uint blocks[4]) {
    const uint lane = (uint)get_local_id(0) % 8;
#define BLOCKS "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
    if (along_inner)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : BLOCKS : "r"(slab + place_of(true, side + lane, k / 8)) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : BLOCKS : "r"(slab + place_of(false, k + lane, side / 8)) : "memory");
}

INLINE void multiply(float sums[SUMS], uint stage) {
    const uint odd = (uint)get_local_id(0) & 8, upper = (uint)get_local_id(0) / 2 & 8;
    UNROLL for (int k = 0; k < DEPTH; k += 16) {
        uint a[OWN_ROWS / 16][4], b[OWN_COLUMNS / 4];
        UNROLL for (int i = 0; i < OWN_ROWS / 16; i++) load_blocks(A_ALONG_INNER, stage, WARP_ROW + i * 16 + odd, k + upper, a[i]);
        UNROLL for (int j = 0; j < OWN_COLUMNS / 16; j++)
            load_blocks(B_ALONG_INNER, stage + A_BYTES, WARP_COLUMN + j * 16 + upper, k + odd, b + 4 * j);
        UNROLL for (int i = 0; i < OWN_ROWS / 16; i++)
            UNROLL for (int j = 0; j < OWN_COLUMNS / 8; j++) {
                float *block = sums + i * (OWN_COLUMNS / 2) + 4 * j;
                asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                    : "+f"(block[0]), "+f"(block[1]), "+f"(block[2]), "+f"(block[3])
                    : "r"(a[i][0]), "r"(a[i][1]), "r"(a[i][2]), "r"(a[i][3]), "r"(b[2 * j]), "r"(b[2 * j + 1]));
            }
    }
}
