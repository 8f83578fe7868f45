// Connected components on a GPU. It follows scatter/atomics.cl and runs.cl.
//
// A work-item has one word. Only a root is ever given a new parent by a union, with a compare-and-swap, so a
// path may be shortened by anyone at any time: Jaiganesh and Burtscher, "A high-performance connected components
// implementation for GPUs" (2018). Nobody waits for anybody.
//
// 1. `start_words` finds the runs, and `join_words` joins them.
// 2. `settle_words` points each run at its root, and marks and counts the roots. A scan sums those counts.
// 3. `paint_words` writes each element's label over the entries, four elements for each work-item.

// A parent that is out of date is still an ancestor, but one that is fresh saves steps.
#define PARENT(run) GLIMPSE((volatile __global int *)parents + (run))

INLINE bool is_due(int earlier, int first, bool at_seam) { return true; }

// Halves the path on its way. An entry only ever falls, so one that has reached its root stays there.
INLINE int root_of(__global int *parents, int run) {
    for (int parent = PARENT(run); parent != run;) {
        int above = PARENT(parent);
        if (above != parent) atomic_min(parents + run, above);
        run = parent, parent = above;
    }
    return run;
}

INLINE void unite(__global int *parents, int a, int b) {
    while (true) {
        a = root_of(parents, a), b = root_of(parents, b);
        if (a == b) return;
        int low = min(a, b), high = max(a, b);
        a = low, b = atomic_cmpxchg(parents + high, high, low);
        if (b == high) return;
    }
}

#define OWN_WORD \
    const Image image = IMAGE; \
    const int word = get_global_id(0); \
    if (word > size - 1 >> 5) return

KERNEL void start_words(IMAGE_PARAMS) {
    OWN_WORD;
    start_runs(image, word);
}

KERNEL void join_words(IMAGE_PARAMS) {
    OWN_WORD;
    join_runs(image, word, 0, false);
}

KERNEL void settle_words(IMAGE_PARAMS, __global uint *roots, __global int *counts) {
    OWN_WORD;
    uint found = 0;
    EACH_BIT(bit, words[word].y) {
        int run = word * 32 + bit, root = root_of(parents, run);
        if (root != run) atomic_min(parents + run, root);
        found |= (uint)(root == run) << bit;
    }
    roots[word] = found;
    counts[word] = popcount(found);
}

// `sums` has the number of roots up to the end of each word. A work-group takes whole words.
KERNEL void paint_words(IMAGE_PARAMS, __global const uint *roots, __global const int *sums, __global int *total) {
    const int first = get_global_id(0) * 4;
    const uint2 own = first < size ? words[first >> 5] : (uint2)0;
    int labels[4];
    UNROLL for (int k = 0; k < 4; k++) {
        int bit = first + k & 31;
        labels[k] = 0;
        if (own.x >> bit & 1) {
            int root = parents[(first & ~31) + start_of(own.y, bit)];
            labels[k] = sums[root >> 5] + 1 - popcount(roots[root >> 5] >> (root & 31));
        }
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (first + 4 <= size) {
        *(__global int4 *)(parents + first) = (int4)(labels[0], labels[1], labels[2], labels[3]);
    } else {
        UNROLL for (int k = 0; k < 4; k++) if (first + k < size) parents[first + k] = labels[k];
    }
    if (!first) *total = sums[size - 1 >> 5];
}
