// A tile of candidates as a CPU's work-item holds it: vectors of keys in the nearest cache. Needs cut.cl.

#define ITEM 0
#define SYNC()
#define EACH_VECTOR(v) for (int v = 0; v * WIDTH < tile->size; v++)

// Lanes past `size` hold the last key.
typedef struct { keys_t keys[TILE / WIDTH]; int size; } Tile;
typedef struct { uint bins[BINS]; Cut cut; } Shared;

INLINE idx_t sum_before(__local Shared *shared, idx_t value, idx_t *total) {
    *total = value;
    return 0;
}

INLINE void load_tile(JOB_PARAMS, idx_t row, idx_t first, Tile *tile) {
    tile->size = min(count - first, (idx_t)TILE);
    EACH_VECTOR(v) {
        const idx_t index = INDEX_OF(first + v * WIDTH);
        keys_t keys = KEYS_OF(IN_READ(row, min(index, length - 1)));
        if (index + WIDTH > length) keys = LANE < (KEY_SIGNED)(length - index) ? keys : (keys_t)LAST_KEY;
        tile->keys[v] = keys;
    }
}

#define IS_BELOW(v) (tile->keys[v] < cut.low)
#define IS_INSIDE(v) (tile->keys[v] - cut.low <= cut.high - cut.low)
// A bit for each lane of a vector that holds a candidate.
#define PRESENT(v) ((1u << min(tile->size - v * WIDTH, WIDTH)) - 1)
#define ALL_LANES ((1u << WIDTH) - 1)

// Counts the next digit of the keys inside.
INLINE void count_tile(__local Shared *shared, const Tile *tile, Cut cut) {
    const int shift = digit_shift(cut);
    EACH_VECTOR(v) {
        uint inside = bits_of(IS_INSIDE(v)) & PRESENT(v);
        if (!inside) continue;
        const keys_t digits = (tile->keys[v] - cut.low) >> shift;
        key_t lanes[WIDTH];
        MANY(vstore)(digits, 0, lanes);
        if (inside != ALL_LANES) {
            for (; inside; inside &= inside - 1) shared->bins[lanes[lowest_bit(inside)]]++;
        } else if (sum(digits != lanes[0]) == 0) {
            // In ordered data each increment would wait for the one before.
            shared->bins[lanes[0]] += WIDTH;
        } else {
            UNROLL for (int l = 0; l < WIDTH; l++) shared->bins[lanes[l]]++;
        }
    }
}

// How many candidates have keys up to `limit`.
INLINE int count_up_to(const Tile *tile, key_t limit) {
    flags_t counts = 0;
    EACH_VECTOR(v) counts -= tile->keys[v] <= limit;
    return min((int)sum(counts), tile->size);
}

INLINE void tally_tile(const Tile *tile, Cut cut, Tally *own) {
    const int below = cut.low ? count_up_to(tile, cut.low - 1) : 0;
    own->below += below, own->inside += count_up_to(tile, cut.high) - below;
}

// Draws a cut's ends in to keys that occur.
INLINE Cut tighten(const Tile *tile, Cut cut) {
    // A key outside wraps around to a distance greater than any inside.
    keys_t from_low = ~(key_t)0, from_high = ~(key_t)0;
    EACH_VECTOR(v) {
        from_low = min(from_low, tile->keys[v] - cut.low);
        from_high = min(from_high, cut.high - tile->keys[v]);
    }
    cut.low += least(from_low), cut.high -= least(from_high);
    return cut;
}

// The settled cut of a row that is a single tile, by bisection, which counts with vectors where a histogram
// cannot. As in Xie et al., "RTop-K" (2024), but on keys, so that it is exact.
INLINE Cut bisect(const Tile *tile, idx_t k) {
    keys_t minima = LAST_KEY;
    EACH_VECTOR(v) minima = min(minima, tile->keys[v]);
    // Each lane has a key no greater than its own minimum.
    Cut cut = {least(minima), k <= WIDTH ? greatest(minima) : LAST_KEY};
    if (k > WIDTH) cut = tighten(tile, cut);
    cut.all.inside = count_up_to(tile, cut.high);
    for (int stalls = 0; !is_settled(cut, k);) {
        const key_t middle = cut.low + (cut.high - cut.low) / 2;
        const idx_t left = count_up_to(tile, middle) - cut.all.below, inside = cut.all.inside;
        const bool in_left = cut.all.below + left >= k;
        cut.low = in_left ? cut.low : middle + 1, cut.high = in_left ? middle : cut.high;
        cut.all.below += in_left ? 0 : left, cut.all.inside = in_left ? left : inside - left;
        // Halving a range that is mostly empty, as around zero or equal keys, would take a round for each bit.
        stalls = cut.all.inside == inside ? stalls + 1 : 0;
        if (stalls == 2) cut = tighten(tile, cut), stalls = 0;
    }
    return cut;
}

#if VALUES
#define RESULT_TYPE IN_T
#define RESULT_TYPE1 IN_T1
#define RESULTS_AT(i) IN_READ(row, i)
#else
#define RESULT_TYPE CAT(i64x, WIDTH)
#define RESULT_TYPE1 i64x1
#define RESULTS_AT(i) ((long)(i) + CAT(convert_long, WIDTH)(MANY(LANES)))
#endif

// Writes the tile's results, and adds it to `before`.
INLINE void emit_tile(JOB_PARAMS, __local Shared *shared, idx_t row, idx_t first, const Tile *tile, Cut cut,
                      Tally *before) {
    results += row * (PARTITION ? length : k);
    Tally here = *before;
    EACH_VECTOR(v) {
        const idx_t i = first + v * WIDTH;
        const uint present = PRESENT(v), below = bits_of(IS_BELOW(v));
#if PARTITION
        const uint inside = bits_of(IS_INSIDE(v)) & present;
        const RESULT_TYPE vector = RESULTS_AT(i);
        const uint classes[3] = {below, inside, present & ~(below | inside)};
        RESULT_TYPE1 lanes[WIDTH];
        CAT(RESULT_TYPE, _unpack)(vector, lanes);
        if (below == ALL_LANES || inside == ALL_LANES || classes[2] == ALL_LANES) {
            CAT(RESULT_TYPE, _store)(results + place_of(cut, k, i, below, inside, here), vector);
        } else if (!inside && present == ALL_LANES) {
            // The common case has no branch that depends on the data.
            idx_t low = place_of(cut, k, i, true, false, here), high = place_of(cut, k, i, false, false, here);
            UNROLL for (int l = 0; l < WIDTH; l++) {
                const int is_below = below >> l & 1;
                CAT(RESULT_TYPE1, _store)(results + (high ^ ((low ^ high) & -(idx_t)is_below)), lanes[l]);
                low += is_below, high += 1 - is_below;
            }
        } else {
            for (int c = 0; c < 3; c++) {
                idx_t place = place_of(cut, k, i, c == 0, c == 1, here);
                for (uint bits = classes[c]; bits; bits &= bits - 1)
                    CAT(RESULT_TYPE1, _store)(results + place++, lanes[lowest_bit(bits)]);
            }
        }
        here.below += popcount(below), here.inside += popcount(inside);
#else
        // Once there is no room for those inside, their count no longer matters.
        uint bits = here.inside < k - cut.all.below ? bits_of(tile->keys[v] <= cut.high) & present : below;
        for (; bits; bits &= bits - 1) {
            const int l = lowest_bit(bits), is_below = below >> l & 1;
            const idx_t place = place_of(cut, k, i + l, is_below, !is_below, here);
            if (place >= 0) results[place] = INDEX_OF(i) + l;
            here.below += is_below, here.inside += 1 - is_below;
        }
#endif
    }
    *before = here;
}
