// Two reducers of the same values as one, so that those are read once. It has the interface of fold.cl, but
// for `finish`: the summaries `a` and `b` are each finished by their own reducer.
//
// A, B  the two reducers. Each does just what it would do alone, so sharing a kernel changes no bit.

typedef struct { A(Summary) a; B(Summary) b; } R(Summary);
typedef struct { A(State) a; B(State) b; } R(State);

INLINE R(State) R(start)(void) { return (R(State)){A(start)(), B(start)()}; }

INLINE void R(add)(R(State) *s, T value, idx_t count, T_INDEX index) {
    A(add)(&s->a, value, count, index);
    B(add)(&s->b, value, count, index);
}

INLINE void R(flush)(R(State) *s) {
    A(flush)(&s->a);
    B(flush)(&s->b);
}

INLINE R(Summary) R(summarise)(R(State) s) { return (R(Summary)){A(summarise)(s.a), B(summarise)(s.b)}; }

INLINE R(Summary) R(merge)(R(Summary) first, R(Summary) second) {
    return (R(Summary)){A(merge)(first.a, second.a), B(merge)(first.b, second.b)};
}

INLINE R(Summary) R(fold)(R(Summary) s, int k) { return (R(Summary)){A(fold)(s.a, k), B(fold)(s.b, k)}; }
INLINE R1(Summary) R(first)(R(Summary) s) { return (R1(Summary)){A(first)(s.a), B(first)(s.b)}; }
