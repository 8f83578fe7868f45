// The element of a given rank in each window, from tiles (tile.cl) of keys (keys.cl).
//
// A small window is held in registers, and goes through those exchanges of a sorting network that its rank
// needs. Any other is bisected, as in Torben Mogensen's median (Devillard, "Fast median search", 1998): a
// pass counts the keys up to the middle of a range, and shrinks the range to the keys on the side that has
// the rank. That takes about log n passes, and never more than a key has bits.
//
// NETWORK   how many places the small window has, or 0.
// EXCHANGES its network, as a list of EXCHANGE(a, b), and RANK the place that then has the result.
// OUT       writes the results.

#define ELEMENT(k) GET(start + offsets[k])
#if GPU_SHAPED
// One instruction on a GPU, like max(). Intel's CPU compiler crashes on a long run of scalar min() and max().
#define GREATER(a, b, lesser) WRAP(WRAP(a, +, b), -, lesser)
#else
#define GREATER(a, b, lesser) max(a, b)
#endif
#define EXCHANGE(a, b) \
    { \
        const T lesser = min(keys[a], keys[b]); \
        keys[b] = GREATER(keys[a], keys[b], lesser), keys[a] = lesser; \
    }

KERNEL void rank_filter(IN_PARAMS, OUT_PARAMS, TILE_PARAMS, int taps, int rank) {
    EACH_TILE {
        LOAD_TILE;
        for (int first = 0; first < runs; first += GROUP) {
            idx_t at[AXES];
            const int start = locate(&tiling, corner, min(first + ME, runs - 1), at);
#if NETWORK
            T keys[NETWORK];
            UNROLL for (int k = 0; k < NETWORK; k++) keys[k] = ELEMENT(k);
            EXCHANGES
            const T found = keys[RANK];
#else
            T found = ELEMENT(0), high = found;
            for (int k = 1; k < taps; k++) found = min(found, ELEMENT(k)), high = max(high, ELEMENT(k));
            while (ANY(found < high)) {
                // This shift wraps around just past the middle, so that the keys on either side of it become
                // the largest and the smallest.
                const T middle = hadd(found, high), shift = WRAP((T)HIGHEST_KEY, -, middle);
                T above = (T)0, largest = (T)~HIGHEST_KEY, smallest = (T)HIGHEST_KEY;
                for (int k = 0; k < taps; k++) {
                    const T key = ELEMENT(k), shifted = WRAP(key, +, shift);
                    above += key > middle ? (T)1 : (T)0;
                    largest = max(largest, shifted), smallest = min(smallest, shifted);
                }
                const T is_above = above >= (S)(taps - rank);
                found = is_above ? WRAP(smallest, -, shift) : found;
                high = is_above ? high : WRAP(largest, -, shift);
            }
#endif
            if (first + ME < runs && is_result(&tiling, at)) CALL(OUT_WRITE, (F(value)(found), AT));
        }
        SYNC;
    }
}
