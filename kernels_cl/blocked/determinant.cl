// The determinant of each of a stack of matrices, from its LU factors: a group multiplies up one diagonal. It
// follows `matrices.cl`.
//
// RESULT, REAL_RESULT   the types of a determinant or its sign, and of the logarithm of its magnitude.

// With no `logarithms`, the `values` are the determinants. Otherwise they are their signs.
GROUP_KERNEL void determinant(STACK(const VALUE, lu), STACK(const int, pivots), __global RESULT *values,
                              __global REAL_RESULT *logarithms, idx_t offset, idx_t side) {
    __local VALUE mantissas[THREADS];
    __local int exponents[THREADS], zeros[THREADS];
    const int thread = get_local_id(0);
    const idx_t matrix = get_group_id(0);
    PICK(lu, matrix), PICK(pivots, matrix);

    VALUE mantissa = from_real(1);
    int exponent = 0, has_zero = 0;
    for (int done = 0; done < side; done += THREADS) {
        const int k = done + thread;
        const VALUE pivot = k >= side ? from_real(1) : AT(pivots, k, 0) == k ? AT(lu, k, k) : -AT(lu, k, k);
        mantissa = normalised(times(mantissa, normalised(pivot, &exponent)), &exponent);
        has_zero |= magnitude(pivot) == 0;
    }
    mantissas[thread] = mantissa, exponents[thread] = exponent, zeros[thread] = has_zero;
    SYNC();
    if (thread) return;
    // Each mantissa's modulus is from 0.7 to 2, so the product of a few dozen stays in range.
    for (int i = 1; i < THREADS; i++) mantissa = times(mantissa, mantissas[i]), exponent += exponents[i], has_zero |= zeros[i];
    const VALUE value = logarithms ? product_sign(mantissa) : shifted(mantissa, exponent);
    values[offset + matrix] = CAT(convert_, RESULT)(has_zero ? ZERO : value);
    if (logarithms) logarithms[offset + matrix] = has_zero ? -(PART)INFINITY : product_logarithm(mantissa, exponent);
}
