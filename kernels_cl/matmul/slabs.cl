// How the slabs of tensor.cl lie in local memory, and how they get there. It has the defines of that file.
//
// A stage holds each plane of A, then each of B. A slab keeps the order of its memory, in lines of 16-byte words:
// - along the inner dimension, a line of DEPTH values for each row or column;
// - otherwise, for each 64 rows or columns, a box of DEPTH lines of 64 values.
// A word's place in its line is XORed with the line's number, so that eight lines' words are in different banks.
// That is the PTX manual's 128-byte swizzle.

#define A_BYTES (ROWS * DEPTH * 2)
#define B_BYTES (COLUMNS * DEPTH * 2)
#define STAGE_BYTES (PLANES * (A_BYTES + B_BYTES))
#define BOX_BYTES (DEPTH * 128)
// Eight lines, after which the swizzle repeats.
#define RING_ALIGNMENT 1024

#define SUMS (OWN_ROWS * OWN_COLUMNS / 32)
#define EACH_SUM(i) UNROLL for (int i = 0; i < SUMS; i++)
#define WARP_ROW (int)((uint)get_local_id(0) / 32 / (COLUMNS / OWN_COLUMNS) * OWN_ROWS)
#define WARP_COLUMN (int)((uint)get_local_id(0) / 32 % (COLUMNS / OWN_COLUMNS) * OWN_COLUMNS)

// The bytes from the start of a slab to a word.
INLINE uint place_of(bool along_inner, uint line, uint word) {
    if (along_inner) return line * DEPTH * 2 + (word ^ (DEPTH == 64 ? line % 8 : line / 2 % 4)) * 16;
    return word / 8 * BOX_BYTES + line * 128 + (word ^ line) % 8 * 16;
}

// A work-item copies the same word of every few lines. `first` is where its first lies in the next slab, and
// `free` is how many of the tile's rows or columns the operand has.
typedef struct { __global const ushort *first; idx_t pitch, plane; int free; } Source;

#define LINE_WORDS ((along_inner ? DEPTH : side) / 8)
#define OWN_LINE (int)((uint)get_local_id(0) / LINE_WORDS)
#define OWN_WORD (int)((uint)get_local_id(0) % LINE_WORDS)

// For the tile whose rows or columns start at `top`, out of `length`, and the share that starts at `k`.
INLINE Source source_of(bool along_inner, int side, __global const ushort *matrix, idx_t pitch, idx_t plane, idx_t top,
                        idx_t length, idx_t k) {
    const long first = ((along_inner ? top : k) + OWN_LINE) * (long)pitch + (along_inner ? k : top) + OWN_WORD * 8;
    const Source source = {matrix + first, pitch, plane, min(length - top, (idx_t)side)};
    return source;
}

// Values past an edge are not read, and become zeros.
INLINE void fetch_slab(bool along_inner, int side, Source *source, uint slab, int depth) {
    const int lines = (along_inner ? source->free : depth) - OWN_LINE;
    const int bytes = 2 * clamp((along_inner ? depth : source->free) - 8 * OWN_WORD, 0, 8);
    slab += place_of(along_inner, OWN_LINE, OWN_WORD);
    UNROLL for (int p = 0; p < PLANES; p++)
        UNROLL for (int line = 0; line < (along_inner ? side : DEPTH); line += THREADS / LINE_WORDS)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                         ::"r"(slab + p * side * DEPTH * 2 + line * (along_inner ? DEPTH * 2 : 128)),
                         "l"((size_t)(source->first + p * (long)source->plane + line * (long)source->pitch)),
                         "r"(line < lines ? bytes : 0) : "memory");
    source->first += along_inner ? DEPTH : DEPTH * (long)source->pitch;
}

// Start the copies of the next slabs, as one group to wait for. `depth` is what is left of the inner dimension.
INLINE void fetch(Source *left, Source *right, uint stage, int depth) {
    if (depth > 0) {
        fetch_slab(A_ALONG_INNER, ROWS, left, stage, depth);
        fetch_slab(B_ALONG_INNER, COLUMNS, right, stage + PLANES * A_BYTES, depth);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
}
