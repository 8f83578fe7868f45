// The eigenvalues of each of a stack of tridiagonal matrices, or the singular values of bidiagonal ones, by
// counting those below a trial value (Barth, Martin and Wilkinson, "Calculation of the eigenvalues of a symmetric
// tridiagonal matrix by the method of bisection", 1967). It follows `linalg/orthogonal.cl`.
//
// A bidiagonal matrix's band lies beside a diagonal of zeros in a matrix whose eigenvalues are its singular
// values and their negatives (Golub and Kahan, 1965). The search is over the bits of a number, and ends at two
// neighbours. So small values get all the digits that the band decides, and a diagonal matrix's are exact.
//
// SINGULAR    1 for singular values, which are written from the largest.
// BITS        the unsigned integer that has the size of PART.
// THREADS     the work-items of a group.

#define SIGN_BIT ((BITS)1 << (8 * sizeof(BITS) - 1))
// The matrices are scaled, so no value reaches this.
#define BOUND ((PART)0x1p40f)
// A pivot of zero is moved off it, which can take a value of zero a fraction of this far.
#define DISPLACED_ZERO (256 * LEAST_NORMAL)

// The place of a number among all of them, in ascending order.
INLINE BITS place_of(PART x) { return signbit(x) ? ~CAT(as_, BITS)(x) : CAT(as_, BITS)(x) | SIGN_BIT; }
INLINE PART number_at(BITS place) { return CAT(as_, PART)(place & SIGN_BIT ? place ^ SIGN_BIT : ~place); }

// How many values are at most x. An infinite pivot does no harm.
INLINE int count_to(const __global PART *band, int n, PART x) {
    int count = SINGULAR ? -n : 0;
    PART pivot = 1, beside = 0;
    _Pragma("unroll 4") EACH(i, 0, SINGULAR ? 2 * n : n) {
        if (i) beside = band[SINGULAR ? i - 1 : 2 * i - 1];
        pivot = ((SINGULAR ? 0 : band[2 * i]) - x) - beside * (beside / pivot);
        pivot = fabs(pivot) < LEAST_NORMAL ? -LEAST_NORMAL : pivot;
        count += pivot < 0;
    }
    return count;
}

// A `team` of work-items, a power of two, finds each value. In each round they try as many places.
__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void bisect(
    const __global PART *bands, __global PART *values, idx_t count, idx_t n, idx_t team, idx_t rounds) {
    __local int is_reached[THREADS];
    const int item = get_local_id(0), member = item % team;
    const idx_t own = (idx_t)get_group_id(0) * (THREADS / team) + item / team, at = min(own, count * n - 1);
    const int rank = SINGULAR ? n - 1 - at % n : at % n;
    BITS low = SINGULAR ? place_of(0) - 1 : place_of(-BOUND), high = place_of(BOUND);
    EACH(round, 0, rounds) {
        const BITS stride = (high - low + team) / (team + 1);
        const BITS trial = min(low + stride * (member + 1), high);
        is_reached[item] = count_to(bands + at / n * 2 * n, n, number_at(trial)) > rank;
        barrier(CLK_LOCAL_MEM_FENCE);
        int below = team;
        EACH(k, 0, team) below = is_reached[item - member + k] ? min(below, k) : below;
        barrier(CLK_LOCAL_MEM_FENCE);
        const BITS ceiling = below < team ? min(low + stride * (below + 1), high) : high;
        low = min(low + stride * below, ceiling - 1), high = ceiling;
    }
    const PART value = number_at(high);
    if (own == at && !member) values[at] = fabs(value) < DISPLACED_ZERO ? 0 : value;
}
