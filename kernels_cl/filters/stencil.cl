// A weighted sum, the mean or an extreme of each window, from the tiles of tile.cl. Sums round as SciPy's
// do: its order of terms, and no fused multiply-add.
//
// The extreme of a box is found by doubling. Each of `doublings` passes over the tile makes every element the
// extreme of itself and a later one, so that a few places then cover a long window.
//
// FOLD         SUM for any of the weighted sums, which `order` tells apart, or MEAN, MINIMUM or MAXIMUM.
// HAS_HEIGHTS  1 if an extreme adds `weights` to the elements. The first is `first_height`, in float64.
// SLOTS        vectors of results that a work-item folds at once.
// OUT          writes the results. TO_OUT(v) casts a fold to their type.

// The numbers of backends/primitives/stencil.py.
#define SUM 0
#define SPARING_SUM 1
#define LAST_FIRST_SUM 2
#define SYMMETRIC_SUM 3
#define ANTISYMMETRIC_SUM 4
#define MEAN 5
#define MINIMUM 6
#define MAXIMUM 7

#if IS_FLOAT
#define EXTREME(a, b) (FOLD == MINIMUM ? fmin(a, b) : fmax(a, b))
#define RAISED(v, height) ((v) + (height))
#else
#define EXTREME(a, b) (FOLD == MINIMUM ? min(a, b) : max(a, b))
#define RAISED(v, height) WRAP(v, +, (T)(height))
#endif
#if HAS_HEIGHTS
#define TERM(j, k) RAISED(ELEMENT(j, k), weights[k])
#define HEIGHT_TYPE double
#else
#define TERM(j, k) ELEMENT(j, k)
#define HEIGHT_TYPE int
#endif

// An extreme of bools asks after this many places whether the rest can still change it.
#define PLACES_PER_CHECK 16
#define EACH_SLOT(j) UNROLL for (int j = 0; j < SLOTS; j++)
// A GPU's slots are separate runs, and a CPU's make up one. Slot j is SHIFT(j) into its run.
#define RUNS (SLOTS * WIDTH / RUN)
#define SHIFT(j) (j / RUNS * WIDTH)
#define ELEMENT(j, k) GET((starts[j % RUNS] + offsets[k]) + SHIFT(j))

// `offsets` has those of the `taps` places, and then the distance of each doubling.
KERNEL void stencil(IN_PARAMS, OUT_PARAMS, TILE_PARAMS, int taps, int doublings, int order,
                    __global const T1 *restrict weights, idx_t weights_offset, HEIGHT_TYPE first_height) {
    weights += weights_offset;
    EACH_TILE {
        LOAD_TILE;
#if FOLD >= MINIMUM && !HAS_HEIGHTS
        for (int pass = 0; pass < doublings; pass++) {
            // In place: going forward, no later round reads what an earlier one has written.
            const int distance = offsets[taps + pass], end = size - distance - (WIDTH - 1);
            for (int first = 0; first < end; first += SLOTS * GROUP * WIDTH) {
                T doubled[SLOTS];
                EACH_SLOT(j) {
                    const int own = min(first + (j * GROUP + ME) * WIDTH, end - 1);
                    doubled[j] = EXTREME(GET(own), GET(own + distance));
                }
                SYNC;
                EACH_SLOT(j) {
                    const int own = first + (j * GROUP + ME) * WIDTH;
                    if (own < end) PUT(doubled[j], own);
                }
            }
            SYNC;
        }
#endif
        for (int first = 0; first < runs; first += RUNS * GROUP) {
            int starts[RUNS];
            idx_t places[RUNS][AXES];
            T folds[SLOTS];
            UNROLL for (int r = 0; r < RUNS; r++) starts[r] = locate(&tiling, corner, min(first + r * GROUP + ME, runs - 1), places[r]);
#if FOLD == SUM
            const int lead = order == LAST_FIRST_SUM ? taps - 1 : taps / 2;
            EACH_SLOT(j) folds[j] = order < LAST_FIRST_SUM ? (T)0 : ELEMENT(j, lead) * weights[lead];
            if (order == SYMMETRIC_SUM) {
                for (int k = 0; k < lead; k++)
                    EACH_SLOT(j) folds[j] += (ELEMENT(j, k) + ELEMENT(j, taps - 1 - k)) * weights[k];
            } else if (order == ANTISYMMETRIC_SUM) {
                for (int k = 0; k < lead; k++)
                    EACH_SLOT(j) folds[j] += (ELEMENT(j, k) - ELEMENT(j, taps - 1 - k)) * weights[k];
            } else {
                for (int k = 0; k < taps - (order == LAST_FIRST_SUM); k++) {
                    const T1 weight = weights[k];
#if IS_FLOAT
                    if (order == SPARING_SUM && !(fabs(weight) > (S)0x1p-52f)) continue;
#endif
                    EACH_SLOT(j) folds[j] += ELEMENT(j, k) * weight;
                }
            }
#elif FOLD == MEAN
            EACH_SLOT(j) folds[j] = ELEMENT(j, 0);
            for (int k = 1; k < taps; k++) EACH_SLOT(j) folds[j] += ELEMENT(j, k);
            EACH_SLOT(j) folds[j] /= (S)taps;
#else
            const int lead = min(HAS_HEIGHTS, taps - 1);
            EACH_SLOT(j) folds[j] = TERM(j, lead);
            for (int k = lead + 1; k < taps;) {
                for (const int end = IS_BOOL ? min(k + PLACES_PER_CHECK, taps) : taps; k < end; k++)
                    EACH_SLOT(j) folds[j] = EXTREME(folds[j], TERM(j, k));
#if IS_BOOL
                if (k == taps) break;
                T open = (T)0;
                EACH_SLOT(j) open |= folds[j] ^ (T)(FOLD == MAXIMUM);
                if (!ANY(open != (T)0)) break;
#endif
            }
#endif
            EACH_SLOT(j) {
                idx_t at[AXES];
                BACK_THROUGH_AXES(a, LINE) at[a] = places[j % RUNS][a] + (a == LINE ? SHIFT(j) : 0);
#if HAS_HEIGHTS
                const VECTOR(double) own = CONVERT(double, ELEMENT(j, 0)) + first_height;
                const VECTOR(double) rest = taps > 1 ? CONVERT(double, folds[j]) : own;
                const OUT_T value = TO_OUT(FOLD == MINIMUM ? fmin(own, rest) : fmax(own, rest));
#else
                const OUT_T value = TO_OUT(folds[j]);
#endif
                if (first + j % RUNS * GROUP + ME < runs && is_result(&tiling, at)) CALL(OUT_WRITE, (value, AT));
            }
        }
        SYNC;
    }
}
