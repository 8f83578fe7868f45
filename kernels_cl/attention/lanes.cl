// The products of passes.cl on a CPU. One work-item owns a vector of rows, a row to a lane, so softmax never looks
// across lanes. Its own operand is transposed once, and the other's elements are broadcast straight from memory.
//
// STRIP  vectors of sums that stay in registers. THEIRS is a multiple of it.

#define OWN WIDTH
#define OTHER THEIRS
#define SEAT 0
#define OWN_ROW(i) 0
#define OTHER_ROW(j) (j)
#define EACH_THEIRS(j) _Pragma("unroll 1") for (int j = 0; j < THEIRS; j++)
#define EACH_OF_STRIP(s) UNROLL for (int s = 0; s < STRIP; s++)
#define PASS KERNEL

// `packed` holds the columns from `column` on. Only a matrix that is wider than SPAN is packed more than once.
typedef struct { T packed[SPAN]; Matrix m; idx_t first, column; } Held;
typedef struct { T values[SPAN + STRIP]; } Sums;

INLINE void hold(Held *held, Matrix m, idx_t first) { held->m = m, held->first = first, held->column = -1; }

INLINE int in_span(idx_t columns) { return min(columns, (idx_t)SPAN); }

INLINE void dots(T tile[MINE][THEIRS], Held *held, Matrix other, idx_t first, __local S *scratch) {
    EACH_THEIRS(j) tile[0][j] = (T)0;
    for (idx_t column = 0; column < other.columns; column += SPAN) {
        const int depth = in_span(other.columns - column);
        if (held->column != column) {
            _Pragma("unroll 1") for (int l = 0; l < WIDTH; l++) {
                __global const S *row = AT(held->m, min(held->first + l, held->m.rows - 1), column);
                for (int k = 0; k < depth; k++) ((S *)held->packed)[k * WIDTH + l] = row[k * held->m.across];
            }
            held->column = column;
        }
        for (int j = 0; j < THEIRS && first + j < other.rows; j += STRIP) {
            T sums[STRIP];
            __global const S *rows[STRIP];
            EACH_OF_STRIP(s) sums[s] = tile[0][j + s], rows[s] = AT(other, min(first + j + s, other.rows - 1), column);
            for (long k = 0; k < depth; k++)
                EACH_OF_STRIP(s) sums[s] = fma(held->packed[k], (T)rows[s][k * other.across], sums[s]);
            EACH_OF_STRIP(s) tile[0][j + s] = sums[s];
        }
    }
}

INLINE void clear(Sums *sums, idx_t columns) {
    for (int c = 0; c < in_span(columns) + STRIP; c++) sums->values[c] = (T)0;
}

INLINE void rescale(Sums *sums, const T factors[MINE], idx_t columns) {
    for (int c = 0; c < in_span(columns); c++) sums->values[c] *= factors[0];
}

INLINE void accumulate(Sums *sums, T tile[MINE][THEIRS], Matrix other, idx_t first, idx_t column, __local S *scratch) {
    const int rows = min(other.rows - first, (idx_t)THEIRS);
    for (int c = 0; c < in_span(other.columns - column); c += STRIP) {
        T strip[STRIP];
        __global const S *columns[STRIP];
        EACH_OF_STRIP(s) strip[s] = (T)0, columns[s] = AT(other, first, min(column + c + s, other.columns - 1));
        for (long j = 0; j < rows; j++)
            EACH_OF_STRIP(s) strip[s] = fma(tile[0][j], (T)columns[s][j * other.down], strip[s]);
        EACH_OF_STRIP(s) sums->values[c + s] += strip[s];
    }
}

INLINE void store(const Sums *sums, Matrix out, idx_t first, idx_t column) {
    for (int l = 0; l < WIDTH && first + l < out.rows; l++)
        for (int c = 0; c < in_span(out.columns - column); c++)
            *AT(out, first + l, column + c) = ((const S *)sums->values)[c * WIDTH + l];
}

INLINE void share_in_team(T values[MINE], const bool largest, __local S *scratch) {}
