// Random numbers as functions of an element's position. Generic source: see common.cl.
//
// The bits are Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
// 1, 2, 3" (2011), which turns a 128-bit counter and a 64-bit key into a block of 128 bits. A draw uses the
// counters from (`low`, `high`) on: `low` counts blocks, and a rejected attempt is retried at the next `high`.
// `philox.py` and `samplers.py` in `functions/random/` have the same algorithms in NumPy.

#define LONGS VECTOR(ulong)
#define WORDS VECTOR(CAT(u, SIGNED))
#define PER_BLOCK (128 / BITS)
// The operands that every draw ends with. All but the position are the same in every lane.
#define STREAM VECTOR(long) position, LONGS low, LONGS high, LONGS key
#if WIDTH == 1
#define FIRST(v) (v)
#else
#define FIRST(v) (v).s0
#endif

// Sets `front` and `back` to the halves of a block in each lane. The 32-bit words are kept in 64-bit lanes,
// with anything in the upper half, which is the form that a CPU's vector multiplication takes and gives.
#define PHILOX(V, block, high, key, front, back) \
    { \
        V x0 = block, x1 = x0 >> 32, x2 = (V)(high), x3 = x2 >> 32; \
        uint k0 = key, k1 = (key) >> 32; \
        UNROLL for (int round = 0; round < 10; round++, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) { \
            V p = (x0 & 0xFFFFFFFFul) * 0xD2511F53ul, q = (x2 & 0xFFFFFFFFul) * 0xCD9E8D57ul; \
            x0 = (q >> 32) ^ x1 ^ (ulong)k0, x1 = q, x2 = (p >> 32) ^ x3 ^ (ulong)k1, x3 = p; \
        } \
        front = (x0 & 0xFFFFFFFFul) | x1 << 32, back = (x2 & 0xFFFFFFFFul) | x3 << 32; \
    }

// The word at each position, from a block for each lane.
INLINE WORDS F(scattered_words)(STREAM) {
    LONGS at = AS(ulong, position), front, back;
    PHILOX(LONGS, low + at / PER_BLOCK, FIRST(high), FIRST(key), front, back);
    LONGS bit = at % PER_BLOCK * BITS;
    return CONVERT(CAT(u, SIGNED), (bit < 64 ? front : back) >> bit % 64);
}

// Lanes that cover whole blocks, in order, share the work of making them.
#define SHARES_BLOCKS (WIDTH >= PER_BLOCK)
#if SHARES_BLOCKS
#if WIDTH == PER_BLOCK
#define BLOCKS ulong
#define HALVES 2
#elif WIDTH == 2 * PER_BLOCK
#define BLOCKS ulong2
#define HALVES 4
#elif WIDTH == 4 * PER_BLOCK
#define BLOCKS ulong4
#define HALVES 8
#else
#define BLOCKS ulong8
#define HALVES 16
#endif
#define IN_ORDER(position) all(position == (position.s0 & -PER_BLOCK) + CONVERT(long, T_LANES))

INLINE WORDS F(consecutive_words)(STREAM) {
    CAT(ulong, HALVES) halves = CAT(convert_ulong, HALVES)(CAT(LANES, HALVES)) / 2;
    PHILOX(BLOCKS, halves.even + (FIRST(low) + (ulong)position.s0 / PER_BLOCK), FIRST(high), FIRST(key),
           halves.even, halves.odd);
    return AS(CAT(u, SIGNED), halves);
}
#endif

INLINE WORDS F(words)(STREAM) {
#if SHARES_BLOCKS
    if (IN_ORDER(position)) return F(consecutive_words)(position, low, high, key);
#endif
    return F(scattered_words)(position, low, high, key);
}

#if !IS_FLOAT

// Unbiased integers below `span`, or any if that is 0: Lemire, "Fast random integer generation in an
// interval" (2019).
INLINE T F(bounded)(T span, STREAM) {
    T result = 0;
    for (T_MASK open = -1; ANY(open); high += 1) {
        T word = F(words)(position, low, high, key), rest = word * span;
        result = open ? (span == (S)0 ? word : mul_hi(word, span)) : result;
        open = open && rest < span;
        if (ANY(open)) open = open && rest < -span % max(span, (S)1);
    }
    return result;
}

#else

// Whole numbers that fill the significand, times a unit.
INLINE T F(uniform)(T unit, STREAM) {
    return unit * CONVERT(S, AS(SIGNED, F(words)(position, low, high, key) >> (BITS == 32 ? 8 : 11)));
}

// Box and Muller (1958): two neighbouring words give two neighbouring results.
#define FRACTION(V, word) ((CAT(convert_, V)(word) + (S)0.5f) * (S)(BITS == 32 ? 0x1p-32f : 0x1p-64f))
#define RADIUS(V, word) sqrt((S)0 - 2 * log(FRACTION(V, word)))
INLINE T F(normal)(T scale, STREAM) {
#if SHARES_BLOCKS
#if WIDTH == 2
#define PAIRS S
#elif WIDTH == 4
#define PAIRS CAT(S, 2)
#elif WIDTH == 8
#define PAIRS CAT(S, 4)
#else
#define PAIRS CAT(S, 8)
#endif
    if (IN_ORDER(position)) {
        WORDS words = F(consecutive_words)(position, low, high, key);
        PAIRS radius = RADIUS(PAIRS, words.even), angle = 2 * FRACTION(PAIRS, words.odd);
        T result;
        result.even = radius * cospi(angle), result.odd = radius * sinpi(angle);
        return scale * result;
    }
#undef PAIRS
#endif
    T radius = RADIUS(T_REAL, F(scattered_words)(position & -2, low, high, key));
    T angle = 2 * FRACTION(T_REAL, F(scattered_words)(position | 1, low, high, key));
    return scale * (radius * (CONVERT(SIGNED, position & 1) != 0 ? sinpi(angle) : cospi(angle)));
}
#undef FRACTION
#undef RADIUS

#endif

#if IS_FLOAT && BITS == 64

// The samplers below take a block for each attempt. A vector tries again while any lane is `open`.
#define ATTEMPTS(open) for (LONGS front, back; ANY(open); high += 1)
#define NEXT_BLOCK PHILOX(LONGS, low + AS(ulong, position), FIRST(high), FIRST(key), front, back)

// The top 52 bits as a number strictly between 0 and 1.
INLINE T F(unit)(LONGS bits) { return AS(S, bits >> 12 | 0x3FF0000000000000ul) - (1 - 0x1p-53); }

// Marsaglia and Tsang, "A simple method for generating gamma variables" (2000), for shapes of 1 or more.
INLINE T F(gamma)(T shape, STREAM) {
    T d = shape - 1.0 / 3, c = 1 / sqrt(9 * d), result = 0;
    T_MASK open = -1;
    ATTEMPTS(open) {
        NEXT_BLOCK;
        T x = sqrt(-2 * log(F(unit)(front))) * cospi(2 * F(unit)(back << 32)), u = F(unit)(back);
        T root = 1 + c * x, v = root * root * root;
        result = open ? d * v : result;
        open = open && (v <= 0 || u >= 1 - 0.0331 * (x * x) * (x * x));
        if (ANY(open)) open = open && (v <= 0 || log(u) >= 0.5 * x * x + d * (1 - v + log(v)));
    }
    return result;
}

// Inverts a distribution with P(0) = `p` and P(k + 1) = P(k) * (rate - decay * k) / (k + 1).
INLINE T F(search)(T_MASK open, T p, T rate, T decay, T most, STREAM) {
    LONGS front, back;
    NEXT_BLOCK;
    T u = F(unit)(front), result = 0;
    // The means are under 10, so that more than 64 is less likely than any u.
    for (S k = 0; k < 64; k++) {
        open = open && u > p && k < most;
        if (!ANY(open)) break;
        result = open ? (T)(k + 1) : result;
        u -= p;
        p *= (rate - decay * k) * (1 / (k + 1));
    }
    return result;
}

// log k! less Stirling's approximation at k + 1, to within 3e-7.
INLINE T F(stirling_rest)(T k) {
    T x = 1 / (k + 1), series = (1.0 / 12 - (1.0 / 360 - x * x * (1.0 / 1260)) * x * x) * x;
    return k == 0 ? (T)0.08106146679532726 : k == 1 ? (T)0.04134069595540929 : series;
}

// For a mean of 10 or more, Hoermann, "The transformed rejection method for generating Poisson random
// variables" (1993).
INLINE T F(poisson)(T mean, STREAM) {
    T_MASK open = mean >= 10, small = mean < 10;
    T result = 0;
    if (ANY(small)) result = F(search)(small, exp(-mean), mean, (T)0, (T)INFINITY, position, low, high, key);
    T b = 0.931 + 2.53 * sqrt(mean), a = 0.02483 * b - 0.059;
    ATTEMPTS(open) {
        NEXT_BLOCK;
        T u = F(unit)(front) - 0.5, v = F(unit)(back), gap = 0.5 - fabs(u);
        T k = floor((2 * a / gap + b) * u + mean + 0.43), excess = k + 1 - mean;
        result = open ? k : result;
        open = open && (gap < 0.07 || v > 0.9277 - 3.6224 / (b - 2));
        if (!ANY(open)) break;
        T height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (gap * gap) + b) * sqrt(2 * M_PI * (k + 1));
        open = open && (k < 0 || log(height) > excess - k * log1p(excess / mean) - F(stirling_rest)(k));
    }
    return result;
}

// For p <= 1/2. For a mean of 10 or more, Hoermann, "The generation of binomial random variates" (1993).
INLINE T F(binomial)(T n, T p, STREAM) {
    T_MASK open = n * p >= 10, small = n * p < 10;
    T odds = p / (1 - p), result = 0;
    if (ANY(small)) result = F(search)(small, exp(n * log1p(-p)), n * odds, odds, n, position, low, high, key);
    T spread = sqrt(n * p * (1 - p)), b = 1.15 + 2.53 * spread, a = 0.0248 * b + 0.01 * p - 0.0873;
    ATTEMPTS(open) {
        NEXT_BLOCK;
        T u = F(unit)(front) - 0.5, v = F(unit)(back), gap = 0.5 - fabs(u);
        T k = floor((2 * a / gap + b) * u + n * p + 0.5), mode = floor((n + 1) * p), d = k - mode;
        T_MASK outside = k < 0 || k > n;
        result = open ? k : result;
        open = open && (outside || gap < 0.07 || v > 0.92 - 4.2 / b);
        if (!ANY(open)) break;
        T bound = d * log(odds * (n - mode + 1) / (mode + 1)) - (k + 0.5) * log1p(d / (mode + 1))
                  - (n - k + 0.5) * log1p(-d / (n - mode + 1)) + F(stirling_rest)(mode)
                  + F(stirling_rest)(n - mode) - F(stirling_rest)(k) - F(stirling_rest)(n - k);
        open = open && (outside || log(v * (2.83 + 5.1 / b) * spread / (a / (gap * gap) + b)) > bound);
    }
    return result;
}

#undef ATTEMPTS
#undef NEXT_BLOCK
#endif

#undef LONGS
#undef WORDS
#undef PER_BLOCK
#undef STREAM
#undef FIRST
#undef PHILOX
#undef SHARES_BLOCKS
#undef BLOCKS
#undef HALVES
#undef IN_ORDER
