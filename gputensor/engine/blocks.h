// Running a batch, a block of elements at a time.
//
// All the steps run on one block before any runs on the next. So what a step reads is mostly in the first-level
// cache, where an earlier one left it, and a value that nothing keeps needs only a block's worth of scratch
// memory. numexpr works in the same way. Blocks are independent, so the crew shares them out.
//
// The elements form rows of `row_length`. A block is some whole rows, or a part of one.

#include <string.h>

#include "batch_types.h"
#include "crew.h"
#include "float_errors.h"
#include "trials.h"

// Small enough that a few blocks fit the first-level cache, and large enough to repay a call.
#define BLOCK_BYTES 8192
// The most that one block of one place can take.
#define SLOT_BYTES (LONGEST_FOLD * 16 + 128)
// The work, in elements times steps, that is worth one more thread; that is worth waking one; and of one piece.
#define WORTH_A_MEMBER 12000
#define WORTH_WAKING 250000
#define PIECE_WORK 8000
// A job with this much work is always shared.
#define WORTH_TRUSTING 1000000

typedef struct {
    Access access;
    // Its storage's number in the batch, or -1.
    int member;
    // Whether its values are needed only within the batch.
    int is_scratch, is_written;
    // A number that is an operand.
    npy_uint64 value[2];
    // The rest is worked out as the batch starts. `slot` counts blocks of scratch memory.
    int last_use, slot;
    npy_intp row_step, step;
} Place;

typedef struct {
    Action action;
    // The inputs, and then the output.
    int count, places[4];
    InnerLoop function;
    RowsLoop rows;
    void *extra;
    int by_rows;
} Step;

typedef struct {
    npy_intp size, row_length;
    int step_count, place_count;
    // What an element costs, in additions.
    int weight;
    Step steps[MOST_STEPS];
    Place places[MOST_PLACES];
    // The floating-point errors that each member has met in each step.
    unsigned char errors[MOST_MEMBERS][MOST_STEPS];
    char *scratch[MOST_MEMBERS];
    npy_intp row_count, block_rows, block_columns, blocks_in_row, block_count, blocks_in_piece, slot_bytes;
} Batch;

static Batch batch;

static inline npy_intp least(npy_intp a, npy_intp b) { return a < b ? a : b; }
static inline npy_intp parts(npy_intp whole, npy_intp part) { return (whole + part - 1) / part; }

#define COPY_RUN(size) \
    for (npy_intp i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, size)

static inline void copy_run(char *to, npy_intp to_step, const char *from, npy_intp from_step, npy_intp count,
                            int itemsize) {
    if (to_step == itemsize && from_step == itemsize && count * itemsize >= 64) copy_bytes(to, from, count * itemsize);
    else if (itemsize == 8) COPY_RUN(8);
    else if (itemsize == 4) COPY_RUN(4);
    else if (itemsize == 1) COPY_RUN(1);
    else if (itemsize == 2) COPY_RUN(2);
    else COPY_RUN(16);
}

// Copy `count` elements of an access, from number `start` on, to a gapless run, or with `is_outward` from one.
static void copy_access(const Access *access, npy_intp start, npy_intp count, char *run, int is_outward) {
    const int last = access->rank - 1, itemsize = access->itemsize;
    const npy_intp length = access->lengths[last], step = access->steps[last], shift = access->shifts[last];
    npy_intp index[ACCESS_RANK], shifted[ACCESS_RANK], column = start % length;
    char *row = access->data;
    start /= length;
    for (int axis = last - 1; axis >= 0; start /= access->lengths[axis--]) {
        index[axis] = start % access->lengths[axis];
        shifted[axis] = (index[axis] + access->shifts[axis]) % access->lengths[axis];
        row += shifted[axis] * access->steps[axis];
    }
    for (;;) {
        // Short rows, as of a point's coordinates, go down each column in turn.
        if (length < 12 && last && access->lengths[last - 1] > 2 * length && !column && !access->is_shifted) {
            const npy_intp down = access->steps[last - 1];
            const npy_intp rows = least((count - 1) / length, access->lengths[last - 1] - 1 - index[last - 1]);
            for (npy_intp k = 0; k < length; k++) {
                if (is_outward) copy_run(row + k * step, down, run + k * itemsize, length * itemsize, rows, itemsize);
                else copy_run(run + k * itemsize, length * itemsize, row + k * step, down, rows, itemsize);
            }
            row += rows * down, run += rows * length * itemsize, count -= rows * length;
            index[last - 1] += rows, shifted[last - 1] += rows;
        }
        npy_intp place = column + shift < length ? column + shift : column + shift - length;
        npy_intp part = length - (place > column ? place : column);
        part = part < count ? part : count;
        if (is_outward) copy_run(row + place * step, step, run, itemsize, part, itemsize);
        else copy_run(run, itemsize, row + place * step, step, part, itemsize);
        if (!(count -= part)) return;
        run += part * itemsize;
        if ((column += part) < length) continue;
        column = 0;
        for (int axis = last - 1; axis >= 0; axis--) {
            row += access->steps[axis];
            if (++shifted[axis] == access->lengths[axis]) row -= shifted[axis] * access->steps[axis], shifted[axis] = 0;
            if (++index[axis] < access->lengths[axis]) break;
            index[axis] = 0;
        }
    }
}

// Reduce each of some gapless rows, by the calls that NumPy would make.
static void fold_rows(InnerLoop function, void *extra, int from_first, char *rows, npy_intp count, npy_intp length,
                      char *results, int itemsize) {
    const npy_intp steps[3] = {0, itemsize, 0}, rest = length - from_first;
    if (!from_first) memset(results, 0, count * itemsize);
    else copy_run(results, itemsize, rows, length * itemsize, count, itemsize);
    // NumPy takes so few terms in order, so a column at a time gives the same bits, in far fewer calls.
    for (npy_intp column = from_first; length < 8 && column < length; column++) {
        char *data[3] = {results, rows + column * itemsize, results};
        const npy_intp down[3] = {itemsize, length * itemsize, itemsize};
        function(data, &count, down, extra);
    }
    for (npy_intp row = 0; length >= 8 && row < count; row++, results += itemsize) {
        char *data[3] = {results, rows + (row * length + from_first) * itemsize, results};
        function(data, &rest, steps, extra);
    }
}

static void run_block(int member, npy_intp row, npy_intp rows, npy_intp column, npy_intp columns) {
    const npy_intp start = row * batch.row_length + column, count = rows * columns;
    for (int number = 0; number < batch.step_count; number++) {
        const Step *step = &batch.steps[number];
        const Access *first = &batch.places[step->places[0]].access;
        char *data[4];
        npy_intp row_steps[4], steps[4];
        for (int k = 0; k < step->count; k++) {
            const Place *place = &batch.places[step->places[k]];
            row_steps[k] = place->row_step, steps[k] = place->step;
            data[k] = place->is_scratch ? batch.scratch[member] + place->slot * batch.slot_bytes
                                        : place->access.data + row * place->row_step + column * place->step;
        }
        if (step->action == PACK) {
            copy_access(first, start, count, data[1], 0);
        } else if (step->action == UNPACK) {
            copy_access(&batch.places[step->places[1]].access, start, count, data[0], 1);
        } else if (step->action != APPLY_LOOP) {
            fold_rows(step->function, step->extra, step->action == FOLD_FROM_FIRST, data[0], rows, columns, data[1],
                      first->itemsize);
        } else if (step->rows) {
            step->rows(data, step->by_rows ? rows : 1, step->by_rows ? columns : count, row_steps, steps);
        } else if (!step->by_rows) {
            step->function(data, &count, steps, step->extra);
        } else {
            for (npy_intp each = 0; each < rows; each++) {
                char *at[4];
                for (int k = 0; k < step->count; k++) at[k] = data[k] + each * row_steps[k];
                step->function(at, &columns, steps, step->extra);
            }
        }
        int errors = has_float_errors();
        if (errors) batch.errors[member][number] |= numpy_float_errors(errors), feclearexcept(FLOAT_ERRORS);
    }
}

static void share_work(Piece run, npy_intp pieces, npy_intp work, int members) {
    members = (int)least(least(members, pieces), work / WORTH_A_MEMBER);
    if (members > 1 && work < WORTH_TRUSTING && is_better_alone(work)) members = 1;
    share_out(run, pieces, members, work < WORTH_WAKING);
}

static void run_piece(int member, npy_intp piece) {
    npy_intp block = piece * batch.blocks_in_piece, end = least(block + batch.blocks_in_piece, batch.block_count);
    clear_float_errors();
    for (; block < end; block++) {
        npy_intp row = block / batch.blocks_in_row * batch.block_rows;
        npy_intp column = block % batch.blocks_in_row * batch.block_columns;
        run_block(member, row, least(batch.block_rows, batch.row_count - row), column,
                  least(batch.block_columns, batch.row_length - column));
    }
}

// Give each scratch place a slot that is free from its first use to its last.
static void assign_slots(void) {
    int unused[MOST_STEPS], unused_count = 0, slots = 0;
    for (int number = 0; number < batch.step_count; number++) {
        const Step *step = &batch.steps[number];
        Place *output = &batch.places[step->places[step->count - 1]];
        // Our own arithmetic may overwrite an input. Some of NumPy's loops take another way if asked to.
        for (int pass = 0; pass < 2; pass++) {
            if (pass == (step->rows != NULL) && output->is_scratch && output->slot < 0)
                output->slot = unused_count ? unused[--unused_count] : slots++;
            for (int k = 0; k < step->count; k++) {
                Place *place = &batch.places[step->places[k]];
                if (place->is_scratch && place->last_use == number && (place == output) == pass)
                    unused[unused_count++] = place->slot, place->last_use = -1;
            }
        }
    }
}

// The scratch memory of a member of the crew. Most of it is never touched.
static int has_scratch(int member) {
    char *memory = batch.scratch[member] ? NULL : (char *)malloc(MOST_STEPS * SLOT_BYTES + 64);
    if (memory) batch.scratch[member] = memory + -(size_t)memory % 64;
    return batch.scratch[member] != NULL;
}

// Run the batch, with up to `members` threads. Member 0 must have its scratch memory.
static void run_batch(int members) {
    int itemsize = 4, folds = 0;
    batch.row_length = batch.row_length ? batch.row_length : batch.size;
    for (int number = 0; number < batch.place_count; number++) {
        Place *place = &batch.places[number];
        const Access *access = &place->access;
        place->slot = -1, place->step = access->steps[access->rank - 1];
        place->row_step = access->rank == 1 ? batch.row_length * place->step : access->steps[0];
        itemsize = access->itemsize > itemsize ? access->itemsize : itemsize;
    }
    for (int number = 0; number < batch.step_count; number++) {
        Step *step = &batch.steps[number];
        step->by_rows = 0, folds |= step->action >= FOLD_FROM_ZERO;
        for (int k = 0; k < step->count; k++) {
            batch.places[step->places[k]].last_use = number;
            step->by_rows |= batch.places[step->places[k]].access.rank > 1;
        }
    }
    assign_slots();
    const npy_intp block = BLOCK_BYTES / itemsize;
    batch.row_count = batch.size / batch.row_length;
    batch.block_rows = batch.row_length < block ? block / batch.row_length : 1;
    // A row is cut evenly, at whole vectors.
    npy_intp columns = folds ? batch.row_length : parts(batch.row_length, parts(batch.row_length, block));
    batch.block_columns = least(parts(columns, 64) * 64, batch.row_length);
    batch.blocks_in_row = parts(batch.row_length, batch.block_columns);
    batch.block_count = parts(batch.row_count, batch.block_rows) * batch.blocks_in_row;
    const npy_intp elements = batch.block_rows * batch.block_columns;
    // With a gap, since some of NumPy's loops take operands that touch to overlap.
    batch.slot_bytes = parts(elements * itemsize, 64) * 64 + 64;
    batch.blocks_in_piece = parts(PIECE_WORK, elements * batch.weight);
    const npy_intp work = batch.size * batch.weight, pieces = parts(batch.block_count, batch.blocks_in_piece);
    for (int member = 1; member < members; member++) members = has_scratch(member) ? members : member;
    share_work(run_piece, pieces, work, members);
    for (int member = 1; member < members; member++)
        for (int number = 0; number < batch.step_count; number++)
            if (batch.errors[member][number])
                batch.errors[0][number] |= batch.errors[member][number], batch.errors[member][number] = 0;
}
