// Transposes among a few vectors, in registers. Generic source: see common.cl.

#define TAKE(own, from, at, v) \
    (CONVERT(SIGNED, (at & -WIDTH) == v * WIDTH) ? shuffle(from, CONVERT(CAT(u, SIGNED), at & (WIDTH - 1))) : own)
#if IS_COMPLEX
#define HALVES(a, b, which) COMPLEX((T_REAL)(a.x.which, b.x.which), (T_REAL)(a.y.which, b.y.which))
#else
#define HALVES(a, b, which) (T)(a.which, b.which)
#endif

// The elements at these places among all the lanes of `count` vectors. Both must be constants, for this
// to become a few shuffles, and `count` at most WIDTH.
INLINE T F(pick)(const T *vectors, const int count, VECTOR(int) at) {
    T picked = vectors[0];
    UNROLL for (int v = 0; v < WIDTH; v++) {
        if (v >= count) continue;
#if IS_COMPLEX
        picked = COMPLEX(TAKE(picked.x, vectors[v].x, at, v), TAKE(picked.y, vectors[v].y, at, v));
#else
        picked = TAKE(picked, vectors[v], at, v);
#endif
    }
    return picked;
}

// Transposes WIDTH vectors. Each round of even and odd moves one bit of a position from the bottom to the top.
INLINE void F(transpose)(T *vectors) {
    UNROLL for (int done = 1; done < WIDTH; done *= 2) {
        T dealt[WIDTH];
        UNROLL for (int v = 0; v < WIDTH / 2; v++) {
            dealt[v] = HALVES(vectors[2 * v], vectors[2 * v + 1], even);
            dealt[v + WIDTH / 2] = HALVES(vectors[2 * v], vectors[2 * v + 1], odd);
        }
        UNROLL for (int v = 0; v < WIDTH; v++) vectors[v] = dealt[v];
    }
}

#undef TAKE
#undef HALVES
