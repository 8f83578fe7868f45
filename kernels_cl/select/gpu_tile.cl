// A tile of candidates as a GPU holds it: in registers, with neighbours in neighbouring work-items.
// Needs cut.cl. Every work-item of a group must make each call.

#define ITEM ((int)get_local_id(0))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define ROUNDS (TILE / GROUP)
#define WORDS (TILE / 32)
#define EACH_ROUND(r, i) UNROLL for (int r = 0, i = ITEM; r < ROUNDS; r++, i += GROUP)

typedef struct { key_t keys[ROUNDS]; int size; } Tile;

typedef struct {
    uint bins[BINS] __attribute__((aligned(16)));
    // For each 32 candidates: a bit for each that is below or inside, and how many before them are, in 16 bits each.
    uint below[WORDS], inside[WORDS], before[WORDS];
    idx_t sums[GROUP], totals[GROUP / 32];
    Cut cut;
} Shared;

// The sum of `value` over the earlier work-items. `total` gets the sum over all.
INLINE idx_t sum_before(__local Shared *shared, idx_t value, idx_t *total) {
    const int lane = ITEM % 32;
    idx_t sum = value;
#if NVIDIA && !WIDE
    UNROLL for (int step = 1; step < 32; step *= 2) {
        int other;
        asm volatile("shfl.sync.up.b32 %0, %1, %2, 0, 0xffffffff;" : "=r"(other) : "r"(sum), "r"(step));
        if (lane >= step) sum += other;
    }
    SYNC();
    if (lane == 31) shared->totals[ITEM / 32] = sum;
    SYNC();
#else
    shared->sums[ITEM] = value;
    SYNC();
    if (lane == 0) {
        for (int i = 1; i < 32; i++) shared->sums[ITEM + i] = sum += shared->sums[ITEM + i];
        shared->totals[ITEM / 32] = sum;
    }
    SYNC();
    sum = shared->sums[ITEM];
#endif
    *total = 0;
    UNROLL for (int warp = 0; warp < GROUP / 32; warp++) {
        *total += shared->totals[warp];
        if (warp < ITEM / 32) sum += shared->totals[warp];
    }
    return sum - value;
}

INLINE void load_tile(JOB_PARAMS, idx_t row, idx_t first, Tile *tile) {
    tile->size = min(count - first, (idx_t)TILE);
    idx_t indices[ROUNDS];
    EACH_ROUND(r, i) indices[r] = INDEX_OF(min(first + i, count - 1));
    IN_Leaves leaves[ROUNDS];
    EACH_ROUND(r, i) leaves[r] = IN_LOAD(row, LISTED ? min(indices[r], length - 1) : indices[r]);
    EACH_ROUND(r, i) {
        key_t key = KEYS_OF(IN_EVAL(leaves[r]).v0);
        tile->keys[r] = LISTED && indices[r] >= length ? LAST_KEY : key;
    }
}

#define IS_BELOW(r, i) (i < tile->size && tile->keys[r] < cut.low)
#define IS_INSIDE(r, i) (i < tile->size && tile->keys[r] - cut.low <= cut.high - cut.low)

// Counts the next digit of the keys inside.
INLINE void count_tile(__local Shared *shared, const Tile *tile, Cut cut) {
    const int shift = digit_shift(cut);
    EACH_ROUND(r, i) if (IS_INSIDE(r, i)) atomic_add(shared->bins + (uint)((tile->keys[r] - cut.low) >> shift), 1u);
}

// Adds this work-item's share of the tile to `own`.
INLINE void tally_tile(const Tile *tile, Cut cut, Tally *own) {
    EACH_ROUND(r, i) own->below += IS_BELOW(r, i), own->inside += IS_INSIDE(r, i);
}

INLINE void set_flags(__local uint *words, int i, bool flag) {
#if NVIDIA
    uint word;
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff; }"
                 : "=r"(word) : "r"((int)flag));
    if (ITEM % 32 == 0) words[(uint)i / 32] = word;
#else
    if (flag) atomic_or(words + i / 32, 1u << i % 32);
#endif
}

// Writes the tile's results, and adds it to `before`.
INLINE void emit_tile(JOB_PARAMS, __local Shared *shared, idx_t row, idx_t first, const Tile *tile, Cut cut,
                      Tally *before) {
#if VALUES
    IN_T values[ROUNDS];
    EACH_ROUND(r, i) values[r] = IN_READ(row, min(first + i, count - 1));
#endif
#if !NVIDIA
    if (ITEM < WORDS) shared->below[ITEM] = shared->inside[ITEM] = 0;
    SYNC();
#endif
    EACH_ROUND(r, i) set_flags(shared->below, i, IS_BELOW(r, i)), set_flags(shared->inside, i, IS_INSIDE(r, i));
    SYNC();
    idx_t own = ITEM < WORDS ? popcount(shared->below[ITEM]) | popcount(shared->inside[ITEM]) << 16 : 0, total;
    idx_t earlier = sum_before(shared, own, &total);
    if (ITEM < WORDS) shared->before[ITEM] = earlier;
    SYNC();
    results += row * (PARTITION ? length : k);
    const uint lower_lanes = (1u << ITEM % 32) - 1;
    EACH_ROUND(r, i) {
        if (i >= tile->size || (!PARTITION && tile->keys[r] > cut.high)) continue;
        const uint word = (uint)i / 32, counts = shared->before[word];
        Tally here = {before->below + (counts & 0xFFFF) + popcount(shared->below[word] & lower_lanes),
                      before->inside + (counts >> 16) + popcount(shared->inside[word] & lower_lanes)};
        idx_t place = place_of(cut, k, first + i, IS_BELOW(r, i), IS_INSIDE(r, i), here);
#if VALUES
        CAT(IN_T1, _store)(results + place, values[r]);
#else
        if (place >= 0) results[place] = INDEX_OF(first + i);
#endif
    }
    before->below += total & 0xFFFF, before->inside += total >> 16;
    SYNC();
}
