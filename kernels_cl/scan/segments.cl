// Reduces stretches of lines, which may overlap and be of very different lengths. It follows state.cl.
//
// A segment tree with a wide fan-out holds the total of each aligned block of FAN, FAN^2, ... elements. A
// work-item takes one stretch, and steps over it by the largest blocks that fit, so none has much to do.
// With no levels in the tree, it combines the elements in order, which suits any operation.
//
// FAN_BITS  log2 of FAN.
// IN is [outer][length][inner], and OUT is [outer][count][inner]. The tree is [outer][nodes][inner],
// where the nodes of each level follow those of the level below.

#define FAN (1 << FAN_BITS)

// Runs the statement that follows for `each` of the tasks, which are the places of [outer][count][inner].
#define EACH_TASK \
    for (idx_t task = (idx_t)get_global_id(0) * each, last = min(task + each, tasks), column = task % inner, \
               k = task / inner % count, outer = task / inner / count; \
         task < last; \
         task++, column = column + 1 < inner ? column + 1 : 0, k += !column, outer += k == count, k = k < count ? k : 0)

// Fills the `count` nodes from `start` on, from the level that begins at `below`, or from IN for the first.
KERNEL void segment_tree(IN_PARAMS, __global State *tree, idx_t nodes, idx_t below, idx_t start, idx_t count,
                         idx_t inner, idx_t tasks, idx_t each) {
    EACH_TASK {
        __global State *line = tree + outer * nodes * inner + column;
        State total;
        if (start) {
            total = line[(below + k * FAN) * inner];
            for (int j = 1; j < FAN; j++) total = combine(total, line[(below + k * FAN + j) * inner]);
        } else {
            total = lift(IN_READ(outer, k * FAN, column));
            for (int j = 1; j < FAN; j++) total = combine(total, lift(IN_READ(outer, k * FAN + j, column)));
        }
        line[(start + k) * inner] = total;
    }
}

KERNEL void reduce_segments(IN_PARAMS, OUT_PARAMS, __global const long *starts, idx_t starts_offset,
                            __global const State *tree, idx_t nodes, idx_t length, idx_t count, idx_t inner,
                            idx_t tasks, idx_t each) {
    starts += starts_offset;
    EACH_TASK {
        idx_t at = starts[k], end = k + 1 < count ? starts[k + 1] : length;
        State total = lift(IN_READ(outer, at, column));
        for (at++; at < end;) {
            if (!nodes || at % FAN || end - at < FAN) {
                for (idx_t stop = min(end, (at | (FAN - 1)) + 1); at < stop; at++)
                    total = combine(total, lift(IN_READ(outer, at, column)));
                continue;
            }
            idx_t start = 0;
            int bits = FAN_BITS;
            for (; (at >> bits) % FAN == 0 && (end - at) >> bits >= FAN; bits += FAN_BITS) start += length >> bits;
            total = combine(total, tree[(outer * nodes + start + (at >> bits)) * inner + column]);
            at += (idx_t)1 << bits;
        }
        OUT_WRITE(lower(total), outer, k, column);
    }
}
