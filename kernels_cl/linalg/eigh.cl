// The eigenvalues and eigenvectors of each of a stack of small Hermitian matrices, one to a work-item.
//
// Reflections make the matrix real and tridiagonal, and `tridiagonal.cl`, which this follows, makes it diagonal.
//
// UPPER       1 to read the upper triangle. That is the lower one, with rows and columns in reverse.
// W, V        writers of (batch, index) and of (batch, row, column).

#define N SIDE
#define MIRRORED(i) (UPPER ? N - 1 - (i) : (i))

KERNEL void eigh(
    A_PARAMS, W_PARAMS,
#if VECTORS
    V_PARAMS,
#endif
    __global uchar *marks, __global int *status, idx_t count) {
    const idx_t batch = get_global_id(0);
    if (batch >= count) return;
    VALUE a[N * N], z[N * N];
    PART d[N], e[N];
    Survey survey = {true, true, true};
    EACH(i, 0, N) EACH(j, 0, i + 1) {
        const VALUE value = CAT(convert_, VALUE)(A_READ(batch, (idx_t)MIRRORED(i), (idx_t)MIRRORED(j)));
        note_element(&survey, value);
        a[j * N + i] = conjugate(value), a[i * N + j] = i == j ? from_real(RE(value)) : value;
    }

    EACH(i, 0, N) EACH(j, 0, N) z[i * N + j] = from_real(i == j);
    EACH(k, 0, N - 1) {
        const int rest = N - 1 - k;
        VALUE tau, *v = a + (k + 1) * N + k;
        const PART beside = find_reflection(v, N, rest, &tau);
        e[UPPER ? rest - 1 : k] = HELD(beside);
        reflect_columns(v + 1, N, rest, rest, v, N, conjugate(tau));
        reflect_rows(v + 1, N, rest, rest, v, N, tau);
        if (VECTORS) reflect_rows(z + N + k + 1, N, N - 1, rest, v, N, tau);
    }
    EACH(i, 0, N) d[MIRRORED(i)] = RE(a[i * N + i]);
    // The matrix is done with. Now its rows hold the vectors, so that a rotation walks through neighbours.
    EACH(i, 0, N) EACH(j, 0, N) a[MIRRORED(j) * N + MIRRORED(i)] = z[i * N + j];

    const bool is_fit = is_taken(survey, VECTORS) && diagonalise(d, e, a, N);
    SET_MARK(!is_fit)

    EACH(i, 0, N) {
        int least = i;
        EACH(j, i + 1, N) least = d[j] < d[least] ? j : least;
        W_WRITE(TO_REAL(d[least]), batch, (idx_t)i);
        d[least] = d[i];
#if VECTORS
        swap_vectors(a + i * N, a + least * N, N);
        EACH(j, 0, N) V_WRITE(TO_RESULT(a[i * N + j]), batch, (idx_t)j, (idx_t)i);
#endif
    }
}
