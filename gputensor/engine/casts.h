// Copies and casts between strided runs of elements, with the signature of a ufunc's inner loop.
//
// Casts from floats to integers, and those with float16 or complex numbers, are left to NumPy.

typedef void (*InnerLoop)(char **, npy_intp const *, npy_intp const *, void *);

#define DEFINE_LOOP(name, From, To, expression) \
    static void name(char **data, npy_intp const *count, npy_intp const *steps, void *unused) { \
        const char *from = data[0]; \
        char *to = data[1]; \
        const npy_intp n = *count, from_step = steps[0], to_step = steps[1]; \
        From x; \
        To y; \
        if (from_step == sizeof(From) && to_step == sizeof(To)) \
            for (npy_intp i = 0; i < n; i++) MOVE(from + i * sizeof(From), to + i * sizeof(To), expression) \
        else if (from_step == 0 && to_step == sizeof(To)) \
            for (npy_intp i = 0; i < n; i++) MOVE(from, to + i * sizeof(To), expression) \
        else \
            for (npy_intp i = 0; i < n; i++) MOVE(from + i * from_step, to + i * to_step, expression) \
    }
#define MOVE(from, to, expression) { memcpy(&x, from, sizeof x); y = expression; memcpy(to, &y, sizeof y); }

#define DEFINE_COPY(name, T) \
    DEFINE_LOOP(name##_strided, T, T, x) \
    static void name(char **data, npy_intp const *count, npy_intp const *steps, void *unused) { \
        if (steps[0] == sizeof(T) && steps[1] == sizeof(T)) memmove(data[1], data[0], *count * sizeof(T)); \
        else name##_strided(data, count, steps, unused); \
    }

typedef struct { npy_uint64 parts[2]; } Pair;
DEFINE_COPY(copy_1, npy_uint8)
DEFINE_COPY(copy_2, npy_uint16)
DEFINE_COPY(copy_4, npy_uint32)
DEFINE_COPY(copy_8, npy_uint64)
DEFINE_COPY(copy_16, Pair)

static InnerLoop copy_loop(npy_intp itemsize) {
    return itemsize == 8 ? copy_8 : itemsize == 4 ? copy_4 : itemsize == 1 ? copy_1 : itemsize == 2 ? copy_2 : copy_16;
}

// The casts that arithmetic between dtypes needs most: to int64, float32 and float64.
#define DEFINE_CASTS(From, value) \
    DEFINE_LOOP(From##_to_int64, npy_##From, npy_int64, (npy_int64)(value)) \
    DEFINE_LOOP(From##_to_float32, npy_##From, npy_float32, (npy_float32)(value)) \
    DEFINE_LOOP(From##_to_float64, npy_##From, npy_float64, (npy_float64)(value))
#define CASTS_OF(From) {From##_to_int64, From##_to_float32, From##_to_float64}

typedef npy_uint8 npy_truth;
DEFINE_CASTS(truth, x != 0)
DEFINE_CASTS(int8, x)
DEFINE_CASTS(int16, x)
DEFINE_CASTS(int32, x)
DEFINE_CASTS(int64, x)
DEFINE_CASTS(uint8, x)
DEFINE_CASTS(uint16, x)
DEFINE_CASTS(uint32, x)
DEFINE_LOOP(float32_to_float64, npy_float32, npy_float64, x)
DEFINE_LOOP(float64_to_float32, npy_float64, npy_float32, (npy_float32)x)

// By the source's code, as in dtypes.pxd. The targets are int64, float32 and float64.
static const InnerLoop cast_loops[14][3] = {
    CASTS_OF(truth), CASTS_OF(int8), CASTS_OF(int16), CASTS_OF(int32), CASTS_OF(int64),
    CASTS_OF(uint8), CASTS_OF(uint16), CASTS_OF(uint32), {0}, {0},
    {0, 0, float32_to_float64}, {0, float64_to_float32, 0}, {0}, {0},
};
