// An elementwise formula whose leaves run along other axes than its target, on a GPU. A work-group reads a tile
// of each such leaf in the leaf's own order into local memory, then works the formula out in the target's order,
// so that both sides are coalesced. After Ruetsch and Micikevicius, "Optimizing matrix transpose in CUDA" (2009),
// with short axes packed together as in Hynninen and Lyakh, "cuTT" (2017).
//
// The array is seen as (batch, row, column, inner). The target runs along its columns, and the crossing
// leaves down its rows. CROSS reads those at (batch, column, row * INNER + inner). IN and OUT take
// (batch, row, column * INNER + inner), and IN's own loads of the crossing leaves are replaced before any use.
//
// CROSSING(X)    X(its step in CROSS, its step in IN, its type) for each crossing leaf.
// ROWS, COLUMNS  the tile.
// INNER          the length of a short last axis that both sides share, such as a pixel's channels, or 1.
// PITCH          elements between a tile's columns in local memory, padded to spread a row over the banks.
// GROUP          work-items in a group.

#define COLUMN_SIZE (ROWS * INNER)
#define ROW_SIZE (COLUMNS * INNER)
#define ROUNDS (COLUMNS * COLUMN_SIZE / GROUP)
// Element number `item + round * GROUP` of a tile, as a line of `n` elements and a place in it. Where one of the
// two sizes divides the other, the part that varies with `round` is kept apart, for the compiler to fold.
#define NESTED(n) (GROUP % (n) == 0 || (n) % GROUP == 0)
#define LINE(n) (int)(NESTED(n) ? item / (n) + round * GROUP / (n) : (item + round * GROUP) / (n))
#define PLACE(n) (int)(NESTED(n) ? item % (n) + round * GROUP % (n) : (item + round * GROUP) % (n))

#define DECLARE(from, to, type) __local type tile##to[COLUMNS * PITCH];
#define STAGE(from, to, type) tile##to[LINE(COLUMN_SIZE) * PITCH + PLACE(COLUMN_SIZE)] = loaded[round].t##from;
#define FETCH(from, to, type) \
    leaves[round].t##to = tile##to[(uint)place / INNER * PITCH + row * INNER + (uint)place % INNER];

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void permute_tiles(CROSS_PARAMS, IN_PARAMS, OUT_PARAMS, idx_t rows, idx_t columns) {
    CROSSING(DECLARE)
    const uint item = get_local_id(0);
    const uint across = (columns + COLUMNS - 1) / COLUMNS, down = (rows + ROWS - 1) / ROWS;
    const uint tile = get_group_id(0), band = tile / across;
    const idx_t batch = band / down, top = (idx_t)(band % down) * ROWS, left = (idx_t)(tile % across) * COLUMNS;

    // Past an edge the last element is read again, so that no branch keeps the loads from being issued together.
    CROSS_Leaves loaded[ROUNDS];
    UNROLL for (uint round = 0; round < ROUNDS; round++)
        loaded[round] = CROSS_LOAD(batch, min(left + LINE(COLUMN_SIZE), columns - 1),
                                   min(top * INNER + PLACE(COLUMN_SIZE), rows * INNER - 1));
    IN_Leaves leaves[ROUNDS];
    UNROLL for (uint round = 0; round < ROUNDS; round++)
        leaves[round] = IN_LOAD(batch, min(top + LINE(ROW_SIZE), rows - 1),
                                min(left * INNER + PLACE(ROW_SIZE), columns * INNER - 1));
    UNROLL for (uint round = 0; round < ROUNDS; round++) { CROSSING(STAGE) }
    // The global fence is for a target that is also a leaf: another work-item may have read its last element.
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    UNROLL for (uint round = 0; round < ROUNDS; round++) {
        const int row = LINE(ROW_SIZE), place = PLACE(ROW_SIZE);
        CROSSING(FETCH)
        if (top + row < rows && left * INNER + place < columns * INNER) {
            IN_Values values = IN_EVAL(leaves[round]);
            OUT_WRITE_ALL(values, batch, top + row, left * INNER + place);
        }
    }
}
