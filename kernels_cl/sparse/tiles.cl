// A sparse product on a GPU. It follows path.cl.
//
// 1. `sparse_cuts` cuts the path into tiles of SHARE steps. A cut up to SLACK values into a row moves back to
//    the row's start, so only long rows span tiles. The cuts serve for as long as the pointers are unchanged.
// 2. A work-group sums a tile. It writes the rows that end there, and leaves the part of a row that goes on
//    in `carries`.
//    - `sparse_stream` takes one column. It loads all the tile's terms into local memory, side by side, and
//      then a work-item sums each row: CSR-Stream, of Greathouse and Daga, "Efficient sparse matrix-vector
//      multiplication on GPUs using the CSR storage format" (2014).
//    - `sparse_teams` takes many columns. It cuts the tile again, and each team walks one piece of it.
// 3. If any row is long, `sparse_carries` adds the carries to their rows.
//
// The order of every sum follows from the pointers alone.
//
// GROUP  work-items in a group: a power of two.
// TEAM   work-items side by side along a row of DENSE, with WIDTH columns each. 0 for `sparse_stream`.

#define CAPACITY (SHARE + SLACK)
#define CUT(tile) TO_IDX2(cuts[tile])
#define GROUPED __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))

// Each cut is a row, and an entry among the values.
GROUPED void sparse_cuts(MATRIX_PARAMS, __global long2 *cuts, idx_t tiles) {
    idx_t tile = get_global_id(0);
    if (tile > tiles) return;
    idx_t steps = min(tile * SHARE, rows + count), row = rows_ended(MATRIX_ARGS, steps, 0, rows);
    idx_t entry = at_most(steps - row, count), start = POINTER(row);
    cuts[tile] = (long2)(row, entry - start <= SLACK ? start : entry);
}

#if !TEAM

// Terms are also summed in chunks of this many, so that one work-item gets through a long row quickly.
// A gap after each chunk keeps neighbours in different banks.
#define CHUNK 16
#define SLOT(n) ((n) + (n) / CHUNK)
#define LOADS ((CAPACITY + GROUP - 1) / GROUP)

GROUPED void sparse_stream(MATRIX_PARAMS, OUT_PARAMS, __global const long2 *cuts, __global T1 *carries) {
    __local T terms[SLOT(CAPACITY)], chunks[CAPACITY / CHUNK];
    idx_t tile = (idx_t)get_group_id(0) / columns, column = (idx_t)get_group_id(0) - tile * columns;
    idx2_t first = CUT(tile), last = CUT(tile + 1);
    uint item = get_local_id(0), length = clamp(last.y - first.y, (idx_t)0, (idx_t)CAPACITY);
#define BOUND(row) (uint)clamp(POINTER(min(row, rows)) - first.y, (idx_t)0, (idx_t)length)

    // All loads of one kind are issued before any is needed. Those past the end repeat the last.
#define ENTRY(k) at_most(first.y + (idx_t)min(item + k * GROUP, length - 1), count - 1)
    idx_t indices[LOADS], row = first.x + item;
    T loaded[LOADS];
    UNROLL for (int k = 0; k < LOADS; k++) indices[k] = INDEX(ENTRY(k));
    uint start = BOUND(row), stop = BOUND(row + 1);
    UNROLL for (int k = 0; k < LOADS; k++) loaded[k] = TERM(ENTRY(k), indices[k], column);
    UNROLL for (int k = 0; k < LOADS; k++) {
        if (item + k * GROUP < length) terms[SLOT(item + k * GROUP)] = loaded[k];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint chunk = item; chunk < length / CHUNK; chunk += GROUP) {
        T sum = F(zero)();
        UNROLL for (int k = 0; k < CHUNK; k++) sum = F(plus)(sum, terms[chunk * (CHUNK + 1) + k]);
        chunks[chunk] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    while (row <= last.x) {
        uint next_start = BOUND(row + GROUP), next_stop = BOUND(row + GROUP + 1);
        T sum = F(zero)();
        if (stop >= start + 2 * CHUNK) {
            uint chunk = (start + CHUNK - 1) / CHUNK;
            for (; start < chunk * CHUNK; start++) sum = F(plus)(sum, terms[SLOT(start)]);
            for (; chunk < stop / CHUNK; chunk++) sum = F(plus)(sum, chunks[chunk]);
            start = stop / CHUNK * CHUNK;
        }
        for (; start < stop; start++) sum = F(plus)(sum, terms[SLOT(start)]);
        if (row < last.x) OUT_WRITE(sum, row, column);
        else carries[get_group_id(0)] = sum;
        row += GROUP, start = next_start, stop = next_stop;
    }
}

#else

#define TEAMS (GROUP / TEAM)
// Each term waits for its index and then for its row, so this many are under way together.
#define BATCH 4

INLINE T sum_of(MATRIX_PARAMS, idx_t start, idx_t stop, idx_t column) {
    T sum = F(zero)();
    for (; start < stop; start += BATCH) {
        idx_t indices[BATCH];
        T loaded[BATCH];
        UNROLL for (int k = 0; k < BATCH; k++) indices[k] = INDEX(min(start + k, stop - 1));
        UNROLL for (int k = 0; k < BATCH; k++) loaded[k] = TERM(min(start + k, stop - 1), indices[k], column);
        UNROLL for (int k = 0; k < BATCH; k++) if (start + k < stop) sum = F(plus)(sum, loaded[k]);
    }
    return sum;
}

GROUPED void sparse_teams(MATRIX_PARAMS, OUT_PARAMS, __global const long2 *cuts, __global T1 *carries) {
    // What each team has of the row in which its piece ends, and which row that is.
    __local T tails[GROUP];
    __local idx_t tail_rows[TEAMS];
    int item = get_local_id(0), team = item / TEAM, lane = item % TEAM;
    idx_t blocks = (columns + TEAM * WIDTH - 1) / (TEAM * WIDTH), tile = (idx_t)get_group_id(0) / blocks;
    idx_t column = (((idx_t)get_group_id(0) - tile * blocks) * TEAM + lane) * WIDTH;
    bool has_column = column < columns;
    column = min(column, columns - WIDTH);

    idx2_t first = CUT(tile), last = CUT(tile + 1);
    idx_t origin = first.x + first.y, length = max(last.x + last.y - origin, (idx_t)0);
    idx_t piece = (length + TEAMS - 1) / TEAMS;
    idx_t begin = origin + min(team * piece, length), end = origin + min((team + 1) * piece, length);
    idx_t head_row = rows_ended(MATRIX_ARGS, begin, first.x, last.x);
    idx_t tail_row = rows_ended(MATRIX_ARGS, end, head_row, min(last.x, head_row + piece));

    T head = F(zero)(), sum;
    for (idx_t row = head_row, start = at_most(begin - row, count);; row++) {
        idx_t stop = row < tail_row ? POINTER(row + 1) : at_most(end - row, count);
        sum = sum_of(MATRIX_ARGS, start, stop, column);
        if (row == tail_row) break;
        if (row == head_row) head = sum;
        else if (has_column) OUT_WRITE(sum, row, column);
        start = stop;
    }
    tails[item] = sum;
    if (!lane) tail_rows[team] = tail_row;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (has_column && head_row < tail_row) {
        for (int t = team - 1; t >= 0 && tail_rows[t] == head_row; t--) head = F(plus)(tails[t * TEAM + lane], head);
        OUT_WRITE(head, head_row, column);
    }
    if (has_column && team == TEAMS - 1) {
        for (int t = team - 1; t >= 0 && tail_rows[t] == tail_row; t--) sum = F(plus)(tails[t * TEAM + lane], sum);
        F(store)(carries + tile * columns + column, sum);
    }
}

#endif

// ADDERS work-items take one column of one tile, if a row that began in an earlier tile ends there.
GROUPED void sparse_carries(MATRIX_PARAMS, __global T1 *out, idx_t offset, __global const long2 *cuts,
                            __global const T1 *carries, idx_t tiles) {
    __local T1 sums[GROUP];
    int item = get_local_id(0), lane = item % ADDERS;
    idx_t job = (idx_t)get_group_id(0) * (GROUP / ADDERS) + item / ADDERS;
    idx_t tile = min(job / columns, tiles - 1), column = job % columns;
    idx2_t first = CUT(tile);
    idx_t start = POINTER(first.x);
    bool has_carries = job < tiles * columns && first.y > start && cuts[tile + 1].x > first.x;
    T1 sum = F1(zero)();
    for (idx_t t = max(start + first.x - 1, (idx_t)0) / SHARE + lane; has_carries && t < tile; t += ADDERS) {
        sum = F1(plus)(sum, carries[t * columns + column]);
    }
    sums[item] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (has_carries && !lane) {
        for (int l = 1; l < ADDERS; l++) sum = F1(plus)(sum, sums[item + l]);
        out += offset + first.x * columns + column;
        *out = F1(plus)(sum, *out);
    }
}
