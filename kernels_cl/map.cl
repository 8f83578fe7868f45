// An elementwise formula: read IN, write OUT.
//
// WIDTH    elements in a vector.
// RUN      elements for each work-item: one vector on a GPU, a long run on a CPU.
// BY_ROWS  1 for a row and a column as coordinates, in place of one flat one. A CPU then works out where a row
//          starts just once, where it would otherwise divide for each vector.

#if BY_ROWS
// A work-item takes `rows_each` whole rows, or one of the `shares` of a long row.
KERNEL void map(IN_PARAMS, OUT_PARAMS, idx_t rows, idx_t length, idx_t rows_each, idx_t shares) {
    idx_t task = get_group_id(0), top = task / shares * rows_each, first = task % shares * RUN;
    for (idx_t row = top, bottom = min(top + rows_each, rows); row < bottom; row++) {
        for (idx_t i = first, end = min(first + RUN, length); i < end; i += WIDTH) {
            IN_Values values = IN_EVAL(IN_LOAD(row, i));
            OUT_WRITE_ALL(values, row, i);
        }
    }
}
#else
#if WIDTH == 1
__kernel  // without the hint, so that a CPU's compiler may make its own vectors of work-items
#else
KERNEL
#endif
void map(IN_PARAMS, OUT_PARAMS, idx_t size) {
    idx_t first = ((idx_t)get_group_id(0) * (idx_t)get_local_size(0) + (idx_t)get_local_id(0)) * RUN;
#if RUN == WIDTH
    idx_t i = first;
    if (i < size) {
#else
    for (idx_t i = first, end = min(first + RUN, size); i < end; i += WIDTH) {
#endif
        IN_Values values = IN_EVAL(IN_LOAD(i));
        OUT_WRITE_ALL(values, i);
    }
}
#endif
