// Solves a lower triangular system of up to THREADS rows in place, by forward substitution. An upper one is
// the same with negative strides. Nothing is inverted, so it is backward stable. It follows `matrices.cl`.
//
// Each work-item holds one row of a few right-hand sides. A step takes STEP rows: one work-item for each
// right-hand side solves their small triangle, and then every later row subtracts its multiples of them.
//
// COLUMNS  the right-hand sides that a group takes.

// What `diagonal` holds.
#define IGNORED 0
#define DIVISORS 1
#define RECIPROCALS 2
#define STEP 8

// Each matrix has `groups`. If `conjugates`, the system is the conjugate of what `t` and `diagonal` hold.
GROUP_KERNEL void substitute(STACK(const VALUE, t), STACK(const VALUE, diagonal), STACK(VALUE, x), idx_t side,
                             idx_t columns, idx_t groups, idx_t diagonal_kind, idx_t conjugates) {
    __local VALUE solved[2][STEP][COLUMNS] __attribute__((aligned(16))), corner[STEP][STEP] __attribute__((aligned(16)));
    __local Divisor divisors[THREADS];
    const uint matrix = (uint)get_group_id(0) / (uint)groups;
    const idx_t left = (idx_t)((uint)get_group_id(0) % (uint)groups) * COLUMNS;
    const int row = get_local_id(0), rows = side;
    PICK(t, matrix), PICK(diagonal, matrix), PICK(x, matrix);
#define AS_MEANT(value) (conjugates ? conjugate(value) : (value))
#define COEFFICIENT(k) ((k) < row && row < rows ? AT(t, row, k) : ZERO)

    // The next step's coefficients are on their way during each step.
    VALUE own[COLUMNS], coming[STEP];
    EACH(j, COLUMNS) own[j] = row < rows && left + j < columns ? AT(x, row, left + j) : ZERO;
    EACH(k, STEP) coming[k] = COEFFICIENT(k);
    Divisor divisor = {from_real(1), 1};
    if (diagonal_kind != IGNORED && row < rows) divisor.reciprocal = AS_MEANT(AT(diagonal, row, 0));
    divisors[row] = diagonal_kind == DIVISORS ? divisor_of(divisor.reciprocal) : divisor;

    _Pragma("unroll 1") for (int step = 0; step * STEP < rows; step++) {
        VALUE coefficients[STEP];
        EACH(k, STEP) coefficients[k] = -AS_MEANT(coming[k]);
        EACH(k, STEP) coming[k] = COEFFICIENT((step + 1) * STEP + k);
        if (row / STEP == step) {
            EACH(k, STEP) corner[k][row % STEP] = coefficients[k];
            EACH(j, COLUMNS) solved[step % 2][row % STEP][j] = own[j];
        }
        SYNC();
        if (row < COLUMNS) {
            VALUE column[STEP];
            EACH(k, STEP) column[k] = solved[step % 2][k][row];
            EACH(k, STEP) {
                column[k] = divided(column[k], divisors[step * STEP + k]);
                EACH(i, STEP) if (i > k) column[i] = plus_product(column[i], corner[k][i], column[k]);
            }
            EACH(k, STEP) solved[step % 2][k][row] = column[k];
        }
        SYNC();
        if (row / STEP == step) EACH(j, COLUMNS) own[j] = solved[step % 2][row % STEP][j];
        if (row / STEP > step && row < rows)
            EACH(k, STEP) EACH(j, COLUMNS) own[j] = plus_product(own[j], coefficients[k], solved[step % 2][k][j]);
    }
    EACH(j, COLUMNS) if (row < rows && left + j < columns) AT(x, row, left + j) = own[j];
}
