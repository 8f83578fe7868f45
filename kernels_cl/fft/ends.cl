// The two ends of a pass, for either shape of kernel: all that is fused into its loads and its stores.
//
// A line is the array along the transformed axis, seen as LENGTH complex values. A pass cuts it into blocks
// of N * SPAN, and in each block transforms the SPAN interleaved sets of N values. A short line is one set.
// Every transform runs forwards: an inverse conjugates what it reads and what it writes.
//
// LOAD, STORE          how complex values stand for those in memory: an AS_ constant below
// PADDED               whether the input may be too short, so that zeros follow it
// TWIDDLE              BEFORE or AFTER the transform in a pass over a long line, or NEVER
// CHIRP_IN, CHIRP_OUT  whether the pass opens, or closes, Bluestein's convolution
// DIGITS               the radices of the later passes, last first, if this one sorts the sets for them
// RUNNING              1 if a vector runs along a line; 0 if it holds one position of several lines
// FINE_TWIDDLES, FINE_TWISTS  the sizes of the fine halves of two-level tables

#define AS_COMPLEX 0
#define AS_REAL 1      // real values, with no imaginary part
#define AS_PAIRS 2     // two real values for each complex one
#define AS_HALF 3      // the first half of a Hermitian spectrum of odd length
#define AS_TWISTED 4   // the first half of one of even length, for the spectrum of its signal's pairs
#define AS_PAIRED 5    // loads only: the spectrum of a signal's pairs, for the first half of its own

#define NEVER 0
#define BEFORE 1
#define AFTER 2

#define SETS (LENGTH / N)
// The length of the transform that the passes add up to. Bluestein's is an argument, so that lengths share kernels.
#define SIZE (CHIRP_IN || CHIRP_OUT ? size : (idx_t)(LENGTH - (LOAD == AS_PAIRED)))

// `available` is the input's length. `sign` multiplies imaginary parts as they are read, and `scale` each part
// as it is written.
#define PARAMS_WITH(table) \
    IN_PARAMS, OUT_PARAMS, table twiddles, table chirp, table twists, idx_t size, idx_t available, S sign, T1 scale
#define TABLE __global const T1 *
#define END_PARAMS PARAMS_WITH(TABLE)
// Only kernels say `restrict`: Oclgrind cannot run an inlined function that does.
#define KERNEL_PARAMS PARAMS_WITH(TABLE restrict), TABLE restrict roots, TABLE restrict filter
#define END_ARGS IN_ARGS, OUT_ARGS, twiddles, chirp, twists, size, available, sign, scale

#if RUNNING
#define READ(line, p) IN_READ(line, p)
#define WRITE(value, line, p) OUT_WRITE(value, line, p)
#define POSITIONS(p) ((p) + CAT(LANES, WIDTH))
#define LOOK_UP(entry) F(load)(entry)
#else
#define READ(line, p) IN_READ(p, line)
#define WRITE(value, line, p) OUT_WRITE(value, p, line)
#define POSITIONS(p) ((CAT(CAT(idx, WIDTH), _t))(p))
#define LOOK_UP(entry) F(splat)(*(entry))
#endif
#define ALONG_LINE (RUNNING && WIDTH > 1)

// Where a set's values start in its line, as it is read and as it is written.
INLINE idx_t input_start(idx_t block, idx_t offset) { return block * ((idx_t)N * SPAN) + offset; }

#ifdef DIGITS
#define OUTPUT_STEP 1
INLINE idx_t output_start(idx_t block, idx_t offset) {
    const int digits[] = {DIGITS};
    idx_t row = 0;
    UNROLL for (int d = 0; d < sizeof(digits) / sizeof(int); d++) {
        row = row * digits[d] + offset % digits[d];
        offset /= digits[d];
    }
    return row * N;
}
#else
#define OUTPUT_STEP SPAN
#define output_start input_start
#endif

// exp(-2 pi i offset j / (N SPAN)), as the product of a fine and a coarse factor.
#define TWIDDLE_AT(look_up, offset, j) \
    times(look_up(twiddles + (j) * FINE_TWIDDLES + (offset) % FINE_TWIDDLES), \
          F(splat)(twiddles[((offset) / FINE_TWIDDLES + FINE_TWIDDLES) * N + (j)]))

// exp(-i pi p / SIZE). A long line's table has two levels, and its fine one a vector to spare.
INLINE T twist_root(TABLE twists, idx_t p) {
#if LENGTH == N
    return LOOK_UP(twists + p);
#else
    return times(LOOK_UP(twists + p % FINE_TWISTS), F(splat)(twists[FINE_TWISTS + WIDTH + p / FINE_TWISTS]));
#endif
}

INLINE T unchirped(T v, T root) { return times(conjugated(v), root); }

// The input at p. Clamping, and not a branch, lets a GPU issue all of a thread's loads together.
INLINE T input(END_PARAMS, idx_t line, idx_t p) {
    IN_T value = READ(line, PADDED || ALONG_LINE ? min(p, available - 1) : p);
#if LOAD == AS_REAL || LOAD == AS_PAIRS
    T v = COMPLEX(value, (T_REAL)0);
#else
    T v = COMPLEX(value.x, value.y * sign);
#endif
    return PADDED ? F(select)(POSITIONS(p) < available, v, ZERO) : v;
}

// The same, with lanes that run backwards. Those before the line's start are undefined.
INLINE T input_backwards(END_PARAMS, idx_t line, idx_t p) {
#if ALONG_LINE
#define PICK(v, last) shuffle(v, CONVERT(CAT(u, SIGNED), (idx_t)(last) - CAT(LANES, WIDTH)))
    T v = input(END_ARGS, line, max(p - (WIDTH - 1), (idx_t)0));
    if (p >= WIDTH - 1) return COMPLEX(PICK(v.x, WIDTH - 1), PICK(v.y, WIDTH - 1));
    return COMPLEX(PICK(v.x, p), PICK(v.y, p));
#else
    return input(END_ARGS, line, p);
#endif
}

// Value p of the complex sequence that is transformed.
INLINE T sequence(END_PARAMS, idx_t line, idx_t p) {
#if LOAD == AS_PAIRS && ALONG_LINE
    T_REAL low = input(END_ARGS, line, 2 * p).x, high = input(END_ARGS, line, 2 * p + WIDTH).x;
    return COMPLEX((T_REAL)(low.even, high.even), (T_REAL)(low.odd, high.odd));
#elif LOAD == AS_PAIRS
    return COMPLEX(input(END_ARGS, line, 2 * p).x, input(END_ARGS, line, 2 * p + 1).x);
#elif LOAD == AS_HALF
    T v = input(END_ARGS, line, ALONG_LINE ? p : min(p, SIZE - p));
    T mirrored = ALONG_LINE ? input_backwards(END_ARGS, line, SIZE - p) : v;
    v = F(select)(POSITIONS(p) <= SIZE / 2, v, conjugated(mirrored));
    return F(select)(POSITIONS(p) == 0, real_only(v), v);
#elif LOAD == AS_TWISTED
    T v = input(END_ARGS, line, p), mirrored = input_backwards(END_ARGS, line, SIZE - p);
    v = F(select)(POSITIONS(p) == 0, real_only(v), v);
    mirrored = F(select)(POSITIONS(p) == 0, real_only(mirrored), mirrored);
    twist(&v, &mirrored, twist_root(twists, p));
    return v;
#elif LOAD == AS_PAIRED
    // The spectrum of the pairs is periodic: its bin SIZE is its bin 0.
    T v = input(END_ARGS, line, p), mirrored = input_backwards(END_ARGS, line, SIZE - p);
    v = F(select)(POSITIONS(p) == SIZE, mirrored, v);
    mirrored = F(select)(POSITIONS(p) == 0, v, mirrored);
    twist(&v, &mirrored, twist_root(twists, p));
    return F(select)(POSITIONS(p) == SIZE, real_only(v), v);
#else
    return input(END_ARGS, line, p);
#endif
}

INLINE T fetch(END_PARAMS, idx_t line, idx_t p) {
#if CHIRP_IN
    if (!GPU_SHAPED && p >= SIZE) return ZERO;
    idx_t inside = min(p, SIZE - 1);
    return F(select)(POSITIONS(p) < SIZE, times(sequence(END_ARGS, line, inside), LOOK_UP(chirp + inside)), ZERO);
#else
    return sequence(END_ARGS, line, p);
#endif
}

// Write result p. A vector that runs along the line stops short of `end`.
INLINE void emit(END_PARAMS, T v, idx_t line, idx_t p, idx_t end) {
#if CHIRP_OUT && STORE != AS_TWISTED
    if (p >= SIZE) return;
    v = unchirped(v, LOOK_UP(chirp + p));
#endif
#if ALONG_LINE
    OUT_length = min(OUT_length, STORE == AS_PAIRS ? 2 * end : end);  // a writer drops the lanes past this
#endif
    // Adding zero keeps a conjugation from leaving negative zeros.
    v = COMPLEX(v.x * scale.x, fma(v.y, (T_REAL)scale.y, (T_REAL)0));
#if STORE == AS_REAL
    WRITE(v.x, line, p);
#elif STORE == AS_PAIRS && ALONG_LINE
    T_REAL low, high;
    low.even = v.x.lo, low.odd = v.y.lo, high.even = v.x.hi, high.odd = v.y.hi;
    WRITE(low, line, 2 * p);
    WRITE(high, line, 2 * p + WIDTH);
#elif STORE == AS_PAIRS
    WRITE(v.x, line, 2 * p);
    WRITE(v.y, line, 2 * p + 1);
#elif STORE == AS_HALF
    if (p <= SIZE / 2) WRITE(F(select)(POSITIONS(p) == 0, real_only(v), v), line, p);
#else
    WRITE(v, line, p);
#endif
}

// Turn bins k and SIZE - k of the transform of a short line's pairs into those of the line itself.
INLINE void untwist(END_PARAMS, T *low, T *high, int k) {
#if CHIRP_OUT
    *low = unchirped(*low, F(splat)(chirp[k]));
    *high = unchirped(*high, F(splat)(chirp[k ? SIZE - k : 0]));
#endif
    twist(low, high, F(splat)(twists[k]));
}
