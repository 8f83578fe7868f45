// NumPy's legacy random stream, a block of numbers at a time.
//
// NumPy calls a function for each word, and branches on each rejection. Here the words come in vectors, and a
// rejected attempt is stored and then overwritten. Each round makes no more attempts than there are values
// still wanted, so the state ends exactly where NumPy's would.
//
// The words are MT19937's (Matsumoto and Nishimura, 1998), and normal numbers come from the polar method
// (Marsaglia and Bray, 1964).

#include <math.h>
#include <stddef.h>
#include <stdint.h>

enum { STATE_WORDS = 624, FAR_WORD = 397, ROUND = 256 };

// As NumPy's bit generator keeps it.
typedef struct {
    uint32_t key[STATE_WORDS];
    int position;
} Twister;

static inline uint32_t twisted(uint32_t word, uint32_t next, uint32_t far) {
    const uint32_t joined = (word & 0x80000000u) | (next & 0x7fffffffu);
    return far ^ (joined >> 1) ^ (-(joined & 1) & 0x9908b0dfu);
}

static void renew(uint32_t *key) {
    const int back = STATE_WORDS - FAR_WORD, last = STATE_WORDS - 1;
    for (int i = 0; i < back; i++) key[i] = twisted(key[i], key[i + 1], key[i + FAR_WORD]);
    for (int i = back; i < last; i++) key[i] = twisted(key[i], key[i + 1], key[i - back]);
    key[last] = twisted(key[last], key[0], key[FAR_WORD - 1]);
}

static void next_words(Twister *state, uint32_t *restrict words, int count) {
    while (count) {
        if (state->position == STATE_WORDS) renew(state->key), state->position = 0;
        const int left = STATE_WORDS - state->position, taken = count < left ? count : left;
        const uint32_t *key = state->key + state->position;
        for (int i = 0; i < taken; i++) {
            uint32_t word = key[i] ^ (key[i] >> 11);
            word ^= (word << 7) & 0x9d2c5680u;
            word ^= (word << 15) & 0xefc60000u;
            words[i] = word ^ (word >> 18);
        }
        state->position += taken, words += taken, count -= taken;
    }
}

static inline int round_of(ptrdiff_t wanted) { return wanted < ROUND ? (int)wanted : ROUND; }

// `offset + scale * u`, for each u that is drawn from 0 up to 1.
static void draw_uniform(Twister *state, double *values, ptrdiff_t count, double offset, double scale) {
    uint32_t words[2 * ROUND];
    for (int taken; (taken = round_of(count)); values += taken, count -= taken) {
        next_words(state, words, 2 * taken);
        for (int i = 0; i < taken; i++) {
            const double whole = (int32_t)(words[2 * i] >> 5) * 0x1p26 + (int32_t)(words[2 * i + 1] >> 6);
            values[i] = offset + scale * (whole * 0x1p-53);
        }
    }
}

static void draw_normal_pairs(Twister *state, double *values, ptrdiff_t pairs, double offset, double scale) {
    double points[2 * ROUND], squares[ROUND], logarithms[ROUND];
    for (int attempts; (attempts = round_of(pairs));) {
        int kept = 0;
        draw_uniform(state, points, 2 * attempts, -1.0, 2.0);
        for (int i = 0; i < attempts; i++) {
            const double x = points[2 * i], y = points[2 * i + 1], square = x * x + y * y;
            points[2 * kept] = x, points[2 * kept + 1] = y, squares[kept] = square;
            kept += (square < 1.0) & (square != 0.0);
        }
        for (int i = 0; i < kept; i++) logarithms[i] = log(squares[i]);
        for (int i = 0; i < kept; i++) {
            const double factor = sqrt(-2.0 * logarithms[i] / squares[i]);
            values[2 * i] = offset + scale * (factor * points[2 * i + 1]);
            values[2 * i + 1] = offset + scale * (factor * points[2 * i]);
        }
        values += 2 * kept, pairs -= kept;
    }
}

static inline uint32_t mask_for(uint32_t most) {
    for (int shift = 1; shift < 32; shift *= 2) most |= most >> shift;
    return most;
}

// Integers from `least` to `least + reach`, where `reach` is not 0.
static void draw_integers(Twister *state, int64_t *values, ptrdiff_t count, int64_t least, uint32_t reach) {
    const uint32_t mask = mask_for(reach);
    uint32_t words[ROUND];
    for (int attempts; (attempts = round_of(count));) {
        int kept = 0;
        next_words(state, words, attempts);
        for (int i = 0; i < attempts; i++) {
            values[kept] = (int64_t)((uint64_t)least + (words[i] & mask));
            kept += (words[i] & mask) <= reach;
        }
        values += kept, count -= kept;
    }
}

// Fisher and Yates's shuffle, from the end. `last` is the index of the last item.
static void shuffle_items(Twister *state, int64_t *items, uint32_t last) {
    uint32_t words[ROUND], mask = mask_for(last);
    for (int attempts; (attempts = round_of(last));) {
        int kept = 0;
        next_words(state, words, attempts);
        for (int i = 0; i < attempts; i++) {
            mask >>= last - kept <= mask >> 1;
            const uint32_t place = words[i] & mask;
            words[kept] = place;
            kept += place <= last - kept;
        }
        for (int i = 0; i < kept; i++, last--) {
            const int64_t item = items[words[i]];
            items[words[i]] = items[last], items[last] = item;
        }
    }
}
