// Householder's QR factorisation of each of a stack of small matrices, one to a work-item (Golub and Van Loan,
// "Matrix Computations"). It follows `orthogonal.cl`.
//
// ROWS, COLUMNS   the shape of a matrix.
// INNER           the columns of Q, which are the rows of R.
// VECTORS         1 if Q is wanted.
// Q, R            writers of (batch, row, column).

#define STEPS (ROWS < COLUMNS ? ROWS : COLUMNS)

__kernel void qr(
    A_PARAMS,
#if VECTORS
    Q_PARAMS,
#endif
    R_PARAMS, __global uchar *marks, __global int *status, idx_t count) {
    const idx_t batch = get_global_id(0);
    if (batch >= count) return;
    VALUE a[ROWS * COLUMNS], taus[STEPS];
    PART diagonal[STEPS];
    Survey survey = {true, true, true};
    EACH(i, 0, ROWS) EACH(j, 0, COLUMNS) {
        a[i * COLUMNS + j] = CAT(convert_, VALUE)(A_READ(batch, (idx_t)i, (idx_t)j));
        note_element(&survey, a[i * COLUMNS + j]);
    }
    SET_MARK(!is_taken(survey, true))

    EACH(k, 0, STEPS) {
        VALUE *v = a + k * COLUMNS + k;
        diagonal[k] = find_reflection(v, COLUMNS, ROWS - k, taus + k);
        reflect_columns(v + 1, COLUMNS, ROWS - k, COLUMNS - k - 1, v, COLUMNS, conjugate(taus[k]));
    }
    EACH(i, 0, INNER) EACH(j, 0, COLUMNS) {
        const VALUE value = j > i ? a[i * COLUMNS + j] : from_real(j == i ? diagonal[min(i, STEPS - 1)] : 0);
        R_WRITE(TO_RESULT(value), batch, (idx_t)i, (idx_t)j);
    }

#if VECTORS
    VALUE q[ROWS * INNER];
    EACH(i, 0, ROWS) EACH(j, 0, INNER) q[i * INNER + j] = from_real(i == j);
    EACH(done, 0, STEPS) {
        const int k = STEPS - 1 - done;  // from the last, so that each meets only a corner of the identity
        reflect_columns(q + k * INNER + k, INNER, ROWS - k, INNER - k, a + k * COLUMNS + k, COLUMNS, taus[k]);
    }
    EACH(i, 0, ROWS) EACH(j, 0, INNER) Q_WRITE(TO_RESULT(q[i * INNER + j]), batch, (idx_t)i, (idx_t)j);
#endif
}
