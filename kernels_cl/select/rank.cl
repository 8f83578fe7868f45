// The last step of a selection: the winners' values, and their order, by a stable merge sort within one group.
// For a very short row that is the whole selection. Needs keys.cl. Here IN reads single elements.
//
// LISTED           1 if the candidates are the `count` indices already in `indices`, equal values in order of index.
//                  Otherwise they are the whole row.
// VALUES, INDICES  which results to write, `k` to a row.
// GROUP            work-items in a group.
// CAPACITY         the most candidates in a row, and on a GPU, in a group.

#define RANK_KERNEL KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define RANK_PARAMS IN_PARAMS, __global RESULT_MEMORY *values, __global long *indices, idx_t largest, idx_t rows, \
                    idx_t count, idx_t k, idx_t run
#define WRITE(place, value, index) {                                   \
    if (VALUES) CAT(IN_T1, _store)(values + row * k + (place), value); \
    if (INDICES) indices[row * k + (place)] = index;                   \
}
#define KEY_OF(value) ((key_t)CAT(IN_T1, _key)(value) ^ (largest ? LAST_KEY : (key_t)0))

#if GPU_SHAPED

#define HELD (CAPACITY / GROUP)
#define EACH_HELD UNROLL for (int r = 0, slot = get_local_id(0); r < HELD; r++, slot += GROUP)
// The probes of a binary search are multiples of a power of two, and would otherwise share a bank.
#define SORTED(i) sorted[(i) ^ ((i) >> 5 & 31)]

// A group takes `run` rows. A candidate stays with its work-item, and only its place changes: each merge adds
// the number of keys that go before it in the neighbouring run, which a binary search finds.
RANK_KERNEL void select_rank(RANK_PARAMS) {
    __local key_t sorted[CAPACITY];
    const idx_t first_row = (idx_t)get_group_id(0) * run;
    const int length = count, size = min(run, rows - first_row) * length;
    IN_T1 held[HELD];
    key_t keys[HELD];
    idx_t from[HELD];
    int line[HELD], place[HELD];
    // A slot past the end follows the last candidate, and writes nothing.
    EACH_HELD {
        const int own = min(slot, size - 1);
        line[r] = (uint)own / (uint)length, place[r] = own - line[r] * length;
        from[r] = LISTED ? indices[first_row * length + own] : place[r];
    }
    EACH_HELD held[r] = IN_READ(first_row + line[r], from[r]);
    EACH_HELD keys[r] = KEY_OF(held[r]);
    for (int span = 1; span < length; span *= 2) {
        EACH_HELD if (slot < size) SORTED(line[r] * length + place[r]) = keys[r];
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        // `at` is the last position known to go before the candidate. Equal keys do, if they are in the earlier run.
        int at[HELD], last[HELD];
        key_t limit[HELD];
        EACH_HELD {
            const int neighbour = min((place[r] ^ span) & -span, length), is_later = (place[r] & span) != 0;
            at[r] = line[r] * length + neighbour - 1, last[r] = at[r] + min(span, length - neighbour);
            place[r] = (place[r] & ~span) - at[r], limit[r] = keys[r] + is_later;
            if (limit[r] < keys[r]) at[r] = last[r];
        }
        for (int step = span; step; step /= 2) {
            EACH_HELD {
                const int probe = min(at[r] + step, last[r]);
                if (SORTED(probe) < limit[r]) at[r] = probe;
            }
        }
        EACH_HELD place[r] += at[r];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    EACH_HELD {
        const idx_t row = first_row + line[r];
        if (slot < size && place[r] < k) WRITE(place[r], held[r], from[r]);
    }
}

#else

// Up to this length, comparing all pairs with vectors is faster than merging.
#define FIRST_RUN 64

typedef struct { key_t keys[CAPACITY + 1]; ushort slots[CAPACITY + 1]; } Order;

// Sorts one short run. A key's place is the number of those that go before it.
INLINE void count_places(const key_t *keys, int first, int last, Order *order) {
    for (int start = first; start < last; start += WIDTH) {
        const int end = min(start + WIDTH, last);
        const keys_t own = MANY(vload)(0, keys + start);
        flags_t counts = first;
        for (int other = first; other < start; other++) counts -= keys[other] <= own;
        for (int other = start; other < end; other++)
            counts -= (keys[other] < own) | ((keys[other] == own) & (LANE > (KEY_SIGNED)(other - start)));
        for (int other = end; other < last; other++) counts -= keys[other] < own;
        KEY_SIGNED places[WIDTH];
        MANY(vstore)(counts, 0, places);
        for (int i = start; i < end; i++) order->keys[places[i - start]] = keys[i], order->slots[places[i - start]] = i;
    }
}

INLINE void merge(const Order *from, int start, int middle, int end, Order *to) {
    for (int place = start, left = start, right = middle; place < end; place++) {
        const int takes_right = (left == middle) | ((right < end) & (from->keys[right] < from->keys[left]));
        const int taken = left + ((right - left) & -takes_right);
        to->keys[place] = from->keys[taken], to->slots[place] = from->slots[taken];
        left += 1 - takes_right, right += takes_right;
    }
}

// A work-item takes `run` rows.
RANK_KERNEL void select_rank(RANK_PARAMS) {
    key_t keys[CAPACITY];
    IN_T1 held[CAPACITY];
    idx_t from[CAPACITY];
    Order orders[2];
    const int size = count;
    for (idx_t row = (idx_t)get_group_id(0) * run, end = min(row + run, rows); row < end; row++) {
        for (int i = 0; i < size; i++) {
            from[i] = LISTED ? indices[row * count + i] : i;
            held[i] = IN_READ(row, from[i]);
            keys[i] = KEY_OF(held[i]);
        }
        for (int start = 0; start < size; start += FIRST_RUN)
            count_places(keys, start, min(start + FIRST_RUN, size), orders);
        int now = 0;
        for (int span = FIRST_RUN; span < size; span *= 2, now ^= 1)
            for (int start = 0; start < size; start += 2 * span)
                merge(orders + now, start, min(start + span, size), min(start + 2 * span, size), orders + (now ^ 1));
        for (int place = 0; place < k; place++)
            WRITE(place, held[orders[now].slots[place]], from[orders[now].slots[place]]);
    }
}

#endif

// The values at `indices`, left in their order. A work-item takes `run` of them.
RANK_KERNEL void select_values(RANK_PARAMS) {
    const idx_t first = (idx_t)get_global_id(0) * run;
    for (idx_t i = first; i < min(first + run, rows * k); i++)
        CAT(IN_T1, _store)(values + i, IN_READ(i / k, indices[i]));
}
