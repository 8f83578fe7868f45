// Adds sliding windows back into an image, which is often called col2im. Each pixel gathers from the windows
// that cover it, in a fixed order, so it needs no atomics.
//
// IN   reads (outer, window row, window column, row in the window, column in the window, inner).
// OUT  writes the image. walk.cl has the rest.

// The last window that starts at or before a place in the padded image, or -1.
#define LAST_WINDOW(place, stride, count) (place < 0 ? -1 : min(OVER(place, stride), count - 1))

KERNEL void fold_windows(IN_PARAMS, OUT_PARAMS, WINDOW_PARAMS) {
    EACH_VECTOR {
        const idx_t y = row + top, x = column + left, rightmost = LAST_WINDOW(x, column_stride, across);
        IN_T total = 0;
        for (idx_t r = LAST_WINDOW(y, row_stride, down); r >= 0 && y - r * row_stride < tall; r--)
            for (idx_t c = rightmost; c >= 0 && x - c * column_stride < wide; c--)
                total += IN_READ(outer, r, c, y - r * row_stride, x - c * column_stride, inner);
        OUT_WRITE(total, outer, row, column, inner);
    }
}
