// What the kernels of the blocked factorisations share. It follows `linalg/values.cl`.
//
// THREADS  work-items in a group.

#define GROUP_KERNEL __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define SYNC_MEMORY() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

// A stack of matrices as parameters: its buffer, its offset, and the strides of its three axes.
#define STACK(type, x) __global type *x, idx_t x##_offset, idx_t x##_apart, idx_t x##_down, idx_t x##_across
// Points `x` at one of its matrices, whose elements AT then reaches.
#define PICK(x, matrix) x += x##_offset + (idx_t)(matrix) * x##_apart
#define AT(x, i, j) x[(idx_t)(i) * x##_down + (idx_t)(j) * x##_across]
// The same for a matrix in column order.
#define IN_COLUMNS(x, i, j) x[(idx_t)(i) + (idx_t)(j) * x##_across]

#define ZERO from_real(0)

// A divisor as two factors. The second is 1 unless the reciprocal alone would leave the normal range.
typedef struct { VALUE reciprocal; PART scale; } Divisor;

INLINE Divisor divisor_of(VALUE a) {
    const PART size = magnitude(a), scale = size < 0x1p-100f ? 0x1p60f : size > 0x1p100f ? 0x1p-4f : 1;
    const Divisor found = {over(from_real(1), a * scale), scale};
    return found;
}

INLINE VALUE divided(VALUE a, Divisor by) { return times(a, by.reciprocal) * by.scale; }
