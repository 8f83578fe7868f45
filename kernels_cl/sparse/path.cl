// What the kernels of a sparse product share. Generic source: see common.cl.
//
// Work is shared out along the merge path of Merrill and Garland, "Merge-based parallel sparse matrix-vector
// multiplication" (2016). The path has a step for each stored value and one for the end of each row, so equal
// lengths of it are equal work, however long or short the rows are.
//
// POINTERS, VALUES  where each row starts, and the stored values. There are `rows` and `count` of them.
// INDICES, DENSE    the row of DENSE that each value multiplies. It has `depth` rows, and `columns`.
// HAS_DENSE         0 to sum the values alone.
//
// Every pointer and index is clamped as it is read, so no input can lead an access out of bounds.

#define SIZES idx_t rows, idx_t count, idx_t depth, idx_t columns
#if HAS_DENSE
#define MATRIX_PARAMS POINTERS_PARAMS, VALUES_PARAMS, INDICES_PARAMS, DENSE_PARAMS, SIZES
#define MATRIX_ARGS POINTERS_ARGS, VALUES_ARGS, INDICES_ARGS, DENSE_ARGS, rows, count, depth, columns
#define INDEX(entry) at_most((idx_t)INDICES_READ(entry), depth - 1)
#define TERM(entry, index, column) times(F(splat)(VALUES_READ(entry)), DENSE_READ(index, column))
#else
#define MATRIX_PARAMS POINTERS_PARAMS, VALUES_PARAMS, SIZES
#define MATRIX_ARGS POINTERS_ARGS, VALUES_ARGS, rows, count, depth, columns
#define INDEX(entry) 0
#define TERM(entry, index, column) VALUES_READ(entry)
#endif
#define POINTER(row) at_most((idx_t)POINTERS_READ(row), count)

// As unsigned, a negative number is too large as well.
INLINE idx_t at_most(idx_t n, idx_t limit) { return (CAT(u, IDX))n < (CAT(u, IDX))limit ? n : limit; }

// A product that is rounded before it is added, as SciPy's is.
INLINE T times(T a, T b) {
#if IS_COMPLEX
    return COMPLEX(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
#elif IS_FLOAT
    return a * b;
#else
    return F(add_product)(F(zero)(), a, b);
#endif
}

// How many rows have ended after `steps` of the path. That is known to be from `low` to `high`.
INLINE idx_t rows_ended(MATRIX_PARAMS, idx_t steps, idx_t low, idx_t high) {
    while (low < high) {
        idx_t middle = low + (high - low + 1) / 2;
        if (POINTER(middle) + middle <= steps) low = middle;
        else high = middle - 1;
    }
    return low;
}
