// How the kernels for sliding windows walk their result, which has the coordinates (outer, row, column, inner).
//
// WIDTH  elements in a vector, which runs along the inner coordinate. A pixel has `vectors` of them.
// A GPU's work-item takes one vector. A CPU's takes `run` lines, each a row of one outer coordinate.

// The fields of `Windows` in primitives/windows.py, for the rows and then the columns.
#define WINDOW_PARAMS \
    idx_t height, idx_t width, idx_t down, idx_t across, idx_t tall, idx_t wide, idx_t row_stride, idx_t column_stride, \
    idx_t top, idx_t left, idx_t lines, idx_t vectors, idx_t run

#if GPU_SHAPED
#define EACH_VECTOR(rows, columns) \
    const idx_t item = get_global_id(0), pixel = item / vectors, inner = (item - pixel * vectors) * WIDTH; \
    const idx_t line = pixel / columns, column = pixel - line * columns, outer = line / rows, row = line - outer * rows; \
    if (line < lines)
#else
#define EACH_VECTOR(rows, columns) \
    for (idx_t line = get_group_id(0) * run, end = line + min(run, lines - line); line < end; line++) \
        for (idx_t outer = line / rows, row = line - outer * rows, column = 0; column < columns; column++) \
            for (idx_t inner = 0; inner < vectors * WIDTH; inner += WIDTH)
#endif
