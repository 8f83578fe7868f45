// What the sorts move in place of values. Generic source, for one real value: it follows key.cl.
//
// INDEXED  1 for an argsort, whose codes are the keys, so that equal values stay in order. For 0, a code
//          can be turned back into the very bits of its value.
//
// It defines the unsigned type Code, Code encode(bits) and, without INDEXED, bits decode(Code).

typedef F(Key) Code;
#define LAST_CODE ((Code)(-1))
#define TOP_BIT ((Code)((Code)1 << (8 * sizeof(Code) - 1)))

#if IS_FLOAT && !INDEXED

// Flipping bits gives IEEE's total order, in which the negative NaNs come first. Subtracting their
// number wraps them round to the end.
#define NEGATIVE_NANS ((Code)(((Code)1 << (IS_HALF ? 10 : BITS == 32 ? 23 : 52)) - 1))
INLINE Code encode(Code bits) { return (Code)(bits & TOP_BIT ? ~bits : bits ^ TOP_BIT) - NEGATIVE_NANS; }
INLINE Code decode(Code code) {
    code += NEGATIVE_NANS;
    return code & TOP_BIT ? code ^ TOP_BIT : ~code;
}

#else

INLINE Code encode(Code bits) { return F(stored_key)(bits); }
INLINE Code decode(Code code) { return F(stored_key)(code); }

#endif
