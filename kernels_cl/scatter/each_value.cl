// What the kernels that accumulate with atomics share: the walk over a scatter's values, and a private
// copy of a small table in local memory, as in Podlozhnyuk, "Histogram calculation in CUDA" (2007).
//
// SINGLE       1 if a row is one element.
// LOCAL_SLOTS  the size of the local table; 0 for none. It holds 2^spread interleaved copies, so that
//              neighbouring work-items which hit one entry use different banks.
// GROUP_SIZE   work-items in a group.

#define TALLY_KERNEL KERNEL __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
#define EACH_VALUE(i) for (idx_t i = get_global_id(0); i < count * columns; i += get_global_size(0))
#define POSITION(i) (SINGLE ? i : i / columns)
#define COLUMN(i) (SINGLE ? 0 : i % columns)

#define EACH_SLOT(slot, slots) for (int slot = get_local_id(0); slot < (slots); slot += get_local_size(0))
#define OWN_COPY(slot) (((int)(slot) << spread) + ((int)get_local_id(0) & ((1 << spread) - 1)))
// Each work-item starts at another copy, again to use different banks.
#define EACH_COPY(at, slot) \
    for (int k = 0, at; at = (slot << spread) + ((k + slot) & ((1 << spread) - 1)), k < 1 << spread; k++)
#define CLEAR_LOCAL(table, slots) \
    EACH_SLOT(slot, (int)(slots) << spread) table[slot] = 0; \
    barrier(CLK_LOCAL_MEM_FENCE)
