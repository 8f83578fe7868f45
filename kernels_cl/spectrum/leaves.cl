// The values and vectors of the smallest pieces in divide and conquer, as in LAPACK's xSTEQR and xLASDQ. It follows
// `tree.cl`, and `linalg/tridiagonal.cl` or `linalg/bidiagonal.cl`.
//
// A `team` of work-items takes each piece. They all make the same iteration, and each applies its rotations to
// LENGTH elements of every vector, so they need never wait for each other.
//
// LEAF        the most rows that LAPACK does not divide.
// DECLINED    the status for an iteration that does not end.

// The hint stops Intel's compiler from vectorising across work-items, which it gets wrong here.
__kernel __attribute__((vec_type_hint(float16))) void solve_leaves(
    PIECE_PARAMS, const __global PART *bands, __global PART *lefts, __global PART *rights, __global int *status,
    idx_t count, idx_t team) {
    const idx_t number = get_global_id(0) / team;
    if (number >= count) return;
    const Piece piece = PIECE(number);
    const int size = piece.size, first = get_global_id(0) % team * LENGTH;
    if (first >= size + piece.extra) return;

    const __global PART *band = BAND;
    const int from = SINGULAR ? 0 : piece.block_start, to = SINGULAR ? n : piece.block_stop;
    PART unit = 0, largest = 0, d[SIDE], e[SIDE], vectors[(1 + SINGULAR) * SIDE * LENGTH];
    EACH(i, 2 * (from - piece.start), 2 * (to - piece.start) - 1) unit = fmax(unit, fabs(band[i]));
    EACH(i, 0, size) d[i] = band[2 * i], e[i] = piece.start + i + 1 < piece.block_stop ? band[2 * i + 1] : 0;
#if SINGULAR
    // No piece may be all zeros.
    if (n > LEAF) EACH(i, 0, size) d[i] = copysign(fmax(fabs(d[i]), (PART)0.9f * ROUNDOFF * unit), d[i]);
#else
    // The matrix is its pieces, and for each cut a matrix of rank one.
    if (piece.start > piece.block_start) d[0] -= fabs(band[-1]);
    d[size - 1] -= fabs(e[size - 1]), e[size - 1] = 0;
#endif
    EACH(i, 0, size) largest = fmax(largest, fmax(fabs(d[i]), fabs(e[i])));
    const int bits = largest > 0 ? ilogb(largest) : 0;
    EACH(i, 0, size) d[i] = ldexp(d[i], -bits), e[i] = ldexp(e[i], -bits);
    EACH(i, 0, size + piece.extra) EACH(j, 0, LENGTH)
        vectors[i * LENGTH + j] = vectors[(SINGULAR * SIDE + i) * LENGTH + j] = i == first + j;

#if SINGULAR
    // Rotations of columns clear the extra one, and leave a lower bidiagonal matrix. Those of rows make it upper.
    EACH(turn, 0, piece.extra ? 2 * size - 1 : 0) {
        const int i = turn < size ? turn : turn - size, at = (turn < size) * RIGHT + i * LENGTH;
        const Rotation by = find_rotation(d[i], e[i], d + i);
        if (i + 1 < size) e[i] = by.s * d[i + 1], d[i + 1] *= by.c;
        rotate_vectors(vectors + at, vectors + at + LENGTH, LENGTH, by);
    }
#endif
    if (!diagonalise(d, e, vectors, size)) atomic_or(status, DECLINED);

    EACH(i, 0, size + piece.extra) {
        const PART sign = SINGULAR && i < size && d[i] < 0 ? -1 : 1;
        // LAPACK gives a negative value's sign to the right vector, unless it stands alone in the last row.
        const bool is_alone = piece.block_start == n - 1;
        EACH(j, 0, min(LENGTH, size + piece.extra - first)) {
            SQUARE_OF(rights)[i * n + first + j] = (is_alone ? 1 : sign) * vectors[(SINGULAR * SIDE + i) * LENGTH + j];
            if (SINGULAR && i < size && first + j < size)
                SQUARE_OF(lefts)[i * n + first + j] = (is_alone ? sign : 1) * vectors[i * LENGTH + j];
        }
        if (!first && i < size) REALS(VALUES)[i] = ldexp(SINGULAR ? fabs(d[i]) : d[i], bits);
    }
    if (!first) REALS(UNITS)[0] = unit;
}
