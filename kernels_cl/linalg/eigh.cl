// The eigenvalues and eigenvectors of each of a stack of small Hermitian matrices, one to a work-item. It
// follows `orthogonal.cl`.
//
// Reflections make the matrix real and tridiagonal. Implicit QL steps with Wilkinson's shift then make it
// diagonal (Bowdler, Martin, Reinsch and Wilkinson, "The QR and QL algorithms for symmetric matrices", 1968).
// The direction of a step, the tests for convergence and the ending in a 2 by 2 block are those of LAPACK's
// xSTEQR, since each of them bears on the signs of the vectors. For values alone, the steps are those of Pal,
// Walker and Kahan, as in xSTERF (Parlett, "The Symmetric Eigenvalue Problem"). They work on the squares of the
// elements beside the diagonal, take no roots, and keep more digits of a graded matrix's small values.
//
// COLUMNS     the side of a matrix.
// UPPER       1 to read the upper triangle. That is the lower one, with rows and columns in reverse.
// VECTORS     1 if the eigenvectors are wanted.
// W, V        writers of (batch, index) and of (batch, row, column).

#define N COLUMNS
#define MIRRORED(i) (UPPER ? N - 1 - (i) : (i))
#define MAX_STEPS (30 * N)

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
        rotate_vectors(z + i * N, z + (i - step) * N, N, turn);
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
        pivot = c >= DBL_MIN && pivot >= DBL_MIN ? here / c * here : if_flat;
    }
    d[near] = origin + here, BETWEEN(near, step) = s * pivot;
}
#endif

INLINE bool is_negligible(PART held, PART before, PART after) {
    return SQUARE(held) <= ROUNDOFF * ROUNDOFF * fabs(before) * fabs(after) + DBL_MIN;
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
            if (VECTORS) rotate_vectors(z + i * N, z + (i + 1) * N, N, turn);
            near += 2 * step;
        } else {
            const PART beside = ELEMENT(BETWEEN(near, step)), ratio = (d[near + step] - d[near]) / (2 * beside);
            chase(d, e, z, near, end, beside / (ratio + copysign(length_of(ratio, 1), ratio)));
            ++*steps;
        }
    }
}

KERNEL void eigh(
    A_PARAMS, W_PARAMS,
#if VECTORS
    V_PARAMS,
#endif
    __global int *status, idx_t count) {
    const idx_t batch = get_global_id(0);
    if (batch >= count) return;
    VALUE a[N * N], z[N * N];
    PART d[N], e[N];
    bool is_fit = true;
    EACH(i, 0, N) EACH(j, 0, i + 1) {
        const VALUE value = CAT(convert_, VALUE)(A_READ(batch, (idx_t)MIRRORED(i), (idx_t)MIRRORED(j)));
        is_fit &= is_moderate(value);
        a[j * N + i] = conjugate(value), a[i * N + j] = i == j ? from_real(RE(value)) : value;
    }

    EACH(i, 0, N) EACH(j, 0, N) z[i * N + j] = from_real(i == j);
    EACH(k, 0, N - 1) {
        const int rest = N - 1 - k;
        VALUE tau, *v = a + (k + 1) * N + k;
        const PART beside = find_reflection(v, N, rest, &tau);
        e[UPPER ? rest - 1 : k] = HELD(beside);
        reflect_columns(v + 1, N, rest, rest, v, N, conjugate(tau));
        reflect_rows(v + 1, N, rest, rest, v, N, tau);
        if (VECTORS) reflect_rows(z + N + k + 1, N, N - 1, rest, v, N, tau);
    }
    EACH(i, 0, N) d[MIRRORED(i)] = RE(a[i * N + i]);
    // The matrix is done with. Now its rows hold the vectors, so that a rotation walks through neighbours.
    EACH(i, 0, N) EACH(j, 0, N) a[MIRRORED(j) * N + MIRRORED(i)] = z[i * N + j];

    int steps = is_fit ? 0 : MAX_STEPS;
    for (int first = 0, last = 0; first < N; first = ++last) {
        while (last < N - 1 && !is_negligible(e[last], d[last], d[last + 1])) last++;
        const bool falls = fabs(d[last]) < fabs(d[first]);  // a graded matrix must converge at its small end
        diagonalise_block(d, e, a, falls ? last : first, falls ? first : last, &steps);
    }
    if (steps >= MAX_STEPS) atomic_or(status, DECLINED);

    EACH(i, 0, N) {
        int least = i;
        EACH(j, i + 1, N) least = d[j] < d[least] ? j : least;
        W_WRITE(TO_REAL(d[least]), batch, (idx_t)i);
        d[least] = d[i];
#if VECTORS
        swap_vectors(a + i * N, a + least * N, N);
        EACH(j, 0, N) V_WRITE(TO_RESULT(a[i * N + j]), batch, (idx_t)j, (idx_t)i);
#endif
    }
}
