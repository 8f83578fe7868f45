// Reductions whose vectors run along the reduced axes, alone or fused with the formula that uses them.
//
// A team of work-items shares a row, or one chunk of a long row, and makes a pass for each reduction. On a
// GPU a row that fits one block stays in registers between passes; otherwise the cache serves it again.
//
// STAGES       a STAGE(step, reducer, divisor) for each reduction whose result the formula uses.
// PER_ELEMENT  1 if the formula's results are written for every element. If 0, they come from one more
//              pass: LAST_PASS, with the reducer LAST, whose summary WRITE_RESULTS finishes and stores.
// GROUP_SIZE, SCRATCH_BYTES, WIDTH; and BLOCK, HELD and AHEAD, as in row_pass.cl.

#define STAGE(step, reducer, divisor) \
    rows.t##step = reducer##_finish(pass##step(IN_ARGS, rows, held, row, begin, end, team, scratch), divisor);

#define GROUP_KERNEL KERNEL __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))

// A task is one chunk of one row. Rows vary fastest, so that interleaved ones meet in the cache.
GROUP_KERNEL void reduce_rows(IN_PARAMS, OUT_PARAMS, __global void *partials, idx_t count, idx_t length,
                              idx_t chunks, idx_t span, idx_t team_bits, idx_t tasks_each) {
    __local ulong2 scratch[SCRATCH_BYTES / 16];
    int team = 1 << team_bits, member = get_local_id(0) & (team - 1);
    IN_Leaves held[BLOCK];
#if GPU_SHAPED
    idx_t task = (idx_t)get_group_id(0) * (GROUP_SIZE >> team_bits) + ((int)get_local_id(0) >> team_bits);
    {
#else
    for (idx_t task = get_group_id(0) * tasks_each, last = min(task + tasks_each, count * chunks); task < last; task++) {
#endif
        // A team with no task takes in nothing, but still meets the others at the barriers.
        bool active = task < count * chunks;
        idx_t chunk = PER_ELEMENT || chunks == 1 ? 0 : task / count, row = task - chunk * count;
        idx_t begin = active ? chunk * span : 0, end = active ? begin + min(span, length - begin) : 0;
#if HELD
        // A place past the end holds a copy of the row's first vector, whose results are dropped.
        UNROLL for (int j = 0; j < BLOCK; j++) {
            idx_t at = (member + j * team) * WIDTH;
            held[j] = IN_LOAD(active ? row : 0, at < end ? at : 0);
        }
#endif
        IN_Rows rows;
        STAGES
#if !PER_ELEMENT
        CAT(LAST, _Summary) summary = LAST_PASS(IN_ARGS, rows, held, row, begin, end, team, scratch);
        if (active && member == 0) {
            if (chunks == 1) WRITE_RESULTS(summary, row);
            else ((__global CAT(LAST, _Summary) *)partials)[row * chunks + chunk] = summary;
        }
#elif HELD
        UNROLL for (int j = 0; j < BLOCK; j++) {
            idx_t at = (member + j * team) * WIDTH;
            IN_Values values = IN_eval(IN_ARGS, held[j], rows);
            if (at < end) OUT_WRITE_ALL(values, row, at);
        }
#elif GPU_SHAPED
        idx_t stride = team * WIDTH;
        for (idx_t at = member * WIDTH; at < end; at += stride * AHEAD) {
            UNROLL for (int j = 0; j < AHEAD; j++)
                if (at + j * stride < end) held[j] = IN_LOAD(row, at + j * stride);
            UNROLL for (int j = 0; j < AHEAD; j++)
                if (at + j * stride < end) {
                    IN_Values values = IN_eval(IN_ARGS, held[j], rows);
                    OUT_WRITE_ALL(values, row, at + j * stride);
                }
        }
#else
        for (idx_t at = 0; at < end; at += WIDTH) {
            IN_Values values = IN_eval(IN_ARGS, IN_LOAD(row, at), rows);
            OUT_WRITE_ALL(values, row, at);
        }
#endif
    }
}

#if !PER_ELEMENT
// Merges the chunks of each row as a tree. A work-group has a row.
GROUP_KERNEL void reduce_merge(IN_PARAMS, OUT_PARAMS, __global void *partials, idx_t chunks) {
    __local ulong2 scratch[SCRATCH_BYTES / 16];
    idx_t row = get_group_id(0), id = get_local_id(0);
    __global CAT(LAST, _Summary) *own = (__global CAT(LAST, _Summary) *)partials + row * chunks;
    for (idx_t gap = GROUP_SIZE; gap < chunks; gap *= 2)
        for (idx_t c = id; c + gap < chunks; c += 2 * gap) own[c] = CAT(LAST, _merge)(own[c], own[c + gap]);
    CAT(LAST, _Summary) summary = CAT(LAST, _summarise)(CAT(LAST, _start)());
    if (id < chunks) summary = own[id];
    summary = CAT(LAST, _of_team)(summary, GROUP_SIZE, scratch);
    if (id == 0) WRITE_RESULTS(summary, row);
}
#endif
