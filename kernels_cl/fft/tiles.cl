// One pass of an FFT on a GPU. A work-group takes a tile of COLUMNS sets, THREADS threads to each.
//
// Values stay in registers, and go through local memory only between two stages of Stockham's self-sorting
// algorithm, as in Govindaraju et al., "High performance discrete Fourier transforms on graphics processors"
// (2008). The first stage reads global memory and the last writes it. ends.cl has the other defines.
//
// STAGES     STAGE(radix, span, table, next, padding) for each: `span` is the product of the radices before it,
//            `table` where its roots start, and `next` the next radix, or 0. A convolution lists two transforms,
//            the second with its radices reversed, so that no exchange lies between them.
// FIRST_RADIX, LAST_RADIX
// VALUES     the most that a thread holds
// PARTS      how many pieces of a value are exchanged one after another, to fit local memory: 1, 2 or 4
// PITCH      the words of local memory for each set
// LOAD_ACROSS, STORE_ACROSS  whether neighbouring threads take neighbouring sets, and not values of one set

// A butterfly loads its first few roots, and then only every this many. The rest are products of two of
// those: one more rounding, for tables that stay in the nearest cache.
#define ROOT_STEP 4

#if PARTS == 1
typedef T Word;
INLINE Word part_of(T v, int part) { return v; }
INLINE T with_part(T v, int part, Word word) { return word; }
#elif PARTS == 2
typedef S Word;
INLINE Word part_of(T v, int part) { return part ? v.y : v.x; }
INLINE T with_part(T v, int part, Word word) { return part ? (T)(v.x, word) : (T)(word, v.y); }
#else
typedef uint Word;
INLINE Word part_of(T v, int part) {
    uint2 words = as_uint2(part / 2 ? v.y : v.x);
    return part % 2 ? words.y : words.x;
}
INLINE T with_part(T v, int part, Word word) {
    uint2 words = as_uint2(part / 2 ? v.y : v.x);
    S changed = CAT(as_, S)(part % 2 ? (uint2)(words.x, word) : (uint2)(word, words.y));
    return part / 2 ? (T)(v.x, changed) : (T)(changed, v.y);
}
#endif

// A thread's set, and its place among that set's threads.
typedef struct {
    uint column, thread;
    idx_t line, block, offset;
    bool active;
} Seat;

// Sets are numbered in the order of memory, where `inner` lines lie interleaved.
INLINE Seat seat_of(bool across, idx_t sets, idx_t inner) {
    uint id = get_local_id(0);
    idx_t tile = get_group_id(0);
    // Tiles that read each other's mirror image run together, so that the second finds it in the cache.
    if (LENGTH > N && (LOAD == AS_PAIRED || LOAD == AS_TWISTED || LOAD == AS_HALF))
        tile = tile % 2 ? (idx_t)get_num_groups(0) - 1 - tile / 2 : tile / 2;
    Seat seat;
    seat.column = COLUMNS == 1 ? 0 : across ? id % COLUMNS : id / THREADS;
    seat.thread = COLUMNS == 1 ? id : across ? id / COLUMNS : id % THREADS;
    idx_t set = tile * COLUMNS + seat.column, rest = LENGTH == N || inner == 1 ? set : set / inner;
    seat.active = COLUMNS == 1 || set < sets;
    seat.line = LENGTH == N ? set : rest / SETS * inner + (set - rest * inner);
    seat.block = rest % SETS / SPAN;
    seat.offset = rest % SETS % SPAN;
    return seat;
}

// The butterflies of a thread: number i has the values v[b * radix + r], which are i + r * N / radix of its set.
#define EACH_BUTTERFLY(seat, radix) \
    UNROLL for (uint b = 0, i = seat.thread; b < (N / radix + THREADS - 1) / THREADS; b++, i += THREADS) \
        if ((b + 1) * THREADS <= N / radix || i < N / radix)
#define EACH_VALUE(radix) UNROLL for (uint r = 0; r < radix; r++)
// The pairs of bins k and SIZE - k that a thread untwists, as v[2 * b] and v[2 * b + 1].
#define EACH_PAIR(seat) \
    UNROLL for (int b = 0, k = seat.thread; b <= N / (CHIRP_OUT ? 4 : 2) / THREADS; b++, k += THREADS) \
        if (2 * k <= SIZE)
#define ONE(entry) (*(entry))

#if LOAD_ACROSS && STORE_ACROSS
#define SLOT(seat, index) shared[(index) * COLUMNS + seat.column]
#else
#define SLOT(seat, index) shared[seat.column * PITCH + (index)]
#endif

// Hand a stage's results to the next. `padding` words after each finished transform keep the banks apart.
INLINE void exchange(T *v, __local Word *shared, Seat from, Seat to, uint radix, uint span, uint next, uint padding) {
    uint done = span * radix;
    UNROLL for (int part = 0; part < PARTS; part++) {
        if (part || span > 1 || CONVOLVE) barrier(CLK_LOCAL_MEM_FENCE);
        EACH_BUTTERFLY(from, radix) {
            int first = i / span * (done + padding) + i % span;
            EACH_VALUE(radix) SLOT(from, first + (int)(r * span)) = part_of(v[b * radix + r], part);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_BUTTERFLY(to, next) {
            int first = i + i / done * padding, step = N / next / done * (done + padding);
            EACH_VALUE(next) v[b * next + r] = with_part(v[b * next + r], part, SLOT(to, first + (int)r * step));
        }
    }
}

INLINE void apply_roots(T *v, TABLE roots, Seat seat, uint radix, uint span) {
    EACH_BUTTERFLY(seat, radix) {
        TABLE own = roots + i % span;
        EACH_VALUE(radix) if (r) {
            uint near = r % ROOT_STEP, far = r - near;
            T root = near && far ? times(own[(far - 1) * span], own[(near - 1) * span]) : own[(r - 1) * span];
            v[b * radix + r] = times(v[b * radix + r], root);
        }
    }
}

// The twiddle between passes for value r of butterfly i.
INLINE T twiddle(TABLE twiddles, Seat seat, int i, int r, int radix) {
    int near = r % ROOT_STEP;
    T far = TWIDDLE_AT(ONE, seat.offset, i + (r - near) * (N / radix));
    return near ? times(far, TWIDDLE_AT(ONE, seat.offset, near * (N / radix))) : far;
}

INLINE void apply_filter(T *v, TABLE filter, Seat seat, uint radix) {
    EACH_BUTTERFLY(seat, radix) {
        TABLE own = filter + seat.block * N + i;
        EACH_VALUE(radix) v[b * radix + r] = conjugated(times(v[b * radix + r], own[r * (N / radix)]));
    }
}

#define STAGE(radix, span, table, next, padding) \
    if (span > 1) apply_roots(v, roots + table, seat, radix, span); \
    EACH_BUTTERFLY(seat, radix) dft##radix(v + b * radix); \
    if (span * radix < N) { \
        exchange(v, shared, seat, storing, radix, span, next, padding); \
        seat = storing; \
    } else if (next) { \
        apply_filter(v, filter, seat, radix); \
    }

__kernel __attribute__((reqd_work_group_size(COLUMNS * THREADS, 1, 1)))
void fft_tiles(KERNEL_PARAMS, idx_t sets, idx_t inner) {
    __local Word shared[COLUMNS * PITCH];
    T v[VALUES];
    Seat seat = seat_of(LOAD_ACROSS, sets, inner), storing = seat_of(STORE_ACROSS, sets, inner);

    if (seat.active) EACH_BUTTERFLY(seat, FIRST_RADIX) EACH_VALUE(FIRST_RADIX) {
        int j = (int)i + (int)r * (N / FIRST_RADIX);
        // The second half of a convolution's input is zeros, and that of its output is not wanted.
        T value = CHIRP_IN && 2 * r >= FIRST_RADIX
            ? ZERO : fetch(END_ARGS, seat.line, input_start(seat.block, seat.offset) + (idx_t)j * SPAN);
        v[b * FIRST_RADIX + r] = TWIDDLE == BEFORE ? times(value, twiddle(twiddles, seat, i, r, FIRST_RADIX)) : value;
    }

    STAGES

#if STORE == AS_TWISTED
    UNROLL for (int part = 0; part < PARTS; part++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_BUTTERFLY(seat, LAST_RADIX) EACH_VALUE(LAST_RADIX) if (!CHIRP_OUT || 2 * r < LAST_RADIX)
            SLOT(seat, (int)i + (int)r * (N / LAST_RADIX)) = part_of(v[b * LAST_RADIX + r], part);
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_PAIR(seat) {
            v[2 * b] = with_part(v[2 * b], part, SLOT(seat, k));
            v[2 * b + 1] = with_part(v[2 * b + 1], part, SLOT(seat, b || k ? SIZE - k : 0));
        }
    }
    if (seat.active) EACH_PAIR(seat) {
        untwist(END_ARGS, v + 2 * b, v + 2 * b + 1, k);
        emit(END_ARGS, v[2 * b], seat.line, k, 0);
        if (2 * k < SIZE) emit(END_ARGS, v[2 * b + 1], seat.line, SIZE - k, 0);
    }
#else
    idx_t start = output_start(seat.block, seat.offset);
    if (seat.active) EACH_BUTTERFLY(seat, LAST_RADIX) EACH_VALUE(LAST_RADIX) if (!CHIRP_OUT || 2 * r < LAST_RADIX) {
        int k = (int)i + (int)r * (N / LAST_RADIX);
        T value = v[b * LAST_RADIX + r];
        if (TWIDDLE == AFTER) value = times(value, twiddle(twiddles, seat, i, r, LAST_RADIX));
        emit(END_ARGS, value, seat.line, start + (idx_t)k * OUTPUT_STEP, 0);
    }
#endif
}
