// Tiles for the kernels that slide a window over an image. A work-group copies a box of the image, with the
// margin that its windows reach, and extends it past the image's ends as it does. So each element is read,
// worked out and converted about once, and a place in the window is a fixed offset in the tile. The kernels
// take those offsets from a table, and one compilation serves every window and every mode.
//
// The last axis is the line. It may hold `inner` interleaved channels, which the window does not mix.
//
// T              generic source, as in common.cl: what the tile holds. WIDTH is 1 on a GPU.
// IN, ONE        read the image, WIDTH elements and one element at a time. Both take IN's arguments.
// FROM_IN(v)     IN's values as T, and FROM_ONE(v) the same for ONE's.
// CVAL_TYPE      the type in which the constant comes, and CONSTANT(v) makes it a T1.
// AXES           how many axes the kernel sees. EACH_AXIS(m) is m(0) m(1) ..., and AT is at[0], at[1], ...
// RUN            results that lie side by side and are found together: one on a GPU, or some vectors.
// GROUP          work-items in a group.
// LOCAL_TILE     the most elements in a tile in local memory. With 0, each group has a part of `scratch`.

typedef struct {
    // The lengths of the image and of the result, and how far a window starts before its result.
    idx_t length, count, before;
    // The tiles along this axis; the results in one, which for the line counts runs; and its elements.
    idx_t tiles;
    int tiles_magic, results, results_magic, loaded, loaded_magic;
} Axis;

typedef struct {
    Axis axes[AXES];
    // The elements from one line of a tile to the next, those in a whole tile, and its runs of results.
    int pitch, size, runs;
    int inner, mode;
} Tiling;

#define LINE (AXES - 1)
#define AXIS_PARAMS(a) \
    idx_t length##a, idx_t count##a, idx_t before##a, idx_t tiles##a, int tiles_magic##a, int results##a, \
    int results_magic##a, int loaded##a, int loaded_magic##a,
#define AXIS_ARGS(a) \
    {length##a, count##a, before##a, tiles##a, tiles_magic##a, results##a, results_magic##a, loaded##a, loaded_magic##a},
#define TILE_PARAMS \
    EACH_AXIS(AXIS_PARAMS) int pitch, int size, int runs, int inner, int mode, idx_t tile_count, \
    __global const int *restrict offsets, __global T1 *scratch, CVAL_TYPE cval

#if LOCAL_TILE
#define TILE_SPACE __local
#define TILE_MEMORY __local T1 tile[LOCAL_TILE]
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#else
#define TILE_SPACE __global
#define TILE_MEMORY __global T1 *tile = scratch + get_group_id(0) * (size_t)size
#if GPU_SHAPED
#define SYNC barrier(CLK_GLOBAL_MEM_FENCE)
#else
#define SYNC
#endif
#endif

// `at` is not bracketed, so that a constant at its end is added to the pointer, and costs nothing.
#if WIDTH == 1
#define GET(at) tile[at]
#define PUT(v, at) tile[at] = v
#else
#define GET(at) VECTOR(vload)(0, tile + at)
#define PUT(v, at) VECTOR(vstore)(v, 0, tile + (at))
#endif

#define ME ((int)(GPU_SHAPED ? get_local_id(0) : 0))
#define CALL(macro, arguments) macro arguments
#define OVER(n, divisor) divide1((n), divisor, divisor##_magic, 32 - clz((int)divisor - 1))
#define BACK_THROUGH_AXES(a, last) UNROLL for (int a = last; a >= 0; a--)

// Runs what follows for each of the group's tiles, whose first result is at `corner`. It must end with SYNC.
#define EACH_TILE \
    TILE_MEMORY; \
    const Tiling tiling = {{EACH_AXIS(AXIS_ARGS)}, pitch, size, runs, inner, mode}; \
    idx_t corner[AXES]; \
    for (idx_t number = get_group_id(0); number < tile_count; number += get_num_groups(0))
#define LOAD_TILE \
    find_corner(&tiling, number, corner); \
    load_tile(IN_ARGS, &tiling, corner, CONSTANT(cval), tile); \
    SYNC

INLINE void find_corner(const Tiling *t, idx_t number, idx_t *corner) {
    BACK_THROUGH_AXES(a, LINE) {
        const idx_t above = a ? OVER(number, t->axes[a].tiles) : 0;
        corner[a] = (number - above * t->axes[a].tiles) * t->axes[a].results * (a == LINE ? RUN : 1);
        number = above;
    }
}

// Where the window of a tile's run of results starts in the tile. `at` gets the run's coordinates.
INLINE int locate(const Tiling *t, const idx_t *corner, int run, idx_t *at) {
    int start = 0, stride = 1;
    BACK_THROUGH_AXES(a, LINE) {
        const int above = a ? OVER(run, t->axes[a].results) : 0;
        const int own = (run - above * t->axes[a].results) * (a == LINE ? RUN : 1);
        at[a] = corner[a] + own;
        start += own * stride;
        stride *= a == LINE ? t->pitch : t->axes[a].loaded;
        run = above;
    }
    return start;
}

INLINE bool is_result(const Tiling *t, const idx_t *at) {
    bool inside = true;
    BACK_THROUGH_AXES(a, LINE) inside &= at[a] < t->axes[a].count;
    return inside;
}

// `extended` along an axis. Any negative index is the constant.
INLINE idx_t source(const Tiling *t, int a, idx_t index) {
    const idx_t length = t->axes[a].length, inner = a == LINE ? t->inner : 1;
    if (index >= 0 && index < length) return index;
    if (inner == 1) return extended(index, length, t->mode);
    const idx_t pixel = (index < 0 ? index - inner + 1 : index) / inner;
    return index + (extended(pixel, length / inner, t->mode) - pixel) * inner;
}

#if GPU_SHAPED

// Loads that a work-item has under way together.
#define LOADS 4

INLINE void load_tile(IN_PARAMS, const Tiling *t, const idx_t *corner, T1 cval, TILE_SPACE T1 *tile) {
    bool is_inside = true;
    BACK_THROUGH_AXES(a, LINE) {
        const idx_t start = corner[a] - t->axes[a].before;
        is_inside &= start >= 0 && start + t->axes[a].loaded <= t->axes[a].length;
    }
#define FIND(element) \
    idx_t at[AXES]; \
    int rest = min(element, t->size - 1); \
    BACK_THROUGH_AXES(a, LINE) { \
        const int above = a ? OVER(rest, t->axes[a].loaded) : 0; \
        at[a] = corner[a] - t->axes[a].before + (rest - above * t->axes[a].loaded); \
        rest = above; \
    }
    for (int first = 0; first < t->size; first += LOADS * GROUP) {
        IN_Leaves leaves[LOADS];
        bool is_constant[LOADS];
        if (is_inside) {
            UNROLL for (int j = 0; j < LOADS; j++) {
                FIND(first + j * GROUP + ME)
                leaves[j] = CALL(IN_LOAD, (AT));
                is_constant[j] = false;
            }
        } else {
            UNROLL for (int j = 0; j < LOADS; j++) {
                FIND(first + j * GROUP + ME)
                is_constant[j] = false;
                BACK_THROUGH_AXES(a, LINE) {
                    at[a] = source(t, a, at[a]);
                    is_constant[j] |= at[a] < 0;
                    at[a] = max(at[a], (idx_t)0);
                }
                leaves[j] = CALL(IN_LOAD, (AT));
            }
        }
        UNROLL for (int j = 0; j < LOADS; j++) {
            const int element = first + j * GROUP + ME;
            if (element < t->size) tile[element] = is_constant[j] ? cval : FROM_IN(IN_EVAL(leaves[j]).v0);
        }
    }
}

#else

#undef ONE_ARGS
#define ONE_ARGS IN_ARGS

INLINE void load_tile(IN_PARAMS, const Tiling *t, const idx_t *corner, T1 cval, TILE_SPACE T1 *tile) {
    // The last tile of a line has places that no result needs. They get the constant, since whatever was there
    // might be subnormal, and slow.
    const int whole = t->axes[LINE].loaded;
    const int loaded = whole - max(corner[LINE] + t->axes[LINE].results * RUN - t->axes[LINE].count, (idx_t)0);
    // Elements `low` to `high` of each line lie in the image, and are read as vectors if they fill one.
    const idx_t start = corner[LINE] - t->axes[LINE].before;
    const int low = clamp(-start, (idx_t)0, (idx_t)loaded);
    const int end = clamp(t->axes[LINE].length - start, (idx_t)0, (idx_t)loaded);
    const int high = end - low < WIDTH ? low : end;
    int lines = 1;
    BACK_THROUGH_AXES(a, LINE - 1) lines *= t->axes[a].loaded;
    for (int line = 0; line < lines; line++, tile += t->pitch) {
        idx_t at[AXES];
        int rest = line;
        bool is_constant = false;
        BACK_THROUGH_AXES(a, LINE - 1) {
            const int above = a ? OVER(rest, t->axes[a].loaded) : 0;
            at[a] = source(t, a, corner[a] - t->axes[a].before + (rest - above * t->axes[a].loaded));
            is_constant |= at[a] < 0;
            rest = above;
        }
        for (int i = is_constant ? 0 : loaded; i < whole; i += WIDTH) PUT((T)cval, min(i, whole - WIDTH));
        if (is_constant) continue;
        for (int i = low; i < high; i += WIDTH) {
            const int own = min(i, high - WIDTH);
            at[LINE] = start + own;
            // This lets the compiler drop the reader's code for a vector that passes the end.
            if (at[LINE] + WIDTH <= IN_length) PUT(FROM_IN(CALL(IN_READ, (AT))), own);
        }
        for (int i = 0; i < loaded - (high - low); i++) {
            const int own = i < low ? i : i + (high - low);
            at[LINE] = source(t, LINE, start + own);
            tile[own] = at[LINE] < 0 ? cval : FROM_ONE(CALL(ONE_READ, (AT)));
        }
    }
}

#endif
