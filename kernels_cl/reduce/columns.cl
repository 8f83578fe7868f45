// Reductions whose vectors run across the results: a first or middle axis, or very short rows.
//
// On a GPU, a work-group is `across` vectors wide and `team` deep, and its layers share the reduced axes.
// On a CPU, a work-item sweeps a strip of vectors, a block of rows at a time, so that it reads long runs.
// When there are few results, the reduced axes are cut into chunks, which a second kernel merges.
//
// R, OPERAND, DIVISOR  the reducer, the fuser's function for its values, and what a mean divides by.
// STRIP                the most vectors in a CPU's strip.
// GROUP_SIZE, WIDTH, BLOCK

#define ADD(state, leaves, at) R(add)(state, OPERAND(IN_ARGS, leaves, (IN_Rows){0}), WIDTH, (CAT(CAT(idx, WIDTH), _t))(at))

INLINE void deliver(IN_PARAMS, OUT_PARAMS, R(Summary) summary, __global R(Summary) *partials, idx_t vector,
                    idx_t vectors, idx_t chunk, idx_t chunks) {
    if (chunks == 1) OUT_WRITE(R(finish)(summary, DIVISOR), vector * WIDTH);
    else partials[chunk * vectors + vector] = summary;
}

#if GPU_SHAPED
// Merges the layers of a work-group into the first.
INLINE R(Summary) of_layers(R(Summary) mine, __local R(Summary) *slots, int layer, int across, int team) {
    int id = get_local_id(0);
    for (int k = team / 2; k > 0; k /= 2) {
        if (layer >= k && layer < 2 * k) slots[id] = mine;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (layer < k) mine = R(merge)(mine, slots[id + k * across]);
    }
    return mine;
}
#endif

KERNEL void reduce_columns(IN_PARAMS, OUT_PARAMS, __global R(Summary) *partials, idx_t vectors, idx_t length,
                           idx_t chunks, idx_t span, idx_t across, idx_t team) {
    idx_t chunk = get_group_id(1), begin = chunk * span, end = begin + min(span, length - begin);
    idx_t first = get_group_id(0) * across;
#if GPU_SHAPED
    __local R(Summary) slots[GROUP_SIZE];
    int layer = team == 1 && across == GROUP_SIZE ? 0 : (int)get_local_id(0) / (int)across;
    idx_t vector = first + ((int)get_local_id(0) - layer * across);
    bool active = vector < vectors && layer < team;
    R(State) state = R(start)();
    for (idx_t at = begin + layer; active && at < end; at += team * BLOCK) {
        IN_Leaves held[BLOCK];
        UNROLL for (int j = 0; j < BLOCK; j++)
            if (at + j * team < end) held[j] = IN_LOAD(at + j * team, vector * WIDTH);
        UNROLL for (int j = 0; j < BLOCK; j++)
            if (at + j * team < end) ADD(&state, held[j], at + j * team);
        R(flush)(&state);
    }
    R(Summary) summary = of_layers(R(summarise)(state), slots, layer, across, team);
    if (active && layer == 0) deliver(IN_ARGS, OUT_ARGS, summary, partials, vector, vectors, chunk, chunks);
#else
    R(State) states[STRIP];
    int count = min(across, vectors - first);
    for (idx_t block = begin; block < end; block += BLOCK) {
        idx_t stop = min(block + BLOCK, end);
        for (int v = 0; v < count; v++) {
            R(State) state = R(start)();
            if (block > begin) state = states[v];
            for (idx_t at = block; at < stop; at++) ADD(&state, IN_LOAD(at, (first + v) * WIDTH), at);
            R(flush)(&state);
            if (stop < end) states[v] = state;
            else deliver(IN_ARGS, OUT_ARGS, R(summarise)(state), partials, first + v, vectors, chunk, chunks);
        }
    }
#endif
}

// Merges the chunks as a tree.
KERNEL void reduce_merge(IN_PARAMS, OUT_PARAMS, __global R(Summary) *partials, idx_t vectors, idx_t chunks,
                         idx_t across, idx_t team) {
    int layer = (int)get_local_id(0) / (int)across;
    idx_t vector = get_group_id(0) * across + ((int)get_local_id(0) - layer * across);
    bool active = vector < vectors && layer < min(team, chunks);
    R(Summary) summary = R(summarise)(R(start)());
    if (active) {
        __global R(Summary) *own = partials + vector;
        for (idx_t gap = team; gap < chunks; gap *= 2)
            for (idx_t c = layer; c + gap < chunks; c += 2 * gap)
                own[c * vectors] = R(merge)(own[c * vectors], own[(c + gap) * vectors]);
        summary = own[layer * vectors];
    }
#if GPU_SHAPED
    __local R(Summary) slots[GROUP_SIZE];
    summary = of_layers(summary, slots, layer, across, team);
#endif
    if (active && layer == 0) OUT_WRITE(R(finish)(summary, DIVISOR), vector * WIDTH);
}
