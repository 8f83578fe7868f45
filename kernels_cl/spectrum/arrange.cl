// The steps before and after divide and conquer. It follows `tree.cl`.
//
// RESULT      the type of the vectors that are handed on, which may be complex.

// Makes each lower bidiagonal matrix upper, by rotations of its rows, as LAPACK's xBDSDC does.
KERNEL void turn_upper(__global PART *bands, __global PART *turns, idx_t n, idx_t count) {
    if (get_global_id(0) >= count) return;
    __global PART *band = bands + get_global_id(0) * 2 * n, *turn = turns + get_global_id(0) * 2 * n;
    PART diagonal = band[0], image;
    EACH(i, 0, n - 1) {
        const PART next = band[2 * i + 2];
        const Rotation by = find_rotation(diagonal, band[2 * i + 1], &image);
        band[2 * i] = image, band[2 * i + 1] = by.s * next, diagonal = by.c * next;
        turn[2 * i] = by.c, turn[2 * i + 1] = by.s;
    }
    band[2 * n - 2] = diagonal;
}

// Undoes those rotations in each of `count` left vectors.
KERNEL void turn_back(__global PART *restrict vectors, const __global PART *restrict turns, idx_t n, idx_t count) {
    const idx_t own = get_global_id(0);
    if (own >= count) return;
    __global PART *vector = vectors + own * n;
    const __global PART *turn = turns + own / n * 2 * n;
    PART below = vector[n - 1];
    for (int i = n - 2; i >= 0; i--) {
        const PART c = turn[2 * i], s = turn[2 * i + 1], above = vector[i];
        vector[i + 1] = s * above + c * below, below = c * above - s * below;
    }
    vector[0] = below;
}

// Writes eigenvalues in ascending order, or singular values in descending, and notes the vector of each. If it
// `orients`, each vector is given the sign that makes its largest element positive.
KERNEL void sort_values(
    idx_t n, __global PART *reals, __global int *indices, __global PART *sorted, __global PART *vectors, idx_t orients, idx_t count) {
    const idx_t at = get_global_id(0), batch = at / n;
    if (at >= count) return;
    const __global PART *values = ALL_REALS(batch, VALUES);
    const int own = at % n;
    const PART value = values[own];
    int rank = 0;
    _Pragma("unroll 8") EACH(i, 0, n) rank += (SINGULAR ? values[i] > value : values[i] < value) || (values[i] == value && i < own);
    sorted[batch * n + rank] = value, ALL_INDICES(batch, ORDER)[rank] = own;
    if (!orients) return;
    __global PART *vector = vectors + at * n;
    PART largest = 0;
    EACH(i, 0, n) largest = fabs(vector[i]) > fabs(largest) ? vector[i] : largest;
    EACH(i, 0, largest < 0 ? n : 0) vector[i] = -vector[i];
}

// Writes the vectors in that order, as the corner of a matrix that is otherwise the identity. They are its columns,
// or if it `is_transposed` its rows. Those of a band that `is_reversed` are reversed too.
KERNEL void place_vectors(
    idx_t n, const __global int *indices, const __global PART *vectors, __global RESULT *results,
    idx_t rows, idx_t columns, idx_t is_transposed, idx_t is_reversed, idx_t count) {
    const idx_t at = get_global_id(0), batch = at / columns / rows, row = at / columns % rows, column = at % columns;
    if (at >= count) return;
    const idx_t vector = is_transposed ? row : column, i = is_transposed ? column : row;
    RESULT result = 0;
    *(PART *)&result = vector >= n || i >= n
        ? vector == i : vectors[(batch * n + ALL_INDICES(batch, ORDER)[vector]) * n + (is_reversed ? n - 1 - i : i)];
    results[at] = result;
}
