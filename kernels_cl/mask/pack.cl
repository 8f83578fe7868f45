// Packs a mask into a bit vector that answers "how many true values come before this one?" in constant
// time: the two-level rank directory of Jacobson, "Space-efficient static trees and graphs" (1989).
//
// `words` has an entry for every 32 elements: their bits in x, and the count of earlier bits in the same
// tile in y. `pack` leaves each tile's count in `starts`, and `rank_tiles` turns those into running totals.
//
// WIDTH       elements that IN reads at once; 16 on a CPU.
// TILE_WORDS  words in a tile. A GPU has a work-item for each; a CPU has one for the tile.
// RANKERS     work-items in the one group that runs `rank_tiles`.

// A bit for each byte. The product moves the low bit of each of four bytes into the top four bits.
INLINE uint bits_of(uchar16 flags) {
    uint4 nibbles = as_uint4(min(flags, (uchar16)1)) * 0x10204080u >> 28;
    return nibbles.x | nibbles.y << 4 | nibbles.z << 8 | nibbles.w << 12;
}

// The bits of a word that lie within the mask, given how many elements are left at its start.
INLINE uint within(uint bits, idx_t left) { return left >= 32 ? bits : left > 0 ? bits & ((1u << left) - 1) : 0; }

// Replaces `value` by its sum over this work-item and those before it (Hillis and Steele).
#define RUNNING_SUM(value, shared, count) \
    for (int reach = 1; reach < count; reach *= 2) { \
        shared[item] = value; \
        barrier(CLK_LOCAL_MEM_FENCE); \
        if (item >= reach) value += shared[item - reach]; \
        barrier(CLK_LOCAL_MEM_FENCE); \
    }

#ifdef WIDTH

KERNEL void pack(IN_PARAMS, __global uint2 *words, __global long *starts, idx_t size) {
    idx_t tile = get_group_id(0), first = tile * (TILE_WORDS * 32);
#if GPU_SHAPED
    __local uchar16 flags[TILE_WORDS * 2];
    __local uint sums[TILE_WORDS];
    int item = get_local_id(0);
    for (int step = 0; step < 32 / WIDTH; step++) {
        int vector = step * TILE_WORDS + item;
        idx_t i = first + vector * WIDTH;
        ((__local IN_T *)flags)[vector] = i < size ? IN_READ(i) : (IN_T)0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    uint bits = within(bits_of(flags[2 * item]) | bits_of(flags[2 * item + 1]) << 16, size - first - item * 32);
    uint total = popcount(bits);
    RUNNING_SUM(total, sums, TILE_WORDS)
    words[tile * TILE_WORDS + item] = (uint2)(bits, total - popcount(bits));
    if (item == TILE_WORDS - 1) starts[tile] = total;
#else
    uint total = 0;
    for (idx_t i = first, end = min(first + TILE_WORDS * 32, size); i < end; i += 32) {
        uint bits = 0;
        for (int part = 0; part < 32 && i + part < end; part += 16) bits |= bits_of(IN_READ(i + part)) << part;
        bits = within(bits, size - i);
        words[i >> 5] = (uint2)(bits, total);
        total += popcount(bits);
    }
    starts[tile] = total;
#endif
}

#else

// `starts` has room for whole vectors of four, and the grand total goes after the last tile.
KERNEL void rank_tiles(__global long4 *starts, idx_t tiles) {
    __local long sums[RANKERS], earlier;
    int item = get_local_id(0);
    if (item == 0) earlier = 0;
    for (idx_t first = 0; 4 * first <= tiles; first += RANKERS) {
        barrier(CLK_LOCAL_MEM_FENCE);
        idx_t v = first + item;
        long4 counts = 4 * v < tiles ? starts[v] : (long4)0;
        counts &= (long4)(0, 1, 2, 3) < (long)(tiles - 4 * v);
        long own = counts.x + counts.y + counts.z + counts.w, total = item ? own : own + earlier;
        RUNNING_SUM(total, sums, RANKERS)
        if (4 * v <= tiles) starts[v] = total - own + (long4)(0, counts.x, counts.x + counts.y, own - counts.w);
        if (item == RANKERS - 1) earlier = total;
    }
}

#endif
