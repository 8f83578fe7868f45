// One pass over a share of a row: the summary of one reduction. Repeated for each, with these defined:
//
// PASS     the function's name.
// OPERAND  the fuser's function for the values, of type T.
// R, R1    the reducer.
// BLOCK    vectors between flushes.
// HELD     1 if the work-item's whole share is in `held`. If 0, a GPU loads AHEAD vectors before it uses any.
//
// The order of the arithmetic depends on the row's length alone, never on strides, alignment or what
// else is in the kernel, so fusing changes no bits.

INLINE R1(Summary) PASS(IN_PARAMS, IN_Rows rows, IN_Leaves *held, idx_t row, idx_t begin, idx_t end,
                        int team, __local void *scratch) {
#if GPU_SHAPED
    // One scalar state takes fewer registers than a vector, and a GPU has no use for the vector.
    R1(State) state = R1(start)();
    idx_t stride = team * WIDTH, at = begin + ((int)get_local_id(0) & (team - 1)) * WIDTH;
#define TAKE_IN(leaves, first) { \
    T1 lanes[WIDTH]; \
    F(unpack)(OPERAND(IN_ARGS, leaves, rows), lanes); \
    EACH_LANE(l) if (l < end - (first)) R1(add)(&state, lanes[l], 1, first + l); }
#if HELD
    // With no branch around them, the steps that several passes have in common are worked out once.
    UNROLL for (int j = 0; j < BLOCK; j++) TAKE_IN(held[j], at + j * stride)
    R1(flush)(&state);
#else
    while (at < end) {
        UNROLL for (int done = 0; done < BLOCK; done += AHEAD, at += AHEAD * stride) {
            UNROLL for (int j = 0; j < AHEAD; j++)
                if (at + j * stride < end) held[j] = IN_LOAD(row, at + j * stride);
            UNROLL for (int j = 0; j < AHEAD; j++)
                if (at + j * stride < end) TAKE_IN(held[j], at + j * stride)
        }
        R1(flush)(&state);
    }
#endif
#undef TAKE_IN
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
