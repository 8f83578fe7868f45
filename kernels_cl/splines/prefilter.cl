// One pole of the filter that turns samples into B-spline coefficients: a recurrence forwards along each line,
// and then one backwards (Unser, Aldroubi and Eden, "Fast B-spline transforms for continuous image
// representation and interpolation", 1991). It follows boundary.cl.
//
// `prefilter` takes whole lines, in the steps of SciPy's ndimage, so the bits are SciPy's. The sums that start
// each recurrence stop at `horizon`, past which their terms are too small to change one.
//
// Since the filter forgets so soon, lines that are too few to fill the device can be cut into stretches:
//
// 1. `open_stretches` sums the samples on either side of each, before any is overwritten.
// 2. `filter_stretches` starts its recurrences from those sums, and notes each line that has a NaN or an infinity.
// 3. `spoil_stretches` fills those lines with NaN, as the recurrences would have.
//
// IN, OUT  take a position and a line, and may be one array. OWN reads OUT back.
// WIDTH    lines in a vector. SUFFIX is as in common.cl.
// RUN      vectors for each work-item, so that a CPU reads long runs of memory.
// CUTS     1 for the kernels that take stretches, for which WIDTH and RUN are 1.
// BATCH    positions that are loaded before any is used, since the recurrence cannot hide a load's latency.

#define SAMPLE(i) (CONVERT(double, IN_READ(i, line)) * gain)
#define EACH_VECTOR for (idx_t r = 0, line = first; r < RUN && line < lines; r++, line += WIDTH)

// The two recurrences over some positions, which take up and leave their last values in `states`.
#define FORWARDS(start, stop) \
    for (idx_t i = start; i < stop; i += BATCH) EACH_VECTOR { \
        OUT_T loaded[BATCH], state = states[r]; \
        UNROLL for (int k = 0; k < BATCH; k++) loaded[k] = SAMPLE(min(i + k, stop - 1)); \
        UNROLL for (int k = 0; k < BATCH; k++) { \
            if (i + k < stop) OUT_WRITE(state = loaded[k] + pole * state, i + k, line); \
        } \
        states[r] = state; \
    }
#define BACKWARDS(start, stop) \
    for (idx_t i = stop - 1; i >= start; i -= BATCH) EACH_VECTOR { \
        OUT_T loaded[BATCH], state = states[r]; \
        UNROLL for (int k = 0; k < BATCH; k++) loaded[k] = OWN_READ(max(i - k, (idx_t)start), line); \
        UNROLL for (int k = 0; k < BATCH; k++) { \
            if (i - k >= start) OUT_WRITE(state = pole * (state - loaded[k]), i - k, line); \
        } \
        states[r] = state; \
    }

#if !CUTS

// `far` is the pole to the power of the distance between two reflections. With `overwrites`, a reflected line's
// first sample is replaced by the running sum before its last use: see `Prefilter` in primitives/splines.py.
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
            if (mode != MODE_WRAP && length <= horizon) {
                term += far * (overwrites && i == last ? sum : SAMPLE(last - i));
            }
            sum += power * term;
        }
        if (mode == MODE_REFLECT) {
            sum = start + (overwrites ? sum * (pole / (1 - far * far)) : sum * pole / (1 - far * far));
        } else {
            sum /= 1 - (mode == MODE_WRAP ? power : far * far);
        }
        OUT_WRITE(states[r] = sum, 0, line);
    }
    FORWARDS(1, length);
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
    BACKWARDS(0, last);
}

#else

#define STRETCH_PARAMS \
    __global double2 *sides, __global int *is_spoiled, idx_t length, idx_t lines, idx_t stretch, idx_t count, \
    idx_t is_last_axis
// Neighbouring work-items take what lies nearest in memory. A line has `count` stretches.
#define OWN_STRETCH \
    const idx_t item = get_global_id(0), first = is_last_axis ? item / count : item % lines, line = first; \
    if (item >= lines * count) return; \
    const idx_t start = (is_last_axis ? item % count : item / lines) * stretch, stop = min(start + stretch, length)

KERNEL void open_stretches(IN_PARAMS, STRETCH_PARAMS, idx_t mode, idx_t horizon, double pole, double gain) {
    OWN_STRETCH;
    double2 sums = 0;
    _Pragma("unroll 4") for (idx_t k = horizon - 1; k >= 0; k--) {
        const idx_t before = extended(start - 1 - k, length, mode), after = extended(stop + k, length, mode);
        sums = (double2)(SAMPLE(before), SAMPLE(after)) + pole * sums;
    }
    sides[item] = sums;
    if (!start) is_spoiled[line] = 0;
}

KERNEL void filter_stretches(IN_PARAMS, OWN_PARAMS, OUT_PARAMS, STRETCH_PARAMS, double pole, double gain) {
    OWN_STRETCH;
    double states[1] = {sides[item].x};
    FORWARDS(start, stop);
    if (!isfinite(states[0])) atomic_or(is_spoiled + line, 1);
    states[0] = (pole * states[0] + sides[item].y) * pole / (pole * pole - 1);
    BACKWARDS(start, stop);
}

KERNEL void spoil_stretches(OUT_PARAMS, STRETCH_PARAMS) {
    OWN_STRETCH;
    for (idx_t i = start; i < stop && is_spoiled[line]; i++) OUT_WRITE(NAN, i, line);
}

#endif
