// The singular value decomposition of each of a stack of small square matrices, one to a work-item.
//
// Reflections make the matrix real and bidiagonal, and `bidiagonal.cl`, which this follows, makes it diagonal.
//
// S           a writer of (batch, index).
// U, VH       writers of (batch, row, column).

#define N SIDE

INLINE void transpose(VALUE *a) {
    EACH(i, 0, N) EACH(j, 0, i) swap_vectors(a + i * N + j, a + j * N + i, 1);
}

KERNEL void svd(
    A_PARAMS,
#if VECTORS
    U_PARAMS, S_PARAMS, VH_PARAMS,
#else
    S_PARAMS,
#endif
    __global uchar *marks, __global int *status, idx_t count) {
    const idx_t batch = get_global_id(0);
    if (batch >= count) return;
    VALUE a[N * N], vectors[2 * N * N], tau, *u = vectors, *v = vectors + N * N;
    PART d[N], e[N];
    Survey survey = {true, true, true};
    EACH(i, 0, N) EACH(j, 0, N) {
        a[i * N + j] = CAT(convert_, VALUE)(A_READ(batch, (idx_t)i, (idx_t)j));
        note_element(&survey, a[i * N + j]);
        u[i * N + j] = v[i * N + j] = from_real(i == j);
    }

    EACH(k, 0, N) {
        const int rest = N - 1 - k;
        VALUE *column = a + k * N + k, *row = column + 1;
        d[k] = find_reflection(column, N, rest + 1, &tau);
        reflect_columns(row, N, rest + 1, rest, column, N, conjugate(tau));
        if (VECTORS) reflect_rows(u + k, N, N, rest + 1, column, N, tau);
        if (!rest) break;
        EACH(j, 0, rest) row[j] = conjugate(row[j]);
        e[k] = find_reflection(row, 1, rest, &tau);
        reflect_rows(row + N, N, rest, rest, row, 1, tau);
        if (VECTORS) reflect_rows(v + N + k + 1, N, N - 1, rest, row, 1, tau);
    }
    if (VECTORS) transpose(u), transpose(v);  // so that a rotation walks through neighbours
    bool is_fit = is_taken(survey, VECTORS) && diagonalise(d, e, vectors, N);

    EACH(done, 0, N) {
        const int i = N - 1 - done;
        int least = 0;
        EACH(j, 1, i + 1) least = fabs(d[j]) <= fabs(d[least]) ? j : least;
        const PART value = d[least];
        is_fit &= isfinite(value);
        S_WRITE(TO_REAL(fabs(value)), batch, (idx_t)i);
        d[least] = d[i];
#if VECTORS
        swap_vectors(u + i * N, u + least * N, N), swap_vectors(v + i * N, v + least * N, N);
        EACH(j, 0, N) {
            U_WRITE(TO_RESULT(u[i * N + j]), batch, (idx_t)j, (idx_t)i);
            VH_WRITE(TO_RESULT(conjugate(value < 0 ? -v[i * N + j] : v[i * N + j])), batch, (idx_t)i, (idx_t)j);
        }
#endif
    }
    SET_MARK(!is_fit)
}
