// The four operations of arithmetic on floats, over rows of strided elements.
//
// Each is exactly rounded, so these loops give the bits and raise the flags that NumPy's do. They take many rows
// in one call, where NumPy's take one, which matters for the short rows of a small grid.

// The operands and then the result each have an address, a step between rows and a step along them, in bytes.
typedef void (*RowsLoop)(char *const *data, npy_intp rows, npy_intp length, const npy_intp *row_steps,
                         const npy_intp *steps);

#if defined(__GNUC__)
// Whole vectors of a row whose operands each are a run, or one value.
#define VECTORS(T, OP, x_is_run, y_is_run) { \
    typedef T Vector __attribute__((vector_size(32), aligned(sizeof(T)))); \
    enum { LANES = 32 / sizeof(T) }; \
    Vector x, y; \
    for (int lane = 0; lane < LANES; lane++) x[lane] = *(const T *)a, y[lane] = *(const T *)b; \
    for (; i + LANES <= length; i += LANES) { \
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
    attributes static void name(char *const *given, npy_intp rows, npy_intp length, const npy_intp *row_steps, \
                                const npy_intp *steps) { \
        char *const data[3] = {given[0], given[1], given[2]}; \
        const npy_intp a_row = row_steps[0], b_row = row_steps[1], out_row = row_steps[2]; \
        const npy_intp a_step = steps[0], b_step = steps[1], out_step = steps[2], size = sizeof(T); \
        if (out_step == size && a_step == size && b_step == size) EACH_ROW(T, OP, VECTORS(T, OP, 1, 1)) \
        else if (out_step == size && a_step == size && !b_step) EACH_ROW(T, OP, VECTORS(T, OP, 1, 0)) \
        else if (out_step == size && !a_step && b_step == size) EACH_ROW(T, OP, VECTORS(T, OP, 0, 1)) \
        else EACH_ROW(T, OP, {}) \
    }

#define DEFINE_TYPE(attributes, prefix, T) \
    DEFINE_ROWS(attributes, prefix##_add_##T, T, +) \
    DEFINE_ROWS(attributes, prefix##_subtract_##T, T, -) \
    DEFINE_ROWS(attributes, prefix##_multiply_##T, T, *) \
    DEFINE_ROWS(attributes, prefix##_divide_##T, T, /)
#define LOOPS_OF(prefix, T) {prefix##_add_##T, prefix##_subtract_##T, prefix##_multiply_##T, prefix##_divide_##T}
#define DEFINE_ALL(attributes, prefix) \
    DEFINE_TYPE(attributes, prefix, float) \
    DEFINE_TYPE(attributes, prefix, double) \
    static const RowsLoop prefix##_loops[2][4] = {LOOPS_OF(prefix, float), LOOPS_OF(prefix, double)};

DEFINE_ALL(, portable)
#if defined(__x86_64__) && defined(__GNUC__)
DEFINE_ALL(__attribute__((target("avx2"))), avx2)
#define BEST_LOOPS (__builtin_cpu_supports("avx2") ? avx2_loops : portable_loops)
#else
#define BEST_LOOPS portable_loops
#endif

// `operation` counts through +, -, * and /.
static RowsLoop arithmetic_loop(int operation, int is_double) { return BEST_LOOPS[is_double][operation]; }
