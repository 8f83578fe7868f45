// Completes a symmetric product, of which only the lower triangle was worked out.
//
// IN, OUT  the reader and the writer of its (batch, row, column).
// SIDE     a group takes a square with this side, so that it reads whole sectors as well as writing them.

KERNEL void matmul_mirror(IN_PARAMS, OUT_PARAMS, idx_t rows) {
    const uint squares = (rows + SIDE - 1) / SIDE, group = get_group_id(0), thread = get_local_id(0);
    const idx_t batch = group / squares / squares;
    const idx_t row = (idx_t)(group / squares % squares) * SIDE + (int)(thread / SIDE);
    const idx_t column = (idx_t)(group % squares) * SIDE + (int)(thread % SIDE);
    if (row < column && column < rows) OUT_WRITE(IN_READ(batch, column, row), batch, row, column);
}
