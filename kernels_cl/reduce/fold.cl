// The reducer that combines values with one operation. Generic source: see common.cl.
//
// Every reducer has this interface, under the names R(...) at this width and R1(...) at width 1:
//   State start(), add(State *, value, count, index), flush(State *)   take in values; lanes from `count`
//                                                                      on repeat; flush after each block
//   Summary summarise(State), merge(a, b)                              a covers the earlier values
//   Summary fold(s, k), first(s)                                       as in value_type.cl
//   finish(Summary, divisor)
//
// COMBINE      the operation, at this width.
// IDENTITY     a T1 that changes nothing.
// COMPENSATED  1 for floating sums. A block is summed plainly, and joins the total by Knuth's TwoSum
//              (TAOCP vol. 2, 4.2.2), so the error does not grow with the length.
// DIVIDED      1 for a mean.

typedef T R(Summary);
typedef struct {
    T block;
#if COMPENSATED
    T total, lost;
#endif
} R(State);

INLINE R(State) R(start)(void) {
    R(State) s;
    s.block = F(splat)(IDENTITY);
#if COMPENSATED
    s.total = s.lost = s.block;
#endif
    return s;
}

INLINE void R(add)(R(State) *s, T value, idx_t count, T_INDEX index) {
    if (count < WIDTH) value = F(select)(T_LANES < count, value, F(splat)(IDENTITY));
    s->block = COMBINE(s->block, value);
}

#if IS_COMPLEX
#define EACH_PART(step) step(.x) step(.y)
#else
#define EACH_PART(step) step()
#endif

INLINE void R(flush)(R(State) *s) {
#if COMPENSATED
#define TWO_SUM(p) { \
    T_REAL sum = s->total p + s->block p, taken = sum - s->total p; \
    s->lost p += (s->total p - (sum - taken)) + (s->block p - taken); \
    s->total p = sum, s->block p = (S)0; }
    EACH_PART(TWO_SUM)
#undef TWO_SUM
#endif
}

INLINE T R(summarise)(R(State) s) {
#if COMPENSATED
#define RESTORE(p) s.total p = isfinite(s.lost p) ? s.total p + s.lost p : s.total p;
    EACH_PART(RESTORE)
#undef RESTORE
    return s.total;
#else
    return s.block;
#endif
}

INLINE T R(merge)(T a, T b) { return COMBINE(a, b); }
INLINE T R(fold)(T s, int k) { return F(fold)(s, k); }
INLINE T1 R(first)(T s) { return F(first)(s); }

INLINE T R(finish)(T s, S divisor) {
#if DIVIDED
#define SHARE(p) s p = s p / divisor;
    EACH_PART(SHARE)
#undef SHARE
#endif
    return s;
}

#undef EACH_PART
