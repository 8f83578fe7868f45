// An elementwise formula whose leaves run along other axes than its target, on a CPU. A work-item loads a
// block of each such leaf as whole vectors, transposes them in registers (lanes.cl), and works the formula out
// on whole vectors of the target. It walks a tile of such blocks that fits its cache.
//
// The array is seen as (batch, row, column). The target runs along its columns, and the crossing leaves down
// its rows. CROSS reads those at (batch, column, row). IN and OUT take (batch, row, column), and IN's own loads
// of the crossing leaves are replaced before any use.
//
// CROSSING(X)    X(its step in CROSS, its step in IN, its type) for each crossing leaf.
// WIDTH          elements in a vector. A block is WIDTH rows by WIDTH columns, unless one of these is set:
// FEW_ROWS       all the rows, if they would not fill a vector. CROSS then takes (batch, column * rows + row).
// FEW_COLUMNS    all the columns, likewise. IN and OUT then take (batch, row * columns + column).
// OVERLAP        1 to move the last block back inside the edge, which writes some elements twice.
// ROWS, COLUMNS  a work-item's tile.

#define LANE CAT(convert_int, WIDTH)(CAT(LANES, WIDTH))
#if FEW_ROWS
#define VECTORS FEW_ROWS
#define LOAD_CROSSING(v) CROSS_LOAD(batch, min(column * VECTORS + v * WIDTH, columns * VECTORS - 1))
#define SOURCE(v) (LANE * VECTORS + v)
#elif FEW_COLUMNS
#define VECTORS FEW_COLUMNS
#define LOAD_CROSSING(v) CROSS_LOAD(batch, v, row)
// A small number over VECTORS. Intel's compiler guards a division of vectors, which hides that it is constant.
#define OVER(n) ((n) * (65536 / VECTORS + 1) >> 16)
#define SOURCE(v) ((LANE + v * WIDTH) * WIDTH - OVER(LANE + v * WIDTH) * (VECTORS * WIDTH - 1))
#else
#define VECTORS WIDTH
#define LOAD_CROSSING(v) CROSS_LOAD(batch, min(column + v, columns - 1), row)
#endif

#if FEW_COLUMNS
#define INSIDE(v) (row * VECTORS + v * WIDTH < rows * VECTORS)
#define AT(v) batch, row * VECTORS + v * WIDTH
#else
#define INSIDE(v) (row + v < rows)
#define AT(v) batch, row + v, column
#endif
// One more expansion turns AT into separate arguments.
#define LOAD_AT(at) IN_LOAD(at)
#define WRITE_AT(values, at) OUT_WRITE_ALL(values, at)

#define DECLARE(from, to, type) type block##to[VECTORS];
#define STAGE(from, to, type) block##to[v] = loaded.t##from;
#define FETCH(from, to, type) leaves.t##to = block##to[v];
#if FEW_ROWS || FEW_COLUMNS
#define SHUFFLE(from, to, type) {                                                      \
    type picked[VECTORS];                                                                      \
    UNROLL for (int v = 0; v < VECTORS; v++) picked[v] = type##_pick(block##to, VECTORS, SOURCE(v)); \
    UNROLL for (int v = 0; v < VECTORS; v++) block##to[v] = picked[v];                         \
}
#else
#define SHUFFLE(from, to, type) type##_transpose(block##to);
#endif

// Unrolled, a long formula would take many times as long to compile, and run no faster.
#define EACH_VECTOR(v) _Pragma("nounroll") for (int v = 0; v < VECTORS; v++)

KERNEL void permute_blocks(CROSS_PARAMS, IN_PARAMS, OUT_PARAMS, idx_t rows, idx_t columns) {
    const idx_t across = (columns + COLUMNS - 1) / COLUMNS, down = (rows + ROWS - 1) / ROWS;
    const idx_t tile = get_group_id(0);
    const idx_t band = tile / across, batch = band / down;
    const idx_t top = (band - batch * down) * ROWS, left = (tile - band * across) * COLUMNS;
    for (idx_t j = left; j < left + COLUMNS && j < columns; j += WIDTH) {
        for (idx_t i = top; i < top + ROWS && i < rows; i += WIDTH) {
            const idx_t row = OVERLAP && !FEW_ROWS ? min(i, rows - WIDTH) : i;
            const idx_t column = OVERLAP && !FEW_COLUMNS ? min(j, columns - WIDTH) : j;
            CROSSING(DECLARE)
            EACH_VECTOR(v) {
                CROSS_Leaves loaded = LOAD_CROSSING(v);
                CROSSING(STAGE)
            }
            CROSSING(SHUFFLE)
            EACH_VECTOR(v) {
                if (!INSIDE(v)) break;
                IN_Leaves leaves = LOAD_AT(AT(v));
                CROSSING(FETCH)
                IN_Values values = IN_EVAL(leaves);
                WRITE_AT(values, AT(v));
            }
        }
    }
}
