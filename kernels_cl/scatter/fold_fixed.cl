// np.add.at for floats on a GPU, with the same bits on every run. Values are added as fixed-point
// integers, for which order does not matter: the pre-rounding of Demmel and Nguyen, "Fast reproducible
// floating-point summation" (2013). Each sum has its own scale, so a small one beside a large one keeps
// its accuracy. See each_value.cl for the walk.
//
// 1. `find_scales` finds the largest exponent among the values of each sum.
// 2. `add_limbs` cuts each value into two integers of `bits` bits below that exponent, and adds those.
// 3. `round_sums` turns the totals back into floats, and folds them into the rows.
//
// INDEX, VALUE, OUT, OLD, FOLD  as in in_order.cl.
// PART, PARTS                   the C type of a value's real components, and how many it has.

// A scale is an exponent plus BIAS, or 0 for a sum with no values. One that meets an infinity or a NaN
// has the scale SPECIAL, and its two limbs count the infinities of each sign, a NaN being both.
#define BIAS 2048
#define SPECIAL (2 * BIAS)
#define SLOT(i, c) (((idx_t)INDEX_READ(POSITION(i)) * columns + COLUMN(i)) * PARTS + c)
#if PARTS == 2
#define COMPONENT(v, c) (c ? v.y : v.x)
#else
#define COMPONENT(v, c) v
#endif

INLINE int scale_of(PART value) {
    int exponent;
    frexp(value, &exponent);
    return value == 0 ? 1 : isfinite(value) ? exponent + BIAS : SPECIAL;
}

TALLY_KERNEL void find_scales(
    INDEX_PARAMS, VALUE_PARAMS, idx_t count, idx_t columns, idx_t slots, idx_t spread, __global int *scales
) {
#if LOCAL_SLOTS
    __local int largest[LOCAL_SLOTS];
    CLEAR_LOCAL(largest, slots);
#endif
    EACH_VALUE(i) {
        VALUE_T value = VALUE_READ(POSITION(i), COLUMN(i));
        for (int c = 0; c < PARTS; c++) {
            idx_t slot = SLOT(i, c);
            int scale = scale_of(COMPONENT(value, c));
#if LOCAL_SLOTS
            atomic_max(largest + OWN_COPY(slot), scale);
#else
            if (GLIMPSE(scales + slot) < scale) atomic_max(scales + slot, scale);
#endif
        }
    }
#if LOCAL_SLOTS
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_SLOT(slot, slots) {
        int scale = 0;
        EACH_COPY(at, slot) scale = max(scale, largest[at]);
        if (scale) atomic_max(scales + slot, scale);
    }
#endif
}

TALLY_KERNEL void add_limbs(
    INDEX_PARAMS, VALUE_PARAMS, idx_t count, idx_t columns, idx_t slots, idx_t spread,
    __global const int *scales, __global ulong *limbs, idx_t bits
) {
#if LOCAL_SLOTS
    __local ulong sums[2 * LOCAL_SLOTS];
    CLEAR_LOCAL(sums, 2 * slots);
#endif
    const PART unit = (PART)(1ul << bits);
    EACH_VALUE(i) {
        VALUE_T value = VALUE_READ(POSITION(i), COLUMN(i));
        for (int c = 0; c < PARTS; c++) {
            idx_t slot = SLOT(i, c);
            int scale = scales[slot];
            PART part = COMPONENT(value, c);
            long high = !(part < INFINITY), low = !(part > -INFINITY);
            if (scale != SPECIAL) {
                part = ldexp(part, (int)bits + BIAS - scale);
                high = (long)part;
                low = (long)rint((part - trunc(part)) * unit);
            }
#if LOCAL_SLOTS
            add_local(sums + OWN_COPY(slot), high);
            add_local(sums + OWN_COPY(slots + slot), low);
#else
            add_global(limbs + slot, high);
            add_global(limbs + slots + slot, low);
#endif
        }
    }
#if LOCAL_SLOTS
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_SLOT(slot, 2 * slots) {
        ulong sum = 0;
        EACH_COPY(at, slot) sum += sums[at];
        add_global(limbs + slot, sum);
    }
#endif
}

INLINE PART rounded(int scale, long high, long low, int bits) {
    if (scale == SPECIAL) return !low ? INFINITY : !high ? -INFINITY : NAN;
    long carry = low / (1l << bits);
    low -= carry * (1l << bits);
    return ldexp((PART)(high + carry) + ldexp((PART)low, -bits), scale - BIAS - bits);
}

KERNEL void round_sums(
    OUT_PARAMS, OLD_PARAMS, idx_t columns, idx_t slots,
    __global const int *scales, __global const long *limbs, idx_t bits
) {
    idx_t i = get_global_id(0), slot = i * PARTS;
    if (slot >= slots || !scales[slot]) return;
    PART parts[PARTS];
    for (int c = 0; c < PARTS; c++, slot++) parts[c] = rounded(scales[slot], limbs[slot], limbs[slots + slot], bits);
#if PARTS == 2
    VALUE_T sum = (VALUE_T)(parts[0], parts[1]);
#else
    VALUE_T sum = parts[0];
#endif
    OUT_WRITE(FOLD(OLD_READ(POSITION(i), COLUMN(i)), sum), POSITION(i), COLUMN(i));
}
