// One pass of an FFT on a CPU. Each lane of a vector has a set of its own, so butterflies need no shuffles.
//
// A work-item copies WIDTH sets into scratch memory in digit-reversed order, transforms them there in place by
// decimation in time (Cooley and Tukey, 1965), and copies them out. ends.cl has the other defines.
//
// STAGES      STAGE(radix, span, table) for each: `span` is the product of the radices before it, and `table`
//             where its roots start
// LANES_OVER  what tells the sets of a vector apart: their LINES, OFFSETS or BLOCKS
// LOAD_ACROSS, STORE_ACROSS  whether those sets are neighbours in memory. If not, squares of values are transposed.
// BUNDLE      how many vectors of sets are copied together, to touch longer runs of memory
// PITCH       the vectors of scratch memory for each, with room for a square that overshoots

#define LINES 0
#define OFFSETS 1
#define BLOCKS 2
// Unrolling these loops costs much compile time and gains nothing.
#define ROLLED _Pragma("unroll 1")

#if LANES_OVER == OFFSETS
#define BY_SET(entry) F(load)(entry)
#else
#define BY_SET(entry) F(splat)(*(entry))
#endif
// A convolution cannot sort its spectrum in place, so it ends in a second buffer.
#define RESULT(work) (work + CONVOLVE * BUNDLE * PITCH)
#define RESULTS (STORE == AS_TWISTED ? SIZE + 1 : LENGTH > N ? N : STORE == AS_HALF ? SIZE / 2 + 1 : SIZE)

// The set in the first lane, and how many lanes have one.
typedef struct { idx_t line, block, offset, lanes; } Site;

INLINE Site site_of(idx_t vector, idx_t lines) {
    idx_t extent = LANES_OVER == LINES ? lines : LANES_OVER == OFFSETS ? SPAN : SETS;
    idx_t vectors = (extent + WIDTH - 1) / WIDTH, rest = vector / vectors, first = vector % vectors * WIDTH;
    idx_t lanes = min(extent - first, (idx_t)WIDTH);
    if (LANES_OVER == LINES) return (Site){first, rest / SPAN, rest % SPAN, lanes};
    if (LANES_OVER == OFFSETS) return (Site){rest / (SETS / SPAN), rest % (SETS / SPAN), first, lanes};
    return (Site){rest, first, 0, lanes};
}

INLINE Site lane_of(Site site, idx_t lane) {
    if (LANES_OVER == LINES) site.line += lane;
    else if (LANES_OVER == OFFSETS) site.offset += lane;
    else site.block += lane;
    return site;
}

// Each round trades one bit of the row's number for one of the lane's, by shuffles that are single instructions.
#define ROUND(bit, low, high) \
    UNROLL for (int i = 0; i < WIDTH; i++) if (!(i & bit)) { \
        T_REAL a = m[i], b = m[i + bit]; \
        m[i] = (T_REAL)low, m[i + bit] = (T_REAL)high; \
    }

INLINE void transpose_reals(T_REAL *m) {
#if WIDTH == 8
    ROUND(2, (a.s0, b.s0, a.s1, b.s1, a.s4, b.s4, a.s5, b.s5), (a.s2, b.s2, a.s3, b.s3, a.s6, b.s6, a.s7, b.s7))
    ROUND(1, (a.s0, b.s0, a.s1, b.s1, a.s4, b.s4, a.s5, b.s5), (a.s2, b.s2, a.s3, b.s3, a.s6, b.s6, a.s7, b.s7))
#else
    ROUND(1, (a.s0, b.s0, a.s2, b.s2), (a.s1, b.s1, a.s3, b.s3))
#endif
    ROUND(WIDTH / 2, (a.lo, b.lo), (a.hi, b.hi))
}

INLINE void transpose(T *square) {
    T_REAL re[WIDTH], im[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) re[i] = square[i].x, im[i] = square[i].y;
    transpose_reals(re);
    transpose_reals(im);
    UNROLL for (int i = 0; i < WIDTH; i++) square[i] = COMPLEX(re[i], im[i]);
}

// A pass may run in place, so a ragged vector must not reach into sets that another work-item is writing.
#define STOP_READING_AT(end) IN_length = LOAD == AS_COMPLEX ? min(length, end) : length

INLINE void copy_in(END_PARAMS, __global T *work, __global const int *order, const Site *sites, int count) {
    const idx_t length = IN_length;
#if LOAD_ACROSS
    for (int j = 0; j < N; j++) for (int s = 0; s < count; s++) {
        Site site = sites[s];
        idx_t p = input_start(site.block, site.offset) + (idx_t)j * SPAN;
        if (LANES_OVER == OFFSETS && SPAN % WIDTH) STOP_READING_AT(p + site.lanes);
        T v = fetch(END_ARGS, site.line, p);
        work[s * PITCH + order[j]] = TWIDDLE == BEFORE ? times(v, TWIDDLE_AT(BY_SET, site.offset, j)) : v;
    }
#else
    for (int s = 0; s < count; s++) for (int j = 0; j < N; j += WIDTH) {
        T square[WIDTH];
        ROLLED for (int l = 0; l < WIDTH; l++) {
            Site site = lane_of(sites[s], min((idx_t)l, sites[s].lanes - 1));
            idx_t start = input_start(site.block, site.offset);
            if (LANES_OVER == BLOCKS && N % WIDTH) STOP_READING_AT(start + N);
            square[l] = fetch(END_ARGS, site.line, start + j);
        }
        transpose(square);
        UNROLL for (int i = 0; i < WIDTH; i++) work[s * PITCH + order[j + i]] = square[i];
    }
#endif
}

INLINE void copy_out(END_PARAMS, __global const T *work, const Site *sites, int count) {
#if STORE_ACROSS
    for (int k = 0; k < RESULTS; k++) for (int s = 0; s < count; s++) {
        Site site = sites[s];
        T v = work[s * PITCH + k];
        if (TWIDDLE == AFTER) v = times(v, TWIDDLE_AT(BY_SET, site.offset, k));
        idx_t p = output_start(site.block, site.offset) + (idx_t)k * OUTPUT_STEP;
        emit(END_ARGS, v, site.line, p, p + site.lanes);
    }
#else
    for (int s = 0; s < count; s++) for (int k = 0; k < RESULTS; k += WIDTH) {
        T square[WIDTH];
        UNROLL for (int i = 0; i < WIDTH; i++) square[i] = work[s * PITCH + k + i];
        transpose(square);
        ROLLED for (int l = 0; l < sites[s].lanes; l++) {
            Site site = lane_of(sites[s], l);
            idx_t start = output_start(site.block, site.offset);
            emit(END_ARGS, square[l], site.line, start + k, start + RESULTS);
        }
    }
#endif
}

#define STAGE(radix, span, table) \
    ROLLED for (int first = 0; first < N; first += span * radix) ROLLED for (int i = 0; i < span; i++) { \
        T v[radix]; \
        UNROLL for (int r = 0; r < radix; r++) { \
            v[r] = work[first + i + r * span]; \
            if (r && span > 1) v[r] = times(v[r], F(splat)(roots[table + (r - 1) * span + i])); \
        } \
        dft##radix(v); \
        UNROLL for (int r = 0; r < radix; r++) work[first + i + r * span] = v[r]; \
    }

INLINE void transform(__global T *work, TABLE roots, TABLE filter, __global const int *order, Site site) {
    ROLLED for (int round = 0; round <= CONVOLVE; round++) {
        STAGES
        if (round == CONVOLVE) break;
        for (int k = 0; k < N; k++) {
            T factor = LANES_OVER == BLOCKS ? F(load)(filter + site.block * N + k * WIDTH)
                                            : F(splat)(filter[site.block * N + k]);
            RESULT(work)[order[k]] = conjugated(times(work[k], factor));
        }
        work = RESULT(work);
    }
}

// Each work-item takes `share` of the `vectors` vectors of sets.
KERNEL void fft_lanes(KERNEL_PARAMS, __global const int *restrict order, __global T *restrict scratch,
                      idx_t lines, idx_t vectors, idx_t share) {
    idx_t item = get_group_id(0), end = min((item + 1) * share, vectors);
    __global T *work = scratch + item * ((1 + CONVOLVE) * BUNDLE * PITCH);
    for (idx_t vector = item * share; vector < end; vector += BUNDLE) {
        int count = BUNDLE == 1 ? 1 : min(end - vector, (idx_t)BUNDLE);
        Site sites[BUNDLE];
        ROLLED for (int s = 0; s < count; s++) sites[s] = site_of(vector + s, lines);
        copy_in(END_ARGS, work, order, sites, count);
        ROLLED for (int s = 0; s < count; s++) {
            transform(work + s * PITCH, roots, filter, order, sites[s]);
#if STORE == AS_TWISTED
            __global T *bins = RESULT(work) + s * PITCH;
            for (int k = 0; 2 * k <= SIZE; k++) {
                T low = bins[k], high = bins[k ? SIZE - k : 0];
                untwist(END_ARGS, &low, &high, k);
                bins[SIZE - k] = high, bins[k] = low;
            }
#endif
        }
        copy_out(END_ARGS, RESULT(work), sites, count);
    }
}
