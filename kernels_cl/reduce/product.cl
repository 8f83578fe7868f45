// The reducer for a floating product. Generic source, with the interface of fold.cl.
//
// A product is kept as a fraction and a power of two. A share of the factors, such as every other one, may
// overflow although the whole does not, and that would turn the result into infinity or NaN.
//
// COMBINE  the product of two values.

typedef struct { T fraction; T_MASK exponent; } R(Summary);
typedef R(Summary) R(State);

#define FRACTION_BITS (BITS == 32 ? 23 : 52)
#define BIAS ((SIGNED)(BITS == 32 ? 127 : 1023))
// Far outside any float's range, while the sum of two still fits an int.
#define MAX_EXPONENT ((SIGNED)(1 << 29))

// v * 2^exponent, for an exponent that a normal number has.
INLINE T R(scaled)(T v, T_MASK exponent) {
    T_REAL power = AS(S, (exponent + BIAS) << FRACTION_BITS);
#if IS_COMPLEX
    return COMPLEX(v.x * power, v.y * power);
#else
    return v * power;
#endif
}

// Moves a fraction's own exponent out of it, which is exact. A subnormal number needs this twice.
INLINE R(Summary) R(normalised)(R(Summary) s) {
#if IS_COMPLEX
    T_REAL size = fmax(fabs(s.fraction.x), fabs(s.fraction.y));
#else
    T_REAL size = fabs(s.fraction);
#endif
    T_MASK exponent = min(AS(SIGNED, size) >> FRACTION_BITS, (T_MASK)(2 * BIAS - 1)) - BIAS;
    return (R(Summary)){R(scaled)(s.fraction, -exponent), s.exponent + exponent};
}

INLINE R(State) R(start)(void) { return (R(State)){F(splat)(IDENTITY), (T_MASK)0}; }

// Each factor becomes at least 1 and less than 6, so a block of them cannot overflow.
INLINE void R(add)(R(State) *s, T value, idx_t count, T_INDEX index) {
    if (count < WIDTH) value = F(select)(T_LANES < count, value, F(splat)(IDENTITY));
    R(Summary) factor = R(normalised)(R(normalised)((R(Summary)){value, s->exponent}));
    *s = (R(State)){COMBINE(s->fraction, factor.fraction), factor.exponent};
}

INLINE void R(flush)(R(State) *s) {
    *s = R(normalised)(*s);
    s->exponent = clamp(s->exponent, -MAX_EXPONENT, MAX_EXPONENT);
}

INLINE R(Summary) R(summarise)(R(State) s) { return s; }

INLINE R(Summary) R(merge)(R(Summary) a, R(Summary) b) {
    R(Summary) both = {COMBINE(a.fraction, b.fraction), a.exponent + b.exponent};
    R(flush)(&both);
    return both;
}

#if WIDTH == 1
INLINE R(Summary) R(fold)(R(Summary) s, int k) { return s; }
INLINE R(Summary) R(first)(R(Summary) s) { return s; }
#else
INLINE R(Summary) R(fold)(R(Summary) s, int k) {
    return (R(Summary)){F(fold)(s.fraction, k), shuffle(s.exponent, CONVERT(CAT(u, SIGNED), T_LANES ^ (idx_t)k))};
}
INLINE R1(Summary) R(first)(R(Summary) s) { return (R1(Summary)){F(first)(s.fraction), s.exponent.s0}; }
#endif

// Three steps reach past either end of the range. A subnormal result is rounded in the second alone.
INLINE T R(finish)(R(Summary) s, S divisor) {
    UNROLL for (int k = 0; k < 3; k++) {
        T_MASK step = clamp(s.exponent, (SIGNED)1 - BIAS, BIAS);
        s = (R(Summary)){R(scaled)(s.fraction, step), s.exponent - step};
    }
    return s.fraction;
}

#undef FRACTION_BITS
#undef BIAS
#undef MAX_EXPONENT
