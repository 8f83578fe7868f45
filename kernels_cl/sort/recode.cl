// Values to codes and back, around a sort of unsigned integers on a CPU. It follows codes.cl.
//
// Each work-item takes `run` elements. The source may be the target.

#define RECODE(name, function) \
    __kernel void name(__global const Code *source, idx_t offset, __global Code *target, idx_t size, idx_t run) { \
        idx_t i = (idx_t)get_global_id(0) * run, end = min(i + run, size); \
        for (source += offset; i + 16 <= end; i += 16) { \
            Code block[16]; \
            UNROLL for (int l = 0; l < 16; l++) block[l] = source[i + l]; \
            UNROLL for (int l = 0; l < 16; l++) target[i + l] = function(block[l]); \
        } \
        for (; i < end; i++) target[i] = function(source[i]); \
    }

RECODE(sort_encode, encode)
RECODE(sort_decode, decode)
