// Solves a lower triangular system of up to THREADS rows in place, by forward substitution. An upper one is
// the same with negative strides. Each work-item holds one row of a few right-hand sides, and hands it to the
// others when its turn comes. Nothing is inverted, so it is backward stable. It follows `matrices.cl`.
//
// COLUMNS  the right-hand sides that a group takes.

// What `diagonal` holds.
#define IGNORED 0
#define DIVISORS 1
#define RECIPROCALS 2
// The steps whose coefficients are loaded together, while those before them are taken.
#define AHEAD 8

// Each matrix has `groups`. If `conjugates`, the system is the conjugate of what `t` and `diagonal` hold.
GROUP_KERNEL void substitute(STACK(const VALUE, t), STACK(const VALUE, diagonal), STACK(VALUE, x), idx_t side,
                             idx_t columns, idx_t groups, idx_t diagonal_kind, idx_t conjugates) {
    __local VALUE solved[2][COLUMNS] __attribute__((aligned(16)));
    const uint matrix = (uint)get_group_id(0) / (uint)groups;
    const idx_t left = (idx_t)((uint)get_group_id(0) % (uint)groups) * COLUMNS;
    const int row = get_local_id(0), rows = side;
    PICK(t, matrix), PICK(diagonal, matrix), PICK(x, matrix);
#define AS_MEANT(value) (conjugates ? conjugate(value) : (value))
#define COEFFICIENT(k) ((k) < row && row < rows ? AT(t, row, k) : ZERO)

    VALUE own[COLUMNS], coming[AHEAD];
    EACH(j, COLUMNS) own[j] = row < rows && left + j < columns ? AT(x, row, left + j) : ZERO;
    EACH(k, AHEAD) coming[k] = COEFFICIENT(k);
    Divisor divisor = {from_real(1), 1};
    if (diagonal_kind != IGNORED && row < rows) divisor.reciprocal = AS_MEANT(AT(diagonal, row, 0));
    if (diagonal_kind == DIVISORS) divisor = divisor_of(divisor.reciprocal);

    _Pragma("unroll 1") for (int done = 0; done < rows; done += AHEAD) {
        VALUE coefficients[AHEAD];
        EACH(k, AHEAD) coefficients[k] = -AS_MEANT(coming[k]);
        EACH(k, AHEAD) coming[k] = COEFFICIENT(done + AHEAD + k);
        EACH(k, AHEAD) {
            if (row == done + k) EACH(j, COLUMNS) solved[k % 2][j] = own[j] = divided(own[j], divisor);
            SYNC();
            if (row > done + k) EACH(j, COLUMNS) own[j] = plus_product(own[j], coefficients[k], solved[k % 2][j]);
        }
    }
    EACH(j, COLUMNS) if (row < rows && left + j < columns) AT(x, row, left + j) = own[j];
}
