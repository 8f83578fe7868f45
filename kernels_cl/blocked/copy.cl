// Copies a band of each of a stack of matrices, and fills the rest with zeros, apart from one diagonal of ones.
// A tile passes through local memory, so that both sides are reached along their memory. The target's runs
// along its rows. It follows `matrices.cl`.
//
// SOURCE  the type that is read. The target's is VALUE.
// TILE    the side of a tile.

#define EACH_LINE(line) UNROLL for (int line = thread / TILE, pass = 0; pass < TILE * TILE / THREADS; pass++, line += THREADS / TILE)

// Diagonals are numbered by row less column. Those from `lowest` to `highest` are copied.
GROUP_KERNEL void copy_band(STACK(VALUE, target), STACK(const SOURCE, source), idx_t rows, idx_t columns,
                            idx_t lowest, idx_t highest, idx_t ones, idx_t conjugates) {
    __local VALUE tile[TILE][TILE + 1];
    const uint down = (rows + TILE - 1) / TILE, across = (columns + TILE - 1) / TILE, group = get_group_id(0);
    const idx_t top = (idx_t)(group / across % down) * TILE, left = (idx_t)(group % across) * TILE;
    const int thread = get_local_id(0), lane = thread % TILE;
    const bool crosses = abs(source_down) < abs(source_across);
    PICK(target, group / across / down), PICK(source, group / across / down);

    EACH_LINE(line) {
        const int i = crosses ? lane : line, j = crosses ? line : lane;
        const idx_t diagonal = top + i - (left + j);
        VALUE value = from_real(diagonal == ones);
        if (top + i < rows && left + j < columns && diagonal >= lowest && diagonal <= highest)
            value = CAT(convert_, VALUE)(AT(source, top + i, left + j));
        tile[i][j] = conjugates ? conjugate(value) : value;
    }
    SYNC();
    EACH_LINE(i) if (top + i < rows && left + lane < columns) AT(target, top + i, left + lane) = tile[i][lane];
}
