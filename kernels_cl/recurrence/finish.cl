// The last step for lines that `chunks.cl` has filtered in chunks. Generic source of width 1, after `step.cl`.
//
// Infinities and NaNs do not obey linearity. So from the first chunk that met one, a line is filtered again, one
// sample after another. That stops once every state is NaN, since then so is all that follows.

#define POSITION(t) (backwards ? n - 1 - (t) : (t))

// A work-item for each line. It replaces `first_bad` by the first chunk that is all NaN. The samples after the
// last chunk count as one more.
__kernel void recur_finish(IN_PARAMS, OUT_PARAMS, __global const T *coefficients, __global const T *initial,
                           idx_t initial_offset, __global const T *ends, __global T *final, __global int *first_bad,
                           idx_t lines, idx_t n, idx_t chunks, idx_t length, idx_t backwards) {
    idx_t line = get_global_id(0);
    if (line >= lines) return;
    idx_t chunk = first_bad[line];
    T taps[TAPS], z[STATES];
    UNROLL for (int k = 0; k < TAPS; k++) taps[k] = coefficients[k];
    EACH_STATE(k) {
        z[k] = (T)0;
        if (chunk) z[k] = ends[(line * chunks + chunk - 1) * STATES + k];
        else if (initial) z[k] = initial[initial_offset + line * STATES + k];
    }
    for (bool is_lost = false; chunk <= chunks && !is_lost; chunk++) {
        for (idx_t t = chunk * length, end = min(t + length, n); t < end; t++) {
            T y = F(step)(IN_READ(line, POSITION(t)), z, taps);
            OUT_WRITE(y, line, POSITION(t));
        }
        is_lost = true;
        EACH_STATE(k) is_lost &= IS_ALL_NAN(z[k]);
    }
    first_bad[line] = chunk;
    EACH_STATE(k) final[line * STATES + k] = z[k];
}

// A work-item for each chunk.
__kernel void recur_fill(OUT_PARAMS, __global const int *first_lost, idx_t lines, idx_t n, idx_t chunks,
                         idx_t length, idx_t backwards) {
    idx_t line = (idx_t)get_global_id(0) / (chunks + 1), chunk = (idx_t)get_global_id(0) % (chunks + 1);
    if (line >= lines || chunk < first_lost[line]) return;
    for (idx_t t = chunk * length, end = min(t + length, n); t < end; t++) OUT_WRITE((T)NAN, line, POSITION(t));
}
