// Which tile of a product's result a GPU's group takes.

// `matrix` counts the batches of each share of the inner dimension in turn.
typedef struct { uint matrix; idx_t row, column; } Corner;

// Tiles are taken in bands that are `band` of them high, so that the groups in flight share operands in the L2 cache.
INLINE Corner corner_of(uint band, idx_t rows, int tile_rows, idx_t columns, int tile_columns) {
    const uint down = (rows + tile_rows - 1) / tile_rows, across = (columns + tile_columns - 1) / tile_columns;
    const uint group = get_group_id(0), tile = group % (down * across), first = tile / (band * across) * band;
    const uint height = min(down - first, band), place = tile - first * across;
    const Corner corner = {group / (down * across), (idx_t)(first + place % height) * tile_rows, (idx_t)(place / height) * tile_columns};
    return corner;
}
