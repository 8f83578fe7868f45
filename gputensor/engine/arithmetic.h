// Arithmetic on floats, over rows of strided elements.
//
// Each is exactly rounded, so these loops give the bits and raise the flags that NumPy's do. They take many rows
// in one call, where NumPy's take one, which matters for the short rows of a small grid.

#include "batch_types.h"

#if defined(__GNUC__)
// Whole vectors of a row whose operands each are a run, or one value.
#define VECTORS(T, OP, x_is_run, y_is_run) { \
    typedef T Vector __attribute__((vector_size(32), aligned(sizeof(T)))); \
    enum { LANES = 32 / sizeof(T) }; \
    Vector x, y; \
    for (int lane = 0; lane < LANES; lane++) x[lane] = *(const T *)a, y[lane] = *(const T *)b; \
    _Pragma("GCC unroll 4") for (; i + LANES <= length; i += LANES) { \
        if (x_is_run) x = *(const Vector *)((const T *)a + i); \
        if (y_is_run) y = *(const Vector *)((const T *)b + i); \
        *(Vector *)((T *)out + i) = x OP y; \
    } \
}
#else
#define VECTORS(T, OP, x_is_run, y_is_run) {}
#endif

#define EACH_ROW(T, OP, vectors) \
    for (npy_intp row = 0; row < rows; row++) { \
        const char *a = data[0] + row * a_row, *b = data[1] + row * b_row; \
        char *out = data[2] + row * out_row; \
        npy_intp i = 0; \
        vectors \
        for (; i < length; i++) \
            *(T *)(out + i * out_step) = *(const T *)(a + i * a_step) OP *(const T *)(b + i * b_step); \
    }

#define DEFINE_ROWS(attributes, name, T, OP) \
    attributes static void name(char **given, npy_intp rows, npy_intp length, const npy_intp *row_steps, \
                                const npy_intp *steps) { \
        char *const data[3] = {given[0], given[1], given[2]}; \
        const npy_intp a_row = row_steps[0], b_row = row_steps[1], out_row = row_steps[2]; \
        const npy_intp a_step = steps[0], b_step = steps[1], out_step = steps[2], size = sizeof(T); \
        if (out_step == size && a_step == size && b_step == size) EACH_ROW(T, OP, VECTORS(T, OP, 1, 1)) \
        else if (out_step == size && a_step == size && !b_step) EACH_ROW(T, OP, VECTORS(T, OP, 1, 0)) \
        else if (out_step == size && !a_step && b_step == size) EACH_ROW(T, OP, VECTORS(T, OP, 0, 1)) \
        else EACH_ROW(T, OP, {}) \
    }

// For one operand. `VECTOR` is the expression for a vector `x`, and `SCALAR` that for a number.
#if defined(__GNUC__)
#define UNARY_VECTORS(T, VECTOR) \
    typedef T Vector __attribute__((vector_size(32), aligned(sizeof(T)))); \
    for (; is_run && i + (npy_intp)(32 / sizeof(T)) <= length; i += 32 / sizeof(T)) { \
        const Vector x = *(const Vector *)((const T *)a + i); \
        *(Vector *)((T *)out + i) = VECTOR; \
    }
#else
#define UNARY_VECTORS(T, VECTOR)
#endif
#define DEFINE_UNARY(attributes, name, T, VECTOR, SCALAR) \
    attributes static void name(char **given, npy_intp rows, npy_intp length, const npy_intp *row_steps, \
                                const npy_intp *steps) { \
        const npy_intp a_row = row_steps[0], out_row = row_steps[1], a_step = steps[0], out_step = steps[1]; \
        const int is_run = a_step == sizeof(T) && out_step == sizeof(T); \
        const char *a = given[0]; \
        char *out = given[1]; \
        for (npy_intp row = 0; row < rows; row++, a += a_row, out += out_row) { \
            npy_intp i = 0; \
            UNARY_VECTORS(T, VECTOR) \
            for (; i < length; i++) { \
                const T x = *(const T *)(a + i * a_step); \
                *(T *)(out + i * out_step) = SCALAR; \
            } \
        } \
    }

#define DEFINE_TYPE(attributes, prefix, T) \
    DEFINE_ROWS(attributes, prefix##_add_##T, T, +) \
    DEFINE_ROWS(attributes, prefix##_subtract_##T, T, -) \
    DEFINE_ROWS(attributes, prefix##_multiply_##T, T, *) \
    DEFINE_ROWS(attributes, prefix##_divide_##T, T, /) \
    DEFINE_UNARY(attributes, prefix##_square_##T, T, x * x, x * x) \
    DEFINE_UNARY(attributes, prefix##_negative_##T, T, -x, -x) \
    DEFINE_UNARY(attributes, prefix##_positive_##T, T, x, x)
#define LOOPS_OF(prefix, T) { \
    prefix##_add_##T, prefix##_subtract_##T, prefix##_multiply_##T, prefix##_divide_##T, \
    prefix##_square_##T, prefix##_sqrt_##T, prefix##_negative_##T, prefix##_positive_##T}
#define DEFINE_ALL(attributes, prefix) \
    DEFINE_TYPE(attributes, prefix, float) \
    DEFINE_TYPE(attributes, prefix, double) \
    static const RowsLoop prefix##_loops[2][8] = {LOOPS_OF(prefix, float), LOOPS_OF(prefix, double)};

// C has no square root of a vector, so only NumPy's own is portable.
#define portable_sqrt_float NULL
#define portable_sqrt_double NULL
DEFINE_ALL(, portable)
#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
DEFINE_UNARY(__attribute__((target("avx2"))), avx2_sqrt_float, float, _mm256_sqrt_ps(x),
             _mm_cvtss_f32(_mm_sqrt_ss(_mm_set_ss(x))))
DEFINE_UNARY(__attribute__((target("avx2"))), avx2_sqrt_double, double, _mm256_sqrt_pd(x),
             _mm_cvtsd_f64(_mm_sqrt_pd(_mm_set_sd(x))))
DEFINE_ALL(__attribute__((target("avx2"))), avx2)
#define BEST_LOOPS (__builtin_cpu_supports("avx2") ? avx2_loops : portable_loops)
#else
#define BEST_LOOPS portable_loops
#endif

// `operation` counts through the names in `LOOPS_OF`. The result may be NULL.
static RowsLoop arithmetic_loop(int operation, int is_double) { return BEST_LOOPS[is_double][operation]; }
