// NumPy's samplers, bit for bit, over the units of `units.cl`. A value always comes from a single unit, but a
// sampler that rejects passes over some, so nobody knows in advance which unit gives which value.
//
// 1. `sift_units` sets a bit for each unit that gives a value, and counts them in each tile.
// 2. The host adds up the counts. It asks NumPy about the attempts whose outcome depends on its libm.
// 3. `admit_units` sets the bits of the near ties that NumPy has accepted.
// 4. `draw_values` makes the units again, and writes the values of those with a bit.
// 5. `place_tails` writes the values that NumPy has found for the ziggurat's tail.
//
// One attempt of a ziggurat in 45 to 70 reads further units, which then start no attempt of their own. To
// learn whether its first units are such, a work-item begins 32 units early: readings from different places
// fall into step almost at once. That they did is checked at every seam.
//
// Lemire, "Fast random integer generation in an interval" (2019). Marsaglia and Tsang, "The ziggurat method
// for generating random variables" (2000).
//
// METHOD  one of the five below. SIFTS is 1 if it rejects anything.
// VALUE   the C type of a value, which is unsigned for any integer.
// TILE    units for each work-group, which has GROUP work-items.
// RUN     on a GPU, how many units a work-item turns into values before the group stores them together.
// `first` is the first unit that has not been used already.

#define UNIFORM 0
#define NORMAL 1
#define EXPONENTIAL 2
#define SCALED 3
#define MASKED 4
#define ZIGGURAT (METHOD == NORMAL || METHOD == EXPONENTIAL)

#if METHOD == SCALED || METHOD == MASKED
// SCALED: `scale` is the number of values, and a product whose low half is under `limit` is rejected.
// MASKED: `scale` is the mask, and what is over `limit` is rejected.
#define SAMPLER_PARAMS ulong offset, ulong scale, ulong limit
#define SAMPLER offset, scale, limit
// Of two words of MT19937, the earlier is the high half.
#define WHOLE(unit) (TWISTER && UNIT_BITS == 64 ? rotate(unit, 32ul) : unit)

INLINE VALUE value_of(ulong unit, SAMPLER_PARAMS) {
    if (METHOD == MASKED) return offset + (WHOLE(unit) & scale);
    return offset + (UNIT_BITS == 64 ? high_product(unit, scale) : unit * scale >> UNIT_BITS % 64);
}

INLINE bool is_accepted(ulong unit, SAMPLER_PARAMS) {
    return METHOD == MASKED ? (WHOLE(unit) & scale) <= limit : (unit * scale & UNIT_MASK) >= limit;
}
#else
// `layers` has three rows: the magnitude under which a layer accepts at once, the width of one step of
// magnitude, and the density at the layer's edge.
#define SAMPLER_PARAMS VALUE offset, VALUE scale, __global const VALUE *layers
#define SAMPLER offset, scale, layers
#define IS_DOUBLE (UNIT_BITS == 64)

INLINE VALUE fraction_of(ulong unit) {
    if (TWISTER) return (VALUE)(long)((unit & 0xffffffe0ul) << 21 | unit >> 38) * (VALUE)0x1p-53;
    return IS_DOUBLE ? (VALUE)(long)(unit >> 11) * (VALUE)0x1p-53 : (VALUE)(int)(unit >> 8) * (VALUE)0x1p-24;
}

INLINE int layer_of(ulong unit) { return unit >> (METHOD == NORMAL ? 0 : IS_DOUBLE ? 3 : 1) & 255; }

INLINE VALUE magnitude_of(ulong unit) {
    if (!IS_DOUBLE) return (int)(unit >> 9);
    return (long)(METHOD == NORMAL ? unit >> 9 & 0xffffffffffffful : unit >> 11);
}

INLINE VALUE value_of(ulong unit, SAMPLER_PARAMS) {
    VALUE x = ZIGGURAT ? magnitude_of(unit) * layers[256 + layer_of(unit)] : fraction_of(unit);
#if METHOD == NORMAL && IS_DOUBLE
    x = as_double(as_ulong(x) ^ unit >> 8 << 63);
#elif METHOD == NORMAL
    x = as_float(as_uint(x) ^ (uint)unit >> 8 << 31);
#endif
    return offset + scale * x;
}

INLINE bool is_accepted(ulong unit, SAMPLER_PARAMS) { return magnitude_of(unit) < layers[layer_of(unit)]; }
#endif

#if SIFTS
// What `sift_units` tells the host: see `Report` in `primitives/streams.py`.
#define HEADER 2
#define TILE_FIELDS 4
#define ITEM_UNITS (TILE / GROUP)

#if ZIGGURAT
// Two sides of a test that are relatively closer than this may compare either way in NumPy.
#define NEAR (IS_DOUBLE ? 0x1p-40 : 0x1p-19)
#define NORMAL_TAIL 3.6541528853610088

typedef struct {
    // The last one or two units that it read after its first, and how many such there were.
    ulong last[2];
    int further;
    bool is_kept, needs_host, is_undecided;
} Attempt;

// The rest of an attempt whose first unit was not accepted at once.
INLINE Attempt finish(ulong unit, Reader reader, __global const VALUE *layers) {
    int layer = layer_of(unit);
    Attempt attempt = {{next_unit(&reader), 0}, 1, true, true, false};
    if (layer) {
        double x = magnitude_of(unit) * layers[256 + layer], above = layers[511 + layer];
        double below = layers[512 + layer], density = exp(METHOD == NORMAL ? -0.5 * x * x : -x);
        double gap = density - ((above - below) * fraction_of(attempt.last[0]) + below);
        attempt.is_kept = gap > NEAR * density;
        attempt.needs_host = fabs(gap) <= NEAR * density;
    } else if (METHOD == NORMAL) {
        for (attempt.further = 2;; attempt.further += 2) {
            attempt.last[1] = next_unit(&reader);
            double x = log(1.0 - fraction_of(attempt.last[0])) / NORMAL_TAIL;
            double gap = -2.0 * log(1.0 - fraction_of(attempt.last[1])) - x * x;
            attempt.is_undecided = fabs(gap) <= NEAR * x * x;
            if (gap > 0 || attempt.is_undecided) break;
            attempt.last[0] = next_unit(&reader);
        }
    }
    return attempt;
}
#endif

KERNEL void sift_units(
    STREAM_PARAMS, SAMPLER_PARAMS, idx_t first, __global uint *keep, __global ulong *report, idx_t capacity
) {
    int item = get_local_id(0), begin = get_group_id(0) * TILE + item * ITEM_UNITS;
    int from = ZIGGURAT && begin ? begin - 32 : begin;
    Reader reader = OPEN(from / WORD_UNITS);
    // `taken` counts the coming units that belong to an earlier attempt.
    int count = 0, taken = begin ? 0 : first, taken_at_start = 0, is_undecided = 0;
    for (int block = from; block < begin + ITEM_UNITS; block += 32) {
        uint kept = 0;
        if (block == begin) taken_at_start = taken;
#if ZIGGURAT
        for (int k = 0; k < 32; k++) {
            ulong unit = next_unit(&reader);
            if (taken) {
                taken--;
            } else if (is_accepted(unit, SAMPLER)) {
                kept |= 1u << k;
            } else {
                Attempt attempt = finish(unit, reader, layers);
                taken = attempt.further;
                kept |= (uint)attempt.is_kept << k;
                is_undecided |= attempt.is_undecided;
                if (attempt.needs_host && block >= begin) {
                    uint slot = atomic_inc((volatile __global uint *)report);
                    __global ulong *rare = report + HEADER + TILE_FIELDS * get_num_groups(0);
                    ulong4 record = (ulong4)(block + k, unit, attempt.last[0], attempt.last[1]);
                    if (slot < capacity) vstore4(record, slot, rare);
                }
            }
        }
#else
        for (int word = 0; word < 32; word += WORD_UNITS) {
            UNROLL for (int k = 0; k < WORD_UNITS; k++) {
                kept |= (uint)is_accepted(next_unit(&reader), SAMPLER) << (word + k);
            }
        }
        kept &= ~0u << taken;
        taken = 0;
#endif
        if (block >= begin) {
            keep[block / 32] = kept;
            count += popcount(kept);
        }
    }
#if GPU_SHAPED
    __local int counts[GROUP], starts[GROUP], ends[GROUP];
    counts[item] = count;
    starts[item] = is_undecided ? -1 : taken_at_start;
    ends[item] = taken;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item) return;
    for (int other = 1; other < GROUP; other++) {
        count += counts[other];
        is_undecided |= starts[other] != taken;
        taken = ends[other];
    }
#endif
    vstore4((ulong4)(count, taken_at_start, taken, is_undecided), get_group_id(0), report + HEADER);
}
#endif

// `starts` has the number of values before each tile, and after the last. Only `count` of them are wanted.
KERNEL void draw_values(
    STREAM_PARAMS, SAMPLER_PARAMS, idx_t first, __global const uint *keep, __global const int *starts,
    __global VALUE *values, ulong values_offset, idx_t count
) {
    int tile = get_group_id(0), begin = tile * TILE;
    int at = SIFTS ? starts[tile] : begin - first;
    int end = min(SIFTS ? starts[tile + 1] : at + TILE, (int)count);
    values += values_offset;
#if GPU_SHAPED
// One slot in each run is left empty, so that neighbouring work-items use different banks.
#define STAGED(place) staged[(place) + (place) / RUN]
#define IS_KEPT(unit) (!SIFTS || keep[(unit) / 32] >> (unit) % 32 & 1)
    __local VALUE staged[GROUP * (RUN + 1)];
    __local int ranks[2][GROUP];
    int item = get_local_id(0);
    for (int base = begin; base < begin + TILE && at < end; base += GROUP * RUN) {
        int from = base + item * RUN, place = item * RUN, total = GROUP * RUN;
#if SIFTS
        int mine = 0, side = 0;
        for (uint unit = from; unit < from + RUN; unit += 16) {
            mine += popcount(keep[unit / 32] >> unit % 32 & 0xffff);
        }
        ranks[0][item] = place = mine;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int reach = 1; reach < GROUP; reach *= 2) {
            if (item >= reach) place += ranks[side][item - reach];
            ranks[side ^= 1][item] = place;
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        total = ranks[side][GROUP - 1];
        place -= mine;
#endif
        Reader reader = OPEN(from / WORD_UNITS);
        for (uint unit = from; unit < from + RUN; unit++) {
            VALUE value = value_of(next_unit(&reader), SAMPLER);
            if (IS_KEPT(unit)) {
                STAGED((uint)place) = value;
                place++;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = item; k < min(total, end - at); k += GROUP) {
            if (at + k >= 0) values[at + k] = STAGED((uint)k);
        }
        at += total;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#else
    Reader reader = OPEN(begin / WORD_UNITS);
    for (int block = begin; block < begin + TILE && at < end; block += 64) {
        ulong kept = SIFTS ? upsample(keep[block / 32 + 1], keep[block / 32]) : ~0ul;
        if (block && at + 64 <= end) {
            // With no branch: a value that is not kept is overwritten by the next.
            __global VALUE *next = values + at;
            for (int word = 0; word < 64; word += WORD_UNITS) {
                ulong units = next_word(&reader);
                UNROLL for (int k = 0; k < WORD_UNITS; k++, kept >>= 1) {
                    *next = value_of(units >> k * UNIT_BITS & UNIT_MASK, SAMPLER);
                    next += SIFTS ? kept & 1 : 1;
                }
            }
            at = next - values;
        } else {
            for (int k = 0; k < 64; k++) {
                VALUE value = value_of(next_unit(&reader), SAMPLER);
                if (kept >> k & 1) {
                    if (at >= 0 && at < end) values[at] = value;
                    at++;
                }
            }
        }
    }
#endif
}

#if ZIGGURAT
KERNEL void admit_units(__global uint *keep, __global const int *units, idx_t count) {
    for (int i = get_global_id(0); i < count; i += get_global_size(0)) {
        atomic_or((volatile __global uint *)keep + units[i] / 32, 1u << units[i] % 32);
    }
}

KERNEL void place_tails(
    __global const uint *keep, __global const int *starts, __global const int *units,
    __global const VALUE *tails, idx_t count, __global VALUE *values, ulong values_offset
) {
    for (int i = get_global_id(0); i < count; i += get_global_size(0)) {
        int unit = units[i], at = starts[unit / TILE] + popcount(keep[unit / 32] & ~(~0u << unit % 32));
        for (int word = unit / TILE * (TILE / 32); word < unit / 32; word++) at += popcount(keep[word]);
        values[values_offset + at] = tails[i];
    }
}
#endif
