// The type T of WIDTH values of one dtype, and how they move. Generic source: see common.cl.
//
// Outside generic source, reach these by name, as f32x4_load, or as CAT(IN_T, _load).
//   T load(p), store(p, v)                     consecutive elements, at any alignment
//   T load_clamped(p, at, first, last)         the same, but lanes outside first to last hold any value
//   T gather(p, at), scatter(p, at, v, count)  elements at any addresses; the first `count` are stored
//   T splat(T1), pack(T1 *), unpack(v, T1 *), T1 first(v)
//   T select(condition, a, b)                  a where a comparison of idx_t vectors holds, else b
//   T fold(v, k)                               lane l holds lane l ^ k
//   T round(v)                                 float16 values, which are computed as floats, rounded
//   T make(re, im)                             complex dtypes only

#if IS_COMPLEX && WIDTH > 1
typedef struct { T_REAL x, y; } T;
#elif IS_COMPLEX
typedef CAT(S, 2) T;
#else
typedef T_REAL T;
#endif

#if IS_HALF
#define STORED half
#else
#define STORED T1
#endif

#if IS_COMPLEX
INLINE T F(make)(T_REAL re, T_REAL im) { T v; v.x = re; v.y = im; return v; }
#elif !IS_FLOAT
#if WIDTH == 1 && BITS < 32
#define UNSIGNED uint  // anything narrower would be promoted to a signed int
#else
#define UNSIGNED VECTOR(CAT(u, SIGNED))
#endif
INLINE UNSIGNED F(to_unsigned)(T v) { return AS(CAT(u, SIGNED), v); }
INLINE T F(from_unsigned)(UNSIGNED v) { return AS(S, CONVERT(CAT(u, SIGNED), v)); }
#undef UNSIGNED
#endif

#if IS_HALF
// float16 to and from its bits. A GPU's own conversions may drop a NaN's sign and payload, and PoCL's do.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define KEEPS_NANS 0
#else
#define KEEPS_NANS !GPU_SHAPED
#endif
INLINE T F(from_bits)(VECTOR(ushort) bits) {
    T v = HALF_LOAD((half *)&bits);
    VECTOR(uint) wide = CONVERT(uint, bits);
    if (KEEPS_NANS) return v;
    return isnan(v) ? AS(float, (wide & 0x8000u) << 16 | 0x7f800000u | wide << 13) : v;
}
INLINE VECTOR(ushort) F(to_bits)(T v) {
    VECTOR(ushort) bits;
    HALF_STORE(v, (half *)&bits);
    if (KEEPS_NANS) return bits;
    VECTOR(uint) wide = AS(uint, v), nan = (wide >> 16 & 0x8000u) | 0x7c00u | max(wide >> 13 & 0x3ffu, 1u);
    return CONVERT(ushort, isnan(v) ? nan : CONVERT(uint, bits));
}
INLINE T F(round)(T v) { return F(from_bits)(F(to_bits)(v)); }
#else
INLINE T F(round)(T v) { return v; }
#endif

// A bool in memory is true if its byte is not 0: Pillow stores 255. Once loaded it is 0 or 1.
#if IS_BOOL
#define LOADED(v) min(v, (T)1)
#else
#define LOADED(v) (v)
#endif

#if WIDTH == 1

#if IS_HALF
INLINE T F(load)(__global const half *p) { return F(from_bits)(*(__global const ushort *)p); }
INLINE void F(store)(__global half *p, T v) { *(__global ushort *)p = F(to_bits)(v); }
#else
INLINE T F(load)(__global const T *p) { return LOADED(*p); }
INLINE void F(store)(__global T *p, T v) { *p = v; }
#endif
INLINE T F(gather)(__global const STORED *p, idx_t at) { return F(load)(p + at); }
INLINE T F(look_up)(__global const STORED *p, idx_t at) { return F(load)(p + at); }
INLINE void F(scatter)(__global STORED *p, idx_t at, T v, idx_t count) { F(store)(p + at, v); }
INLINE T F(splat)(T v) { return v; }
INLINE T F(pack)(const T *lanes) { return *lanes; }
INLINE void F(unpack)(T v, T *lanes) { *lanes = v; }
INLINE T F(first)(T v) { return v; }
INLINE T F(select)(idx_t condition, T a, T b) { return condition ? a : b; }
INLINE T F(fold)(T v, int k) { return v; }

#else

// A GPU issues one wide access only for a pointer known to be aligned. Testing that here, and not when
// the kernel is chosen, keeps offsets out of the kernel's structure.
#if IS_HALF
#define MOVED ushort
#else
#define MOVED S
#endif
#define IS_ALIGNED(n, p) (GPU_SHAPED && (size_t)(p) % (n * sizeof(MOVED)) == 0)
#define LOAD_RUN(n, p) (IS_ALIGNED(n, p) ? *(__global const CAT(MOVED, n) *)(p) : CAT(vload, n)(0, (__global const MOVED *)(p)))
#define STORE_RUN(n, p, v) \
    if (IS_ALIGNED(n, p)) *(__global CAT(MOVED, n) *)(p) = v; \
    else CAT(vstore, n)(v, 0, (__global MOVED *)(p))
#if WIDTH == 2
#define TWICE 4
#elif WIDTH == 4
#define TWICE 8
#else
#define TWICE 16
#endif
#define FOLD(v) shuffle(v, CONVERT(CAT(u, SIGNED), T_LANES ^ (idx_t)k))

#if IS_COMPLEX

INLINE T F(load)(__global const T1 *p) {
    CAT(S, TWICE) low = LOAD_RUN(TWICE, p);
#if WIDTH == 16
    CAT(S, 16) high = LOAD_RUN(16, p + 8);
    return COMPLEX((T_REAL)(low.even, high.even), (T_REAL)(low.odd, high.odd));
#else
    return COMPLEX(low.even, low.odd);
#endif
}
INLINE void F(store)(__global T1 *p, T v) {
    CAT(S, TWICE) pairs;
#if WIDTH == 16
    pairs.even = v.x.hi, pairs.odd = v.y.hi;
    STORE_RUN(16, p + 8, pairs);
    pairs.even = v.x.lo, pairs.odd = v.y.lo;
#else
    pairs.even = v.x, pairs.odd = v.y;
#endif
    STORE_RUN(TWICE, p, pairs);
}
INLINE T F(splat)(T1 v) { return COMPLEX((T_REAL)v.x, (T_REAL)v.y); }
INLINE T F(pack)(const T1 *lanes) {
    S re[WIDTH], im[WIDTH];
    UNROLL for (int l = 0; l < WIDTH; l++) re[l] = lanes[l].x, im[l] = lanes[l].y;
    return COMPLEX(VECTOR(vload)(0, re), VECTOR(vload)(0, im));
}
INLINE void F(unpack)(T v, T1 *lanes) {
    S re[WIDTH], im[WIDTH];
    VECTOR(vstore)(v.x, 0, re);
    VECTOR(vstore)(v.y, 0, im);
    UNROLL for (int l = 0; l < WIDTH; l++) lanes[l] = (T1)(re[l], im[l]);
}
INLINE T1 F(first)(T v) { return (T1)(v.x.s0, v.y.s0); }
INLINE T F(select)(T_INDEX condition, T a, T b) {
    return COMPLEX(CONVERT(SIGNED, condition) ? a.x : b.x, CONVERT(SIGNED, condition) ? a.y : b.y);
}
INLINE T F(fold)(T v, int k) { return COMPLEX(FOLD(v.x), FOLD(v.y)); }

#else

#if IS_HALF
INLINE T F(load)(__global const half *p) { return F(from_bits)(LOAD_RUN(WIDTH, p)); }
INLINE void F(store)(__global half *p, T v) {
    VECTOR(ushort) bits = F(to_bits)(v);
    STORE_RUN(WIDTH, p, bits);
}
#else
INLINE T F(load)(__global const S *p) { return LOADED(LOAD_RUN(WIDTH, p)); }
INLINE void F(store)(__global S *p, T v) { STORE_RUN(WIDTH, p, v); }
#endif
INLINE T F(splat)(S v) { return (T)v; }
INLINE T F(pack)(const S *lanes) { return VECTOR(vload)(0, lanes); }
INLINE void F(unpack)(T v, S *lanes) { VECTOR(vstore)(v, 0, lanes); }
INLINE S F(first)(T v) { return v.s0; }
INLINE T F(select)(T_INDEX condition, T a, T b) { return CONVERT(SIGNED, condition) ? a : b; }
INLINE T F(fold)(T v, int k) { return FOLD(v); }

#endif

INLINE T F(gather)(__global const STORED *p, T_INDEX at) {
    idx_t addresses[WIDTH];
    T1 lanes[WIDTH];
    VECTOR(vstore)(at, 0, addresses);
    UNROLL for (int l = 0; l < WIDTH; l++) lanes[l] = F1(load)(p + addresses[l]);
    return F(pack)(lanes);
}
// A gather at computed addresses, which are often a run: a row of a table, or a shifted copy.
INLINE T F(look_up)(__global const STORED *p, T_INDEX at) {
    if (!GPU_SHAPED && all(at == at.s0 + T_LANES)) return F(load)(p + at.s0);
    return F(gather)(p, at);
}
INLINE void F(scatter)(__global STORED *p, T_INDEX at, T v, idx_t count) {
    idx_t addresses[WIDTH];
    T1 lanes[WIDTH];
    VECTOR(vstore)(at, 0, addresses);
    F(unpack)(v, lanes);
    EACH_LANE(l) if (l < count) F1(store)(p + addresses[l], lanes[l]);
}

#undef MOVED
#undef IS_ALIGNED
#undef LOAD_RUN
#undef STORE_RUN
#undef TWICE
#undef FOLD
#endif

INLINE T F(load_clamped)(__global const STORED *p, idx_t at, idx_t first, idx_t last) {
    if (at >= first && at + (WIDTH - 1) <= last) return F(load)(p + at);
    if (at + WIDTH <= first || at > last) return F(splat)((T1)0);
    return F(gather)(p, clamp(at + T_LANES, (T_INDEX)first, (T_INDEX)last));
}

#undef LOADED
#undef STORED
