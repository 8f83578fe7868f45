// The reducer for a variance, in one pass. Generic source for real floats, with the interface of fold.cl.
//
// Blocks, and then summaries, join by the update of Chan, Golub and LeVeque, "Algorithms for computing
// the sample variance" (1983). The mean is kept as `origin + mean`, where `origin` is the first value
// seen, so that data far from zero loses no digits. A value that is not finite makes the count NaN, which
// tells it from an overflow.

typedef struct { T count, origin, mean, squares; } R(Summary);
typedef struct { R(Summary) all; T lost, count, sum, squares; bool started; } R(State);

INLINE R(State) R(start)(void) {
    T zero = (S)0;
    return (R(State)){{zero, zero, zero, zero}, zero, zero, zero, zero, false};
}

INLINE void R(add)(R(State) *s, T value, idx_t count, T_INDEX index) {
    if (!s->started) s->all.origin = value;
    s->started = true;
    T deviation = (value - s->all.origin) - s->all.mean;
    T one = mad(value, (T)0, (T)1);  // NaN unless the value is finite
    if (count < WIDTH) {
        deviation = F(select)(T_LANES < count, deviation, (T)0);
        one = F(select)(T_LANES < count, one, (T)0);
    }
    s->count += one;
    s->sum += deviation;
    s->squares += deviation * deviation;
}

INLINE void R(flush)(R(State) *s) {
    s->all.count += s->count;
    T drift = s->sum / fmax(s->all.count, (T)1);
    s->all.mean += drift;
    // Kahan's compensation keeps a long run's total as exact as a short one's.
    T more = (s->squares - s->sum * drift) - s->lost, total = s->all.squares + more;
    T_MASK overflowed = isinf(s->squares) || isinf(s->all.squares) || isinf(total);
    s->lost = overflowed ? (T)0 : (total - s->all.squares) - more;
    s->all.squares = overflowed ? (T)INFINITY : total;
    s->count = s->sum = s->squares = (S)0;
}

INLINE R(Summary) R(summarise)(R(State) s) { return s.all; }

INLINE R(Summary) R(merge)(R(Summary) a, R(Summary) b) {
    a.origin = a.count == (S)0 ? b.origin : a.origin;
    T gap = b.count == (S)0 ? (T)0 : (b.origin - a.origin) + (b.mean - a.mean);
    T count = a.count + b.count, shift = gap * (b.count / fmax(count, (T)1));
    return (R(Summary)){count, a.origin, a.mean + shift, a.squares + b.squares + gap * (shift * a.count)};
}

INLINE R(Summary) R(fold)(R(Summary) s, int k) {
    return (R(Summary)){F(fold)(s.count, k), F(fold)(s.origin, k), F(fold)(s.mean, k), F(fold)(s.squares, k)};
}

INLINE R1(Summary) R(first)(R(Summary) s) {
    return (R1(Summary)){F(first)(s.count), F(first)(s.origin), F(first)(s.mean), F(first)(s.squares)};
}

// As in NumPy, an infinite value makes the variance NaN, and an overflow makes it infinite, even one in the sum.
INLINE T R(finish)(R(Summary) s, S divisor) {
    T_MASK fits = isfinite((s.origin + s.mean) * s.count) && isfinite(s.squares);
    T squares = fits ? (s.squares < (S)0 ? (T)0 : s.squares) : (T)INFINITY;
    return isnan(s.count) ? (T)NAN : squares / divisor;
}
