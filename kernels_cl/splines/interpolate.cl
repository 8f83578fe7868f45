// The interpolating gather: a tensor-product B-spline on a grid of whole numbers, at any points. It follows
// boundary.cl.
//
// The weights are those of Thévenaz, Blu and Unser, "Interpolation revisited" (2000). Every step is taken in
// double precision and in the order of SciPy's ndimage, so that an integer result rounds as SciPy's does, even
// where it lies halfway. backends/primitives/splines.py says what `fold` and `beyond` mean.
//
// ORDER        the spline's degree, from 0 to 5.
// RANK         how many axes are interpolated along. FIXED more come before them, which are only indexed.
// MASKS        1 if the taps outside the table are `outside`.
// POINT(r, c)  a point's coordinates, as an initialiser. POINT_PARAMS has the readers that it calls.
// AXIS_PARAMS  the table's sizes, of which LENGTHS and STRIDES are initialisers.
// ROWS         how many rows of taps a point has: TAPS to the power of RANK - 1.
// STORED       the type that the table is stored as. GATHER reads a vector of it.
// T, WIDTH ... a vector of doubles, as in common.cl. A CPU takes several points at once.
// RESULT       the result's C type. It has RESULT_BITS bits, and RESULT_KIND is NumPy's letter for its kind.

#define TAPS (ORDER + 1)
#define AXES (FIXED + RANK)
#define FOLD_OVERLAP 5
// Past this many rows of taps, straight-line code takes too long to compile.
#define MOST_UNROLLED_ROWS 16

// a / b, for a small whole b. A GPU divides slowly, and this rounds to the same (Markstein, "Computation of
// elementary functions on the IBM RISC System/6000 processor", 1990).
INLINE T over(T a, double b) {
#if GPU_SHAPED
    T guess = a * (1 / b);
    return fma(fma(-guess, b, a), 1 / b, guess);
#else
    return a / b;
#endif
}

// Where a coordinate lands. A point that lands at -1 or below has the value `outside`.
INLINE double folded(double x, double length, int fold) {
    if (x >= 0 && x <= length - 1) return x;
    if (isnan(x)) return -1;
    if (length == 1) return 0;
    double span = fold == MODE_MIRROR || fold == FOLD_OVERLAP ? length - 1 : length;
    bool turns_back = fold == MODE_MIRROR || fold == MODE_REFLECT;
    double period = turns_back ? 2 * span : span;
    double turns = trunc((x > 0 ? x : fold == MODE_WRAP ? -1 - x : -x) / period);
    if (x > 0) {
        x -= period * turns;
        return turns_back && x >= length ? period - x - (fold == MODE_REFLECT) : x;
    }
    if (!turns_back) return x + period * (turns + 1);
    if (fold == MODE_MIRROR || x < -period) x += period * turns;
    if (fold == MODE_MIRROR) return x <= -span ? x + period : -x;
    return x < -span ? x + period : (x > -1e-15 ? 1e-15 : -x) - 1;
}

// The taps' weights, for a point that lies `t` past the middle one.
INLINE void weigh(T t, T *w) {
    T u = 1 - t, v = 0.5 - t;
#if ORDER == 1
    w[0] = u;
#elif ORDER == 2
    w[0] = 0.5 * v * v;
    w[1] = 0.75 - t * t;
#elif ORDER == 3
#define NEAR(d) over(d * d * (d - 2) * 3 + 4, 6)
    w[0] = over(u * u * u, 6);
    w[1] = NEAR(t);
    w[2] = NEAR(u);
#elif ORDER == 4
#define NEXT(d) (d * (d * (over(d * (5 - d), 6) - 1.25) + 5.0 / 24) + 55.0 / 96)
    w[0] = over((v * v) * (v * v), 24);
    w[1] = NEXT((1 + t));
    w[2] = (t * t) * (t * t * 0.25 - 0.625) + 115.0 / 192;
    w[3] = NEXT(u);
#elif ORDER == 5
#define NEAR(d) ((d * d) * ((d * d) * (0.25 - over(d, 12)) - 0.5) + 0.55)
#define NEXT(d) (d * (d * (d * (d * (over(d, 24) - 0.375) + 1.25) - 1.75) + 0.625) + 0.425)
    w[0] = over(u * (u * u) * (u * u), 120);
    w[1] = NEXT((t + 1));
    w[2] = NEAR(t);
    w[3] = NEAR(u);
    w[4] = NEXT((u + 1));
#endif
    w[ORDER] = 1;
    UNROLL for (int k = 0; k < ORDER; k++) w[ORDER] -= w[k];
}

// Integers round half away from zero, and saturate. A NaN and a bool are converted as an x86 processor does it.
INLINE OUT_T stored(T value) {
#if RESULT_KIND == 'f'
    return CONVERT(RESULT, value);
#elif RESULT_KIND == 'b'
    return CONVERT(uchar, min(CONVERT(int, fabs(value) < 0x1p31 ? value : 0) & 255, (VECTOR(int))1));
#else
    const double end = (double)(1ul << RESULT_BITS - 1) * (RESULT_KIND == 'i' ? 1 : 2);
    const double least = RESULT_KIND == 'i' ? -end : 0;
    value = isnan(value) ? (T)(RESULT_BITS < 32 ? 0 : least) : value + (value > 0 ? (T)0.5 : (T)-0.5);
#if RESULT_BITS == 64
    return CAT(CAT(convert_, VECTOR(RESULT)), _sat)(value);
#else
    value = value < least ? least : value > end - 1 ? end - 1 : value;
    return RESULT_BITS < 32 ? CONVERT(RESULT, CONVERT(int, value)) : CONVERT(RESULT, value);
#endif
#endif
}

typedef union { T all; double lanes[WIDTH]; } Reals;
typedef union { T_INDEX all; idx_t lanes[WIDTH]; } Indices;

// The values of a vector of points.
INLINE T values_at(
    const T *point, __global const STORED *table, const idx_t *lengths, const idx_t *strides, int fold, int beyond,
    double outside
) {
    T weights[RANK][TAPS], middles[RANK];
    T_MASK is_kept = (T)0 == 0;
    bool is_near_edge = false;
    T_INDEX origin = 0, places[RANK][TAPS];
    UNROLL for (int axis = 0; axis < FIXED; axis++) origin += AS_INDEX(point[axis]) * strides[axis];
    point += FIXED, lengths += FIXED, strides += FIXED;
    UNROLL for (int axis = 0; axis < RANK; axis++) {
        const double length = lengths[axis];
        Reals x = {point[axis]};
        if (fold == MODE_CONSTANT) {
            is_kept &= x.all >= 0 && x.all <= length - 1;
        } else if (fold != MODE_NEAREST && ANY(!(x.all >= 0 && x.all <= length - 1))) {
            EACH_LANE(l) x.lanes[l] = folded(x.lanes[l], length, fold);
            is_kept &= x.all > -1;
        }
        middles[axis] = floor(ORDER & 1 ? x.all : x.all + 0.5);
        weigh(x.all - middles[axis], weights[axis]);
    }
    if (!ANY(is_kept)) return outside;
    UNROLL for (int axis = 0; axis < RANK; axis++) {
        // All the taps of a point that is far outside, or NaN, are outside too.
        const double length = lengths[axis];
        T middle = middles[axis] > -TAPS ? middles[axis] : -TAPS;
        middle = !is_kept ? ORDER / 2 : middle < length + TAPS ? middle : length + TAPS;
        is_near_edge |= ANY(middle < ORDER / 2 || middle >= length - TAPS / 2);
        UNROLL for (int k = 0; k < TAPS; k++) places[axis][k] = AS_INDEX(middle) + (k - ORDER / 2);
    }
    if (is_near_edge) {
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            UNROLL for (int k = 0; k < TAPS; k++) {
                Indices each = {places[axis][k]};
                if (ANY(CONVERT(long, each.all < 0 || each.all >= lengths[axis]))) {
                    EACH_LANE(l) each.lanes[l] = extended(each.lanes[l], lengths[axis], MASKS ? MODE_CONSTANT : beyond);
                }
                places[axis][k] = each.all;
            }
        }
    }
    T sum = 0;
#if ROWS <= MOST_UNROLLED_ROWS
    UNROLL
#endif
    for (int row = 0; row < ROWS; row++) {
        T row_weights[RANK];
        T_INDEX start = origin, signs = 0;
        int rest = row;
        UNROLL for (int axis = RANK - 2; axis >= 0; axis--) {
            row_weights[axis] = weights[axis][rest % TAPS];
            start += places[axis][rest % TAPS] * strides[axis];
            signs |= places[axis][rest % TAPS];
            rest /= TAPS;
        }
        UNROLL for (int k = 0; k < TAPS; k++) {
            const T_INDEX at = start + places[RANK - 1][k] * strides[RANK - 1];
            const T_INDEX is_missing = MASKS ? (signs | places[RANK - 1][k]) < 0 : 0;
            T term = F(select)(is_missing, outside, CONVERT(double, GATHER(table, is_missing ? 0 : at)));
            UNROLL for (int axis = 0; axis < RANK - 1; axis++) term *= row_weights[axis];
            sum += term * weights[RANK - 1][k];
        }
    }
    return is_kept ? sum : outside;
}

// A work-group takes a tile of the result, `height` rows by 2 ** `shift` columns, so that its taps lie close
// together however the points are turned. There are `across` tiles in a row of them.
KERNEL void interpolate(
    POINT_PARAMS, OUT_PARAMS, __global const STORED *table, idx_t offset, AXIS_PARAMS, idx_t fold, idx_t beyond,
    double outside, idx_t rows, idx_t columns, idx_t height, idx_t shift, idx_t across
) {
    const idx_t lengths[AXES] = LENGTHS, strides[AXES] = STRIDES, tile = get_group_id(0);
    const idx_t top = tile / across * height, left = tile % across << shift;
#if GPU_SHAPED
    const idx_t item = get_local_id(0), column = left + (item & (1 << shift) - 1);
    const idx_t bottom = column < columns ? min(top + height, rows) : 0;
    for (idx_t row = top + (item >> shift); row < bottom; row += (idx_t)get_local_size(0) >> shift) {
#else
    for (idx_t row = top; row < min(top + height, rows); row++)
    for (idx_t column = left; column < min(left + (1 << shift), columns); column += WIDTH) {
#endif
        const T point[AXES] = POINT(row, column);
        OUT_WRITE(stored(values_at(point, table + offset, lengths, strides, fold, beyond, outside)), row, column);
    }
}
