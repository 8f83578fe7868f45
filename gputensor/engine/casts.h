// Copies and casts between strided runs of elements, with the signature of a ufunc's inner loop.
//
// Casts from floats to narrow or unsigned integers, from complex numbers to real ones, and with float16 are left to
// NumPy.

#include "batch_types.h"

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
        if (steps[0] == sizeof(T) && steps[1] == sizeof(T)) copy_bytes(data[1], data[0], *count * sizeof(T)); \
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

typedef struct { npy_float32 real, imaginary; } Complex64;
typedef struct { npy_float64 real, imaginary; } Complex128;
#define AS_COMPLEX(T, Part, real, imaginary) ((T){(Part)(real), (Part)(imaginary)})

// A signed integer has the bits of the unsigned one.
#define DEFINE_CASTS(From, value) \
    DEFINE_LOOP(From##_to_float32, npy_##From, npy_float32, (npy_float32)(value)) \
    DEFINE_LOOP(From##_to_float64, npy_##From, npy_float64, (npy_float64)(value)) \
    DEFINE_LOOP(From##_to_complex128, npy_##From, Complex128, AS_COMPLEX(Complex128, npy_float64, value, 0)) \
    DEFINE_LOOP(From##_to_8, npy_##From, npy_uint8, (npy_uint8)(value)) \
    DEFINE_LOOP(From##_to_16, npy_##From, npy_uint16, (npy_uint16)(value)) \
    DEFINE_LOOP(From##_to_32, npy_##From, npy_uint32, (npy_uint32)(value)) \
    DEFINE_LOOP(From##_to_64, npy_##From, npy_uint64, (npy_uint64)(value))
#define INTEGER_CASTS(From) From##_to_8, From##_to_16, From##_to_32, From##_to_64
#define CASTS_OF(From) \
    {0, INTEGER_CASTS(From), INTEGER_CASTS(From), 0, From##_to_float32, From##_to_float64, 0, From##_to_complex128}

typedef npy_uint8 npy_truth;
DEFINE_CASTS(truth, x != 0)
DEFINE_CASTS(int8, x)
DEFINE_CASTS(int16, x)
DEFINE_CASTS(int32, x)
DEFINE_CASTS(int64, x)
DEFINE_CASTS(uint8, x)
DEFINE_CASTS(uint16, x)
DEFINE_CASTS(uint32, x)
// What does not fit becomes what the processor makes of it, as in NumPy.
DEFINE_LOOP(float32_to_int32, npy_float32, npy_int32, (npy_int32)x)
DEFINE_LOOP(float32_to_int64, npy_float32, npy_int64, (npy_int64)x)
DEFINE_LOOP(float64_to_int32, npy_float64, npy_int32, (npy_int32)x)
DEFINE_LOOP(float64_to_int64, npy_float64, npy_int64, (npy_int64)x)
DEFINE_LOOP(float32_to_float64, npy_float32, npy_float64, x)
DEFINE_LOOP(float32_to_complex64, npy_float32, Complex64, AS_COMPLEX(Complex64, npy_float32, x, 0))
DEFINE_LOOP(float32_to_complex128, npy_float32, Complex128, AS_COMPLEX(Complex128, npy_float64, x, 0))
DEFINE_LOOP(float64_to_float32, npy_float64, npy_float32, (npy_float32)x)
DEFINE_LOOP(float64_to_complex128, npy_float64, Complex128, AS_COMPLEX(Complex128, npy_float64, x, 0))
DEFINE_LOOP(complex64_to_complex128, Complex64, Complex128, AS_COMPLEX(Complex128, npy_float64, x.real, x.imaginary))

// By the codes of the source and the target, as in dtypes.pxd.
static const InnerLoop cast_loops[14][14] = {
    CASTS_OF(truth), CASTS_OF(int8), CASTS_OF(int16), CASTS_OF(int32), CASTS_OF(int64),
    CASTS_OF(uint8), CASTS_OF(uint16), CASTS_OF(uint32),
    [10] = {[3] = float32_to_int32, float32_to_int64,
            [11] = float32_to_float64, float32_to_complex64, float32_to_complex128},
    [11] = {[3] = float64_to_int32, float64_to_int64, [10] = float64_to_float32, [13] = float64_to_complex128},
    [12] = {[13] = complex64_to_complex128},
};
