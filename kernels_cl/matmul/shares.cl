// Adds up the partial results of a product whose inner dimension was shared out, in a fixed order.
//
// OUT      the writer of (batch, row, column), with result.cl.
// VALUE    the type of the partial results, which lie one whole result after another.
// SHARERS  work-items that add up one element, STRIDE apart in their group.

// They are of the `size` elements from `first` on.
KERNEL void matmul_shares(__global const VALUE *partial, RESULT_PARAMS, idx_t rows, idx_t columns, idx_t first, idx_t size, idx_t shares) {
    __local VALUE shared[SHARERS > 1 ? SHARERS * STRIDE : 1];
    if (IS_IDLE) return;
    const int lane = (uint)get_local_id(0) / STRIDE;
    const idx_t i = (idx_t)get_group_id(0) * STRIDE + (idx_t)((uint)get_local_id(0) % STRIDE);
    VALUE sum = (VALUE)0;
    if (i < size) _Pragma("unroll 4") for (idx_t share = lane; share < shares; share += SHARERS)
        sum = CAT(VALUE, _plus)(sum, partial[share * size + i]);
    sum = sum_shared(sum, lane, shared);
    const idx_t line = (first + i) / columns, batch = line / rows;
    if (lane == 0 && i < size) STORE(sum, batch, line - batch * rows, first + i - line * columns);
}
