// Summing gapless floats over an axis that is not their last, with the crew. It needs `blocks.h`.
//
// Each result starts at zero and takes its terms in order, as in NumPy. A piece is a strip of columns that stays
// in the first-level cache, of one or more of the outer axis's items.

static struct {
    RowsLoop add;
    char *source, *result;
    npy_intp outer, count, inner, itemsize, strip, strips, outer_in_piece;
    char has_errors[MOST_MEMBERS];
} planes;

static void sum_piece(int member, npy_intp piece) {
    const npy_intp size = planes.itemsize, first = piece / planes.strips * planes.outer_in_piece;
    const npy_intp column = piece % planes.strips * planes.strip, columns = least(planes.strip, planes.inner - column);
    const npy_intp row_steps[3] = {0, planes.inner * size, 0}, steps[3] = {size, size, size};
    clear_float_errors();
    for (npy_intp item = first; item < least(first + planes.outer_in_piece, planes.outer); item++) {
        char *sums = planes.result + (item * planes.inner + column) * size;
        char *data[3] = {sums, planes.source + (item * planes.count * planes.inner + column) * size, sums};
        memset(sums, 0, columns * size);
        planes.add(data, planes.count, columns, row_steps, steps);
    }
    if (has_float_errors()) planes.has_errors[member] = 1;
}

// Returns whether there was no floating-point error.
static int sum_planes(RowsLoop add, char *source, char *result, npy_intp outer, npy_intp count, npy_intp inner,
                      int itemsize, int members) {
    planes.add = add, planes.source = source, planes.result = result;
    planes.outer = outer, planes.count = count, planes.inner = inner, planes.itemsize = itemsize;
    planes.strips = parts(inner * itemsize, BLOCK_BYTES), planes.strip = parts(parts(inner, planes.strips), 16) * 16;
    planes.strips = parts(inner, planes.strip);
    planes.outer_in_piece = parts(PIECE_WORK, count * least(inner, planes.strip));
    memset(planes.has_errors, 0, sizeof planes.has_errors);
    const npy_intp work = outer * count * inner, pieces = parts(outer, planes.outer_in_piece) * planes.strips;
    share_work(sum_piece, pieces, work, members);
    return memchr(planes.has_errors, 1, sizeof planes.has_errors) == NULL;
}
