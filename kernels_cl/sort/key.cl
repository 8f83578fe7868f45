// Values as unsigned keys in NumPy's order. Generic source: see common.cl.
//
// An integer has its sign bit flipped. A float, which is a sign and a magnitude, is counted up or down
// from the middle key (after Herf, "Radix tricks", 2001). So -0.0 has the key of 0.0, and every NaN is
// given the largest key: a float's key does not give its bits back.
//
// For a type such as f32x4 this defines:
//   f32x4_Key                         WIDTH unsigned integers of the size of one stored real component
//   f32x4_Key f32x4_key(v)            a sorts before b exactly when key(a) < key(b)
//   f32x4_Key f32x4_stored_key(bits)  the same, from the bits of a real value as it is stored
// A complex type has two keys, and sorts by c64x4_key and then by c64x4_minor_key.

#if IS_HALF
#define KEY_S ushort
#define KEY_INFINITY ((KEY_S)0x7C00)
#else
#define KEY_S CAT(u, SIGNED)
#define KEY_INFINITY CAT(as_, KEY_S)((S)INFINITY)
#endif
typedef VECTOR(KEY_S) F(Key);
#define KEY_TOP ((KEY_S)((KEY_S)1 << (8 * sizeof(KEY_S) - 1)))
#define KEY_MAX ((F(Key))(KEY_S)(-1))

INLINE F(Key) F(stored_key)(F(Key) bits) {
#if IS_FLOAT || IS_COMPLEX
    // Integer tests only, since a device may flush subnormal floats to zero.
    F(Key) size = bits & (KEY_S)(KEY_TOP - 1);
    F(Key) key = bits >= KEY_TOP ? KEY_TOP - size : KEY_TOP + size;
    return size > KEY_INFINITY ? KEY_MAX : key;
#elif IS_BOOL
    return min(bits, (F(Key))1);
#elif IS_SIGNED
    return bits ^ KEY_TOP;
#else
    return bits;
#endif
}

#if IS_COMPLEX
// NumPy's order is: no NaN, by both parts; NaN in the imaginary part alone, by the real part; NaN in
// the real part, by the imaginary part. The last two classes take the two largest keys.
INLINE F(Key) F(key)(T v) {
    F(Key) re = F(stored_key)(AS(KEY_S, v.x)), im = F(stored_key)(AS(KEY_S, v.y));
    return re == KEY_MAX ? KEY_MAX : im == KEY_MAX ? KEY_MAX - (KEY_S)1 : re;
}
INLINE F(Key) F(minor_key)(T v) {
    F(Key) re = F(stored_key)(AS(KEY_S, v.x)), im = F(stored_key)(AS(KEY_S, v.y));
    return im == KEY_MAX ? re : im;
}
#elif IS_HALF
INLINE F(Key) F(key)(T v) {
    F(Key) bits;
    HALF_STORE(v, (half *)&bits);
    return F(stored_key)(bits);
}
#else
INLINE F(Key) F(key)(T v) { return F(stored_key)(AS(KEY_S, v)); }
#endif

#undef KEY_S
#undef KEY_INFINITY
#undef KEY_TOP
#undef KEY_MAX
