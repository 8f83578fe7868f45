// What the selection kernels share. They all look for the smallest keys of each row of IN, which is read at
// (row, index), and rank equal keys by index. The argument `largest` turns the keys upside down.
//
// KEY_BITS  the size of the dtype, and so of a key, though a key is held in at least 32 bits.
// WIDTH     elements in one of IN's vectors: 1 on a GPU.

#if KEY_BITS == 64
#define KEY ulong
#define KEY_SIGNED long
#else
#define KEY uint
#define KEY_SIGNED int
#endif
#if WIDTH == 1
#define MANY(type) type
#else
#define MANY(type) CAT(type, WIDTH)
#endif
typedef KEY key_t;
typedef MANY(KEY) keys_t;
#define LAST_KEY ((key_t)(~(key_t)0 >> (8 * sizeof(key_t) - KEY_BITS)))
#define KEYS_OF(values) (CAT(convert_, MANY(KEY))(CAT(IN_T, _key)(values)) ^ (largest ? LAST_KEY : (key_t)0))

#if WIDTH > 1
// What a comparison of keys gives: -1 in the lanes where it holds.
typedef MANY(KEY_SIGNED) flags_t;
#define LANE CAT(convert_, MANY(KEY_SIGNED))(MANY(LANES))

#if WIDTH == 16
#define TO_8(combine, v) combine(v.lo, v.hi)
#else
#define TO_8(combine, v) v
#endif
#define ACROSS_LANES(name, type, combine)            \
    INLINE type name(MANY(type) v) {                 \
        CAT(type, 8) eight = TO_8(combine, v);       \
        CAT(type, 4) four = combine(eight.lo, eight.hi); \
        CAT(type, 2) two = combine(four.lo, four.hi); \
        return combine(two.x, two.y);                \
    }
#define PLUS(a, b) ((a) + (b))
ACROSS_LANES(least, KEY, min)
ACROSS_LANES(greatest, KEY, max)
ACROSS_LANES(sum, KEY_SIGNED, PLUS)

// Bit l is set where lane l is.
INLINE uint bits_of(flags_t flags) { return sum(flags & ((flags_t)1 << LANE)); }
INLINE int lowest_bit(uint bits) { return 31 - clz(bits & -bits); }
#endif
