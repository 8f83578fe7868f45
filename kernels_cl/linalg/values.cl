// The arithmetic that lets one factorisation serve real and complex matrices.
//
// VALUE, PART the type that is computed in, and that of its parts. COMPLEX_VALUES is 1 if they differ.

#if COMPLEX_VALUES
#define RE(v) (v).x
INLINE VALUE from_real(PART a) { return (VALUE)(a, (PART)0); }
INLINE VALUE conjugate(VALUE a) { return (VALUE)(a.x, -a.y); }
INLINE PART magnitude(VALUE a) { return fabs(a.x) + fabs(a.y); }  // as LAPACK compares pivots
INLINE PART squared(VALUE a) { return a.x * a.x + a.y * a.y; }
INLINE PART modulus(VALUE a) { return hypot(a.x, a.y); }
INLINE VALUE shifted(VALUE a, int bits) { return (VALUE)(ldexp(a.x, bits), ldexp(a.y, bits)); }
INLINE VALUE times(VALUE a, VALUE b) { return (VALUE)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
INLINE VALUE plus_product(VALUE sum, VALUE a, VALUE b) {
    return (VALUE)(fma(-a.y, b.y, fma(a.x, b.x, sum.x)), fma(a.y, b.x, fma(a.x, b.y, sum.y)));
}
// Scaling first keeps the squares in range.
INLINE VALUE over(VALUE a, VALUE b) {
    const VALUE scaled = conjugate(b) / fmax(fabs(b.x), fabs(b.y));
    return times(a, scaled) / times(b, scaled).x;
}
#else
#define RE(v) (v)
INLINE VALUE from_real(PART a) { return a; }
INLINE VALUE conjugate(VALUE a) { return a; }
INLINE PART magnitude(VALUE a) { return fabs(a); }
INLINE PART squared(VALUE a) { return a * a; }
INLINE PART modulus(VALUE a) { return fabs(a); }
INLINE VALUE shifted(VALUE a, int bits) { return ldexp(a, bits); }
INLINE VALUE times(VALUE a, VALUE b) { return a * b; }
INLINE VALUE plus_product(VALUE sum, VALUE a, VALUE b) { return fma(a, b, sum); }
INLINE VALUE over(VALUE a, VALUE b) { return a / b; }
#endif

// A pivot is in doubt if it is less than this share of an element above it in its column, or is not finite. It may
// then be nothing but rounding errors, so that one library finds a zero and raises where another goes on. The share
// is well above the roundoff, since elimination magnifies those errors. Cholesky's factor has the pivots' roots.
#define LEAST_PIVOT ((PART)(sizeof(PART) == 4 ? 0x1p-17f : 0x1p-35f))

// Moves a value's binary exponent into `exponent`, so that a long product neither overflows nor underflows.
INLINE VALUE normalised(VALUE a, int *exponent) {
    const PART size = magnitude(a);
    const int shift = size > 0 && isfinite(size) ? ilogb(size) : 0;
    *exponent += shift;
    return shifted(a, -shift);
}

// The sign of such a product, and the logarithm of its modulus.
INLINE VALUE product_sign(VALUE a) { return COMPLEX_VALUES ? a / modulus(a) : from_real(RE(a) < 0 ? -1 : 1); }
INLINE PART product_logarithm(VALUE mantissa, int exponent) { return log(modulus(mantissa)) + exponent * log((PART)2); }
