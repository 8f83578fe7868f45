// dft<RADIX>(v): the forward transform of a few values in registers, in place and in natural order.
// Generic source, repeated for each radix after its factors. Every loop unrolls and every root is a constant.
//
// An odd prime pairs each term with its mirror image (Singleton, 1969). A composite is two rounds of smaller
// transforms: by Good's prime-factor map (1958), which has no twiddles, where its factors are coprime,
// and else by Cooley and Tukey's (1965).
//
// RADIX           the number of values
// FIRST, SECOND   its two factors; FIRST is 1 for a prime
// COPRIME         whether they share no divisor
// COSINES, SINES  of 2 pi k / RADIX, for each k

INLINE void CAT(dft, RADIX)(T *v) {
#if RADIX == 2
    T difference = minus(v[0], v[1]);
    v[0] = plus(v[0], v[1]);
    v[1] = difference;
#elif RADIX > 2
    const S cosines[RADIX] = {COSINES}, sines[RADIX] = {SINES};
#if FIRST == 1
    T first = v[0], sums[RADIX / 2 + 1], differences[RADIX / 2 + 1];
    UNROLL for (int j = 1; j <= RADIX / 2; j++) {
        sums[j] = plus(v[j], v[RADIX - j]);
        differences[j] = minus(v[j], v[RADIX - j]);
        v[0] = plus(v[0], sums[j]);
    }
    UNROLL for (int k = 1; k <= RADIX / 2; k++) {
        T even = plus_scaled(first, sums[1], cosines[k]), odd = scaled(differences[1], sines[k]);
        UNROLL for (int j = 2; j <= RADIX / 2; j++) {
            even = plus_scaled(even, sums[j], cosines[j * k % RADIX]);
            odd = plus_scaled(odd, differences[j], sines[j * k % RADIX]);
        }
        v[k] = plus(even, times_minus_i(odd));
        v[RADIX - k] = minus(even, times_minus_i(odd));
    }
#else
    T rows[FIRST][SECOND];
    UNROLL for (int b = 0; b < SECOND; b++) {
        T column[FIRST];
        UNROLL for (int a = 0; a < FIRST; a++) column[a] = v[(SECOND * a + (COPRIME ? FIRST : 1) * b) % RADIX];
        CAT(dft, FIRST)(column);
        UNROLL for (int a = 0; a < FIRST; a++) {
            int k = COPRIME ? 0 : a * b;
            if (k == 0) rows[a][b] = column[a];
            else if (4 * k == RADIX) rows[a][b] = times_minus_i(column[a]);
            else rows[a][b] = times(column[a], COMPLEX((T_REAL)cosines[k], (T_REAL)(-sines[k])));
        }
    }
    UNROLL for (int a = 0; a < FIRST; a++) CAT(dft, SECOND)(rows[a]);
    UNROLL for (int k = 0; k < RADIX; k++) v[k] = rows[k % FIRST][COPRIME ? k % SECOND : k / FIRST];
#endif
#endif
}
