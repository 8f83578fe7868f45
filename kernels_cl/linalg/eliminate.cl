// Factorises each of a stack of small matrices: LU with partial pivoting in Crout's order, or Cholesky's
// method (Golub and Van Loan, "Matrix Computations"). A team of work-items holds one matrix, with some
// columns of the right-hand side beside it, and shares out each step's row or column. It follows `values.cl`.
//
// Whether a singular matrix leaves a pivot of exactly zero depends on rounding. So a matrix with a pivot that is in
// doubt gets a mark, and LAPACK does it again. The rounding is that of NumPy's OpenBLAS on small matrices: whole
// sums before subtracting, no fused multiply-add, and reciprocals. So a tiny real determinant needs no such mark.
//
// JOB         SOLVE, CHOLESKY, DET or SLOGDET.
// A, B        readers of (batch, row, column): the matrices and, for SOLVE, the right-hand sides.
// INVERTS     1 to SOLVE for the identity, with no B.
// OUT, LOG    writers of (batch, row, column) or, for determinants, of (batch). LOG is for SLOGDET.
// TO_RESULT, TO_REAL   conversions to the writers' types.
// FAILED      the status for a matrix that is singular, or not positive definite, beyond doubt.
// MARKED      the status that says that some of the `marks`, one for each matrix, are set.
// SIDE        the most rows. If EXACT, it is their number, and the matrix can stay in registers.
// CHUNK       the most columns of the right-hand side that one team solves for.
// TEAM, TEAMS work-items in a team, and teams in a group.

#define SOLVE 0
#define CHOLESKY 1
#define DET 2
#define SLOGDET 3

#if TEAM == 1
#define SYNC()
#else
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#endif
// EACH runs on every work-item of a team, and SHARE deals its indices out among them.
#if EXACT
#define EACH(i, from, to) UNROLL for (int i = from; i < (to); i++)
#define SHARE EACH
#else
#define EACH(i, from, to) for (int i = from; i < (to); i++)
// Every lane makes the same trips: near a barrier, PoCL 3.1 runs a loop once for lanes that should skip it.
#define SHARE(i, from, to) for (int start = from, i = start + lane; start < (to); start += TEAM, i += TEAM) if (i < (to))
#endif
#define M(i, j) matrix[(i) * pitch + (j)]
// Takes from M(i, j) the sum of M(i, t) * term over the earlier steps t.
#define UPDATE(i, j, term) { VALUE sum = from_real(0); EACH(t, 0, k) sum += times(M(i, t), term); M(i, j) -= sum; }

// `above` is the sum of the magnitudes above the pivot, which is quicker to find than the largest of them.
INLINE bool is_in_doubt(PART pivot, PART above) { return !((pivot >= LEAST_PIVOT * above) & (pivot < INFINITY)); }

__kernel void eliminate(
    A_PARAMS,
#if JOB == SOLVE && !INVERTS
    B_PARAMS,
#endif
    OUT_PARAMS,
#if JOB == SLOGDET
    LOG_PARAMS,
#endif
    __global uchar *marks, __global int *status,
    idx_t teams, idx_t side, idx_t columns) {
    const int lane = (uint)get_local_id(0) % TEAM, n = EXACT ? SIDE : side;
    const idx_t team = (idx_t)get_group_id(0) * TEAMS + (idx_t)((uint)get_local_id(0) / TEAM);
    // Spare teams repeat the last one's work, so that they reach the barriers, and store nothing.
    const bool stores = team < teams;
    const idx_t chunks = JOB == SOLVE && columns > CHUNK ? (columns + CHUNK - 1) / max(CHUNK, 1) : 1;
    const idx_t batch = min(team, teams - 1) / chunks, first = min(team, teams - 1) % chunks * CHUNK;
    const int width = n + CHUNK;
#if TEAM == 1
    const int pitch = SIDE + CHUNK;
    VALUE matrix[SIDE * (SIDE + CHUNK)];
#else
    const int pitch = (SIDE + CHUNK) | 1;  // odd, so that a column lies in distinct banks
    __local VALUE matrices[TEAMS][SIDE * ((SIDE + CHUNK) | 1)];
    __local VALUE *matrix = matrices[(uint)get_local_id(0) / TEAM];
#endif

    EACH(i, 0, n) {
        SHARE(j, 0, n) M(i, j) = CAT(convert_, VALUE)(A_READ(batch, (idx_t)i, (idx_t)j));
#if INVERTS
        SHARE(j, 0, CHUNK) M(i, n + j) = from_real(first + j == i);
#elif JOB == SOLVE
        SHARE(j, 0, CHUNK) M(i, n + j) = CAT(convert_, VALUE)(B_READ(batch, (idx_t)i, min(first + j, columns - 1)));
#endif
    }
    SYNC();

    bool broke_down = false, is_marked = false;
#if JOB == CHOLESKY
    EACH(k, 0, n) {
        SHARE(i, k, n) UPDATE(i, k, conjugate(M(k, t)));
        SYNC();
        const PART pivot = RE(M(k, k)), root = sqrt(pivot);
        PART above = 0;
        EACH(t, 0, k) above += squared(M(k, t));
        is_marked |= !broke_down & is_in_doubt(fabs(pivot), above);
        broke_down |= pivot <= 0;
        SYNC();
        SHARE(i, k, n) M(i, k) = i == k ? from_real(root) : M(i, k) / root;
        SYNC();
    }
    if (stores) EACH(i, 0, n) SHARE(j, 0, n) OUT_WRITE(TO_RESULT(j <= i ? M(i, j) : from_real(0)), batch, (idx_t)i, (idx_t)j);
#else
    VALUE mantissa = from_real(1);
    int exponent = 0;
    EACH(k, 0, n) {
        SHARE(i, k, n) UPDATE(i, k, M(t, k));
        SYNC();
        int best = k;
        VALUE pivot = M(k, k);
        EACH(i, k + 1, n) if (magnitude(M(i, k)) > magnitude(pivot)) best = i, pivot = M(i, k);
        PART above = 0;
        if (JOB == SOLVE || COMPLEX_VALUES || !EXACT) EACH(t, 0, k) above += magnitude(M(t, k));
        is_marked |= !broke_down & is_in_doubt(magnitude(pivot), above);
        broke_down |= magnitude(pivot) == 0;
        if (JOB != SOLVE) mantissa = times(mantissa, normalised(best == k ? pivot : -pivot, &exponent));
        SYNC();
#if EXACT
        EACH(i, k + 1, n) EACH(j, 0, width) {
            const VALUE upper = M(k, j), lower = M(i, j);
            M(k, j) = i == best ? lower : upper, M(i, j) = i == best ? upper : lower;
        }
#else
        SHARE(j, 0, width) {
            const VALUE upper = M(k, j);
            M(k, j) = M(best, j), M(best, j) = upper;
        }
#endif
        SYNC();
        const VALUE reciprocal = over(from_real(1), pivot);
        const bool overflows = isinf(magnitude(reciprocal));
        SHARE(i, k + 1, n) M(i, k) = overflows ? over(M(i, k), pivot) : times(M(i, k), reciprocal);
        SHARE(j, k + 1, width) UPDATE(k, j, M(t, j));
        SYNC();
    }
#endif

#if JOB == SOLVE
    EACH(step, 0, n) {
        const int k = n - 1 - step;
#if CHUNK == 1
        SHARE(j, n, width) M(k, j) = over(M(k, j), M(k, k));
        SYNC();
        SHARE(i, 0, k) M(i, n) -= times(M(i, k), M(k, n));
        SYNC();
#else
        SHARE(j, n, width) {
            VALUE rest = M(k, j);
            EACH(t, k + 1, n) rest -= times(M(k, t), M(t, j));
            M(k, j) = over(rest, M(k, k));
        }
#endif
    }
    if (stores) EACH(i, 0, n) SHARE(j, 0, CHUNK) if (first + j < columns) OUT_WRITE(TO_RESULT(M(i, n + j)), batch, (idx_t)i, first + j);
#endif

    if (!stores || lane || first) return;
    marks[batch] = is_marked;
    if (is_marked) atomic_or(status, MARKED);
#if JOB == DET
    OUT_WRITE(TO_RESULT(broke_down ? from_real(0) : shifted(mantissa, exponent)), batch);
#elif JOB == SLOGDET
    OUT_WRITE(TO_RESULT(broke_down ? from_real(0) : product_sign(mantissa)), batch);
    LOG_WRITE(TO_REAL(broke_down ? -(PART)INFINITY : product_logarithm(mantissa, exponent)), batch);
#else
    if (broke_down && !is_marked) atomic_or(status, FAILED);
#endif
}
