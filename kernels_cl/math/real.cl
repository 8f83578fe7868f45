// Real functions that OpenCL C lacks, or defines otherwise than NumPy. Generic source: see common.cl.
//
// Division follows Python's rules for divmod: the remainder is exact and has the sign of the divisor,
// and the quotient is derived from it, so that the two agree.

INLINE T F(remainder)(T a, T b) {
    T rest = fmod(a, b);
    return rest == (S)0 ? copysign((T)0, b) : (b < (S)0) != (rest < (S)0) ? rest + b : rest;
}

INLINE T F(floor_divide)(T a, T b) {
    T rest = fmod(a, b), ratio = a / b;
    T quotient = (a - rest) / b;
    quotient = rest != (S)0 && (b < (S)0) != (rest < (S)0) ? quotient - (S)1 : quotient;
    T whole = floor(quotient);
    whole = quotient - whole > (S)0.5f ? whole + (S)1 : whole;
    return b == (S)0 ? ratio : quotient == (S)0 ? copysign((T)0, ratio) : whole;
}

// A zero that meets a bound of zero keeps its own sign if `keeps_ties`, and else takes the bound's.
INLINE T F(clip)(T a, T low, T high, bool keeps_ties) {
    a = (keeps_ties ? a < low : a <= low) || isnan(low) ? low : a;
    return (keeps_ties ? a > high : a >= high) || isnan(high) ? high : a;
}

// Multiplies the unevaluated sum high + low by another, as in Dekker, "A floating-point technique for
// extending the available precision" (1971).
INLINE void F(multiply_pairs)(T *high, T *low, T other_high, T other_low) {
    T product = *high * other_high;
    *low = fma(*high, other_low, fma(*low, other_high, fma(*high, other_high, -product)));
    *high = product;
}

// a to a whole power, by squaring in twice the precision. It holds where the result is a normal number.
INLINE T F(whole_power)(T a, T exponent) {
    T high = (T)1, low = (T)0, base_low = (T)0;
    for (T left = fabs(exponent); ANY(left > (S)0); left = trunc(left * (S)0.5f)) {
        T_MASK odd = left * (S)0.5f != trunc(left * (S)0.5f);
        F(multiply_pairs)(&high, &low, odd ? a : (T)1, odd ? base_low : (T)0);
        F(multiply_pairs)(&a, &base_low, a, base_low);
    }
    T value = high + low;
    if (ANY(exponent < (S)0)) {
        T inverse = (S)1 / value, rest = low - (value - high);
        inverse = fma(inverse, fma(-inverse, value, (T)1) - inverse * rest, inverse);
        value = exponent >= (S)0 ? value : isnormal(value) ? inverse : (T)0;
    }
    return value;
}

// A driver's pow, log2 and log10 may be an ulp off even where the result is exact, as 7 ** 2 and log2(8)
// are. Programs truncate such results to integers, so the next three functions get them right.
INLINE T F(pow)(T a, T b) {
    T_MASK whole = b == trunc(b) && fabs(b) <= (S)1024;  // beyond that, the low parts lose an ulp
    T value = F(whole_power)(a, whole ? b : (T)0);
    T_MASK settled = whole && isnormal(value);
    return ANY(!settled) ? (settled ? value : pow(a, b)) : value;
}

INLINE T F(log2)(T a) {
    T value = log2(a);
    return AS(SIGNED, a) << (SIGNED)(BITS == 64 ? 12 : 9) == (SIGNED)0 ? rint(value) : value;
}

INLINE T F(log10)(T a) {
    T value = log10(a), whole = rint(value);
    T_MASK close = fabs(value - whole) < fabs(whole) * (BITS == 64 ? 0x1p-50f : 0x1p-21f);
    if (ANY(close)) {
        T power = F(whole_power)((T)10, close ? whole : (T)0);
        value = close && isnormal(power) ? whole + REAL_LOG10E * ((a - power) / power) : value;
    }
    return value;
}

INLINE T F(logaddexp)(T a, T b) {
    return a == b ? a + REAL_LN2 : (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

INLINE T F(logaddexp2)(T a, T b) {
    return a == b ? a + (S)1 : (a > b ? a : b) + REAL_LOG2E * log1p(exp2(-fabs(a - b)));
}

INLINE T F(fraction)(T a) { return copysign(isinf(a) ? (T)0 : a - trunc(a), a); }

INLINE T F(mantissa)(T a) {
    VECTOR(int) exponent;
    return isfinite(a) && a != (S)0 ? frexp(a, &exponent) : a;
}

INLINE VECTOR(int) F(exponent)(T a) {
    VECTOR(int) exponent;
    frexp(isfinite(a) ? a : (T)0, &exponent);
    return exponent;
}

// Beyond this exponent every result is zero or infinite, and a driver's own sums might overflow.
INLINE T F(ldexp)(T a, VECTOR(int) exponent) {
    exponent = clamp(exponent, (VECTOR(int))-4096, (VECTOR(int))4096);
    T value = ldexp(a, exponent);
#ifdef POCL_DEVICE_ADDRESS_BITS
    // PoCL 3.1 rounds a subnormal result twice. Here the scaling is exact, and only the product rounds.
    value = fabs(value) < (S)0x1p-100f ? ldexp(a, exponent + 64) * (S)0x1p-64f : value;
#endif
    return value;
}

// The neighbour of a, other than zero, that is farther from zero (step 1) or nearer to it (step -1).
INLINE T F(neighbour)(T a, T_MASK step) {
#if IS_HALF
    ushort bits[WIDTH];
    HALF_STORE(a, (half *)bits);
    EACH_LANE(l) bits[l] += ((int *)&step)[l];
    return HALF_LOAD((half *)bits);
#else
    return AS(S, AS(SIGNED, a) + step);
#endif
}

INLINE T F(nextafter)(T a, T b) {
    T smallest = F(neighbour)((T)0, (T_MASK)1);
    T next = F(neighbour)(a, (a < b) == (a > (S)0) ? (T_MASK)1 : (T_MASK)-1);
    return isunordered(a, b) ? a + b : a == b ? (IS_HALF ? a : b) : a == (S)0 ? copysign(smallest, b) : next;
}

// NumPy steps away from zero, except in float16, where it steps upwards.
INLINE T F(spacing)(T a) {
    T towards = IS_HALF ? (T)INFINITY : a < (S)0 ? (T)-INFINITY : (T)INFINITY;
    return isinf(a) ? (T)NAN : F(nextafter)(a, towards) - a;
}

// The modified Bessel function I0: its power series, then its asymptotic series (DLMF 10.25.2 and 10.40.1).
// The change comes where the smallest asymptotic term drops below an ulp; the terms suffice up to there.
// If it `reaches_far`, as from NumPy 2.6 on, it overflows only where the true value does.
INLINE T F(i0)(T a, const bool reaches_far) {
    const int change = BITS == 64 ? 20 : 10, terms = BITS == 64 ? 36 : 18;
    T x = fabs(a), square = (S)0.25f * x * x, inverse = (S)0.125f / x, near = (T)1, far = (T)1;
    UNROLL for (int k = terms; k > 0; k--) {
        near = fma(near, square * ((S)1 / (S)(k * k)), (T)1);
        far = fma(far, inverse * ((S)((2 * k - 1) * (2 * k - 1)) / (S)k), (T)1);
    }
    T root = sqrt(x) * REAL(2.50662827463100050242);
    if (!reaches_far) return x <= (S)change ? near : exp(x) * far / root;
    T factor = exp((S)0.5f * x);
    return x <= (S)change ? near : x == (S)INFINITY ? x : factor * (far / root) * factor;
}
