// A stable merge sort of short, contiguous rows, each read and written once. It follows codes.cl.
//
// INDEXED  1 to write the order, and 0 the values. For values, the source may be the target.
// ITEMS    on a GPU, elements for each work-item: odd, so that they use different banks of local memory.
//          On a CPU, the longest row.
// GROUP    work-items in a group.
// CODES    on a CPU, the vector of 16 codes, and MASKS the type of its comparisons.

#if INDEXED
typedef long Result;
#else
typedef Code Result;
#endif
#define MERGE_PARAMS \
    __global const Code *source, idx_t offset, __global Result *target, idx_t rows, idx_t length, idx_t each

#if GPU_SHAPED

// A group holds `each` rows in local memory, and a team of work-items sorts each. They first sort their own
// items by odd-even transposition. In each round after that, a binary search finds where a work-item's
// share of a merge begins (Odeh and others, "Merge path", 2012).
KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1))) void merge_sort(MERGE_PARAMS) {
    __local Code codes[GROUP * ITEMS + ITEMS + 1];
    __local ushort places[INDEXED ? GROUP * ITEMS + ITEMS + 1 : 1];
    idx_t row = (idx_t)get_group_id(0) * each;
    int id = get_local_id(0), n = length, count = min(each, rows - row) * n, team = (n + ITEMS - 1) / ITEMS;
    int rank = id % team, base = id / team * n, own = rank * ITEMS;
    int own_count = base < count ? n - own : 0;
    source += offset + row * length, target += row * length;

    Code code[ITEMS];
    int place[ITEMS];
    UNROLL for (int k = 0; k < ITEMS; k++) code[k] = source[min(k * GROUP + id, count - 1)];
    UNROLL for (int k = 0; k < ITEMS; k++) codes[k * GROUP + id] = encode(code[k]);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int k = 0; k < ITEMS; k++) {
        code[k] = k < own_count ? codes[base + own + k] : LAST_CODE;
        place[k] = own + k;
    }
    // Unrolling the rounds too crashes Intel's CPU compiler.
    _Pragma("unroll 1") for (int round = 0; round < ITEMS; round += 2) {
        UNROLL for (int pair = 0; pair < ITEMS - 1; pair++) {
            int k = pair < ITEMS / 2 ? 2 * pair : 2 * pair - ITEMS + 2;  // the even pairs, then the odd
            Code a = code[k], b = code[k + 1];
            int p = place[k], q = place[k + 1];
            code[k] = min(a, b), code[k + 1] = max(a, b);
            place[k] = b < a ? q : p, place[k + 1] = b < a ? p : q;
        }
    }

    for (int sharing = 1;; sharing *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int k = 0; k < ITEMS; k++) {
            if (k < own_count) codes[base + own + k] = code[k];
            if (INDEXED && k < own_count) places[base + own + k] = place[k];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (sharing >= team) break;
        if (own_count > 0) {
            int start = (rank & -2 * sharing) * ITEMS, skipped = own - start;
            int middle = base + min(start + sharing * ITEMS, n), end = base + min(start + 2 * sharing * ITEMS, n);
            start += base;
            int low = max(0, skipped - (end - middle)), high = min(skipped, middle - start);
            while (low < high) {
                int probe = (low + high) >> 1;
                if (codes[start + probe] <= codes[middle + skipped - 1 - probe]) low = probe + 1;
                else high = probe;
            }
            int i = start + low, j = middle + skipped - low;
            Code a = codes[i], b = codes[j];
            UNROLL for (int k = 0; k < ITEMS; k++) {
                bool second = i >= middle | (j < end & b < a);
                int taken = second ? j : i;
                code[k] = second ? b : a;
                if (INDEXED) place[k] = places[taken];
                Code next = codes[taken + 1];
                if (second) b = next, j++;
                else a = next, i++;
            }
        }
    }
    UNROLL for (int k = 0; k < ITEMS; k++) {
        int i = k * GROUP + id;
        if (i < count) target[i] = INDEXED ? (Result)places[i] : (Result)decode(codes[i]);
    }
}

#else

#define BLOCK 16

// Sorts up to BLOCK values without a branch, by counting what goes before each. It may read up to `end`.
INLINE void sort_block(__global const Code *source, __global const Code *end, int count, int first,
                       Code *codes, ushort *places) {
    Code block[BLOCK] = {0};
    if (source + BLOCK <= end) {
        UNROLL for (int j = 0; j < BLOCK; j++) block[j] = encode(source[j]);
    } else {
        for (int j = 0; j < count; j++) block[j] = encode(source[j]);
    }
    CODES all = vload16(0, block);
    MASKS lanes = CAT(convert_, MASKS)(LANES16), ranks = 0;
    for (int j = 0; j < count; j++) ranks -= (all > block[j]) | ((all == block[j]) & (lanes > (MASKS)j));
    int rank[BLOCK];
    vstore16(convert_int16(ranks), 0, rank);
    for (int j = 0; j < count; j++) {
        codes[first + rank[j]] = block[j];
        if (INDEXED) places[first + rank[j]] = first + j;
    }
}

#define MOVE(to, from) \
    merged[to] = codes[from]; \
    if (INDEXED) merged_places[to] = places[from]

// Merges [start, middle) with [middle, end), which is no longer. It works from both ends at once, since
// each step waits for the one before. Neither end can empty a run within the shorter run's length.
INLINE void merge(const Code *codes, const ushort *places, Code *merged, ushort *merged_places, long start,
                  long middle, long end) {
    long i = start, j = middle, last_i = middle - 1, last_j = end - 1, steps = end - middle;
    for (long k = 0; k < steps; k++) {
        long second = codes[j] < codes[i], first = codes[last_j] < codes[last_i];
        long low = i ^ ((i ^ j) & -second), high = last_j ^ ((last_j ^ last_i) & -first);
        MOVE(start + k, low);
        MOVE(end - 1 - k, high);
        j += second, i += 1 - second, last_i -= first, last_j -= 1 - first;
    }
    for (long k = start + steps; k < end - steps; k++) {
        long second = j <= last_j && (i > last_i || codes[j] < codes[i]), low = second ? j : i;
        MOVE(k, low);
        j += second, i += 1 - second;
    }
}

KERNEL void merge_sort(MERGE_PARAMS) {
    Code codes[2][ITEMS];
    ushort places[2][INDEXED ? ITEMS : 1];
    int n = length;
    source += offset;
    for (idx_t row = (idx_t)get_global_id(0) * each, last = min(row + each, rows); row < last; row++) {
        int side = 0;
        for (int i = 0; i < n; i += BLOCK)
            sort_block(source + row * length + i, source + last * length, min(BLOCK, n - i), i, codes[0], places[0]);
        for (int run = BLOCK; run < n; run *= 2, side ^= 1)
            for (int i = 0; i < n; i += 2 * run)
                merge(codes[side], places[side], codes[!side], places[!side], i, min(i + run, n), min(i + 2 * run, n));
        for (int i = 0; i < n; i++)
            target[row * length + i] = INDEXED ? (Result)places[side][i] : (Result)decode(codes[side][i]);
    }
}

#endif
