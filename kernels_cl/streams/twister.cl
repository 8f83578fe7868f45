// Continues the sequence of MT19937's untempered words, of which `words` holds the first 624:
//
//     x[n + 624] = x[n + 397] ^ twisted(x[n], x[n + 1])
//
// So up to 227 neighbours can be made at once. A CPU makes them a vector at a time. On a GPU each work-group
// makes one segment, and first jumps to its start. The recurrence is linear over GF(2): if t^J, modulo its
// characteristic polynomial, has the coefficients c[i], then x[J + n] is the XOR of c[i] * x[i + n].
//
// Matsumoto and Nishimura, "Mersenne Twister" (1998). Haramoto, Matsumoto, Nishimura, Panneton and L'Ecuyer,
// "Efficient jump ahead for F2-linear random number generators" (2008).
//
// GROUP       on a GPU, the size of a work-group.
// STEP        how many words it makes between two barriers: a multiple of 32, and at most 227.
// JUMP_WORDS  the length of a polynomial in `jumps`, in whole steps. Number k leaps over 2^k segments.
// `count` words are to be made, a multiple of 16.

#define STATE 624
#define MIDDLE 397
#define FOLLOWING(x, next, middle) \
    ((middle) ^ (((x) & 0x80000000u | (next) & 0x7fffffffu) >> 1) ^ (-((next) & 1u) & 0x9908b0dfu))

#if GPU_SHAPED
// It has room for the state and two steps, so one barrier a step is enough.
#define RING_WORDS 2048
#define RING(n) ring[(n) & (RING_WORDS - 1)]
#define SUMS ((STATE + GROUP - 1) / GROUP)

INLINE uint extend(__local uint *ring, int n) {
    return RING(n + STATE) = FOLLOWING(RING(n), RING(n + 1), RING(n + MIDDLE));
}

// Replaces the state at the start of the ring. Only the top bit of its first word counts, or comes out right.
INLINE void jump(__local uint *ring, __global const uint *polynomial) {
    int item = get_local_id(0);
    uint sums[SUMS];
    UNROLL for (int k = 0; k < SUMS; k++) sums[k] = 0;
    for (int n = 0; n < 32 * JUMP_WORDS; n += STEP) {
        for (int j = item; j < STEP; j += GROUP) extend(ring, n + j);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = n; i < n + STEP; i += 32) {
            for (uint terms = polynomial[i / 32]; terms; terms &= terms - 1) {
                int power = i + 31 - clz(terms & -terms);
                UNROLL for (int k = 0; k < SUMS; k++) {
                    sums[k] ^= RING(power + min(item + k * GROUP, STATE - 1));
                }
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int k = 0; k < SUMS; k++) {
        if (item + k * GROUP < STATE) ring[item + k * GROUP] = sums[k];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}
#endif

KERNEL void twist(__global uint *words, __global const uint *jumps, idx_t segment, idx_t count) {
#if GPU_SHAPED
    __local uint ring[RING_WORDS];
    int item = get_local_id(0), group = get_group_id(0);
    for (int j = item; j < STATE; j += GROUP) ring[j] = words[j];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; group >> k; k++) {
        if (group >> k & 1) jump(ring, jumps + k * JUMP_WORDS);
    }
    __global uint *made = words + STATE + group * segment;
    int length = min(segment, count - group * segment);
    for (int n = 0; n < length; n += STEP) {
        UNROLL for (int j = 0; j < STEP; j += GROUP) {
            if (j + item < STEP && n + j + item < length) made[n + j + item] = extend(ring, n + j + item);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#else
    for (__global uint *x = words; x < words + count; x += 16) {
        uint16 first = vload16(0, x), next = vload16(0, x + 1);
        vstore16(FOLLOWING(first, next, vload16(0, x + MIDDLE)), 0, x + STATE);
    }
#endif
}
