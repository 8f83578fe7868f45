// Reading one of NumPy's bit streams from any place, a unit at a time. The stream is a row of 64-bit words,
// and each word a row of units, the lowest bits first.
//
// PCG64 is a linear congruence modulo 2^128, with a permutation of each state as its output. If d is the
// difference between a state and the next, then n steps add d * (1 + a + ... + a^(n-1)) to the state and
// multiply d by a^n. `leaps` has those two factors for each value of each byte of n. MT19937's words come
// from `twister.cl`, and are tempered here.
//
// O'Neill, "PCG: a family of simple fast space-efficient statistically good algorithms for random number
// generation" (2014). Brown, "Random number generation with arbitrary strides" (1994).
//
// TWISTER    1 for MT19937, 0 for PCG64.
// UNIT_BITS  1, 8, 16, 32 or 64.

#define WORD_UNITS (64 / UNIT_BITS)
#define UNIT_MASK (~0ul >> (64 - UNIT_BITS))

INLINE ulong high_product(ulong a, ulong b) {
#if !GPU_SHAPED && defined(__SIZEOF_INT128__)
    return (unsigned __int128)a * b >> 64;  // one instruction, where a CPU's mul_hi makes four products
#else
    return mul_hi(a, b);
#endif
}

#if TWISTER
#define STREAM_PARAMS __global const uint *words, idx_t origin
#define OPEN(word) {words + origin + 2 * (word), 0, 0}

typedef struct {
    __global const uint *next;
    // The units of the present word that are still to come, and their number.
    ulong word;
    int left;
} Reader;

INLINE ulong next_word(Reader *reader) {
    ulong y = upsample(reader->next[1], reader->next[0]);  // both halves are tempered at once
    reader->next += 2;
    y ^= y >> 11 & 0x001fffff001ffffful;
    y ^= y << 7 & 0x9d2c56809d2c5680ul;
    y ^= y << 15 & 0xefc60000efc60000ul;
    return y ^ (y >> 18 & 0x00003fff00003ffful);
}
#else
// Word 0 is `head`, which holds the half of a word that NumPy has kept back. Word 1 is the first new one.
#define STREAM_PARAMS __global const ulong *leaps, ulong head, ulong state_low, ulong state_high, \
    ulong increment_low, ulong increment_high
#define OPEN(word) \
    open_at(leaps, head, wide_of(state_low, state_high), wide_of(increment_low, increment_high), word)
#define MULTIPLIER wide_of(0x4385df649fccf645ul, 0x2360ed051fc65da4ul)

typedef struct {
    ulong low, high;
} Wide;

typedef struct {
    Wide state, increment;
    ulong word;
    int left;
} Reader;

INLINE Wide wide_of(ulong low, ulong high) {
    Wide made = {low, high};
    return made;
}

INLINE Wide multiply_add(Wide a, Wide b, Wide c) {
    ulong low = a.low * b.low + c.low, carry = high_product(a.low, b.low) + (low < c.low);
    return wide_of(low, carry + c.high + a.low * b.high + a.high * b.low);
}

INLINE ulong next_word(Reader *reader) {
    reader->state = multiply_add(reader->state, MULTIPLIER, reader->increment);
    ulong folded = reader->state.high ^ reader->state.low, turn = reader->state.high >> 58;
    return folded >> turn | folded << (-turn & 63);
}

INLINE Reader open_at(__global const ulong *leaps, ulong head, Wide state, Wide increment, uint word) {
    Wide difference = multiply_add(state, wide_of(MULTIPLIER.low - 1, MULTIPLIER.high), increment);
    for (uint steps = max(word, 1u) - 1; steps; steps >>= 8, leaps += 4 * 256) {
        __global const ulong *leap = leaps + 4 * (steps & 255);
        state = multiply_add(difference, wide_of(leap[0], leap[1]), state);
        difference = multiply_add(difference, wide_of(leap[2], leap[3]), wide_of(0, 0));
    }
    Reader reader = {state, increment, head, word ? 0 : WORD_UNITS};
    return reader;
}
#endif

INLINE ulong next_unit(Reader *reader) {
    if (!reader->left) {
        reader->word = next_word(reader);
        reader->left = WORD_UNITS;
    }
    ulong unit = reader->word & UNIT_MASK;
    reader->word >>= UNIT_BITS % 64;
    reader->left--;
    return unit;
}
