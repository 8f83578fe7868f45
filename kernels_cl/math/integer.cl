// Integer functions with NumPy's results at the edges. Generic source: see common.cl.
//
// Division works on unsigned magnitudes, so that neither x / 0 nor INT_MIN / -1 can trap. A divisor known
// at the call becomes a multiplication, as in Granlund and Montgomery, "Division by invariant integers
// using multiplication" (1994), figure 4.1.

#define UNSIGNED CAT(u, SIGNED)
#define U VECTOR(UNSIGNED)

INLINE U F(magnitude)(T a) { return AS(UNSIGNED, (T)(a < (S)0 ? WRAP((T)0, -, a) : a)); }

// Floor division is division of magnitudes, where a negative quotient is ~((|a| - 1) / |b|).
// This is all ones for a negative quotient, else 0.
INLINE U F(quotient_sign)(T a, T b) {
    return IS_SIGNED ? ((b < (S)0 ? a > (S)0 : a < (S)0) ? ~(U)0 : (U)0) : (U)0;
}

// n / d for d > 0. Processors have no vector division of integers, but one of floats is exact enough:
// (n + 1/2) / d lies at least 1 / 2d from any integer, which is many ulps.
INLINE U F(divide_magnitudes)(U n, U d) {
#if BITS <= 16
    return CONVERT(UNSIGNED, CONVERT(int, (CONVERT(float, n) + 0.5f) / CONVERT(float, d)));
#else
    return n / d;
#endif
}

INLINE T F(floor_divide)(T a, T b) {
    U sign = F(quotient_sign)(a, b);
    U quotient = F(divide_magnitudes)(F(magnitude)(a) + sign, max(F(magnitude)(b), (U)1)) ^ sign;
    return b == (S)0 ? (T)0 : AS(S, quotient);
}

// The same, given the multiplier and the two shifts for |b|.
INLINE T F(floor_divide_by)(T a, T b, U multiplier, U first_shift, U second_shift) {
    U sign = F(quotient_sign)(a, b), n = F(magnitude)(a) + sign;
    U high = mul_hi(n, multiplier);
    U quotient = ((high + ((n - high) >> first_shift)) >> second_shift) ^ sign;
    return b == (S)0 ? (T)0 : AS(S, quotient);
}

INLINE T F(remainder_after)(T a, T b, T quotient) { return b == (S)0 ? (T)0 : WRAP(a, -, WRAP(quotient, *, b)); }

// C's remainder, which has the sign of a.
INLINE T F(fmod)(T a, T b) {
    U n = F(magnitude)(a), d = max(F(magnitude)(b), (U)1);
    T rest = AS(S, (U)(n - F(divide_magnitudes)(n, d) * d));
    return a < (S)0 ? WRAP((T)0, -, rest) : rest;
}

// By squaring. A negative exponent is refused at the call.
INLINE T F(power)(T base, T exponent) {
    T result = (T)1;
    for (T left = max(exponent, (T)0); ANY(left != (S)0); left = left >> (S)1) {
        result = (left & (S)1) != (S)0 ? WRAP(result, *, base) : result;
        base = WRAP(base, *, base);
    }
    return result;
}

#if WIDTH == 1

INLINE T F(gcd)(T a, T b) {
    U larger = F(magnitude)(a), smaller = F(magnitude)(b);
    while (smaller) {
        U rest = larger % smaller;
        larger = smaller, smaller = rest;
    }
    return AS(S, larger);
}

INLINE T F(lcm)(T a, T b) {
    U common = AS(UNSIGNED, F(gcd)(a, b));
    return common ? F(from_unsigned)((ulong)(F(magnitude)(a) / common) * F(magnitude)(b)) : (S)0;
}

#endif

#undef UNSIGNED
#undef U
