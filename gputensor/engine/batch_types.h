// What a batch is made of. `batch.pyx` writes it, and `blocks.h` runs it.

#ifndef BATCH_TYPES
#define BATCH_TYPES

#include <string.h>

#define ACCESS_RANK 6
#define MOST_STEPS 128
#define MOST_PLACES 256
// A row that is reduced must fit one block.
#define LONGEST_FOLD 2048

typedef void (*InnerLoop)(char **, npy_intp const *, npy_intp const *, void *);
// The operands and then the result each have an address, a step between rows and a step along them, in bytes.
typedef void (*RowsLoop)(char **data, npy_intp rows, npy_intp length, const npy_intp *row_steps,
                         const npy_intp *steps);

// Where each element of an operation lies in one operand. Axes are merged wherever that is possible, and steps
// count bytes. Along each axis, element i is the one at (i + shift) % length.
typedef struct {
    char *data;
    int rank, itemsize, is_shifted;
    npy_intp lengths[ACCESS_RANK], steps[ACCESS_RANK], shifts[ACCESS_RANK];
} Access;

typedef enum {
    // An inner loop over places of one axis, or of two whose second is the batch's row.
    APPLY_LOOP,
    // A copy from any access to a gapless place, and the reverse.
    PACK, UNPACK,
    // An inner loop that reduces each row, from zero or from its first element.
    FOLD_FROM_ZERO, FOLD_FROM_FIRST,
} Action;

// For a few kilobytes glibc uses an instruction that, on AMD's processors, is ten times slower if the target lies
// just past the source within a page, as after `roll(x, 1)`. Shorter pieces avoid that. They may not overlap.
static inline void copy_bytes(char *to, const char *from, npy_intp count) {
    for (npy_intp piece; count > 0; to += piece, from += piece, count -= piece) {
        piece = count > 2048 && count <= 65536 ? 2048 : count;
        memmove(to, from, piece);
    }
}

#endif
