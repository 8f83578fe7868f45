// Connected components on a CPU. It follows runs.cl.
//
// A work-item has a band of `band` words to itself, so nothing needs an atomic.
//
// 1. `join_bands` finds the components of each band, and points each run at its root. `roots` marks those.
// 2. `join_seams`, one work-item, joins those roots across the bands' seams. Then it goes through them in order,
//    and replaces each one's entry by minus its label.
// 3. `paint_bands` goes backwards through each band, so that a root's entry outlasts those that point at it.

INLINE bool is_due(int earlier, int first, bool at_seam) { return (earlier < first) == at_seam; }

// Halves the path on its way.
INLINE int root_of(__global int *parents, int run) {
    while (parents[run] != run) run = parents[run] = parents[parents[run]];
    return run;
}

// It starts from the parents, so at a seam it changes only the entries of the bands' roots.
INLINE void unite(__global int *parents, int a, int b) {
    a = root_of(parents, parents[a]), b = root_of(parents, parents[b]);
    parents[max(a, b)] = min(a, b);
}

#define OWN_BAND \
    const Image image = IMAGE; \
    const int first = get_group_id(0) * band, end = min((idx_t)first + band, (size + 31) / 32)

KERNEL void join_bands(IMAGE_PARAMS, idx_t band, __global uint *roots) {
    OWN_BAND;
    for (int word = first; word < end; word++) {
        start_runs(image, word);
        join_runs(image, word, first * 32, false);
    }
    for (int word = first; word < end; word++) {
        uint found = 0;
        EACH_BIT(bit, words[word].y) {
            int run = word * 32 + bit, root = parents[parents[run]];
            parents[run] = root;
            found |= (uint)(root == run) << bit;
        }
        roots[word] = found;
    }
}

// No run touches one that is more than `reach` words earlier.
KERNEL void join_seams(IMAGE_PARAMS, idx_t band, __global const uint *roots, idx_t reach, __global int *total) {
    const Image image = IMAGE;
    const int end = (size + 31) / 32;
    for (int first = band; first < end; first += band) {
        const int stop = min(first + (int)min(reach, band), end);
        for (int word = first; word < stop; word++) join_runs(image, word, first * 32, true);
    }
    int label = 0;
    for (int word = 0; word < end; word++) {
        EACH_BIT(bit, roots[word]) {
            int run = word * 32 + bit, parent = parents[run];
            parents[run] = parent == run ? -++label : parents[parent];
        }
    }
    *total = label;
}

KERNEL void paint_bands(IMAGE_PARAMS, idx_t band) {
    OWN_BAND;
    const uint8 lanes = (uint8)(1, 2, 4, 8, 16, 32, 64, 128);
    for (int word = end - 1; word >= first; word--) {
        const uint2 own = words[word];
        int8 labels[4] = {(int8)0, (int8)0, (int8)0, (int8)0};
        // Each run paints to the end of the word, and the later ones paint over it.
        EACH_BIT(bit, own.y) {
            int entry = parents[word * 32 + bit], label = -(entry < 0 ? entry : parents[entry]);
            uint painted = own.x & ~0u << bit;
            UNROLL for (int k = 0; k < 4; k++) {
                labels[k] = ((uint8)(painted >> 8 * k) & lanes) != 0 ? (int8)label : labels[k];
            }
        }
        if (word * 32 + 32 <= size) {
            UNROLL for (int k = 0; k < 4; k++) vstore8(labels[k], word * 4 + k, parents);
        } else {
            int last[32];
            UNROLL for (int k = 0; k < 4; k++) vstore8(labels[k], k, last);
            for (int bit = 0; word * 32 + bit < size; bit++) parents[word * 32 + bit] = last[bit];
        }
    }
}
