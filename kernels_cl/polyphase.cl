// Resampling by a ratio, as in Crochiere and Rabiner, "Multirate digital signal processing" (1983). Each result
// is the dot product of a window of the input with one phase of the filter, so no zero between samples is
// multiplied, and no result is dropped.
//
// Results that lie a multiple of `up` apart have the same phase. So a line's results are cut into SUMS stretches of
// such a length, and one from each is summed at once: they share the loads of the taps.
//
// T     generic source, as in common.cl. A vector runs along the window, which is no shorter than WIDTH.
// SUMS  the number of stretches.

#define EACH_SUM(j) UNROLL for (int j = 0; j < SUMS; j++)

#if IS_COMPLEX
#define ZERO F(splat)((T1)0)
#define PLUS(a, b) COMPLEX((a).x + (b).x, (a).y + (b).y)
#define MULTIPLY_ADD(make, a, b, sum) \
    make(fma(a.x, b.x, fma(-a.y, b.y, sum.x)), fma(a.x, b.y, fma(a.y, b.x, sum.y)))
#else
#define ZERO ((T)0)
#define PLUS(a, b) ((a) + (b))
#define MULTIPLY_ADD(make, a, b, sum) fma(a, b, sum)
#endif

INLINE T1 total(T v) {
    UNROLL for (int k = WIDTH / 2; k; k /= 2) {
        T other = F(fold)(v, k);
        v = PLUS(v, other);
    }
    return F(first)(v);
}

// The dot products of the taps with `sums` windows, which lie `apart`.
INLINE void dot_products(__global const T1 *window, idx_t apart, const int sums, __global const T1 *taps, idx_t count,
                         T1 *results) {
    T partial[SUMS];
    EACH_SUM(j) partial[j] = ZERO;
    idx_t k = 0;
    for (; k + WIDTH <= count; k += WIDTH) {
        T tap = F(load)(taps + k);
        EACH_SUM(j) if (j < sums) {
            T x = F(load)(window + j * apart + k);
            partial[j] = MULTIPLY_ADD(F(make), x, tap, partial[j]);
        }
    }
    if (WIDTH > 1 && k < count) {
        // The last vector ends with the window, and its lanes that were summed already are cleared.
        T_INDEX is_new = count - WIDTH + T_LANES >= k;
        T tap = F(select)(is_new, F(load)(taps + count - WIDTH), ZERO);
        EACH_SUM(j) if (j < sums) {
            T x = F(select)(is_new, F(load)(window + j * apart + count - WIDTH), ZERO);
            partial[j] = MULTIPLY_ADD(F(make), x, tap, partial[j]);
        }
    }
    EACH_SUM(j) if (j < sums) results[j] = total(partial[j]);
}

// A work-item takes `share` results in a row of each stretch. `first_end` and `first_phase` are those of result 0.
KERNEL void polyphase(__global const T1 *in, idx_t in_offset, idx_t in_pitch, __global const T1 *phases,
                      idx_t phases_offset, __global T1 *out, idx_t lines, idx_t n, idx_t results, idx_t up, idx_t down,
                      idx_t count, idx_t first_end, idx_t first_phase, idx_t stretch, idx_t share) {
    const idx_t item = get_global_id(0), shares = (stretch - 1) / share + 1, line = item / shares;
    if (line >= lines) return;
    in += in_offset + line * in_pitch, out += line * results;
    idx_t m = (item - line * shares) * share;
    const idx_t last = min(m + share, stretch), apart = stretch / up * down, time = first_phase + m % up * down;
    const idx_t whole_step = down / up, phase_step = down % up;
    idx_t start = first_end + m / up * down + time / up - (count - 1), phase = time % up;
    for (; m < last; m++) {
        __global const T1 *taps = phases + phases_offset + phase * count;
        T1 sums[SUMS];
        if (start >= 0 && start + (SUMS - 1) * apart + count <= n) {
            dot_products(in + start, apart, SUMS, taps, count, sums);
            EACH_SUM(j) if (m + j * stretch < results) out[m + j * stretch] = sums[j];
        } else {
            for (idx_t own = m, at = start; own < results; own += stretch, at += apart) {
                idx_t low = max(-at, (idx_t)0), high = min(count, n - at);
                if (high - low >= WIDTH) {
                    dot_products(in + at + low, 0, 1, taps + low, high - low, sums);
                } else {
                    sums[0] = (T1)0;
                    for (idx_t k = low; k < high; k++) sums[0] = MULTIPLY_ADD(F1(make), in[at + k], taps[k], sums[0]);
                }
                out[own] = sums[0];
            }
        }
        phase += phase_step, start += whole_step;
        if (phase >= up) phase -= up, start++;
    }
}
