// One step of Adam for several parameters, each a run of memory. See Kingma and Ba, "Adam: a method for
// stochastic optimization" (2015). A model has many small parameters, and a launch each would take longer
// than their arithmetic.
//
// VALUE, RATE  the types of the parameters, and of the three tables.
// EACH(X)      X(0) X(1) ..., once for each parameter.
// DECAY        0 for none, 1 to add it to the gradient, 2 to take it from the parameter.
// RUN          elements for each work-item.
// Parameter k has the work-groups from end[k - 1] up to end[k], and row number[k] of `sizes` and `scales`.

#define PARAMETERS(k) \
    __global VALUE *p##k, idx_t p_start##k, __global VALUE *mean##k, __global VALUE *square##k, \
    __global const VALUE *g##k, idx_t g_start##k, idx_t length##k, idx_t number##k, idx_t end##k,

#define CHOOSE(k) \
    if (group >= begin && group < end##k) { \
        p = p##k + p_start##k, means = mean##k, squares = square##k, g = g##k + g_start##k; \
        length = length##k, number = number##k, place = group - begin; \
    } \
    begin = end##k;

__kernel void adam(EACH(PARAMETERS) __global const RATE *sizes, __global const RATE *scales,
                   __global const RATE *rate, VALUE keep_mean, VALUE take_mean, VALUE keep_square,
                   VALUE take_square, VALUE eps, VALUE decay) {
    __global VALUE *p = 0, *means = 0, *squares = 0;
    __global const VALUE *g = 0;
    idx_t group = get_group_id(0), begin = 0, length = 0, number = 0, place = 0;
    EACH(CHOOSE)
    VALUE size = sizes[number], scale = scales[number], kept = 1 - (VALUE)rate[0] * decay;
    idx_t first = (place * (idx_t)get_local_size(0) + (idx_t)get_local_id(0)) * RUN;
    idx_t count = min((idx_t)RUN, length - first);
    for (idx_t i = first; i < first + count; i++) {
        VALUE value = p[i], slope = DECAY == 1 ? g[i] + decay * value : g[i];
        VALUE mean = keep_mean * means[i] + take_mean * slope;
        VALUE square = keep_square * squares[i] + take_square * slope * slope;
        means[i] = mean;
        squares[i] = square;
        p[i] = (DECAY == 2 ? value * kept : value) - size * mean / (sqrt(square) * scale + eps);
    }
}
