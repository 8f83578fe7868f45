// What the work-items that share a row do together. Repeated for each reducer, as R and R1.

// Merges the summaries of `team` neighbouring work-items, a power of two, and gives each the result.
// The whole work-group must call it.
INLINE R1(Summary) R1(of_team)(R1(Summary) mine, int team, __local void *scratch) {
#if GPU_SHAPED
    __local R1(Summary) *slots = (__local R1(Summary) *)scratch;
    int id = get_local_id(0);
#if NVIDIA
    union { R1(Summary) summary; uint words[(sizeof(R1(Summary)) + 3) / 4]; } other;
#define FROM_LANE(lane) \
    other.summary = mine; \
    UNROLL for (int w = 0; w < (sizeof(R1(Summary)) + 3) / 4; w++) \
        asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(other.words[w]) : "r"(lane));
#define MERGE_LANES(lanes) \
    UNROLL for (int k = 1; k < 32; k *= 2) \
        if (k < lanes) { FROM_LANE((id ^ k) & 31) mine = R1(merge)(mine, other.summary); }
    int span = min(team, 32);
    MERGE_LANES(span)
    if (team > 32) {
        if (id % 32 == 0) slots[id / 32] = mine;
        barrier(CLK_LOCAL_MEM_FENCE);
        span = team / 32;
        mine = slots[(id & -team) / 32 + (id & (span - 1))];
        barrier(CLK_LOCAL_MEM_FENCE);
        MERGE_LANES(span)
    }
    FROM_LANE(id & 31 & -span)
    mine = other.summary;
#undef FROM_LANE
#undef MERGE_LANES
#else
    slots[id] = mine;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 1; k < team; k *= 2) {
        if ((id & (2 * k - 1)) == 0) slots[id] = R1(merge)(slots[id], slots[id + k]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    mine = slots[id & -team];
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#endif
#endif
    return mine;
}
