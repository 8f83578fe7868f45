// One pass over a share of a row: the summary of one reduction. Repeated for each, with these defined:
//
// PASS     the function's name.
// OPERAND  the fuser's function for the values, of type T.
// R, R1    the reducer.
// BLOCK    vectors between flushes.
//
// The order of the arithmetic depends on the row's length alone, never on strides, alignment or what
// else is in the kernel, so fusing changes no bits.

INLINE R1(Summary) PASS(IN_PARAMS, IN_Rows rows, IN_Leaves *held, bool load, idx_t row, idx_t begin, idx_t end,
                        int team, __local void *scratch) {
#if GPU_SHAPED
    // One scalar state takes fewer registers than a vector, and a GPU has no use for the vector.
    R1(State) state = R1(start)();
    idx_t stride = team * WIDTH;
    for (idx_t at = begin + ((int)get_local_id(0) & (team - 1)) * WIDTH; at < end; at += stride * BLOCK) {
        if (load) {
            UNROLL for (int j = 0; j < BLOCK; j++)
                if (at + j * stride < end) held[j] = IN_LOAD(row, at + j * stride);
        }
        UNROLL for (int j = 0; j < BLOCK; j++) {
            idx_t first = at + j * stride;
            if (first < end) {
                T1 lanes[WIDTH];
                F(unpack)(OPERAND(IN_ARGS, held[j], rows), lanes);
                EACH_LANE(l) if (first + l < end) R1(add)(&state, lanes[l], 1, first + l);
            }
        }
        R1(flush)(&state);
    }
    return R1(of_team)(R1(summarise)(state), team, scratch);
#else
    R(State) state = R(start)();
    for (idx_t at = begin; at < end;) {
        for (idx_t stop = min(at + WIDTH * BLOCK, end); at < stop; at += WIDTH)
            R(add)(&state, OPERAND(IN_ARGS, IN_LOAD(row, at), rows), end - at, at + T_LANES);
        R(flush)(&state);
    }
    R(Summary) summary = R(summarise)(state);
    UNROLL for (int k = WIDTH / 2; k > 0; k /= 2) summary = R(merge)(summary, R(fold)(summary, k));
    return R(first)(summary);
#endif
}
