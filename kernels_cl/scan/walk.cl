// A scan in which each work-item walks its lines in order. It follows state.cl.
//
// With one span to a line, this is NumPy's own order, and suits any operation. With more, it is
// reduce-then-scan (Blelloch, "Prefix sums and their applications", 1990): scan_walk_totals, then
// scan_carries, then scan_walk.
//
// ACROSS  1 if IN and OUT are [outer][length][inner], with vectors across lines. 0 if they are
//         [outer][length], with vectors along a line.
// WIDTH   elements in a vector.
// STRIP   neighbouring lines that a work-item walks together, so that a CPU reads long runs.
// AHEAD   steps that are loaded before any is used, to hide a GPU's latency.
// SPLIT   1 if a line may have several spans.

#define UNPACK CAT(IN_T, _unpack)
#define PACK CAT(IN_T, _pack)
#define WALK_PARAMS \
    IN_PARAMS, OUT_PARAMS, __global State *totals, idx_t length, idx_t inner, idx_t span, idx_t spans
#define WALK_ARGS IN_ARGS, OUT_ARGS, totals, length, inner, span, spans

#if !ACROSS

INLINE void walk(WALK_PARAMS, idx_t outer, idx_t part, idx_t column, const bool store) {
    idx_t first = part * span, end = first + min(span, length - first);
    totals += outer * spans + part;
    State running, carry;
    if (store && part) carry = totals[-1];
    for (idx_t i = first; i < end; i += WIDTH) {
        IN_T1 lanes[WIDTH];
        UNPACK(IN_READ(outer, i), lanes);
        // Only a line's last vector has lanes past the end, and nothing depends on those.
        running = i == first ? lift(lanes[0]) : combine(running, lift(lanes[0]));
        State prefixes[WIDTH] = {running};
        UNROLL for (int l = 1; l < WIDTH; l++) prefixes[l] = running = combine(running, lift(lanes[l]));
        if (!store) continue;
        if (part) UNROLL for (int l = 0; l < WIDTH; l++) prefixes[l] = combine(carry, prefixes[l]);
        UNROLL for (int l = 0; l < WIDTH; l++) lanes[l] = lower(prefixes[l]);
        OUT_WRITE(PACK(lanes), outer, i);
    }
    if (!store) *totals = running;
}

#else

INLINE void walk(WALK_PARAMS, idx_t outer, idx_t part, idx_t column, const bool store) {
    idx_t first = part * span, end = first + min(span, length - first);
    int columns = STRIP == 1 ? 1 : min((idx_t)STRIP, inner - column);
    totals += (outer * spans + part) * inner + column;
    State running[STRIP], carries[STRIP];
    if (store && part)
        for (int j = 0; j < (columns + WIDTH - 1) / WIDTH * WIDTH; j++)
            carries[j] = totals[min(j, columns - 1) - inner];
    for (idx_t i = first; i < end; i += AHEAD) {
        for (int j = 0; j < columns; j += WIDTH) {
            IN_Leaves ahead[AHEAD];
            UNROLL for (int k = 0; k < AHEAD; k++) ahead[k] = IN_LOAD(outer, min(i + k, end - 1), column + j);
            UNROLL for (int k = 0; k < AHEAD; k++) {
                if (i + k >= end) continue;
                IN_T1 lanes[WIDTH];
                UNPACK(IN_EVAL(ahead[k]).v0, lanes);
                if (i + k == first) UNROLL for (int l = 0; l < WIDTH; l++) running[j + l] = lift(lanes[l]);
                else UNROLL for (int l = 0; l < WIDTH; l++) running[j + l] = combine(running[j + l], lift(lanes[l]));
                if (!store) continue;
                if (part)
                    UNROLL for (int l = 0; l < WIDTH; l++) lanes[l] = lower(combine(carries[j + l], running[j + l]));
                else
                    UNROLL for (int l = 0; l < WIDTH; l++) lanes[l] = lower(running[j + l]);
                OUT_WRITE(PACK(lanes), outer, i + k, column + j);
            }
        }
    }
    if (!store) for (int j = 0; j < columns; j++) totals[j] = running[j];
}

#endif

// A task is one span of one strip. Each work-item takes `each` of them in a row.
INLINE void walk_tasks(WALK_PARAMS, idx_t tasks, idx_t each, const bool store) {
    idx_t task = (idx_t)get_global_id(0) * each, strips = (inner + STRIP - 1) / STRIP;
    idx_t strip = task % strips, part = task / strips % spans, outer = task / strips / spans;
    for (idx_t end = min(task + each, tasks); task < end; task++) {
        walk(WALK_ARGS, outer, part, strip * STRIP, store);
        if (++strip == strips) strip = 0, part++;
        if (part == spans) part = 0, outer++;
    }
}

KERNEL void scan_walk(WALK_PARAMS, idx_t tasks, idx_t each) { walk_tasks(WALK_ARGS, tasks, each, true); }

#if SPLIT
KERNEL void scan_walk_totals(WALK_PARAMS, idx_t tasks, idx_t each) { walk_tasks(WALK_ARGS, tasks, each, false); }
#endif
