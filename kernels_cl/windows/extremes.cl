// The largest or smallest pixel of each sliding window, and its place there. Generic source: see common.cl.
//
// IN          reads the image, of values T.
// OUT, PLACE  write the results. PLACE_ELEMENT is the C type of a place.
// LARGEST     1 or 0. walk.cl has the rest.

KERNEL void window_extremes(IN_PARAMS, OUT_PARAMS, PLACE_PARAMS, WINDOW_PARAMS) {
    EACH_VECTOR {
        const idx_t y = row * row_stride - top, x = column * column_stride - left;
        const idx_t first_i = max(-y, (idx_t)0), first_j = max(-x, (idx_t)0);
        T best = (S)(LARGEST ? -INFINITY : INFINITY);
        T_MASK place = (SIGNED)(first_i * wide + first_j);
        for (idx_t i = first_i; i < min(tall, height - y); i++)
            for (idx_t j = first_j; j < min(wide, width - x); j++) {
                T value = IN_READ(outer, y + i, x + j, inner);
                T_MASK wins = !(LARGEST ? value <= best : value >= best) && best == best;
                best = wins ? value : best;
                place = wins ? (T_MASK)(SIGNED)(i * wide + j) : place;
            }
        OUT_WRITE(best, outer, row, column, inner);
        PLACE_WRITE(CONVERT(PLACE_ELEMENT, place), outer, row, column, inner);
    }
}
