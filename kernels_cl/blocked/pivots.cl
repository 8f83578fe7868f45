// Looks through triangular factors for a pivot that is in doubt, as `linalg/values.cl` describes it. It follows
// `matrices.cl`.
//
// RUN       the elements of a column that one work-item compares with that column's pivot.
// DECLINED  the status for such a pivot.

// `upper` has the factors of LU, or if its `pivots_are_roots`, the transposes of Cholesky's.
GROUP_KERNEL void check_pivots(STACK(const VALUE, upper), __global int *status, idx_t side, idx_t pivots_are_roots,
                               idx_t items) {
    const idx_t item = get_global_id(0), runs = (side + RUN - 1) / RUN;
    if (item >= items) return;
    const idx_t column = item % side, top = item / side % runs * RUN;
    if (top > column) return;
    PICK(upper, item / side / runs);
    const PART pivot = magnitude(AT(upper, column, column));
    const PART least = pivots_are_roots ? sqrt(LEAST_PIVOT) : LEAST_PIVOT;
    bool is_sure = isfinite(pivot);
    EACH(i, RUN) is_sure &= pivot >= least * magnitude(AT(upper, min(top + i, column), column));
    if (!is_sure) atomic_or(status, DECLINED);
}
