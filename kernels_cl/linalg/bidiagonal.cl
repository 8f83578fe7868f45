// Making a small real upper bidiagonal matrix diagonal, in one work-item. It follows `orthogonal.cl`.
//
// The steps are QR, with no shift where one would spoil a small value (Demmel and Kahan, "Accurate singular values
// of bidiagonal matrices", 1990). The direction of a step, the tests for convergence and the ending in a 2 by 2
// block are those of LAPACK's xBDSQR, since each of them bears on the signs of the vectors.
//
// SIDE        the most rows that a matrix has.
// VECTORS     1 if the rotations are also applied to vectors.
// LENGTH      the elements that this work-item holds of each vector.

#define MAX_STEPS (30 * SIDE)
// The relative accuracy that is asked of each value: the roundoff to the power of 7/8, and ten times it at least.
#define TOLERANCE ((PART)(IS_SINGLE ? 10 : 98.7) * ROUNDOFF)
// Where the right vectors start, after the left ones.
#define RIGHT (SIDE * LENGTH)

INLINE PART unit_like(PART a) { return copysign((PART)1, a); }

// The lesser singular value of [[f, g], [0, h]].
INLINE PART lesser_value(PART f, PART g, PART h) {
    return 2 * fabs(f) / (length_of(fabs(f) + fabs(h), g) + length_of(fabs(f) - fabs(h), g)) * fabs(h);
}

// The rotations that make [[*first, g], [0, *last]] diagonal, with the value further from 0 in *first.
INLINE void diagonalise_pair(PART *first, PART g, PART *last, Rotation *left, Rotation *right) {
    const bool is_flipped = fabs(*last) > fabs(*first);
    const PART f = is_flipped ? *last : *first, h = is_flipped ? *first : *last;
    PART greater = fabs(g), lesser = fabs(f / g * h);
    Rotation before = {1, h / g}, after = {f / g, 1};
    if (fabs(f) >= ROUNDOFF * fabs(g)) {  // otherwise g swamps the rest, and those are right as they are
        const PART gap = (fabs(f) - fabs(h)) / fabs(f), ratio = g / f, span = 2 - gap;
        const PART wide = length_of(span, ratio), narrow = length_of(gap, ratio), growth = (wide + narrow) / 2;
        const PART slope = (ratio / (wide + span) + (gap == 0 ? unit_like(ratio) : ratio / (narrow + gap))) * (1 + growth);
        const PART size = length_of(slope, 2);
        greater = fabs(f) * growth, lesser = fabs(h) / growth;
        after.c = 2 / size, after.s = slope / size;
        before.c = (after.c + after.s * ratio) / growth, before.s = h / f * after.s / growth;
    }
    left->c = is_flipped ? after.s : before.c, left->s = is_flipped ? after.c : before.s;
    right->c = is_flipped ? before.s : after.c, right->s = is_flipped ? before.c : after.s;
    // The largest element decides the sign of the greater value, and the determinant that of the other.
    const PART sign = fabs(g) > fabs(f) ? unit_like(right->s) * unit_like(left->c) * unit_like(g)
                                        : unit_like(after.c) * unit_like(before.c) * unit_like(f);
    *first = sign * greater, *last = sign * unit_like(f) * unit_like(h) * lesser;
}

// Walks from d[start] to d[end] with Demmel and Kahan's lower bound on the least singular value. It returns
// that, or -1 once it has cleared an element of `e` that is under `tolerance` times the bound.
INLINE PART least_bound(const PART *d, PART *e, int start, int end, PART tolerance) {
    const int step = end > start ? 1 : -1;
    PART bound = fabs(d[start]), least = bound;
    for (int i = start; i != end && bound > 0; i += step) {
        if (fabs(BETWEEN(i, step)) < tolerance * bound) {
            BETWEEN(i, step) = 0;
            return -1;
        }
        bound = fabs(d[i + step]) * (bound / (bound + fabs(BETWEEN(i, step))));
        least = fmin(least, bound);
    }
    return least;
}

// One QR step from d[start] to d[end]. Going down, `leading` has the right vectors as rows, and `trailing` the
// left. Going up is the same step on the transpose, so they change places.
INLINE void chase(PART *d, PART *e, VALUE *leading, VALUE *trailing, int start, int end, PART shift) {
    const int step = end > start ? 1 : -1;
    Rotation lead = {1, 0}, trail = {1, 0};
    PART f = shift == 0 ? 0 : (fabs(d[start]) - shift) * (unit_like(d[start]) + shift / d[start]);
    PART g = BETWEEN(start, step), image;
    for (int i = start; i != end; i += step) {
        const PART beside = BETWEEN(i, step), next = d[i + step];
        if (shift == 0) {  // with no subtraction, so that every element keeps its relative accuracy
            lead = find_rotation(d[i] * lead.c, beside, &image);
            if (i != start) BETWEEN(i, -step) = trail.s * image;
            trail = find_rotation(trail.c * image, next * lead.s, d + i);
        } else {
            lead = find_rotation(f, g, &image);
            if (i != start) BETWEEN(i, -step) = image;
            const PART above = lead.c * beside - lead.s * d[i], below = lead.c * next;
            trail = find_rotation(lead.c * d[i] + lead.s * beside, lead.s * next, d + i);
            f = trail.c * above + trail.s * below, d[i + step] = trail.c * below - trail.s * above;
            if (i + step != end) g = trail.s * BETWEEN(i + step, step), BETWEEN(i + step, step) *= trail.c;
        }
        if (VECTORS) rotate_vectors(leading + i * LENGTH, leading + (i + step) * LENGTH, LENGTH, lead);
        if (VECTORS) rotate_vectors(trailing + i * LENGTH, trailing + (i + step) * LENGTH, LENGTH, trail);
    }
    if (shift == 0) f = d[end] * lead.c * trail.s, d[end] = d[end] * lead.c * trail.c;
    BETWEEN(end, -step) = f;
}

// Makes a matrix of `n` rows diagonal, and returns whether it could. The rows of `vectors` are the left ones and
// then the right. They are one array because Intel's vectoriser mistakes a choice between two private arrays.
INLINE bool diagonalise(PART *d, PART *e, VALUE *vectors, int n) {
    VALUE *u = vectors, *v = vectors + RIGHT;
    const PART negligible = fmax(TOLERANCE * least_bound(d, e, 0, n - 1, 0) / sqrt((PART)n), 6 * n * n * LEAST_NORMAL);
    int last = n - 1, earlier_first = -1, earlier_last = -1, steps = 0;
    bool is_down = true;
    while (last > 0 && steps < MAX_STEPS) {
        int first = last;
        PART largest = fabs(d[last]);
        for (; first > 0 && fabs(e[first - 1]) > negligible; first--)
            largest = fmax(largest, fmax(fabs(d[first - 1]), fabs(e[first - 1])));
        if (first > 0) e[first - 1] = 0;
        if (first + 1 == last) {
            Rotation left, right;
            diagonalise_pair(d + first, e[first], d + last, &left, &right);
            if (VECTORS) rotate_vectors(u + first * LENGTH, u + last * LENGTH, LENGTH, left);
            if (VECTORS) rotate_vectors(v + first * LENGTH, v + last * LENGTH, LENGTH, right);
        }
        if (first + 1 >= last) {
            last = first - 1;
            continue;
        }
        // A new block is chased from its large end to its small one.
        if (first > earlier_last || last < earlier_first) is_down = fabs(d[first]) >= fabs(d[last]);
        const int start = is_down ? first : last, end = is_down ? last : first, back = is_down ? -1 : 1;
        if (fabs(BETWEEN(end, back)) <= TOLERANCE * fabs(d[end])) {
            BETWEEN(end, back) = 0;
            continue;
        }
        const PART least = least_bound(d, e, start, end, TOLERANCE);
        if (least < 0) continue;
        earlier_first = first, earlier_last = last;
        PART shift = 0;
        if (n * TOLERANCE * (least / largest) > ROUNDOFF) shift = lesser_value(d[end + back], BETWEEN(end, back), d[end]);
        if (shift < sqrt(ROUNDOFF) * fabs(d[start])) shift = 0;
        chase(d, e, vectors + is_down * RIGHT, vectors + !is_down * RIGHT, start, end, shift);
        steps++;
    }
    return last <= 0;
}
