// How an array is extended past its ends. backends/primitives/boundary.py draws each mode.

#define MODE_NEAREST 0
#define MODE_WRAP 1
#define MODE_REFLECT 2
#define MODE_MIRROR 3
#define MODE_CONSTANT 4

// The element that stands at an index, however far outside it is. The constant's is -1.
// `mode` may be an argument of the kernel: an index inside the array never looks at it.
INLINE idx_t extended(idx_t index, idx_t length, int mode) {
    if (index >= 0 && index < length) return index;
    if (mode == MODE_CONSTANT) return -1;
    if (mode == MODE_NEAREST || length == 1) return index < 0 ? 0 : length - 1;
    // Each turn is a copy of the array, and with a reflection every other one runs backwards.
    const idx_t span = length - (mode == MODE_MIRROR), distance = index < 0 ? -1 - index : index;
    const idx_t turns = distance < span ? 0 : distance - span < span ? 1 : distance / span;
    const idx_t rest = distance - turns * span, place = index < 0 ? span - 1 - rest : rest;
    return mode == MODE_WRAP || (turns & 1) == (index < 0) ? place : length - 1 - place;
}
