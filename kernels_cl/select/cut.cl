// The state of a radix selection, and what its two kinds of tile, gpu_tile.cl and cpu_tile.cl, have in common.
// Needs keys.cl.
//
// LISTED      1 if a row's candidates are only the segments in `segments`, `k` to a row and each of
//             2^segment_bits elements. Otherwise they are the whole row.
// PARTITION   0 to write the indices of the `k` smallest, in order of index. 1 to write every element: those
//             before the k-th smallest, those equal to it, and the rest, each class in order of index.
// VALUES      1 for a partition to write values, and not indices.
// DIGIT_BITS  the bits of the key that a pass settles.
// GROUP       work-items in a group.
// TILE        candidates whose keys a group holds at once.

#if VALUES
#define RESULT RESULT_MEMORY
#else
#define RESULT long
#endif
#define BINS (1 << DIGIT_BITS)
#define JOB_PARAMS IN_PARAMS, __global const long *segments, __global RESULT *results, idx_t largest, idx_t length, \
                   idx_t count, idx_t k, idx_t segment_bits
#define JOB_ARGS IN_ARGS, segments, results, largest, length, count, k, segment_bits

// The index of a row's candidate number `i`. In the row's last segment it may be past the end.
#if LISTED
#define INDEX_OF(i) \
    (((idx_t)segments[row * k + ((i) >> segment_bits)] << segment_bits) + ((i) & ((1 << segment_bits) - 1)))
#else
#define INDEX_OF(i) (i)
#endif

// How many candidates have keys below a cut's range, and how many inside it.
typedef struct { idx_t below, inside; } Tally;

// A range of keys that holds the k-th smallest.
typedef struct { key_t low, high; Tally all; } Cut;

INLINE Cut whole_range(idx_t count) { Cut cut = {0, LAST_KEY, {0, count}}; return cut; }

// Whether the keys inside need no telling apart.
INLINE bool is_settled(Cut cut, idx_t k) {
    return cut.low == cut.high || cut.all.inside == (PARTITION ? 1 : k - cut.all.below);
}

// Where the digit starts that follows those which a radix cut has settled.
INLINE int digit_shift(Cut cut) { return max((int)popcount(cut.high - cut.low) - DIGIT_BITS, 0); }

// The place in a row's results of candidate `i`, given those before it; or -1 if it has none.
INLINE idx_t place_of(Cut cut, idx_t k, idx_t i, bool below, bool inside, Tally before) {
#if PARTITION
    idx_t above = cut.all.below + cut.all.inside + (i - before.below - before.inside);
    return below ? before.below : inside ? cut.all.below + before.inside : above;
#else
    idx_t room = k - cut.all.below;
    return below || (inside && before.inside < room) ? before.below + min(before.inside, room) : -1;
#endif
}
