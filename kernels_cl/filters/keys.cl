// Values as signed integers in the same order, with NaN last, and back. Generic source: T is the keys.
//
// VALUE          the C type of a value, which is no larger than a key.
// FLOAT_VALUES   1 if it is a float, of a key's size.
// UNSIGNED_VALUES  1 if it is an unsigned integer of a key's size.

#define HIGHEST_KEY ((S)(((CAT(u, S))1 << (BITS - 1)) - 1))

#if FLOAT_VALUES
// A negative float's bits count the wrong way.
#define MENDED(bits) ((bits) ^ ((bits) >> (BITS - 1) & HIGHEST_KEY))
INLINE T F(key)(VECTOR(VALUE) v) { return isnan(v) ? (T)HIGHEST_KEY : MENDED(AS(S, v)); }
INLINE VECTOR(VALUE) F(value)(T key) { return AS(VALUE, MENDED(key)); }
#undef MENDED
#elif UNSIGNED_VALUES
INLINE T F(key)(VECTOR(VALUE) v) { return AS(S, v) ^ (S)~HIGHEST_KEY; }
INLINE VECTOR(VALUE) F(value)(T key) { return AS(VALUE, (T)(key ^ (S)~HIGHEST_KEY)); }
#else
INLINE T F(key)(VECTOR(VALUE) v) { return CONVERT(S, v); }
INLINE VECTOR(VALUE) F(value)(T key) { return CONVERT(VALUE, key); }
#endif
