// Complex arithmetic, in the order of operations of NumPy's x86-64 loops. Generic source: see common.cl.
//
// Division is Smith's, "Algorithm 116: Complex division" (1962). Numbers are ordered by real part,
// then by imaginary part.

INLINE T F(choose)(T_MASK condition, T a, T b) { return COMPLEX(condition ? a.x : b.x, condition ? a.y : b.y); }
INLINE T_MASK F(isnan)(T a) { return isunordered(a.x, a.y); }
INLINE T_MASK F(less)(T a, T b) { return (a.x < b.x && isordered(a.y, b.y)) || (a.x == b.x && a.y < b.y); }
INLINE T_MASK F(less_equal)(T a, T b) { return (a.x < b.x && isordered(a.y, b.y)) || (a.x == b.x && a.y <= b.y); }

INLINE T F(clip)(T a, T low, T high) {
    a = F(choose)(F(isnan)(a) || (a.x == low.x ? a.y > low.y : a.x > low.x), a, low);
    return F(choose)(F(isnan)(a) || (a.x == high.x ? a.y < high.y : a.x < high.x), a, high);
}

INLINE T F(divide)(T a, T b) {
    T_MASK flat = fabs(b.x) >= fabs(b.y);
    T_REAL larger = flat ? b.x : b.y, smaller = flat ? b.y : b.x;
    T_REAL ratio = smaller / larger, scale = (S)1 / (larger + smaller * ratio);
    T_REAL re = flat ? a.x + a.y * ratio : a.x * ratio + a.y;
    T_REAL im = flat ? a.y - a.x * ratio : a.y * ratio - a.x;
    T_MASK by_zero = b.x == (S)0 && b.y == (S)0;
    return F(choose)(by_zero, COMPLEX(a.x * (S)INFINITY, a.y * (S)INFINITY), COMPLEX(re * scale, im * scale));
}

INLINE T F(reciprocal)(T a) {
    T_MASK flat = fabs(a.x) >= fabs(a.y);
    T_REAL larger = flat ? a.x : a.y, smaller = flat ? a.y : a.x;
    T_REAL ratio = smaller / larger, divisor = larger + smaller * ratio;
    return COMPLEX((flat ? (T_REAL)1 : ratio) / divisor, -(flat ? ratio : (T_REAL)1) / divisor);
}

// From NumPy 2.6 on, that of zero has an infinite real part.
INLINE T F(reciprocal_with_pole)(T a) {
    T inverse = F(reciprocal)(a);
    return COMPLEX(a.x == (S)0 && a.y == (S)0 ? (T_REAL)INFINITY : inverse.x, inverse.y);
}

INLINE T_REAL F(absolute)(T a) {
    T_REAL x = fabs(a.x), y = fabs(a.y);
    T_REAL larger = x > y ? x : y, smaller = x > y ? y : x;
    T_REAL ratio = smaller == (S)0 ? smaller : smaller / larger;
    T_REAL length = sqrt(fma(ratio, ratio, (T_REAL)1)) * larger;
    return x == (S)INFINITY || y == (S)INFINITY ? (T_REAL)INFINITY : length;
}

INLINE T F(sign)(T a) {
    T_REAL length = hypot(a.x, a.y);
    T axis = F(choose)(isinf(a.x), COMPLEX(sign(a.x), (T_REAL)0), COMPLEX((T_REAL)0, a.y > (S)0 ? (T_REAL)1 : (T_REAL)-1));
    T unit = F(choose)(isinf(length), axis, COMPLEX(a.x / length, a.y / length));
    unit = F(choose)(isinf(a.x) && isinf(a.y), COMPLEX((T_REAL)NAN, (T_REAL)NAN), unit);
    return F(choose)(length == (S)0, COMPLEX((T_REAL)0, (T_REAL)0), unit);
}
