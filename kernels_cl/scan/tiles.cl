// A GPU's scan along rows, a tile at a time in local memory. It follows state.cl.
//
// Each work-item scans ITEMS neighbours. The team of work-items that share a row then join their runs in a
// tree (Sklansky, "Conditional-sum addition logic", 1960, with FAN branches). A tile holds several short rows,
// or a piece of a long one. A group walks a span of tiles, and learns what precedes that in one of three ways,
// by CARRY:
//   NONE       nothing does.
//   TOTALS     reduce-then-scan: scan_tile_totals, then scan_carries, then scan_tiles.
//   LOOK_BACK  it waits for earlier groups, as in Merrill and Garland, "Single-pass parallel prefix scan
//              with decoupled look-back" (2016). Here they publish the nodes of a fixed tree, so timing
//              cannot change a rounding. Only NVIDIA is known to keep earlier groups running.
//
// On every level, the totals of the earlier siblings are combined in order, and the result is put before each
// element separately. So a run starts from exactly the rounded value at which the one before it ended. As in
// NumPy, a running sum of non-negative floats then never dips, and stays level at a zero. Adding the levels'
// carries to each other first would be cheaper, but would lose that.
//
// GROUP  work-items in a group.
// ITEMS  elements for each of them. It is odd, so that they use different banks of local memory.
// SKEWED 1 to leave gaps in the tile, without which short rows of an even length start in few banks.
// IN and OUT have one flat coordinate, which runs through the rows.

#define NONE 0
#define TOTALS 1
#define LOOK_BACK 2
#define TILE (GROUP * ITEMS)
#define SLOT(i) ((i) + (SKEWED ? (i) >> 5 : 0))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
// Each level costs every element an operation, and with this many branches two levels join 256 work-items.
#define FAN 16

INLINE void put_before(State earlier, State *prefixes) {
    UNROLL for (int k = 0; k < ITEMS; k++) prefixes[k] = combine(earlier, prefixes[k]);
}

#if CARRY == LOOK_BACK

#define WORDS ((sizeof(State) + 3) / 4)
typedef union { State state; uint words[WORDS]; } Words;
// A node is stored as one ulong for each word, whose high half says that it is there. So no fence is needed.
typedef volatile __global ulong *Nodes;

KERNEL void scan_reset(__global ulong *nodes, idx_t words) {
    if (get_global_id(0) < words) nodes[get_global_id(0)] = 0;
}

INLINE void publish(Nodes nodes, idx_t node, State state) {
    Words value = {state};
    UNROLL for (int w = 0; w < WORDS; w++) nodes[node * WORDS + w] = upsample(1u, value.words[w]);
}

INLINE State await(Nodes nodes, idx_t node) {
    Words value;
    for (bool ready = false; !ready;) {
        ready = true;
        UNROLL for (int w = 0; w < WORDS; w++) {
            ulong word = nodes[node * WORDS + w];
            value.words[w] = word;
            ready &= word >> 32 != 0;
        }
    }
    return value.state;
}

// Puts the tiles before `tile` before its prefixes. Node k of level l covers 32^l tiles; warp l combines the
// earlier siblings of this tile's ancestor on level l, and the last tile under a node publishes it. Each
// warp has 32 places in `levels`, and leaves its result in the first.
INLINE void look_back(Nodes nodes, idx_t tile, idx_t tiles, State total, __local State *levels, State *prefixes) {
    int level = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    idx_t ancestor = tile, start = 0;
    for (idx_t l = 0, count = tiles; l < level; l++) start += count, count /= 32, ancestor /= 32;
    int siblings = ancestor % 32;
    if (get_local_id(0) == 0) publish(nodes, tile, total);
    if (siblings) {
        State node = await(nodes, start + ancestor - siblings + min(lane, siblings - 1)), sum = node;
        // Lane 0 adds them in order. Shuffling them to it instead is slower.
        __local State *mine = levels + 32 * level;
        mine[lane] = node;
        asm volatile("bar.warp.sync -1;" ::: "memory");
        if (lane == 0) _Pragma("unroll 4") for (int k = 1; k < siblings; k++) sum = combine(sum, mine[k]);
        if (lane == 0) mine[0] = sum;
        // Published before the barrier, or each of these nodes would wait for the one before.
        if (get_local_id(0) == 0 && siblings == 31) publish(nodes, tiles + tile / 32, combine(sum, total));
    }
    SYNC();
    bool last = get_local_id(0) == 0;
    start = 0;
    for (idx_t l = 0, count = tiles; tile; l++, tile /= 32, count /= 32) {
        if (tile % 32) total = combine(levels[32 * l], total);
        start += count;
        last &= tile % 32 == 31;
        if (last && l) publish(nodes, start + tile / 32, total);
        if (tile % 32) put_before(levels[32 * l], prefixes);
    }
}

#endif

#define TILE_PARAMS \
    IN_PARAMS, OUT_PARAMS, __global State *totals, idx_t rows, idx_t length, idx_t span, idx_t spans
#define TILE_ARGS IN_ARGS, OUT_ARGS, totals, rows, length, span, spans

INLINE void scan_span(TILE_PARAMS, __local IN_T1 *tile, __local State *sums, const bool store) {
    int id = get_local_id(0), piece = min(length, (idx_t)TILE);
    int team = (piece + ITEMS - 1) / ITEMS, teams = GROUP / team, rank = id % team;
    int own = id / team * piece + rank * ITEMS, own_count = id / team < teams ? piece - rank * ITEMS : 0;
    // Rows vary fastest, so that rows which are interleaved in memory are in the cache together.
    idx_t bundles = (rows + teams - 1) / teams, group = get_group_id(0);
    idx_t row = group % bundles * teams, part = group / bundles;
    idx_t first = row * length + part * span;
    idx_t end = first + (teams > 1 ? min((idx_t)teams, rows - row) * length : min(span, length - part * span));

    // The total of the earlier spans, and that of this span's tiles so far.
    State carry, running;
    bool carried = CARRY == TOTALS && store && part;
    if (carried) carry = totals[row * spans + part - 1];
    for (idx_t at = first; at < end; at += TILE) {
        int count = min(end - at, (idx_t)TILE);
        IN_Leaves leaves[ITEMS];
        UNROLL for (int k = 0; k < ITEMS; k++) leaves[k] = IN_LOAD(at + min(k * GROUP + id, count - 1));
        UNROLL for (int k = 0; k < ITEMS; k++) tile[SLOT(k * GROUP + id)] = IN_EVAL(leaves[k]).v0;
        SYNC();

        // What lies past the end of a row is scanned too, but nothing before it depends on that.
        State prefixes[ITEMS];
        int from = own_count > 0 ? own : 0;
        prefixes[0] = lift(tile[SLOT(from)]);
        UNROLL for (int k = 1; k < ITEMS; k++) prefixes[k] = combine(prefixes[k - 1], lift(tile[SLOT(from + k)]));
        // The two halves of `sums` take turns, so that one barrier a level is enough.
        int side = 0;
        for (int step = 1; step < team; step *= FAN, side = GROUP - side) {
            sums[side + id] = prefixes[ITEMS - 1];
            SYNC();
            int siblings = rank / step % FAN;
            if (siblings) {
                __local State *ends = sums + side + id - rank % (step * FAN) + step - 1;
                State earlier = ends[0];
                for (int k = 1; k < siblings; k++) earlier = combine(earlier, ends[k * step]);
                put_before(earlier, prefixes);
            }
        }
        if (id == GROUP - 1) sums[side] = prefixes[ITEMS - 1];
        SYNC();
        State total = sums[side];
#if CARRY == LOOK_BACK
        idx_t row_nodes = spans + spans / 16;
        look_back((Nodes)totals + row * row_nodes * WORDS, part, spans, total, sums + GROUP - side, prefixes);
#else
        if (at > first) put_before(running, prefixes);
        if (carried) put_before(carry, prefixes);
        running = at > first ? combine(running, total) : total;
#endif
        if (store) {
            UNROLL for (int k = 0; k < ITEMS; k++) if (k < own_count) tile[SLOT(own + k)] = lower(prefixes[k]);
            SYNC();
            UNROLL for (int k = 0; k < ITEMS; k++)
                if (k * GROUP + id < count) OUT_WRITE(tile[SLOT(k * GROUP + id)], at + k * GROUP + id);
        }
        if (CARRY == LOOK_BACK) break;
    }
    if (!store && id == 0) totals[row * spans + part] = running;
}

#define SCAN_KERNEL(name, store) \
    KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1))) void name(TILE_PARAMS) { \
        __local IN_T1 tile[SLOT(TILE)]; \
        __local State sums[2 * GROUP]; \
        scan_span(TILE_ARGS, tile, sums, store); \
    }

SCAN_KERNEL(scan_tiles, true)
#if CARRY == TOTALS
SCAN_KERNEL(scan_tile_totals, false)
#endif
