// Exchanges row k with row pivots[k], for each k of a range in turn, as LAPACK's xLASWP does. It follows
// `matrices.cl`.
//
// A run of exchanges moves at most twice as many rows. So each of those gets a work-item, which traces where
// its new values come from, and then they all move at once.

#define RUN (THREADS / 2)
// The columns that move together.
#define TOGETHER 8

// Each matrix has `groups`, which take `span` columns each. If `is_panel`, the columns from `first` to `end`
// are the leaves that chose these pivots, and have had the exchanges of earlier leaves. No span crosses `end`.
GROUP_KERNEL void exchange_rows(STACK(VALUE, a), STACK(const int, pivots), idx_t columns, idx_t span, idx_t groups,
                                idx_t first, idx_t end, idx_t is_panel, idx_t backwards) {
    __local int others[RUN];
    const uint matrix = (uint)get_group_id(0) / (uint)groups;
    const idx_t edge = is_panel ? end : 0, group = (uint)get_group_id(0) % (uint)groups, before = (edge + span - 1) / span;
    const idx_t left = group < before ? group * span : edge + (group - before) * span;
    const idx_t right = min(left + span, group < before ? edge : columns);
    const int thread = get_local_id(0), from = left > first && left < edge ? left : first, to = end;
    PICK(a, matrix), PICK(pivots, matrix);

    for (int done = 0; done < to - from; done += RUN) {
        const int count = min(RUN, to - from - done), start = backwards ? to - done - count : from + done;
        if (thread < count) others[thread] = AT(pivots, start + thread, 0);
        SYNC();
        const int own = min(thread % RUN, count - 1), target = thread < RUN ? start + own : others[own];
        const bool is_repeat = thread % RUN >= count || (thread >= RUN && target >= start && target < start + count);
        int source = target;
        _Pragma("unroll 4") for (int step = 0; step < count; step++) {
            const int k = backwards ? step : count - 1 - step, other = others[k];
            source = source == start + k ? other : source == other ? start + k : source;
        }
        const bool moves = !is_repeat && source != target;
        for (idx_t column = left; column < right; column += TOGETHER) {
            VALUE values[TOGETHER];
            EACH(j, TOGETHER) values[j] = moves && column + j < right ? AT(a, source, column + j) : ZERO;
            SYNC_MEMORY();
            EACH(j, TOGETHER) if (moves && column + j < right) AT(a, target, column + j) = values[j];
        }
        SYNC_MEMORY();
    }
}
