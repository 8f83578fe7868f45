// `np.where` as an inner loop. Its operands are a mask, the two choices, and the result. And `a[mask] = value`.

#include <string.h>

#include "batch_types.h"

// Without a branch, which a mask that looks random would mislead half the time.
#define CHOOSE(T, mask_step, a_step, b_step, out_step) \
    for (; i < n; i++) { \
        T x, y, all = -(T)(mask[i * (mask_step)] != 0); \
        memcpy(&x, a + i * (a_step), sizeof x), memcpy(&y, b + i * (b_step), sizeof y); \
        x = (x & all) | (y & ~all); \
        memcpy(out + i * (out_step), &x, sizeof x); \
    }

#if defined(__GNUC__)
// Whole vectors, where each choice is a run or one value.
#define CHOOSE_VECTORS(T, Signed) \
    if (steps[0] == 1 && steps[3] == size && (!steps[1] || steps[1] == size) && (!steps[2] || steps[2] == size)) { \
        enum { LANES = 32 / sizeof(T) }; \
        typedef Signed Vector __attribute__((vector_size(32), aligned(1))); \
        Signed first_a, first_b; \
        memcpy(&first_a, a, size), memcpy(&first_b, b, size); \
        Vector x = (Vector){0} + first_a, y = (Vector){0} + first_b, wide; \
        const int a_is_run = steps[1] != 0, b_is_run = steps[2] != 0; \
        for (; i + LANES <= n; i += LANES) { \
            WIDEN(Signed, wide, mask + i); \
            if (a_is_run) x = *(const Vector *)(a + i * size); \
            if (b_is_run) y = *(const Vector *)(b + i * size); \
            wide = wide == 0; \
            *(Vector *)(out + i * size) = (y & wide) | (x & ~wide); \
        } \
    }
#else
#define CHOOSE_VECTORS(T, Signed)
#endif

#define DEFINE_CHOICE(attributes, name, T, Signed) \
    attributes static void name(char **data, npy_intp const *count, npy_intp const *steps, void *unused) { \
        const char *mask = data[0], *a = data[1], *b = data[2]; \
        char *out = data[3]; \
        const npy_intp n = *count, size = sizeof(T); \
        npy_intp i = 0; \
        CHOOSE_VECTORS(T, Signed) \
        CHOOSE(T, steps[0], steps[1], steps[2], steps[3]) \
    }
#define DEFINE_CHOICES(attributes, prefix) \
    DEFINE_CHOICE(attributes, prefix##_choose_1, npy_uint8, npy_int8) \
    DEFINE_CHOICE(attributes, prefix##_choose_2, npy_uint16, npy_int16) \
    DEFINE_CHOICE(attributes, prefix##_choose_4, npy_uint32, npy_int32) \
    DEFINE_CHOICE(attributes, prefix##_choose_8, npy_uint64, npy_int64) \
    static const InnerLoop prefix##_choices[] = { \
        prefix##_choose_1, prefix##_choose_2, prefix##_choose_4, prefix##_choose_8};

#define WIDEN(Signed, wide, bytes) for (int lane = 0; lane < LANES; lane++) wide[lane] = (bytes)[lane]
DEFINE_CHOICES(, portable)
#undef WIDEN
#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define WIDEN(Signed, wide, bytes) \
    wide = (Vector)(size == 8   ? _mm256_cvtepu8_epi64(FOUR_BYTES(bytes)) \
                    : size == 4 ? _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(bytes))) \
                    : size == 2 ? _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(bytes))) \
                                : _mm256_loadu_si256((const __m256i *)(bytes)))
#define FOUR_BYTES(bytes) ({ int four; memcpy(&four, bytes, 4); _mm_cvtsi32_si128(four); })
DEFINE_CHOICES(__attribute__((target("avx2"))), avx2)
#define BEST_CHOICES (__builtin_cpu_supports("avx2") ? avx2_choices : portable_choices)
#else
#define BEST_CHOICES portable_choices
#endif

static void choose_16(char **data, npy_intp const *count, npy_intp const *steps, void *unused) {
    for (npy_intp i = 0; i < *count; i++) {
        int which = data[0][i * steps[0]] ? 1 : 2;
        memmove(data[3] + i * steps[3], data[which] + i * steps[which], 16);
    }
}

static InnerLoop choice_loop(npy_intp itemsize) {
    return itemsize == 16 ? choose_16 : BEST_CHOICES[itemsize == 8 ? 3 : itemsize / 2];
}

#define COPY_ONE(to, from, size) \
    (size == 8 ? memcpy(to, from, 8) : size == 1 ? memcpy(to, from, 1) : size == 4 ? memcpy(to, from, 4) \
     : size == 2 ? memcpy(to, from, 2) : memcpy(to, from, 16))

// The operands are a gapless mask, one value, and the target. `itemsize` is the number itself, not its address.
// Where a stretch of the mask is all false, the target is not touched.
static void fill_where(char **data, npy_intp const *count, npy_intp const *steps, void *itemsize) {
    enum { STRETCH = 64 };
    const npy_intp size = (npy_intp)itemsize, step = steps[2], choice_steps[4] = {1, 0, step, step};
    const InnerLoop choose = step == size && size < 16 ? choice_loop(size) : NULL;
    for (npy_intp start = 0; start < *count; start += STRETCH) {
        const npy_intp length = *count - start < STRETCH ? *count - start : STRETCH;
        char *mask = data[0] + start, *target = data[2] + start * step, *operands[4] = {mask, data[1], target, target};
        npy_uint64 words[STRETCH / 8], any = length < STRETCH;
        if (!any) {
            memcpy(words, mask, STRETCH);
            for (int word = 0; word < STRETCH / 8; word++) any |= words[word];
        }
        if (any && choose) choose(operands, &length, choice_steps, NULL);
        else if (any)
            for (npy_intp i = 0; i < length; i++)
                if (mask[i]) COPY_ONE(target + i * step, data[1], size);
    }
}
