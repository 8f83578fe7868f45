// Reductions whose vectors run across the results: a first or middle axis, or very short rows.
//
// On a GPU, a work-group is `across` vectors wide and `team` deep, and its layers share the reduced axes.
// On a CPU, a work-item sweeps a strip of vectors, a block of rows at a time, so that it reads long runs.
// When there are few results, the reduced axes are cut into chunks, which a second kernel merges.
//
// R, OPERAND           the reducer, and the fuser's function for its values.
// WRITE_RESULTS        finishes a summary, and stores what comes of it.
// IN_ORDER             1 if the reducer must meet rows in order. If not, a CPU's block takes rows from far
//                      apart, which makes each a stream that the prefetcher can follow.
// STRIP                the most vectors in a CPU's strip.
// GROUP_SIZE, WIDTH, BLOCK

#define ADD(state, leaves, at) R(add)(state, OPERAND(IN_ARGS, leaves, (IN_Rows){0}), WIDTH, (CAT(CAT(idx, WIDTH), _t))(at))

// The first result of a vector. On a CPU, a vector that left one `run` of adjacent results for the next
// would be loaded a lane at a time, so each run's last vector steps back and repeats some work instead.
INLINE idx_t start_of(idx_t vector, idx_t run) {
    if (GPU_SHAPED || run == WIDTH) return vector * WIDTH;
    idx_t each = (run + WIDTH - 1) / WIDTH;
    return vector / each * run + min(vector % each * WIDTH, run - WIDTH);
}

#define DELIVER(summary, vector, start) \
    if (chunks == 1) WRITE_RESULTS(summary, start); \
    else partials[chunk * vectors + vector] = summary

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
                           idx_t chunks, idx_t span, idx_t across, idx_t team, idx_t run) {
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
    if (active && layer == 0) { DELIVER(summary, vector, vector * WIDTH); }
#else
    R(State) states[STRIP];
    int count = min(across, vectors - first);
    idx_t blocks = (end - begin + BLOCK - 1) / BLOCK, gap = IN_ORDER ? 1 : blocks;
    for (idx_t block = 0; block < blocks; block++) {
        idx_t top = begin + block * (IN_ORDER ? BLOCK : 1), stop = min(top + BLOCK * gap, end);
        for (int v = 0; v < count; v++) {
            R(State) state = R(start)();
            if (block > 0) state = states[v];
            idx_t start = start_of(first + v, run);
            for (idx_t at = top; at < stop; at += gap) ADD(&state, IN_LOAD(at, start), at);
            R(flush)(&state);
            if (block + 1 < blocks) states[v] = state;
            else { DELIVER(R(summarise)(state), first + v, start); }
        }
    }
#endif
}

// Merges the chunks as a tree.
KERNEL void reduce_merge(IN_PARAMS, OUT_PARAMS, __global R(Summary) *partials, idx_t vectors, idx_t chunks,
                         idx_t across, idx_t team, idx_t run) {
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
    if (active && layer == 0) WRITE_RESULTS(summary, start_of(vector, run));
}
