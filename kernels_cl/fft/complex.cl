// Complex arithmetic for the FFT, with fused multiply-adds. Generic source: see common.cl.

#define ZERO COMPLEX((T_REAL)0, (T_REAL)0)

INLINE T plus(T a, T b) { return COMPLEX(a.x + b.x, a.y + b.y); }
INLINE T minus(T a, T b) { return COMPLEX(a.x - b.x, a.y - b.y); }
INLINE T conjugated(T a) { return COMPLEX(a.x, -a.y); }
INLINE T real_only(T a) { return COMPLEX(a.x, (T_REAL)0); }
INLINE T times_minus_i(T a) { return COMPLEX(a.y, -a.x); }
INLINE T times(T a, T b) { return COMPLEX(fma(a.x, b.x, -(a.y * b.y)), fma(a.x, b.y, a.y * b.x)); }
INLINE T scaled(T a, S factor) { return COMPLEX(a.x * factor, a.y * factor); }
INLINE T plus_scaled(T sum, T a, S factor) {
    return COMPLEX(fma(a.x, (T_REAL)factor, sum.x), fma(a.y, (T_REAL)factor, sum.y));
}

// Between the spectrum of 2m real values and that of the m complex values made of their pairs, in either
// direction (Cooley, Lewis and Welch, 1970). Given bins k and m - k of one and exp(-i pi k / m), it
// leaves twice those bins of the other.
INLINE void twist(T *low, T *high, T root) {
    T even = plus(*low, conjugated(*high));
    T odd = times_minus_i(times(minus(*low, conjugated(*high)), root));
    *low = plus(even, odd);
    *high = conjugated(minus(even, odd));
}
