// Stores an operand as tensor.cl reads it: as 16-bit floats, in lines of aligned 16-byte words.
//
// IN       the reader of (batch, line, place in the line).
// PLANES   1 to copy float16. 3 to split float32 into bfloat16s, each of which rounds what the earlier ones left.
//          They have 8 bits each, so their sum is exact.
// LINE_PARTS, PLACE_PARTS   1 for real values. For complex64, see below.
// ALONG_INNER   1 if the lines run along the inner dimension.

// Within this range, no product of two parts has a bit that float32 lacks, and no share's sum overflows. A value
// outside it, other than zero, sets the flag that leaves the product to tiled.cl.
#define SMALLEST 0x1p-50f
#define LARGEST 0x1p55f

// A complex product is a real one with twice the inner dimension and twice the columns. Each x + iy of the left
// operand becomes the row (x, y), and each of the right operand the block with the rows (x, y) and (-y, x). So a
// line may become two, and a place in it two. This gives eight values of the real matrix.
INLINE float8 read_word(IN_PARAMS, idx_t batch, idx_t line, idx_t place) {
    const IN_T v = IN_READ(batch, line / LINE_PARTS, place / PLACE_PARTS);
#if PLACE_PARTS == 2
    float8 word;
    if (line % LINE_PARTS == 0) word.even = v.x, word.odd = LINE_PARTS == 2 && ALONG_INNER ? -v.y : v.y;
    else word.even = ALONG_INNER ? v.y : -v.y, word.odd = v.x;
    return word;
#elif LINE_PARTS == 2
    return line % 2 ? v.y : v.x;
#else
    return v;
#endif
}

// A line of `length` values takes up `pitch` words, and a plane `size` words.
KERNEL void matmul_planes(IN_PARAMS, __global uint4 *planes, __global int *is_unfit, idx_t lines, idx_t length, idx_t pitch, idx_t size) {
    const idx_t i = get_global_id(0), line = i / pitch, batch = line / lines, place = (i - line * pitch) * 8;
    if (i >= size || place >= length) return;
    float8 rest = read_word(IN_ARGS, batch, line - batch * lines, place);
#if PLANES > 1
    const float8 magnitude = fabs(rest);
    if (any((rest != 0) & ~((magnitude >= SMALLEST) & (magnitude <= LARGEST))) && !*is_unfit) atomic_or(is_unfit, 1);
    UNROLL for (int p = 0; p < PLANES; p++) {
        const uint8 rounded = (as_uint8(rest) + 0x8000u) & 0xffff0000u;
        planes[p * size + i] = rounded.even >> 16 | rounded.odd;
        rest -= as_float8(rounded);
    }
#else
    planes[i] = as_uint4(f16x8_to_bits(rest));
#endif
}
