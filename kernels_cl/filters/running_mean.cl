// The mean of a window along one axis, kept as a running sum, so that its cost does not grow with the window.
// With one segment to a line it rounds exactly as SciPy does.
//
// T        generic source, as in common.cl: the sums. Vectors run across lines.
// IN, OUT  have the coordinates (outer, place in the line, inner). FROM_IN(v) and TO_OUT(v) cast their values.
// STRIP    vectors that go down a segment together. A work-item takes `run` such strips.

#define ELEMENT(index, v) (index < 0 ? (T)cval : FROM_IN(IN_READ(outer, index, left + v * WIDTH)))
#define EACH_VECTOR(v) for (int v = 0; v < vectors; v++)

KERNEL void running_mean(IN_PARAMS, OUT_PARAMS, idx_t length, idx_t count, idx_t before, idx_t taps, idx_t inner,
                         idx_t segment, idx_t segments, idx_t strips, idx_t items, idx_t run, int mode, T1 cval) {
    for (idx_t item = get_global_id(0) * run, last = min(item + run, items); item < last; item++) {
        const idx_t left = item % strips * (STRIP * WIDTH), outer = item / strips / segments;
        const idx_t first = item / strips % segments * segment, end = min(first + segment, count);
        const int vectors = STRIP == 1 ? 1 : min((idx_t)STRIP, (inner - left + WIDTH - 1) / WIDTH);
        T sums[STRIP];
        EACH_VECTOR(v) sums[v] = (T)0;
        for (idx_t k = 0; k < taps; k++) {
            const idx_t index = extended(first - before + k, length, mode);
            EACH_VECTOR(v) sums[v] += ELEMENT(index, v);
        }
        for (idx_t i = first; i < end; i++) {
            const idx_t leaving = extended(i - before, length, mode), entering = extended(i - before + taps, length, mode);
            EACH_VECTOR(v) {
                OUT_WRITE(TO_OUT(sums[v] / (S)taps), outer, i, left + v * WIDTH);
                sums[v] += ELEMENT(entering, v) - ELEMENT(leaving, v);
            }
        }
    }
}
