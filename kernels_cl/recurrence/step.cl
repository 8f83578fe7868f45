// One sample through a cascade of sections in transposed direct form II. Generic source: see common.cl.
//
// The operations are SciPy's, in SciPy's order and with no fused multiply-add. So a line that is not cut into
// chunks gets SciPy's bits, and its infinities and NaNs.
//
// SECTIONS, ORDER  the number of sections, and of states in each; STATES is their product
// IS_SOS           1 to add up a state's terms as `sosfilt` does, and 0 as `lfilter` does

#define TAPS (SECTIONS * 2 * (ORDER + 1))
#define EACH_STATE(k) UNROLL for (int k = 0; k < STATES; k++)

#if IS_COMPLEX
INLINE T F(scaled)(T v, T1 c) { return COMPLEX(v.x * c.x - v.y * c.y, v.x * c.y + v.y * c.x); }
INLINE T F(added)(T a, T b) { return COMPLEX(a.x + b.x, a.y + b.y); }
INLINE T F(less)(T a, T b) { return COMPLEX(a.x - b.x, a.y - b.y); }
#define IS_FINITE(v) (isfinite((v).x) && isfinite((v).y))
#define IS_ALL_NAN(v) (isnan((v).x) && isnan((v).y))
#else
INLINE T F(scaled)(T v, T1 c) { return v * c; }
INLINE T F(added)(T a, T b) { return a + b; }
INLINE T F(less)(T a, T b) { return a - b; }
#define IS_FINITE(v) isfinite(v)
#define IS_ALL_NAN(v) isnan(v)
#endif

INLINE T F(step)(T x, T *states, const T1 *taps) {
    UNROLL for (int section = 0; section < SECTIONS; section++) {
        const T1 *b = taps + section * 2 * (ORDER + 1), *a = b + ORDER + 1;
        T *z = states + section * ORDER;
        T y = F(added)(F(scaled)(x, b[0]), z[0]);
        UNROLL for (int k = 1; k < ORDER; k++) {
            T fed = F(scaled)(x, b[k]), fed_back = F(scaled)(y, a[k]);
            z[k - 1] = IS_SOS ? F(added)(F(less)(fed, fed_back), z[k]) : F(less)(F(added)(z[k], fed), fed_back);
        }
        z[ORDER - 1] = F(less)(F(scaled)(x, b[ORDER]), F(scaled)(y, a[ORDER]));
        x = y;
    }
    return x;
}
