// Copies the elements that a packed mask selects (see pack.cl) to a dense run, or back from one. An
// element's place in the run is its rank in the mask, so work-items need not cooperate, and an element
// that is not selected is neither loaded nor worked out.
//
// EXPAND      0 if OUT is the dense run; 1 if IN is.
// TILE_WORDS  words in a tile of the mask.
// BATCH       on a GPU, elements for each work-item, whose loads are all issued before the first store.
//             For a sparse mask it is 32: a work-item takes a word, and visits only the bits that are set.

#if EXPAND
#define FROM(i, rank) (rank)
#define TO(i, rank) (i)
#else
#define FROM(i, rank) (i)
#define TO(i, rank) (rank)
#endif

#define MOVE(i, rank) OUT_WRITE(IN_READ(FROM(i, rank)), TO(i, rank))
#define MOVE_EACH(type, bits, i, rank) \
    for (type left = bits; left; left &= left - 1, rank++) MOVE(i + (idx_t)popcount(~left & (left - 1)), rank);

KERNEL void move_selected(
    IN_PARAMS, OUT_PARAMS, __global const uint2 *words, __global const long *starts, idx_t size
) {
#if GPU_SHAPED && BATCH == 32
    idx_t i = (idx_t)get_global_id(0) * 32;
    uint2 word = words[get_global_id(0)];
    idx_t rank = starts[get_group_id(0)] + word.y;
    MOVE_EACH(uint, word.x, i, rank)
#elif GPU_SHAPED
    // A group covers a power of two of elements within one tile, and every word of a tile is defined.
    idx_t base = (idx_t)get_group_id(0) * (TILE_WORDS * BATCH), first = base + get_local_id(0);
    idx_t start = starts[base / (TILE_WORDS * 32)], ranks[BATCH];
    uint bit = 1u << (first & 31);
    IN_Leaves leaves[BATCH];
    UNROLL for (int k = 0; k < BATCH; k++) {
        uint2 word = words[(first + k * TILE_WORDS) >> 5];
        ranks[k] = word.x & bit ? start + word.y + popcount(word.x & (bit - 1)) : -1;
    }
    UNROLL for (int k = 0; k < BATCH; k++) {
        if (ranks[k] >= 0) leaves[k] = IN_LOAD(FROM(first + k * TILE_WORDS, ranks[k]));
    }
    UNROLL for (int k = 0; k < BATCH; k++) {
        if (ranks[k] >= 0) OUT_WRITE(IN_EVAL(leaves[k]).v0, TO(first + k * TILE_WORDS, ranks[k]));
    }
#else
    idx_t tile = get_group_id(0), first = tile * (TILE_WORDS * 32), rank = starts[tile];
    for (idx_t i = first, end = min(first + TILE_WORDS * 32, size); i < end; i += 64) {
        // Two words at once, since leaving the inner loop is what the processor fails to predict.
        ulong bits = words[i >> 5].x | (i + 32 < end ? (ulong)words[(i >> 5) + 1].x << 32 : 0);
        if (bits == ULONG_MAX) {
            for (idx_t chosen = i; chosen < i + 64; chosen++, rank++) MOVE(chosen, rank);
        } else {
            MOVE_EACH(ulong, bits, i, rank)
        }
    }
#endif
}
