// Values to unsigned integers and back, around a CPU's sort of those. It follows codes.cl.
//
// INDEXED  1 to put each code above its position in the row, in 64 bits. Sorting those is a stable argsort.
// Each work-item takes `run` elements. The source may be the target, if their elements have one size.

#if INDEXED
typedef ulong Packed;
#define PACK(bits, place) upsample((uint)encode(bits), (uint)(place))
#define UNPACK(packed, place) (uint)(packed)
#else
typedef Code Packed;
#define PACK(bits, place) encode(bits)
#define UNPACK(packed, place) decode(packed)
#endif

#define RECODE(name, Source, function) \
    KERNEL void name(__global const Source *source, idx_t offset, __global Packed *target, idx_t length, \
                     idx_t size, idx_t run) { \
        idx_t i = (idx_t)get_global_id(0) * run, end = min(i + run, size); \
        source += offset; \
        for (idx_t row = i - i % length; i < end; row += length) { \
            idx_t stop = row + min(length, end - row); \
            for (; i + 16 <= stop; i += 16) { \
                Source block[16]; \
                UNROLL for (int l = 0; l < 16; l++) block[l] = source[i + l]; \
                UNROLL for (int l = 0; l < 16; l++) target[i + l] = function(block[l], i - row + l); \
            } \
            for (; i < stop; i++) target[i] = function(source[i], i - row); \
        } \
    }

RECODE(sort_encode, Code, PACK)
RECODE(sort_decode, Packed, UNPACK)
