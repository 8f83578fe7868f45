// Making a small real tridiagonal matrix diagonal, in one work-item. It follows `orthogonal.cl`.
//
// The steps are implicit QL with Wilkinson's shift (Bowdler, Martin, Reinsch and Wilkinson, "The QR and QL
// algorithms for symmetric matrices", 1968). The direction of a step, the tests for convergence and the ending in
// a 2 by 2 block are those of LAPACK's xSTEQR, since each of them bears on the signs of the vectors. For values
// alone, the steps are those of Pal, Walker and Kahan, as in xSTERF (Parlett, "The Symmetric Eigenvalue Problem").
// They work on the squares of the elements beside the diagonal, take no roots, and keep more digits of a graded
// matrix's small values.
//
// SIDE        the most rows that a matrix has.
// VECTORS     1 if the rotations are also applied to vectors.
// LENGTH      the elements that this work-item holds of each vector.

#define MAX_STEPS (30 * SIDE)

// The rotation that makes [[*first, b], [b, *last]] diagonal. The eigenvalue further from 0 goes to *first.
INLINE Rotation diagonalise_pair(PART *first, PART b, PART *last) {
    const PART sum = *first + *last, difference = *first - *last, root = length_of(difference, 2 * b);
    const PART outer = (sum < 0 ? sum - root : sum + root) / 2;
    const bool leads = fabs(*first) > fabs(*last);
    // From the determinant, since the other root of the quadratic would cancel.
    const PART inner = (leads ? *first : *last) / outer * (leads ? *last : *first) - b / outer * b;
    *first = outer, *last = sum == 0 ? -outer : inner;
    const PART apart = difference < 0 ? difference - root : difference + root;
    const bool is_steep = fabs(apart) > fabs(2 * b);
    const PART slope = is_steep ? -2 * b / apart : -apart / (2 * b), major = 1 / sqrt(1 + slope * slope);
    const PART c = is_steep ? slope * major : major, s = is_steep ? major : slope * major;
    const bool is_other = (sum < 0) == (difference < 0);  // then (c, s) is the inner eigenvalue's vector
    const Rotation found = {is_other ? -s : c, is_other ? c : s};
    return found;
}

#if VECTORS
#define HELD(e) (e)
#define SQUARE(held) ((held) * (held))
#define ELEMENT(held) (held)

// One step from d[end] to d[near], which chases a bulge along. Its shift is `drop` below d[near]. Each row of
// `z` is a vector.
INLINE void chase(PART *d, PART *e, VALUE *z, int near, int end, PART drop) {
    const int step = end > near ? 1 : -1;
    PART g = d[end] - d[near] + drop, moved = 0, image;
    Rotation turn = {1, 1};
    for (int i = end; i != near; i -= step) {
        const PART kept = turn.c * BETWEEN(i, -step);
        turn = find_rotation(g, turn.s * BETWEEN(i, -step), &image);
        if (i != end) BETWEEN(i, step) = image;
        const PART here = d[i] - moved, mixed = (d[i - step] - here) * turn.s + 2 * turn.c * kept;
        moved = turn.s * mixed, d[i] = here + moved, g = turn.c * mixed - kept;
        rotate_vectors(z + i * LENGTH, z + (i - step) * LENGTH, LENGTH, turn);
    }
    d[near] -= moved, BETWEEN(near, step) = g;
}
#else
#define HELD(e) ((e) * (e))
#define SQUARE(held) (held)
#define ELEMENT(held) sqrt(held)

// The same step, in the squares of each cosine, sine and pivot.
INLINE void chase(PART *d, PART *e, VALUE *z, int near, int end, PART drop) {
    const int step = end > near ? 1 : -1;
    const PART origin = d[near] - drop;
    PART c = 1, s = 0, here = d[end] - origin, pivot = here * here;
    for (int i = end; i != near; i -= step) {
        const PART beside = BETWEEN(i, -step), sum = pivot + beside, if_flat = c * beside;
        if (i != end) BETWEEN(i, step) = s * sum;
        c = pivot / sum, s = beside / sum;
        const PART next = c * (d[i - step] - origin) - s * here;
        d[i] = here + (d[i - step] - next), here = next;
        // A square that has underflowed has too few digits to divide by, and the quotient is at its limit.
        pivot = c >= LEAST_NORMAL && pivot >= LEAST_NORMAL ? here / c * here : if_flat;
    }
    d[near] = origin + here, BETWEEN(near, step) = s * pivot;
}
#endif

INLINE bool is_negligible(PART held, PART before, PART after) {
    return SQUARE(held) <= ROUNDOFF * ROUNDOFF * fabs(before) * fabs(after) + LEAST_NORMAL;
}

// Makes the block from d[near] to d[far] diagonal, starting at `near`.
INLINE void diagonalise_block(PART *d, PART *e, VALUE *z, int near, int far, int *steps) {
    const int step = far > near ? 1 : -1;
    while ((far - near) * step > 0 && *steps < MAX_STEPS) {
        int end = near;
        while (end != far && !is_negligible(BETWEEN(end, step), d[end], d[end + step])) end += step;
        if (end != far) BETWEEN(end, step) = 0;
        if (end == near) {
            near += step;
        } else if (end == near + step) {
            const int i = min(near, end);
            const Rotation turn = diagonalise_pair(d + i, ELEMENT(e[i]), d + i + 1);
            if (VECTORS) rotate_vectors(z + i * LENGTH, z + (i + 1) * LENGTH, LENGTH, turn);
            near += 2 * step;
        } else {
            const PART beside = ELEMENT(BETWEEN(near, step)), ratio = (d[near + step] - d[near]) / (2 * beside);
            chase(d, e, z, near, end, beside / (ratio + copysign(length_of(ratio, 1), ratio)));
            ++*steps;
        }
    }
}

// Makes a matrix of `n` rows diagonal, and returns whether it could. `e` has HELD of each element beside `d`.
INLINE bool diagonalise(PART *d, PART *e, VALUE *z, int n) {
    int steps = 0;
    for (int first = 0, last = 0; first < n; first = ++last) {
        while (last < n - 1 && !is_negligible(e[last], d[last], d[last + 1])) last++;
        const bool falls = fabs(d[last]) < fabs(d[first]);  // a graded matrix must converge at its small end
        diagonalise_block(d, e, z, falls ? last : first, falls ? first : last, &steps);
    }
    return steps < MAX_STEPS;
}
