// One launch of Householder's QR factorisation in a panel (Golub and Van Loan, "Matrix Computations"). The
// reflections, their signs and their packed form are those of LAPACK's xGEQRF. It follows `leaf.cl`.
//
// BITS      those of a PART.
// DECLINED  the status for a column with NaN or infinity, which would spread further here than in LAPACK.

// A sum of squares below TINY_SQUARE may have lost digits. Then, or if it overflows, it is taken again with
// values that are scaled up or down by RESCUE.
#if BITS == 64
#define TINY_SQUARE 0x1p-900
#define RESCUE 0x1p600
#else
#define TINY_SQUARE 0x1p-80f
#define RESCUE 0x1p90f
#endif
#define MOST_SUMS (LEAF < 2 ? 2 : LEAF)

// `add_up` gives every work-item the totals of `count` values over the group. `turn` alternates between calls.
#if NVIDIA

#define PARTIALS (2 * THREADS / 32 * MOST_SUMS)

INLINE VALUE from_lane(VALUE a, uint lane) {
    union { VALUE value; uint words[sizeof(VALUE) / 4]; } moved = {a};
    EACH(w, sizeof(VALUE) / 4)
        asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(moved.words[w]) : "r"(lane));
    return moved.value;
}

// In each round a lane hands over half of the sums that it still has, so a warp moves each value about once.
INLINE void add_up(VALUE *sums, const int count, __local VALUE *partials, int *turn) {
    const uint lane = (uint)get_local_id(0) % 32, warp = (uint)get_local_id(0) / 32;
    EACH(round, 5) {
        const int bit = 16 >> round, kept = count * bit / 32;
        EACH(j, MOST_SUMS / 2) if (j < kept) {
            const VALUE low = sums[j], high = sums[j + kept];
            sums[j] = (lane & bit ? high : low) + from_lane(lane & bit ? low : high, lane ^ bit);
        }
        if (!kept) sums[0] += from_lane(sums[0], lane ^ bit);
    }
    partials += (*turn ^= 1) * (PARTIALS / 2);
    if (lane % (32 / count) == 0) partials[warp * count + lane / (32 / count)] = sums[0];
    SYNC();
    VALUE halves[2] = {ZERO, ZERO};
    EACH(w, THREADS / 32) halves[w % 2] += partials[w * count + lane % count];
    const VALUE total = halves[0] + halves[1];
    EACH(j, MOST_SUMS) if (j < count) sums[j] = from_lane(total, j);
}

#else

// This many work-items add up the parts of each sum.
#define ADDERS (THREADS / MOST_SUMS < 16 ? THREADS / MOST_SUMS : 16)
#define PITCH (THREADS + ADDERS)
#define PARTIALS (MOST_SUMS * (PITCH + 1))

INLINE void add_up(VALUE *sums, const int count, __local VALUE *partials, int *turn) {
    const int thread = get_local_id(0);
    __local VALUE *totals = partials + MOST_SUMS * PITCH;
    EACH(j, MOST_SUMS) if (j < count) partials[j * PITCH + thread] = sums[j];
    SYNC();
    if (thread < count * ADDERS) {
        __local VALUE *parts = partials + thread / ADDERS * PITCH + thread % ADDERS;
        VALUE sum = parts[0];
        for (int i = ADDERS; i < THREADS; i += ADDERS) sum += parts[i];
        parts[0] = sum;
    }
    SYNC();
    if (thread < count) {
        VALUE sum = ZERO;
        for (int i = 0; i < ADDERS; i++) sum += partials[thread * PITCH + i];
        totals[thread] = sum;
    }
    SYNC();
    EACH(j, MOST_SUMS) if (j < count) sums[j] = totals[j];
}

#endif

#define A(i, j) IN_COLUMNS(a, i, j)
// A work-item's part of the vector of the reflection in column k.
#define STORED(r, k) (ROW(r) > (k) && ROW(r) < rows ? A(ROW(r), k) : from_real(ROW(r) == (k)))
// Multiplies the leaf's columns from `skipped` on by I - conj(tau) v v^H, and moves them down by that many.
#define REFLECT(v, tau, skipped) { \
    VALUE sums[MOST_SUMS]; \
    EACH(j, LEAF) sums[j] = ZERO; \
    EACH_ROW(r) EACH(j, LEAF - skipped) sums[j] = plus_product(sums[j], conjugate(v), OWN(r, j + skipped)); \
    add_up(sums, LEAF, partials, &turn); \
    EACH(j, LEAF) sums[j] = times(-conjugate(tau), sums[j]); \
    EACH_ROW(r) EACH(j, LEAF - skipped) OWN(r, j) = plus_product(OWN(r, j + skipped), v, sums[j]); \
}

// The arguments are those of `lu_leaf`, but there may be no `status`.
GROUP_KERNEL void householder_leaf(STACK(VALUE, a), STACK(VALUE, taus), __global int *status, idx_t height,
                                   idx_t first, idx_t follows, idx_t end, idx_t leaves) {
    __local VALUE partials[PARTIALS];
    const uint matrix = (uint)get_group_id(0) / (uint)leaves, leaf = (uint)get_group_id(0) % (uint)leaves;
    const int thread = get_local_id(0), rows = height, top = follows ? first - LEAF : first;
    const int left = first + leaf * LEAF, width = min(LEAF, (int)end - left);
    int turn = 0;
    PICK(a, matrix), PICK(taus, matrix);

#if ROWS
    VALUE own[ROWS][LEAF], v[ROWS];
    EACH_ROW(r) EACH(j, LEAF) OWN(r, j) = ROW(r) < rows && j < width ? A(ROW(r), left + j) : ZERO;
#endif
#if ROWS == 0
    for (int k = top; k < first; k++) REFLECT(STORED(r, k), AT(taus, k, 0), 0)
#else
    // Where there are registers to spare, the next vector is on its way meanwhile.
    const bool looks_ahead = ROWS * sizeof(VALUE) <= 128;
    VALUE coming[ROWS];
    if (looks_ahead) EACH_ROW(r) coming[r] = follows ? STORED(r, top) : ZERO;
    _Pragma("unroll 1") for (int k = top; k < first; k++) {
        const VALUE tau = AT(taus, k, 0);
        EACH_ROW(r) v[r] = looks_ahead ? coming[r] : STORED(r, k);
        if (looks_ahead && k + 1 < first) EACH_ROW(r) coming[r] = STORED(r, k + 1);
        REFLECT(v[r], tau, 0)
    }
    if (leaf) EACH_ROW(r) EACH(j, LEAF) if (ROW(r) < rows && j < width) A(ROW(r), left + j) = OWN(r, j);
#endif

    // Each step moves the columns down by one, so the current one is always 0. The diagonal is in rows 0.
    _Pragma("unroll 1") for (int k = left; k < (leaf ? left : left + width); k++) {
#define IS_BELOW(r) ((r) > 0 || ROW(r) > k)
        VALUE found[MOST_SUMS];
        PART squares = 0;
        EACH_ROW(r) squares += IS_BELOW(r) ? squared(OWN(r, 0)) : 0;
        found[0] = from_real(squares), found[1] = ROW(0) == k ? OWN(0, 0) : ZERO;
        add_up(found, 2, partials, &turn);
        const VALUE diagonal = found[1];
        const PART total = RE(found[0]) + squared(diagonal);
        const PART scale = total < TINY_SQUARE ? RESCUE : total < INFINITY ? 1 : 1 / RESCUE;
        bool is_there = false;  // whether the column is a real multiple of its axis already
        if (scale != 1 || RE(found[0]) == 0) {
            PART nonzeros = squares = 0;
            EACH_ROW(r) if (IS_BELOW(r)) squares += squared(OWN(r, 0) * scale), nonzeros += magnitude(OWN(r, 0)) != 0;
            found[0] = from_real(squares), found[1] = from_real(nonzeros);
            add_up(found, 2, partials, &turn);
            is_there = RE(found[1]) == 0 && magnitude(diagonal - from_real(RE(diagonal))) == 0;
        }
        const VALUE alpha = diagonal * scale;
        const PART image = -copysign(sqrt(RE(found[0]) + squared(alpha)), RE(alpha));
        const VALUE tau = is_there ? ZERO : (from_real(image) - alpha) / image;
        const VALUE factor = is_there ? ZERO : over(from_real(1), alpha - from_real(image));
        const VALUE reflected = is_there ? diagonal : from_real(image * (scale == 1 ? 1 : scale > 1 ? 1 / RESCUE : RESCUE));
        if (thread == 0) {
            AT(taus, k, 0) = tau;
            if (status && !isfinite(image)) atomic_or(status, DECLINED);
        }
        EACH_ROW(r) {
            const VALUE below = times(OWN(r, 0) * scale, factor);
            if (ROW(r) < rows) A(ROW(r), k) = IS_BELOW(r) ? below : ROW(r) == k ? reflected : OWN(r, 0);
#if ROWS
            v[r] = IS_BELOW(r) ? below : from_real(ROW(r) == k);
#endif
        }
#if ROWS
        REFLECT(v[r], tau, 1)
#endif
    }
}
