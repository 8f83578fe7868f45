// The running value of a scan. Generic source, for one value: see common.cl.
//
// COMBINE  the operation.
// SCALED   1 to keep a product's exponent apart. The product of a stretch from the middle of a row may
//          overflow although no prefix does, and would turn the prefixes after a zero into NaN. The state
//          also has the lowest exponent of any prefix: once NumPy's running product underflows, it stays zero.
//
// It defines State, State lift(value), State combine(earlier, later) and value lower(State).

#if SCALED

typedef struct { T fraction; int exponent, lowest; } State;

// Far outside any float's range, while the sum of two still fits an int.
#define MAX_EXPONENT (1 << 29)
// A number with a lower exponent rounds to zero.
#define UNDERFLOW (BITS == 32 ? -150 : -1075)

INLINE T scale(T v, int exponent) {
#if IS_COMPLEX
    return COMPLEX(ldexp(v.x, exponent), ldexp(v.y, exponent));
#else
    return ldexp(v, exponent);
#endif
}
INLINE State lift(T v) {
#if IS_COMPLEX
    S size = fmax(fabs(v.x), fabs(v.y));
#else
    S size = v;
#endif
    int exponent = size != (S)0 && isfinite(size) ? ilogb(size) : 0;
    State state = {scale(v, -exponent), exponent, exponent};
    return state;
}
INLINE State combine(State a, State b) {
    State state = lift(COMBINE(a.fraction, b.fraction));
    state.exponent = clamp(state.exponent + a.exponent + b.exponent, -MAX_EXPONENT, MAX_EXPONENT);
    state.lowest = max(min(a.lowest, a.exponent + b.lowest), -MAX_EXPONENT);
    return state;
}
INLINE T lower(State state) {
    return scale(state.fraction, state.lowest < UNDERFLOW ? -4096 : clamp(state.exponent, -4096, 4096));
}

#else

typedef T State;
INLINE State lift(T v) { return v; }
INLINE State combine(State a, State b) { return COMBINE(a, b); }
INLINE T lower(State state) { return state; }

#endif

// Turns the totals of the spans of each line, stored as [outer][spans][inner], into their running totals.
KERNEL void scan_carries(__global State *totals, idx_t lines, idx_t spans, idx_t inner) {
    idx_t line = get_global_id(0);
    if (line >= lines) return;
    totals += line / inner * spans * inner + line % inner;
    State running = totals[0];
    for (idx_t first = 1; first < spans; first += 16) {
        State ahead[16];
        UNROLL for (int k = 0; k < 16; k++) ahead[k] = totals[min(first + k, spans - 1) * inner];
        UNROLL for (int k = 0; k < 16; k++)
            if (first + k < spans) totals[(first + k) * inner] = running = combine(running, ahead[k]);
    }
}
