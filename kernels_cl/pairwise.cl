// Distances between the rows of A and the columns of B, in float64. Generic source: see common.cl.
//
// Each is summed from its own differences, in order. The form |a|^2 + |b|^2 - 2 a.b would be a matrix product,
// but it cancels for points that are close. A work-item keeps a block of sums in registers, as a product does,
// so each load serves several terms.
//
// METRIC     a place in `METRICS` of primitives/pairwise.py.
// POWER      for Minkowski's metric, its power if that is a small whole number, and otherwise 0.
// WEIGHTED   1 if WEIGHTS has a weight for each coordinate.
// CONDENSED  1 to write only the pairs with row < column, one row after another.
// ROWS       rows in a block.
// VECTORS    vectors of WIDTH columns in a block. They lie ACROSS vectors apart, as many as a group has
//            work-items side by side.
// A work-item takes `run` blocks, one below another.

#define SQEUCLIDEAN 0
#define EUCLIDEAN 1
#define CITYBLOCK 2
#define CHEBYSHEV 3
#define MINKOWSKI 4
#define COSINE 5
#define CANBERRA 6
#define BRAYCURTIS 7
#define HAMMING 8
#define JACCARD 9

#if WEIGHTED
#define WEIGHT(k) WEIGHTS_READ(k)
#define WITH_WEIGHTS WEIGHTS_PARAMS,
#else
#define WEIGHT(k) 1.0
#define WITH_WEIGHTS
#endif

// A sum, and for a metric that is a ratio the sum that divides it.
typedef struct { T above, below; } Sums;

INLINE T raised(T gap, double power) {
    if (!POWER) return powr(gap, (T)power);
    T result = gap;
    UNROLL for (int k = 1; k < POWER; k++) result *= gap;
    return result;
}

INLINE Sums added(Sums sums, T a, T b, T weight, double power) {
    T gap = fabs(a - b), zero = 0;
#if METRIC == SQEUCLIDEAN || METRIC == EUCLIDEAN
    sums.above = fma(weight * (a - b), a - b, sums.above);
#elif METRIC == CITYBLOCK
    sums.above += weight * gap;
#elif METRIC == CHEBYSHEV
    gap = weight > zero ? gap : zero;
    sums.above = gap > sums.above ? gap : sums.above;
#elif METRIC == MINKOWSKI
    sums.above += weight * raised(gap, power);
#elif METRIC == COSINE
    sums.above = fma(a, b, sums.above);
#elif METRIC == CANBERRA
    T size = fabs(a) + fabs(b);
    sums.above += weight * gap / (size == zero ? (T)1 : size);
#elif METRIC == BRAYCURTIS
    sums.above += weight * gap, sums.below += weight * fabs(a + b);
#elif METRIC == HAMMING
    sums.above += a != b ? weight : zero, sums.below += weight;
#else
    sums.above += (a != zero) != (b != zero) ? weight : zero, sums.below += (a != zero) | (b != zero) ? weight : zero;
#endif
    return sums;
}

INLINE T finished(Sums sums, double power, idx_t depth) {
    T sum = sums.above;
#if METRIC == EUCLIDEAN
    return sqrt(sum);
#elif METRIC == MINKOWSKI
    return powr(sum, (T)(1 / power));
#elif METRIC == COSINE
    return (T)1 - (fabs(sum) > (T)1 ? copysign((T)1, sum) : sum);
#elif METRIC == HAMMING && !WEIGHTED
    return sum / (double)depth;
#elif METRIC == BRAYCURTIS || METRIC == HAMMING
    return sum / sums.below;
#elif METRIC == JACCARD
    return sum / (sums.below == (T)0 ? (T)1 : sums.below);
#else
    return sum;
#endif
}

// `down` and `across` are the target's strides.
KERNEL void pairwise(A_PARAMS, B_PARAMS, WITH_WEIGHTS __global double *out, idx_t offset, idx_t down, idx_t across,
                     idx_t height, idx_t width, idx_t depth, double power, idx_t run) {
    idx_t strips = (width + ACROSS * VECTORS * WIDTH - 1) / (ACROSS * VECTORS * WIDTH);
    idx_t band = (idx_t)get_group_id(0) / strips, strip = (idx_t)get_group_id(0) - band * strips;
    idx_t left = (strip * ACROSS * VECTORS + (idx_t)get_local_id(0) % ACROSS) * WIDTH;
    idx_t top = (band * ((idx_t)get_local_size(0) / ACROSS) + (idx_t)get_local_id(0) / ACROSS) * run * ROWS;
    idx_t bottom = min(top + run * ROWS, CONDENSED ? min(height, (strip + 1) * ACROSS * VECTORS * WIDTH) : height);
    // The last vector of a row overlaps the one before it.
    idx_t columns[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) columns[v] = min(left + v * ACROSS * WIDTH, width - WIDTH);

    for (; top < bottom; top += ROWS) {
        Sums sums[ROWS][VECTORS];
        UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v].above = sums[r][v].below = 0;
        for (idx_t k = 0; k < depth; k++) {
            T b[VECTORS], weight = WEIGHT(k);
            UNROLL for (int v = 0; v < VECTORS; v++) b[v] = B_READ(k, columns[v]);
            UNROLL for (int r = 0; r < ROWS; r++) {
                T a = A_READ(min(top + r, height - 1), k);
                UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = added(sums[r][v], a, b[v], weight, power);
            }
        }
        UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int v = 0; v < VECTORS; v++) {
            idx_t row = top + r, column = columns[v], first = left + v * ACROSS * WIDTH;
            if (row >= height || first >= width) continue;
            T distances = finished(sums[r][v], power, depth);
            __global double *line = out + offset + row * down;
            if (CONDENSED) line = out + offset + (idx_t)((long)row * (2 * (long)width - row - 3) / 2 - 1), first = max(first, row + 1);
            if (first <= column && (WIDTH == 1 || across == 1)) {
                F(store)(line + column * across, distances);
            } else if (WIDTH > 1) {
                double lanes[WIDTH];
                F(unpack)(distances, lanes);
                for (idx_t c = first; c < column + WIDTH; c++) line[c * across] = lanes[c - column];
            }
        }
    }
}
