// The reducer that finds the first index of the largest or smallest value. NaN beats everything.
// Generic source, with the interface of fold.cl.
//
// BEYOND    > for the largest, < for the smallest; SHORT_OF is <= or >=.
// IDENTITY  the T1 that beats nothing. If nothing beats it either, all values equal it and index 0 is right.

typedef struct { T value; T_INDEX index; } R(Summary);
typedef R(Summary) R(State);

INLINE T_MASK R(beats)(T a, T b) {
#if IS_COMPLEX
    return !(isnan(b.x) || isnan(b.y)) && (isnan(a.x) || isnan(a.y) || a.x BEYOND b.x || (a.x == b.x && a.y BEYOND b.y));
#elif IS_FLOAT
    return !(a SHORT_OF b) & (b == b);
#else
    return a BEYOND b;
#endif
}

INLINE R(Summary) R(choose)(T_MASK second, R(Summary) a, R(Summary) b) {
#if IS_COMPLEX
    a.value = COMPLEX(second ? b.value.x : a.value.x, second ? b.value.y : a.value.y);
#else
    a.value = second ? b.value : a.value;
#endif
    a.index = CONVERT(IDX, second) ? b.index : a.index;
    return a;
}

INLINE R(State) R(start)(void) { return (R(State)){F(splat)(IDENTITY), (T_INDEX)0}; }

// A repeated last element has a higher index than the real one, so it needs no masking.
INLINE void R(add)(R(State) *s, T value, idx_t count, T_INDEX index) {
    *s = R(choose)(R(beats)(value, s->value), *s, (R(State)){value, index});
}

INLINE void R(flush)(R(State) *s) {}
INLINE R(Summary) R(summarise)(R(State) s) { return s; }

INLINE R(Summary) R(merge)(R(Summary) a, R(Summary) b) {
    T_MASK earlier = CONVERT(SIGNED, b.index < a.index);
    return R(choose)(R(beats)(b.value, a.value) || (earlier && !R(beats)(a.value, b.value)), a, b);
}

INLINE R(Summary) R(fold)(R(Summary) s, int k) {
#if WIDTH > 1
    s.value = F(fold)(s.value, k);
    s.index = shuffle(s.index, AS(CAT(u, IDX), T_LANES ^ (idx_t)k));
#endif
    return s;
}

INLINE R1(Summary) R(first)(R(Summary) s) {
#if WIDTH > 1
    return (R1(Summary)){F(first)(s.value), s.index.s0};
#else
    return s;
#endif
}

INLINE VECTOR(long) R(finish)(R(Summary) s, S divisor) { return CONVERT(long, s.index); }
