// One leaf of a panel of Cholesky's method, looking left within the panel (Golub and Van Loan, "Matrix
// Computations"). Each work-item holds one row of the leaf. It follows `matrices.cl`.
//
// The first LEAF work-items of every group hold the leaf's square corner, and factorise it afresh, so groups
// need nothing from each other. None may store it, since others may have yet to read it. No later leaf needs
// it either, so one last launch works all the corners out again, and stores them.
//
// LEAF    the columns of a leaf.
// FAILED  the status for a matrix that is not positive definite.

#define A(i, j) IN_COLUMNS(a, i, j)

// Each matrix has `groups`. They share out the rows of the leaf at `first`, or take one of the `corners` each.
GROUP_KERNEL void cholesky_leaf(STACK(VALUE, a), __global int *status, idx_t side, idx_t panel, idx_t first,
                                idx_t groups, idx_t corners) {
    __local VALUE earlier[LEAF][LEAF] __attribute__((aligned(16))), column[2][LEAF] __attribute__((aligned(16)));
    const uint matrix = (uint)get_group_id(0) / (uint)groups, group = (uint)get_group_id(0) % (uint)groups;
    const int thread = get_local_id(0), n = side, left = corners ? group * LEAF : first, width = min(LEAF, n - left);
    const bool is_corner = thread < LEAF;
    const int row = left + thread + (is_corner || corners ? 0 : group * (THREADS - LEAF));
    const bool works = row < n && (is_corner || !corners), stores = works && (corners || !is_corner);
    PICK(a, matrix);

    VALUE own[LEAF];
    EACH(j, LEAF) own[j] = works && left + j <= row ? A(row, left + j) : ZERO;
    _Pragma("unroll 1") for (int start = left - left % (int)panel; start < left; start += LEAF) {
        VALUE multiples[LEAF];
        EACH(k, LEAF) multiples[k] = works ? A(row, start + k) : ZERO;
        if (is_corner) EACH(k, LEAF) earlier[k][thread] = -conjugate(multiples[k]);
        SYNC();
        if (works) EACH(k, LEAF) EACH(j, LEAF) own[j] = plus_product(own[j], multiples[k], earlier[k][j]);
        SYNC();
    }

    // Each step moves the columns down by one, so the current one is always 0.
    bool fails = false;
    _Pragma("unroll 1") for (int k = 0; k < width; k++) {
        if (is_corner) column[k % 2][(uint)(thread - k) % LEAF] = conjugate(own[0]);
        SYNC();
        if (works) {
            const PART pivot = RE(column[k % 2][0]), root = sqrt(pivot), reciprocal = 1 / root;
            const VALUE value = own[0] * reciprocal, multiple = -value * reciprocal;
            fails |= pivot <= 0;
            if (stores && row >= left + k) A(row, left + k) = row == left + k ? from_real(root) : value;
            EACH(j, LEAF - 1) own[j] = plus_product(own[j + 1], multiple, column[k % 2][j + 1]);
        }
    }
    if (fails && corners && thread == 0) atomic_or(status, FAILED);
}
