// ufunc.at on a GPU, for any operation. A stable sort has brought together the positions that name each
// row. The work-item at the first of them folds them all, in NumPy's order, so it gives NumPy's bits.
//
// VALUE, OUT, OLD, FOLD  as in in_order.cl.
// `index` holds the row for each position, and `order` the positions, sorted by it.

KERNEL void fold_sorted(
    VALUE_PARAMS, OUT_PARAMS, OLD_PARAMS, __global const long *index, __global const long *order,
    idx_t count, idx_t columns
) {
    idx_t item = get_global_id(0), k = item / columns, column = item % columns;
    if (k >= count) return;
    idx_t row = index[order[k]];
    if (k && index[order[k - 1]] == row) return;
    OUT_T total = OLD_READ(row, column);
    for (; k < count && index[order[k]] == row; k++) total = FOLD(total, VALUE_READ((idx_t)order[k], column));
    OUT_WRITE(total, row, column);
}
