// One pole of the filter that turns samples into B-spline coefficients: a recurrence forwards along each line,
// and then one backwards (Unser, Aldroubi and Eden, "Fast B-spline transforms for continuous image
// representation and interpolation", 1991). It follows boundary.cl.
//
// A line is never split, and its steps are those of SciPy's ndimage, so the bits are SciPy's. The sums that start
// each recurrence stop at `horizon`, past which their terms are too small to change one.
//
// IN, OUT  take a position and a line, and may be one array. OWN reads OUT back.
// WIDTH    lines in a vector. SUFFIX is as in common.cl.
// RUN      vectors for each work-item, so that a CPU reads long runs of memory.
// BATCH    positions that are loaded before any is used, since the recurrence cannot hide a load's latency.

#define SAMPLE(i) (CONVERT(double, IN_READ(i, line)) * gain)
#define EACH_VECTOR for (idx_t r = 0, line = first; r < RUN && line < lines; r++, line += WIDTH)

// `far` is the pole to the power of the distance between two reflections. With `overwrites`, a reflected line's
// first sample is replaced by the running sum before its last use: see `prefilter` in primitives/splines.py.
KERNEL void prefilter(
    IN_PARAMS, OWN_PARAMS, OUT_PARAMS, idx_t length, idx_t lines, idx_t mode, idx_t horizon, idx_t overwrites,
    double pole, double gain, double far
) {
    const idx_t first = (idx_t)get_global_id(0) * (RUN * WIDTH), last = length - 1;
    const idx_t terms = min(length - (mode == MODE_MIRROR), horizon);
    OUT_T states[RUN];
    EACH_VECTOR {
        OUT_T start = SAMPLE(0), sum = mode == MODE_WRAP ? start : start + far * SAMPLE(last);
        double power = pole;
        for (idx_t i = 1; i < terms; i++, power *= pole) {
            OUT_T term = SAMPLE(mode == MODE_WRAP ? length - i : i);
            if (mode != MODE_WRAP && length <= horizon) term += far * (overwrites && i == last ? sum : SAMPLE(last - i));
            sum += power * term;
        }
        if (mode == MODE_REFLECT) {
            sum = start + (overwrites ? sum * (pole / (1 - far * far)) : sum * pole / (1 - far * far));
        } else {
            sum /= 1 - (mode == MODE_WRAP ? power : far * far);
        }
        OUT_WRITE(states[r] = sum, 0, line);
    }
    for (idx_t i = 1; i < length; i += BATCH) EACH_VECTOR {
        OUT_T loaded[BATCH], state = states[r];
        UNROLL for (int k = 0; k < BATCH; k++) loaded[k] = SAMPLE(min(i + k, last));
        UNROLL for (int k = 0; k < BATCH; k++) {
            if (i + k < length) OUT_WRITE(state = loaded[k] + pole * state, i + k, line);
        }
        states[r] = state;
    }
    EACH_VECTOR {
        // In a long line SciPy's sums multiply an infinity by a power that has underflowed, so all becomes NaN.
        OUT_T sum = states[r] + (length > horizon ? states[r] * 0 : 0);
        double power = pole;
        if (mode == MODE_WRAP) {
            for (idx_t i = 1; i < terms; i++, power *= pole) sum += power * OWN_READ(i - 1, line);
            sum *= pole / (power - 1);
        } else if (mode == MODE_MIRROR) {
            sum = (pole * OWN_READ(last - 1, line) + sum) * pole / (pole * pole - 1);
        } else {
            sum *= pole / (pole - 1);
        }
        OUT_WRITE(states[r] = sum, last, line);
    }
    for (idx_t i = last - 1; i >= 0; i -= BATCH) EACH_VECTOR {
        OUT_T loaded[BATCH], state = states[r];
        UNROLL for (int k = 0; k < BATCH; k++) loaded[k] = OWN_READ(max(i - k, (idx_t)0), line);
        UNROLL for (int k = 0; k < BATCH; k++) {
            if (i - k >= 0) OUT_WRITE(state = pole * (state - loaded[k]), i - k, line);
        }
        states[r] = state;
    }
}
