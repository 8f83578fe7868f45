// Transcendental functions of complex numbers, with the branch cuts and special values of C99's Annex G.
// Generic source (see common.cl) that follows complex.cl.
//
// The square root and the inverse functions are from Kahan, "Branch cuts for complex elementary functions,
// or much ado about nothing's sign bit" (1987). Special values are selected, not branched to, so that all
// of it runs on vectors.

#define R T_REAL
#if BITS == 64
#define EXP_LIMIT 709  // exp overflows soon after
#define LARGE 0x1p500  // squares overflow soon after
#define SMALL 0x1p-500
#else
#define EXP_LIMIT 88
#define LARGE 0x1p60f
#define SMALL 0x1p-60f
#endif

// i times the conjugate. It turns each hyperbolic function but cosh into its circular one.
INLINE T F(swap)(T a) { return COMPLEX(a.y, a.x); }
INLINE T F(scale)(T a, S factor) { return COMPLEX(a.x * factor, a.y * factor); }
INLINE T_MASK F(exceeds)(T a, S limit) { return fabs(a.x) > limit || fabs(a.y) > limit; }
INLINE T F(turn)(R angle) { return COMPLEX(CIRCULAR(cos, angle), CIRCULAR(sin, angle)); }

INLINE T F(sqrt)(T a) {
    // An even power of two keeps the sum from overflowing, and gives subnormals their full precision.
    R unit = F(exceeds)(a, LARGE) ? (R)2 : F(exceeds)(a, SMALL) ? (R)1 : (R)SMALL;
    R factor = F(exceeds)(a, LARGE) ? (R)0.25f : F(exceeds)(a, SMALL) ? (R)1 : (R)(LARGE * LARGE);
    R x = fabs(a.x) * factor;
    R major = sqrt((x + hypot(x, a.y * factor)) * (S)0.5f) * unit;
    R minor = major == (S)0 ? major : fabs(a.y) / (major + major);
    T root = COMPLEX(a.x < (S)0 ? minor : major, copysign(a.x < (S)0 ? major : minor, a.y));
    root.x = a.x == (S)0 ? major : root.x;
    root.y = a.x == (S)0 ? copysign(major, a.y) : root.y;
    return F(choose)(isinf(a.y), COMPLEX((R)INFINITY, a.y), root);
}

INLINE T F(exp)(T a) {
    // Where exp(x) alone would overflow, it is applied in two halves.
    T_MASK halved = a.x > (S)EXP_LIMIT;
    R first = exp(halved ? a.x * (S)0.5f : a.x), second = halved ? first : (R)1;
    T turn = F(turn)(a.y);
    T value = COMPLEX(first * turn.x * second, a.y == (S)0 ? a.y : first * turn.y * second);
    T limit = COMPLEX(first, a.x < (S)0 ? copysign((R)0, a.y) : (R)NAN);
    return F(choose)(isinf(a.x) && !isfinite(a.y), limit, value);
}

INLINE T F(exp2)(T a) { return F(exp)(F(scale)(a, REAL_LN2)); }

INLINE T F(expm1)(T a) {
    R half_sine = CIRCULAR(sin, a.y * (S)0.5f);
    T turn = F(turn)(a.y);
    return COMPLEX(expm1(a.x) * turn.x - (S)2 * half_sine * half_sine, exp(a.x) * turn.y);
}

// log |a|. Near the unit circle it works from x^2 + y^2 - 1, with the rounding errors of both squares.
INLINE R F(log_length)(T a) {
    R x = fabs(a.x), y = fabs(a.y);
    R larger = x > y ? x : y, smaller = x > y ? y : x;
    R p = larger * larger, q = smaller * smaller, share = q > (S)0.25f ? (R)0.5f : (R)0;
    R excess = ((p - ((S)1 - share)) + (q - share)) + (fma(larger, larger, -p) + fma(smaller, smaller, -q));
    R ratio = smaller == (S)0 ? smaller : smaller / larger;
    T_MASK near = larger > (S)0.5f && larger < (S)2;
    R value = log(near ? (R)1 : larger) + (S)0.5f * log1p(near ? excess : ratio * ratio);
    return isinf(x) || isinf(y) ? (R)INFINITY : value;
}

INLINE T F(log)(T a) { return COMPLEX(F(log_length)(a), atan2(a.y, a.x)); }
INLINE T F(log2)(T a) { return F(scale)(F(log)(a), REAL_LOG2E); }
INLINE T F(log10)(T a) { return F(scale)(F(log)(a), REAL_LOG10E); }
INLINE T F(log1p)(T a) { return COMPLEX(log(hypot(a.x + (S)1, a.y)), atan2(a.y, a.x + (S)1)); }

// (sinh x * u, cosh x * v), where neither factor need be finite for the product to be.
INLINE T F(hyperbolic)(R x, R u, R v) {
    T_MASK halved = fabs(x) > (S)EXP_LIMIT;
    R second = halved ? exp(fabs(x) * (S)0.5f) : (R)1, first = second * (S)0.5f;
    return COMPLEX((halved ? copysign(first, x) : sinh(x)) * u * second, (halved ? first : cosh(x)) * v * second);
}

INLINE T F(sinh)(T a) {
    T turn = F(turn)(a.y), value = F(hyperbolic)(a.x, turn.x, turn.y);
    R limit = isinf(a.x) ? fabs(a.x) : a.x;
    return COMPLEX(!isfinite(a.y) && (a.x == (S)0 || isinf(a.x)) ? limit : value.x, a.y == (S)0 ? a.y : value.y);
}

INLINE T F(cosh)(T a) {
    T turn = F(turn)(a.y), value = F(swap)(F(hyperbolic)(a.x, turn.y, turn.x));
    value.x = !isfinite(a.y) && isinf(a.x) ? (R)INFINITY : value.x;
    value.y = !isfinite(a.y) && a.x == (S)0 ? (R)0 : value.y;
    value.y = a.y != (S)0 ? value.y : isnan(a.x) ? a.y : copysign((R)0, a.x) * a.y;
    return value;
}

INLINE T F(tanh)(T a) {
    T turn = F(turn)(a.y);
    R sine = sinh(a.x), divisor = sine * sine + turn.x * turn.x, decay = exp(-fabs(a.x));
    T value = COMPLEX(sine * cosh(a.x) / divisor, turn.y * turn.x / divisor);
    // Beyond 20 the real part is 1 to the last bit, and the squares would soon overflow.
    T far = COMPLEX(copysign((R)1, a.x), (S)4 * turn.y * turn.x * decay * decay);
    value = F(choose)(fabs(a.x) > (S)20 && isfinite(a.y), far, value);
    value = F(choose)(isinf(a.x) && !isfinite(a.y), COMPLEX(far.x, copysign((R)0, a.y)), value);
    return COMPLEX(a.x == (S)0 ? a.x : value.x, a.y == (S)0 ? a.y : value.y);
}

INLINE T F(sin)(T a) { return F(swap)(F(sinh)(F(swap)(a))); }
INLINE T F(cos)(T a) { return F(cosh)(COMPLEX(-a.y, a.x)); }
INLINE T F(tan)(T a) { return F(swap)(F(tanh)(F(swap)(a))); }

// What asin and acos share: sqrt(1 - a), sqrt(1 + a), and the size of the imaginary part of either.
// Far from the origin that size is log 2|a|.
INLINE R F(arc_height)(T a, T *below, T *above) {
    *below = F(sqrt)(COMPLEX((S)1 - a.x, -a.y));
    *above = F(sqrt)(COMPLEX((S)1 + a.x, a.y));
    R height = asinh(fabs(below->x * above->y - below->y * above->x));
    T_MASK far = F(exceeds)(a, LARGE);
    return ANY(far) ? (far ? F(log_length)(a) + REAL_LN2 : height) : height;
}

INLINE T F(asin)(T a) {
    T below, above;
    R height = F(arc_height)(a, &below, &above);
    R angle = atan2(a.x, F(exceeds)(a, LARGE) ? fabs(a.y) : below.x * above.x - below.y * above.y);
    return COMPLEX(a.x == (S)0 ? a.x : angle, copysign(height, a.y));
}

INLINE T F(acos)(T a) {
    T below, above;
    R height = F(arc_height)(a, &below, &above);
    T_MASK far = F(exceeds)(a, LARGE);
    R angle = atan2(far ? fabs(a.y) : below.x, far ? a.x : above.x) * (far ? (R)1 : (R)2);
    return COMPLEX(a.x == (S)0 ? (R)(REAL_PI / (S)2) : angle, signbit(a.y) ? height : -height);
}

INLINE T F(asinh)(T a) { return F(swap)(F(asin)(F(swap)(a))); }

INLINE T F(acosh)(T a) {
    T arc = F(acos)(a);
    return COMPLEX(fabs(arc.y), isnan(a.y) ? arc.x : copysign(arc.x, a.y));
}

INLINE T F(atanh)(T a) {
    R x = fabs(a.x), y = fabs(a.y), gap = (S)1 - x;
    R re = (S)0.25f * log1p((S)4 * x / (gap * gap + y * y));
    R im = (S)0.5f * atan2(y + y, gap * ((S)1 + x) - y * y);
    T_MASK far = F(exceeds)(a, LARGE), pole = x == (S)1 && y < SMALL;
    if (ANY(far || pole)) {
        R half_length = hypot(x * (S)0.5f, y * (S)0.5f);
        re = far ? x * (S)0.25f / half_length / half_length : pole ? (S)0.5f * (REAL_LN2 - log(y)) : re;
        im = far && !isnan(half_length) && !isnan(y) ? (R)(REAL_PI / (S)2) : im;
        im = pole ? (y == (S)0 ? y : (R)(REAL_PI / (S)4)) : im;
    }
    re = x == (S)0 || isinf(x) || isinf(y) ? (R)0 : re;
    return COMPLEX(copysign(re, a.x), copysign(im, a.y));
}

INLINE T F(atan)(T a) { return F(swap)(F(atanh)(F(swap)(a))); }

// The product without a fused multiply-add, which is what NumPy's power uses.
INLINE T F(product)(T a, T b) { return COMPLEX(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

// A factor for Annex G's second try at a product: an infinity's direction, with zero for NaN.
INLINE T F(direction)(T a) {
    T_MASK infinite = isinf(a.x) || isinf(a.y);
    return COMPLEX(copysign(isinf(a.x) ? (R)1 : infinite || isnan(a.x) ? (R)0 : a.x, a.x),
                   copysign(isinf(a.y) ? (R)1 : infinite || isnan(a.y) ? (R)0 : a.y, a.y));
}

INLINE T F(whole_power)(T base, R exponent) {
    T square = F(product)(base, base), result = COMPLEX((R)1, (R)0);
    // The lowest powers skip the factor of one, which would turn an infinity into NaN.
    T low = F(choose)(exponent == (S)1, base, F(choose)(exponent == (S)2, square, F(product)(base, square)));
    for (T_MASK left = CONVERT(SIGNED, fabs(exponent)); ANY(left); left = left >> (SIGNED)1) {
        result = F(choose)((left & (SIGNED)1) != (SIGNED)0, F(product)(result, base), result);
        base = F(product)(base, base);
    }
    if (ANY(exponent < (S)0)) result = F(choose)(exponent < (S)0, F(divide)(COMPLEX((R)1, (R)0), result), result);
    return F(choose)(exponent >= (S)1 && exponent <= (S)3, low, result);
}

// As in NumPy, whole exponents below 100 are products, and the rest exp(b log a).
INLINE T F(pow)(T a, T b) {
    T_MASK whole = b.y == (S)0 && fabs(b.x) < (S)100 && b.x == trunc(b.x);
    T result = F(whole_power)(a, whole ? b.x : (R)0);
    if (ANY(!whole)) {
        T logarithm = F(log)(a), z = F(product)(b, logarithm);
        R largest_term = fmax(fabs(b.x), fabs(b.y)) * fmax(fabs(logarithm.x), fabs(logarithm.y));
        T_MASK infinite = isinf(logarithm.x) || isinf(b.x) || isinf(b.y) || isinf(largest_term);
        T_MASK lost = isnan(z.x) && isnan(z.y) && infinite;
        z = F(choose)(lost, F(scale)(F(product)(F(direction)(b), F(direction)(logarithm)), INFINITY), z);
        result = F(choose)(whole, result, F(exp)(z));
    }
    R at_zero = b.x > (S)0 ? (R)0 : (R)NAN;
    return F(choose)(a.x == (S)0 && a.y == (S)0 && (b.x != (S)0 || b.y != (S)0), COMPLEX(at_zero, at_zero), result);
}

#undef R
#undef EXP_LIMIT
#undef LARGE
#undef SMALL
