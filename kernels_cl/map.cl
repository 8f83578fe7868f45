// An elementwise formula: read IN, write OUT, over one flat coordinate.
//
// WIDTH  elements in a vector.
// RUN    elements for each work-item: one vector on a GPU, a long run on a CPU.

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
