// Sliding dot products, summed directly: out[part, i] = the sum of SIGNAL[first + i + k] * TAPS[k] over the
// part's taps. A group keeps a tile of the signal and a chunk of the taps in local memory, and each
// work-item keeps several sums in registers, as in Iandola et al., "Communication-minimizing 2D convolution
// in GPU registers" (2013). Each chunk is summed on its own, which keeps long sums accurate.
//
// Terms beyond the signal's ends are skipped, not multiplied by zero: a tap may be infinite.
//
// T      generic source, as in common.cl; WIDTH is 1 on a GPU.
// SUMS   values of T that a work-item sums at once.
// GROUP  work-items in a group, and TILE the results that they make.
// CHUNK  taps in local memory at a time.

INLINE T multiply_add(T x, T1 tap, T sum) {
#if IS_COMPLEX
    return COMPLEX(fma(x.x, (T_REAL)tap.x, fma(x.y, (T_REAL)-tap.y, sum.x)),
                   fma(x.x, (T_REAL)tap.y, fma(x.y, (T_REAL)tap.x, sum.y)));
#elif IS_FLOAT
    return fma(x, (T)tap, sum);
#else
    return x * tap + sum;
#endif
}

#if IS_COMPLEX
#define ZERO COMPLEX((T_REAL)0, (T_REAL)0)
#define PLUS(a, b) COMPLEX((a).x + (b).x, (a).y + (b).y)
#else
#define ZERO ((T)0)
#define PLUS(a, b) ((a) + (b))
#endif
#define EACH_SUM(j) UNROLL for (int j = 0; j < SUMS; j++)
#define PARAMS \
    SIGNAL_PARAMS, TAPS_PARAMS, __global T1 *out, idx_t offset, idx_t first, idx_t count, idx_t length, \
    idx_t tap_count, idx_t taps_per_part

// The group's results start at `base`, and the taps that meet the signal for any of them are [k0, k_end).
#define LOCATE \
    idx_t base = (idx_t)get_group_id(0) * TILE, part = get_group_id(1); \
    int results = min((idx_t)TILE, count - base); \
    idx_t k0 = max(part * taps_per_part, -(first + base + results - 1)); \
    idx_t k_end = min(min((part + 1) * taps_per_part, tap_count), length - (first + base)); \
    out += offset + part * count + base

#if GPU_SHAPED

__kernel void correlate(PARAMS) {
    __local T tile[TILE + CHUNK], taps[CHUNK];
    LOCATE;
    int me = get_local_id(0), mine = me * SUMS;
    T totals[SUMS];
    EACH_SUM(j) totals[j] = ZERO;
    for (; k0 < k_end; k0 += CHUNK) {
        int used = min((idx_t)CHUNK, k_end - k0);
        idx_t start = first + base + k0;
        // Unrolled, so that a work-item's loads are all under way together.
        EACH_SUM(j) tile[j * GROUP + me] = SIGNAL_READ(clamp(start + j * GROUP + me, (idx_t)0, length - 1));
        for (int k = me; k < used; k += GROUP) {
            tile[TILE + k] = SIGNAL_READ(clamp(start + TILE + k, (idx_t)0, length - 1));
            taps[k] = TAPS_READ(k0 + k);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        T sums[SUMS];
        EACH_SUM(j) sums[j] = ZERO;
        if (start + mine >= 0 && start + mine + SUMS + used - 1 <= length) {
            // The window is a ring of registers: each tap replaces its oldest value.
            T window[SUMS];
            EACH_SUM(j) window[j] = tile[mine + j];
#define STEP(turn) \
    { \
        T tap = taps[k + turn]; \
        EACH_SUM(j) sums[j] = multiply_add(window[(turn + j) % SUMS], tap, sums[j]); \
        window[turn] = tile[mine + k + turn + SUMS]; \
    }
            int k = 0;
            for (; k + SUMS <= used; k += SUMS) EACH_SUM(turn) STEP(turn)
            EACH_SUM(turn) if (k + turn < used) STEP(turn)
        } else if (mine < results) {
            EACH_SUM(j) {
                idx_t at = start + mine + j;
                int end = clamp(length - at, (idx_t)0, (idx_t)used);
                for (int k = clamp(-at, (idx_t)0, (idx_t)used); k < end; k++)
                    sums[j] = multiply_add(tile[mine + j + k], taps[k], sums[j]);
            }
        }
        EACH_SUM(j) totals[j] = PLUS(totals[j], sums[j]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    // Through local memory, so that neighbours store neighbours.
    EACH_SUM(j) tile[mine + j] = totals[j];
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_SUM(j) if (j * GROUP + me < results) out[j * GROUP + me] = tile[j * GROUP + me];
}

#else

#define BLOCK (SUMS * WIDTH)
// The tile holds real and imaginary parts in separate planes, so that a window of either is one load.
#define PLANE (TILE + CHUNK + 2 * WIDTH)
#if IS_COMPLEX
#define GET(p) COMPLEX(VECTOR(vload)(0, p), VECTOR(vload)(0, (p) + PLANE))
#define PUT(v, p) VECTOR(vstore)((v).x, 0, p), VECTOR(vstore)((v).y, 0, (p) + PLANE)
#else
#define GET(p) VECTOR(vload)(0, p)
#define PUT(v, p) VECTOR(vstore)(v, 0, p)
#endif

KERNEL void correlate(PARAMS) {
    __local S tile[PLANE * (1 + IS_COMPLEX)];
    __local T1 taps[CHUNK];
    LOCATE;
    bool fresh = true;
    do {
        int used = clamp(k_end - k0, (idx_t)0, (idx_t)CHUNK);
        idx_t start = first + base + k0;
        for (idx_t at = max(start, (idx_t)0), end = min(start + results + used, length); used && at < end; at += WIDTH) {
            T values = SIGNAL_READ(at);
            PUT(values, tile + (at - start));
        }
        for (int k = 0; k < used; k++) taps[k] = TAPS_READ(k0 + k);
        for (int i = 0; i < results; i += BLOCK) {
            T sums[SUMS];
            EACH_SUM(j) sums[j] = ZERO;
            idx_t at = start + i;
            if (at >= 0 && at + BLOCK + used - 1 <= length) {
                for (int k = 0; k < used; k++)
                    EACH_SUM(j) sums[j] = multiply_add(GET(tile + i + k + j * WIDTH), taps[k], sums[j]);
            } else {
                int end = clamp(length - at, (idx_t)0, (idx_t)used);
                for (int k = clamp(1 - BLOCK - at, (idx_t)0, (idx_t)used); k < end; k++) EACH_SUM(j) {
                    T_INDEX lanes = at + k + j * WIDTH + T_LANES;
                    T more = multiply_add(GET(tile + i + k + j * WIDTH), taps[k], sums[j]);
                    sums[j] = F(select)(lanes >= (idx_t)0 && lanes < length, more, sums[j]);
                }
            }
            EACH_SUM(j) {
                int own = i + j * WIDTH, left = results - own;
                if (left >= WIDTH) {
                    T earlier = fresh ? ZERO : F(load)(out + own);
                    F(store)(out + own, PLUS(earlier, sums[j]));
                } else if (left > 0) {
                    T_INDEX lanes = min((idx_t)own + T_LANES, (T_INDEX)(results - 1));
                    T earlier = fresh ? ZERO : F(gather)(out, lanes);
                    F(scatter)(out, lanes, PLUS(earlier, sums[j]), left);
                }
            }
        }
        fresh = false;
    } while ((k0 += CHUNK) < k_end);
}

#endif
