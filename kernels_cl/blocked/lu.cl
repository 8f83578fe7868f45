// One launch of LU with partial pivoting in a panel (Golub and Van Loan, "Matrix Computations"). The pivots
// are LAPACK's: the first of the largest. It follows `leaf.cl`.
//
// A leaf's columns are stored with their rows in the order that they had before its own exchanges, since each
// column leaves the registers as soon as it is done. `exchange.cl` puts them right when the panel ends.
//
// BITS_TYPE  the unsigned integer of a PART's size.
// REDUX      1 if a warp has NVIDIA's reduction instructions.
// FAILED     the status for a pivot of zero.

// A row that might be the pivot. The bits of a magnitude order as it does, with NaN above all.
typedef struct { BITS_TYPE size; int place; } Candidate;
#define NO_PLACE INT_MAX

INLINE Candidate better(Candidate a, Candidate b) {
    const bool is_second = (b.size > a.size) | ((b.size == a.size) & (b.place < a.place));
    const Candidate found = {is_second ? b.size : a.size, is_second ? b.place : a.place};
    return found;
}

#if NVIDIA && REDUX

#define CANDIDATES (THREADS / 32)

INLINE uint warp_max(uint a) {
    asm volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(a));
    return a;
}

INLINE Candidate best_in_warp(Candidate own) {
    const uint high = (ulong)own.size >> 32, highest = sizeof(BITS_TYPE) > 4 ? warp_max(high) : 0;
    const BITS_TYPE size = upsample(highest, warp_max(high == highest ? (uint)own.size : 0));
    const Candidate found = {size, NO_PLACE - warp_max(own.size == size ? NO_PLACE - own.place : 0)};
    return found;
}

INLINE int best_place(Candidate own, __local Candidate *candidates) {
    const uint thread = get_local_id(0);
    own = best_in_warp(own);
    if (thread % 32 == 0) candidates[thread / 32] = own;
    SYNC();
    return best_in_warp(candidates[thread % CANDIDATES]).place;
}

#else

#define JUDGES 16
#define CANDIDATES (THREADS + JUDGES)

INLINE int best_place(Candidate own, __local Candidate *candidates) {
    const uint thread = get_local_id(0);
    candidates[JUDGES + thread] = own;
    SYNC();
    if (thread < JUDGES) {
        for (int i = 1; i < THREADS / JUDGES; i++) own = better(own, candidates[JUDGES + thread + i * JUDGES]);
        candidates[thread] = own;
    }
    SYNC();
    for (int i = 0; i < JUDGES; i++) own = better(own, candidates[i]);
    return own.place;
}

#endif

// Where row i was before the exchanges of the leaf that starts at `start`.
INLINE int source_of(int i, int start, const int *exchanged) {
    UNROLL for (int k = LEAF - 1; k >= 0; k--) i = i == start + k ? exchanged[k] : i == exchanged[k] ? start + k : i;
    return i;
}

#define A(i, j) IN_COLUMNS(a, i, j)

// The leaf to factorise starts at row and column `first`, and `follows` another unless it is the panel's first.
// The panel ends at column `end`. Each matrix has `leaves` groups.
GROUP_KERNEL void lu_leaf(STACK(VALUE, a), STACK(int, pivots), __global int *status, idx_t height, idx_t first,
                          idx_t follows, idx_t end, idx_t leaves) {
    __local VALUE lower[LEAF][LEAF] __attribute__((aligned(16))), upper[LEAF][LEAF] __attribute__((aligned(16)));
    __local VALUE pivot_row[LEAF] __attribute__((aligned(16)));
    __local Candidate candidates[CANDIDATES];
    __local int pivot_home;
    const uint matrix = (uint)get_group_id(0) / (uint)leaves, leaf = (uint)get_group_id(0) % (uint)leaves;
    const int thread = get_local_id(0), rows = height, top = first, start = top - LEAF;
    const int left = top + leaf * LEAF, width = min(LEAF, (int)end - left);
    PICK(a, matrix), PICK(pivots, matrix);

    // The rows of the last leaf's pivots: its corner of L, and this leaf's part of them.
    int exchanged[LEAF];
    EACH(k, LEAF) exchanged[k] = follows ? AT(pivots, start + k, 0) : start + k;
    const int pivot_source = source_of(start + thread % LEAF, start, exchanged);
    EACH(pass, (LEAF * LEAF + THREADS - 1) / THREADS) {
        const int k = thread % LEAF, j = thread / LEAF + pass * (THREADS / LEAF);
        if (follows && j < LEAF) {
            lower[j][k] = A(pivot_source, start + j);
            upper[k][j] = A(pivot_source, left + min(j, width - 1));
        }
    }
#if ROWS
    VALUE own[ROWS][LEAF];
    int sources[ROWS];
#define SOURCE(r) sources[r]
    EACH_ROW(r) {
        SOURCE(r) = source_of(min(ROW(r), rows - 1), start, exchanged);
        EACH(j, LEAF) OWN(r, j) = ROW(r) < rows && j < width ? A(SOURCE(r), left + j) : ZERO;
    }
#else
#define SOURCE(r) source_of(ROW(r), start, exchanged)
    SYNC_MEMORY();
    if (thread == 0 && follows && pivot_source != start) A(pivot_source, left) = A(start, left);
#endif
    SYNC_MEMORY();

    if (follows && thread < LEAF) {
        VALUE column[LEAF];
        EACH(k, LEAF) column[k] = upper[k][thread];
        EACH(k, LEAF) EACH(i, LEAF) if (i > k) column[i] = plus_product(column[i], -lower[k][i], column[k]);
        EACH(k, LEAF) upper[k][thread] = column[k];
        EACH(k, LEAF) if (thread < width) A(start + k, left + thread) = column[k];
    }
    SYNC();
    if (follows && ROW(0) < rows) {
        // This many columns of L are on their way at once.
        enum { AHEAD = ROWS == 0 || ROWS >= 16 ? 1 : 16 / (ROWS + !ROWS) < LEAF ? 16 / (ROWS + !ROWS) : LEAF };
        _Pragma("unroll 1") for (int done = 0; done < LEAF; done += AHEAD)
            EACH(k, AHEAD) EACH_ROW(r) {
                const VALUE multiple = -A(SOURCE(r), start + done + k);
                EACH(j, LEAF) OWN(r, j) = plus_product(OWN(r, j), multiple, upper[done + k][j]);
            }
    }
#if ROWS
    if (leaf) EACH_ROW(r) EACH(j, LEAF) if (ROW(r) < rows && j < width) A(ROW(r), left + j) = OWN(r, j);
#endif

    // Rows stay with their work-items. An exchange only changes the place of one of the first rows, and takes
    // the pivot's out of the running. Each step moves the columns down by one, so the current one is always 0.
    int first_place = ROW(0);
    uint taken = 0;
#define PLACE(r) ((r) ? ROW(r) : first_place)
#define BIT(r) (ROWS ? 1u << (r) % 32 : (r) + 1)
#define IS_LEFT(r) (ROW(r) < rows && (ROWS ? !(taken & BIT(r)) : taken != BIT(r)))
    _Pragma("unroll 1") for (int k = 0; k < (leaf ? 0 : width); k++) {
        // Two searches side by side halve the chain of comparisons.
        Candidate best = {0, NO_PLACE}, rival = best;
        EACH_ROW(r) {
            const Candidate each = {CAT(as_, BITS_TYPE)(magnitude(OWN(r, 0))), PLACE(r)};
            if (IS_LEFT(r) && r % 2 == 0) best = better(best, each);
            if (IS_LEFT(r) && r % 2 == 1) rival = better(rival, each);
        }
        if (ROWS != 1) best = better(best, rival);
        const int place = best_place(best, candidates);
        if (best.place == place) EACH_ROW(r) if (IS_LEFT(r) && PLACE(r) == place) {
            EACH(j, LEAF) pivot_row[j] = OWN(r, j);
            pivot_home = ROW(r), taken |= BIT(r);
        }
        if (first_place == top + k) first_place = place;
        SYNC();

        const bool is_zero = magnitude(pivot_row[0]) == 0;
        const Divisor pivot = divisor_of(is_zero ? from_real(1) : pivot_row[0]);
        if (ROWS && thread < width - k) A(pivot_home, top + k + thread) = pivot_row[thread];
        if (thread == THREADS - 1) {
            AT(pivots, top + k, 0) = place;
            if (is_zero) atomic_or(status, FAILED);
        }
        if (ROW(0) < rows) EACH_ROW(r) {
            const VALUE multiple = divided(OWN(r, 0), pivot);
            if (IS_LEFT(r)) A(ROW(r), top + k) = multiple;
            EACH(j, LEAF - 1) OWN(r, j) = plus_product(OWN(r, j + 1), -multiple, pivot_row[j + 1]);
        }
    }
}
