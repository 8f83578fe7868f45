// A stable radix sort of long, contiguous rows, a byte at a time from the lowest. It follows codes.cl.
//
// Each row is cut into spans. For each byte, radix_count counts the digits of every span, a scan turns the
// counts into addresses, and radix_scatter moves the elements there (Satish, Harris and Garland, "Designing
// efficient sorting algorithms for manycore GPUs", 2009). No group waits for another. The first count also
// finds which bytes vary at all, and the kernels for the others return at once.
//
// The passes go back and forth between sides 0 and 1. The first reads the source, and the last writes
// the values to side 0, or the order to `order`, whose memory side 0 may share.
//
// INDEXED  1 to write the order, and 0 the values.
// PLACE    the unsigned type of a position in a row.
// GROUP    work-items in a group: RADIX on a GPU, so that each also looks after one digit.
// ITEMS    on a GPU, where a span is one tile, its elements for each work-item.
// BATCH    spans that one group counts, so that a GPU writes whole sectors of counts. 1 on a CPU.

#define RADIX 256
#define DIGIT(code) ((uint)((code) >> pass.shift) & (RADIX - 1))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define RADIX_KERNEL KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1)))

// `borrowed` says that the source lies on side `sizeof(Code) % 2`, so that the first pass must write the other.
#define RADIX_PARAMS \
    __global Code *source, idx_t source_offset, __global Code *codes0, idx_t codes0_offset, __global Code *codes1, \
    __global PLACE *places0, __global PLACE *places1, __global long *order, __global uint *varying, \
    __global PLACE *counts, idx_t length, idx_t span, idx_t spans, idx_t borrowed, idx_t byte
#define RADIX_ARGS \
    source, source_offset, codes0, codes0_offset, codes1, places0, places1, order, varying, counts, length, span, \
    spans, borrowed, byte

// One group's share of one pass. The pointers are to its row.
typedef struct {
    bool needed, first, last;
    int shift;
    idx_t begin, end;
    __global Code *codes, *next_codes;
    __global PLACE *places, *next_places, *counts;
    __global long *order;
} Pass;

// Each group takes `batch` spans.
INLINE Pass plan(RADIX_PARAMS, uint bytes, idx_t batch) {
    bytes = max(bytes, 1u);
    if (borrowed && (popcount(bytes) ^ sizeof(Code)) & 1) bytes |= bytes + 1;
    idx_t group = get_group_id(0), batches = (spans + batch - 1) / batch;
    idx_t row = group / batches, part = group % batches * batch, start = row * length;
    bool to_odd = popcount(bytes >> byte >> 1) & 1;
    codes0 += codes0_offset;
    Pass pass;
    pass.needed = bytes >> byte & 1;
    pass.first = !(bytes & ((1u << byte) - 1));
    pass.last = !(bytes >> byte >> 1);
    pass.shift = 8 * byte;
    pass.begin = part * span;
    pass.end = pass.begin + min(batch * span, length - pass.begin);
    pass.codes = (pass.first ? source + source_offset : to_odd ? codes0 : codes1) + start;
    pass.next_codes = (to_odd ? codes1 : codes0) + start;
    pass.places = (to_odd ? places0 : places1) + start;
    pass.next_places = (to_odd ? places1 : places0) + start;
    pass.order = order + start;
    pass.counts = counts + row * RADIX * spans + part;  // [row][digit][span]
    return pass;
}

// A bit for each byte that is not zero.
INLINE uint bytes_of(Code bits) {
    uint bytes = 0;
    UNROLL for (int b = 0; b < sizeof(Code); b++) bytes |= ((uchar)(bits >> 8 * b) != 0) << b;
    return bytes;
}

// Where a span's first element with this digit goes, from the running totals of the counts.
#define CURSOR(digit) ((digit) || pass.begin ? pass.counts[(digit) * spans - 1] : 0)

KERNEL void radix_reset(__global uint *varying) { *varying = 0; }

#if GPU_SHAPED

#define TILE (GROUP * ITEMS)
#define WARP 32
#define WARPS (GROUP / WARP)

RADIX_KERNEL void radix_count(RADIX_PARAMS) {
    __local uint tallies[BATCH][RADIX + 4], bytes;
    Pass pass = plan(RADIX_ARGS, byte ? *varying : 1, BATCH);
    if (!pass.needed) return;
    int id = get_local_id(0);
    UNROLL for (int b = 0; b < BATCH; b++) tallies[b][id] = 0;
    if (id == 0) bytes = 0;
    SYNC();
    Code model = byte ? 0 : encode(source[source_offset]), differences = 0;
    int tiles = 0;
    for (idx_t at = pass.begin; at < pass.end; at += TILE, tiles++) {
        int count = min(pass.end - at, (idx_t)TILE);
        Code code[ITEMS];
        UNROLL for (int k = 0; k < ITEMS; k++) code[k] = pass.codes[at + min(k * GROUP + id, count - 1)];
        if (pass.first)
            UNROLL for (int k = 0; k < ITEMS; k++) code[k] = encode(code[k]), differences |= code[k] ^ model;
        UNROLL for (int k = 0; k < ITEMS; k++) if (k * GROUP + id < count) atomic_inc(&tallies[tiles][DIGIT(code[k])]);
    }
    if (!byte) atomic_or(&bytes, bytes_of(differences));
    SYNC();
    for (int i = id; i < RADIX * BATCH; i += GROUP)
        if (i % BATCH < tiles) pass.counts[i / BATCH * spans + i % BATCH] = tallies[i % BATCH][i / BATCH];
    if (!byte && id == 0) atomic_or(varying, bytes);
}

#if NVIDIA
#define SYNC_WARP() asm volatile("bar.warp.sync -1;" ::: "memory")
#else
#define SYNC_WARP() SYNC()
#endif

// The lanes of this warp that hold the same digit (Ashkiani and others, "GPU multisplit", 2016).
// Elsewhere than on NVIDIA a warp is just 32 work-items, which meet in `votes`: all zeros between calls.
INLINE uint peers_of(uint digit, int lane, __local uint *votes) {
#if NVIDIA
    uint peers = ~0u;
    UNROLL for (int bit = 1; bit < RADIX; bit *= 2) {
        uint same;
        asm volatile("{ .reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0;"
                     "vote.sync.ballot.b32 %0, p, -1; @!p not.b32 %0, %0; }" : "=r"(same) : "r"(digit), "r"(bit));
        peers &= same;
    }
    return peers;
#else
    atomic_or(&votes[digit], 1u << lane);
    SYNC_WARP();
    return votes[digit];
#endif
}

// A tile is sorted by its digit in local memory first, so that it is written in runs.
RADIX_KERNEL void radix_scatter(RADIX_PARAMS) {
    __local union {
        struct { uint tallies[WARPS][RADIX], votes[NVIDIA ? 1 : WARPS][RADIX]; } ranking;
        Code codes[TILE];
        PLACE places[INDEXED ? TILE : 1];
    } shared;
    __local uint sums[2 * RADIX];
    __local idx_t shifts[RADIX];
    Pass pass = plan(RADIX_ARGS, *varying, 1);
    if (!pass.needed) return;
    int id = get_local_id(0), lane = id % WARP, warp = id / WARP, own = warp * WARP * ITEMS + lane;
    __local uint *tally = shared.ranking.tallies[warp], *votes = shared.ranking.votes[NVIDIA ? 0 : warp];
    idx_t cursor = CURSOR(id);

    idx_t at = pass.begin;
    int count = pass.end - at;
    Code code[ITEMS];
    __global const Code *mine = pass.codes + at + own;
    // A short tile is filled with the last code, which stays at its end.
    if (count == TILE) {
        UNROLL for (int k = 0; k < ITEMS; k++) code[k] = mine[k * WARP];
        if (pass.first) UNROLL for (int k = 0; k < ITEMS; k++) code[k] = encode(code[k]);
    } else {
        UNROLL for (int k = 0; k < ITEMS; k++) code[k] = own + k * WARP < count ? mine[k * WARP] : 0;
        UNROLL for (int k = 0; k < ITEMS; k++)
            code[k] = own + k * WARP >= count ? LAST_CODE : pass.first ? encode(code[k]) : code[k];
    }
    UNROLL for (int digit = 0; digit < RADIX; digit += WARP) {
        tally[digit + lane] = 0;
        if (!NVIDIA) votes[digit + lane] = 0;
    }
    SYNC_WARP();

    int rank[ITEMS];
    UNROLL for (int k = 0; k < ITEMS; k++) {
        uint digit = DIGIT(code[k]), peers = peers_of(digit, lane, votes);
        rank[k] = tally[digit] + popcount(peers & ((1u << lane) - 1));
        SYNC_WARP();
        if (peers >> lane == 1) {
            tally[digit] = rank[k] + 1;
            if (!NVIDIA) votes[digit] = 0;
        }
        SYNC_WARP();
    }
    SYNC();

    // One work-item for each digit finds where the digit starts in the tile, and each warp's part of it.
    uint total = 0;
    UNROLL for (int w = 0; w < WARPS; w++) total += shared.ranking.tallies[w][id];
    uint start = total;
    UNROLL for (int distance = 1, side = 0; distance < RADIX; distance *= 4, side = RADIX - side) {
        sums[side + id] = start;
        SYNC();
        UNROLL for (int k = 1; k < 4; k++) if (id >= k * distance) start += sums[side + id - k * distance];
    }
    start -= total;
    shifts[id] = cursor - (idx_t)start;
    UNROLL for (int w = 0; w < WARPS; w++) {
        uint part = shared.ranking.tallies[w][id];
        shared.ranking.tallies[w][id] = start;
        start += part;
    }
    SYNC();
    UNROLL for (int k = 0; k < ITEMS; k++) rank[k] += tally[DIGIT(code[k])];
    SYNC();
    UNROLL for (int k = 0; k < ITEMS; k++) shared.codes[rank[k]] = code[k];
#if INDEXED
    PLACE place[ITEMS];
    __global const PLACE *my_places = pass.places + at + own;
    if (pass.first) UNROLL for (int k = 0; k < ITEMS; k++) place[k] = at + own + k * WARP;
    else UNROLL for (int k = 0; k < ITEMS; k++) place[k] = own + k * WARP < count ? my_places[k * WARP] : 0;
#endif
    SYNC();

    // The places follow the codes through the same memory. Four digits to a register say where they go.
    uint digits[(ITEMS + 3) / 4] = {0};
    UNROLL for (int k = 0; k < ITEMS; k++) {
        int i = k * GROUP + id;
        Code moved = shared.codes[i];
        digits[k / 4] |= DIGIT(moved) << k % 4 * 8;
        if (i < count && !(INDEXED && pass.last))
            pass.next_codes[shifts[DIGIT(moved)] + i] = pass.last ? decode(moved) : moved;
    }
#if INDEXED
    SYNC();
    UNROLL for (int k = 0; k < ITEMS; k++) shared.places[rank[k]] = place[k];
    SYNC();
    UNROLL for (int k = 0; k < ITEMS; k++) {
        int i = k * GROUP + id;
        idx_t address = shifts[digits[k / 4] >> k % 4 * 8 & (RADIX - 1)] + i;
        if (i < count && pass.last) pass.order[address] = shared.places[i];
        else if (i < count) pass.next_places[address] = shared.places[i];
    }
#endif
}

#else

// Neighbours count in different tables, so that a run of one digit does not wait on one counter.
#define TABLES 4

RADIX_KERNEL void radix_count(RADIX_PARAMS) {
    Pass pass = plan(RADIX_ARGS, byte ? *varying : 1, BATCH);
    if (!pass.needed) return;
    uint tally[TABLES][RADIX] = {{0}};
    if (pass.first) {
        Code model = encode(source[source_offset]), differences = 0;
        for (idx_t i = pass.begin; i < pass.end; i++) {
            Code code = encode(pass.codes[i]);
            differences |= code ^ model;
            tally[i & (TABLES - 1)][DIGIT(code)]++;
        }
        if (!byte) atomic_or(varying, bytes_of(differences));
    } else {
        for (idx_t i = pass.begin; i < pass.end; i++) tally[i & (TABLES - 1)][DIGIT(pass.codes[i])]++;
    }
    for (int digit = 0; digit < RADIX; digit++) {
        uint total = 0;
        UNROLL for (int table = 0; table < TABLES; table++) total += tally[table][digit];
        pass.counts[digit * spans] = total;
    }
}

INLINE void scatter(Pass pass, PLACE *cursors, const bool first, const bool last) {
    for (idx_t i = pass.begin; i < pass.end; i++) {
        Code code = first ? encode(pass.codes[i]) : pass.codes[i];
        PLACE address = cursors[DIGIT(code)]++, place = first || !INDEXED ? i : pass.places[i];
        if (!(INDEXED && last)) pass.next_codes[address] = last ? decode(code) : code;
        if (INDEXED && last) pass.order[address] = place;
        else if (INDEXED) pass.next_places[address] = place;
    }
}

RADIX_KERNEL void radix_scatter(RADIX_PARAMS) {
    Pass pass = plan(RADIX_ARGS, *varying, 1);
    if (!pass.needed) return;
    PLACE cursors[RADIX];
    for (int digit = 0; digit < RADIX; digit++) cursors[digit] = CURSOR(digit);
    if (pass.first) scatter(pass, cursors, true, pass.last);
    else if (pass.last) scatter(pass, cursors, false, true);
    else scatter(pass, cursors, false, false);
}

#endif
