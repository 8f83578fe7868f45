// What the two shapes of passes.cl share: one matrix of a stack, with any strides. Generic source: see common.cl.

typedef struct {
    __global S *data;
    idx_t rows, columns, down, across;
} Matrix;

#define MATRIX_PARAMS(name) __global S *name##_data, idx_t name##_down, idx_t name##_across
#define MATRIX(name, start, rows, columns) {name##_data + (idx_t)(start), rows, columns, name##_down, name##_across}
#define AT(m, row, column) ((m).data + ((row) * (m).down + (column) * (m).across))
#define EACH_MINE(i) UNROLL for (int i = 0; i < MINE; i++)
