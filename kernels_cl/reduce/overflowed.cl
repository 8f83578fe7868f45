// Looks again at each product that came out infinite. NumPy multiplies in order, so if its running product
// underflows first it stays zero, however large the rest is. A work-item walks a row in that order, and stops
// as soon as it overflows too, which is mostly within a few hundred factors.
//
// OPERAND, MULTIPLY  the fuser's function for the factors, and their product.
// FOUND              the reader of the products, which OUT then writes.
// OVERFLOWS(v)       whether a value is infinite.

KERNEL void redo_overflowed(IN_PARAMS, FOUND_PARAMS, OUT_PARAMS, idx_t count, idx_t length, idx_t each) {
    for (idx_t row = (idx_t)get_global_id(0) * each, last = min(row + each, count); row < last; row++) {
        OUT_T product = FOUND_READ(row);
        if (!OVERFLOWS(product)) continue;
        product = OPERAND(IN_ARGS, IN_LOAD(row, 0), (IN_Rows){0});
        for (idx_t at = 1; at < length && !OVERFLOWS(product); at++)
            product = MULTIPLY(product, OPERAND(IN_ARGS, IN_LOAD(row, at), (IN_Rows){0}));
        if (!OVERFLOWS(product)) OUT_WRITE(product, row);
    }
}
