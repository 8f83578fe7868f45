// The arithmetic of a sum of products. Generic source: see common.cl.
// For bools the sum is an "or".

INLINE T F(zero)(void) { return F(splat)((T1)0); }

INLINE T F(plus)(T a, T b) {
#if IS_COMPLEX
    return COMPLEX(a.x + b.x, a.y + b.y);
#elif IS_FLOAT
    return a + b;
#elif IS_BOOL
    return a | b;
#else
    return WRAP(a, +, b);
#endif
}

// sum + a * b
INLINE T F(add_product)(T sum, T a, T b) {
#if IS_COMPLEX
    return COMPLEX(fma(-a.y, b.y, fma(a.x, b.x, sum.x)), fma(a.y, b.x, fma(a.x, b.y, sum.y)));
#elif IS_FLOAT
    return fma(a, b, sum);
#elif IS_BOOL
    return sum | (a & b);
#else
    return F(plus)(sum, WRAP(a, *, b));
#endif
}
