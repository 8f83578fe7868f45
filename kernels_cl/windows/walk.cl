// How the kernels for sliding windows walk their result, which has the coordinates (outer, row, column, inner).
//
// WIDTH  elements in a vector, which runs along the inner coordinate. A pixel has `vectors` of them.
// A GPU's work-item takes one vector. A CPU's takes `run` lines, each a row of one outer coordinate.

#define DIVISOR(name) idx_t name, idx_t name##_magic, idx_t name##_shift
#define OVER(n, name) divide1((n), name, name##_magic, name##_shift)

// The fields of `Windows` in primitives/windows.py, for the rows and then the columns; then the result's sizes.
#define WINDOW_PARAMS \
    idx_t height, idx_t width, idx_t down, idx_t across, idx_t tall, idx_t wide, idx_t top, idx_t left, \
    DIVISOR(row_stride), DIVISOR(column_stride), DIVISOR(rows), DIVISOR(columns), DIVISOR(vectors), idx_t lines, idx_t run

#if GPU_SHAPED
#define EACH_VECTOR \
    const idx_t item = get_global_id(0), pixel = OVER(item, vectors), inner = (item - pixel * vectors) * WIDTH; \
    const idx_t line = OVER(pixel, columns), column = pixel - line * columns; \
    const idx_t outer = OVER(line, rows), row = line - outer * rows; \
    if (line < lines)
#else
#define EACH_VECTOR \
    for (idx_t line = get_group_id(0) * run, end = line + min(run, lines - line); line < end; line++) \
        for (idx_t outer = OVER(line, rows), row = line - outer * rows, column = 0; column < columns; column++) \
            for (idx_t inner = 0; inner < vectors * WIDTH; inner += WIDTH)
#endif
