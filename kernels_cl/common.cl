// What every program starts with.
//
// WIDE        1 if idx_t, the type of addresses and lengths, has 64 bits.
// GPU_SHAPED  1 for many cooperating work-items; 0 for a few that each walk a long run.
// NVIDIA      1 where inline PTX may be used.

// NumPy rounds after every operation. A kernel that wants a fused multiply-add calls fma().
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define PASTE(a, b) a##b
#define CAT(a, b) PASTE(a, b)
#define UNROLL _Pragma("unroll")

#if GPU_SHAPED
#define KERNEL __kernel
#else
// The hint stops Intel's compiler from vectorising across work-items what is vectorised already.
#define KERNEL __kernel __attribute__((vec_type_hint(float16)))
#endif

#if WIDE
#define IDX long
#else
#define IDX int
#endif
typedef IDX idx_t;
typedef IDX idx1_t;
#define TO_IDX1(v) ((idx_t)(v))
#define TO_IDX2(v) CAT(convert_, CAT(IDX, 2))(v)
#define TO_IDX4(v) CAT(convert_, CAT(IDX, 4))(v)
#define TO_IDX8(v) CAT(convert_, CAT(IDX, 8))(v)
#define TO_IDX16(v) CAT(convert_, CAT(IDX, 16))(v)
typedef CAT(IDX, 2) idx2_t;
typedef CAT(IDX, 4) idx4_t;
typedef CAT(IDX, 8) idx8_t;
typedef CAT(IDX, 16) idx16_t;
#define LANES1 ((idx_t)0)
#define LANES2 ((idx2_t)(0, 1))
#define LANES4 ((idx4_t)(0, 1, 2, 3))
#define LANES8 ((idx8_t)(0, 1, 2, 3, 4, 5, 6, 7))
#define LANES16 ((idx16_t)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))

// n / d for n >= 0. In 32 bits it multiplies instead, as in Granlund and Montgomery, "Division by
// invariant integers using multiplication" (1994).
#if WIDE
#define DIVIDE(w, n, d, magic, shift) ((n) / (d))
#else
#define DIVIDE(w, n, d, magic, shift) \
    as_int##w((convert_uint##w(convert_ulong##w(as_uint##w(n)) * (ulong)(uint)(magic) >> 32) + as_uint##w(n)) >> (uint)(shift))
#endif
#define divide1(n, d, magic, shift) DIVIDE(, n, d, magic, shift)
#define divide2(n, d, magic, shift) DIVIDE(2, n, d, magic, shift)
#define divide4(n, d, magic, shift) DIVIDE(4, n, d, magic, shift)
#define divide8(n, d, magic, shift) DIVIDE(8, n, d, magic, shift)
#define divide16(n, d, magic, shift) DIVIDE(16, n, d, magic, shift)

// Generic source, such as an operation's expression, is compiled with these defined:
//   T, T1        WIDTH values, and one value; for complex dtypes both have the fields x and y
//   S            the C type of one real component, with BITS bits; SIGNED is the integer of that size
//   SUFFIX       WIDTH, or nothing for 1
//   IS_BOOL, IS_COMPLEX, IS_FLOAT, IS_HALF, IS_SIGNED
// Write each literal as (S)1: OpenCL C does not narrow a scalar to fit a vector.
#define VECTOR(type) CAT(type, SUFFIX)
#define T_REAL VECTOR(S)
#define T_MASK VECTOR(SIGNED)
#define T_INDEX CAT(CAT(idx, WIDTH), _t)
#define T_LANES CAT(LANES, WIDTH)
// A function of this type: F(sqrt) is c64x4_sqrt, and F1(sqrt) is c64x1_sqrt.
#define F(name) CAT(T, _##name)
#define F1(name) CAT(T1, _##name)
#define CONVERT(type, v) CAT(convert_, VECTOR(type))(v)
#define AS(type, v) CAT(as_, VECTOR(type))(v)
#define COMPLEX(re, im) F(make)(re, im)
// A comparison as a stored bool, and a stored bool as the condition of a ?: between values of T.
#define BOOL(condition) (CONVERT(uchar, condition) & (uchar)1)
#define MASK(flag) (CONVERT(SIGNED, flag) != (SIGNED)0)
// Whether an index lies in a range, as a condition for F(select).
#define AS_INDEX(v) CAT(TO_IDX, WIDTH)(v)
#define IS_WITHIN(index, start, stop) ((AS_INDEX(index) >= AS_INDEX(start)) & (AS_INDEX(index) < AS_INDEX(stop)))
// Whether a comparison holds in any lane.
#define ANY(condition) any((T_MASK)(condition) != (SIGNED)0 ? (T_MASK)-1 : (T_MASK)0)
// sin, cos or tan of any angles. In a vector of floats that has one huge lane, PoCL 3.1 gets the small
// lanes wrong, so there the two sorts go separately.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define MODEST(a) (fabs(a) < (S)0x1p23f)
#define CIRCULAR(f, a) (ANY(!MODEST(a)) ? (MODEST(a) ? f(MODEST(a) ? (a) : (T_REAL)0) : f(a)) : f(a))
#else
#define CIRCULAR(f, a) f(a)
#endif
// A decimal constant, rounded once to S. A device without float64 never sees one.
#define REAL(digits) CAT(REAL, BITS)(digits)
#define REAL32(digits) digits##f
#define REAL64(digits) digits
#define REAL_PI REAL(3.14159265358979323846)
#define REAL_LN2 REAL(0.69314718055994530942)
#define REAL_LOG2E REAL(1.44269504088896340736)
#define REAL_LOG10E REAL(0.43429448190325182765)
// Integer + - * that wraps around. Signed overflow is undefined in OpenCL C.
#define WRAP(a, operator, b) F(from_unsigned)(F(to_unsigned)(a) operator F(to_unsigned)(b))
#define HALF_LOAD(p) VECTOR(vload_half)(0, p)
#define HALF_STORE(v, p) CAT(VECTOR(vstore_half), _rte)(v, 0, p)
#if GPU_SHAPED
#define EACH_LANE(l) UNROLL for (int l = 0; l < WIDTH; l++)
#else
#define EACH_LANE(l) for (int l = 0; l < WIDTH; l++)
#endif
