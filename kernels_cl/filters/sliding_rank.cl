// The element of a given rank in a long window along one axis, for a CPU. A step costs log n.
//
// The window is split between a lower side, which has the keys up to the rank, and an upper side, as in the
// two heaps of Härdle and Steiger, "Optimal median smoothing" (1995). Here each side is a tournament tree
// with a leaf for every slot of the window, so that an update has no branches to mispredict. The upper side
// holds the complements of its keys, so both trees find their largest. A slot of the other side is lowest.
//
// T        generic source, as in common.cl: one key (keys.cl).
// IN, OUT  have the coordinates (line, place in the line).
// A work-item takes `run` segments of lines. Its part of `scratch` has the trees, and the side of each slot.

#define LOWEST ((S)~HIGHEST_KEY)

typedef struct { T key, slot; } Node;

// Node 1 is the root, and the leaves start at `taps`.
INLINE void replay(__global Node *tree, int taps, int slot, T key) {
    T winner = slot;
    int node = taps + slot;
    for (; node > 1; node >>= 1) {
        const T rival_key = tree[node ^ 1].key, rival = tree[node ^ 1].slot;
        tree[node].key = key, tree[node].slot = winner;
        winner ^= (winner ^ rival) & -(T)(rival_key > key);
        key = max(key, rival_key);
    }
    tree[node].key = key, tree[node].slot = winner;
}

KERNEL void sliding_rank(IN_PARAMS, OUT_PARAMS, idx_t length, idx_t count, idx_t before, idx_t segment, idx_t segments,
                         idx_t items, idx_t run, int taps, int rank, int mode, __global Node *scratch, VALUE cval) {
    __global Node *lower = scratch + get_global_id(0) * 5 * (size_t)taps;
    __global T *sides = (__global T *)(lower + 4 * (size_t)taps);
    for (idx_t item = get_global_id(0) * run, last = min(item + run, items); item < last; item++) {
        const idx_t line = item / segments, first = item % segments * segment, end = min(first + segment, count);
        // It starts with stand-ins, the lowest keys on one side and the highest on the other, which the first
        // window replaces.
        for (idx_t node = 0; node < 4 * (idx_t)taps; node++) lower[node].key = LOWEST, lower[node].slot = 0;
        for (int slot = 0; slot < taps; slot++) sides[slot] = slot > rank;
        int slot = 0;
        for (idx_t i = first - (taps - 1); i < end; i++, slot = slot + 1 < taps ? slot + 1 : 0) {
            const idx_t index = extended(i - before + taps - 1, length, mode);
            const T side = sides[slot], key = F(key)(index < 0 ? cval : IN_READ(line, index)) ^ -side;
            __global Node *own = lower + side * 2 * taps, *other = lower + (1 - side) * 2 * taps;
            const Node nearest = other[1];
            if (key > ~nearest.key) {
                // The new key belongs on the other side, whose nearest key takes its place.
                replay(own, taps, slot, LOWEST);
                replay(other, taps, nearest.slot, LOWEST);
                replay(own, taps, nearest.slot, ~nearest.key);
                replay(other, taps, slot, ~key);
                sides[nearest.slot] = side, sides[slot] = 1 - side;
            } else {
                replay(own, taps, slot, key);
            }
            if (i >= first) OUT_WRITE(F(value)(lower[1].key), line, i);
        }
    }
}
