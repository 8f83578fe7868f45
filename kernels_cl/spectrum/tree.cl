// What the kernels of divide and conquer share. It follows `linalg/orthogonal.cl`, with real values.
//
// A band falls into *blocks* where an element beside the diagonal is negligible. A block is halved again and again,
// into *pieces*. A table lists the pieces that one launch takes, and may be repeated for each matrix of a stack.
// A piece's vectors are the rows of a square on the diagonal of an n by n matrix, which has zeros elsewhere.
//
// A piece of a bidiagonal matrix has one more column than rows, unless it ends its block. It then has one more
// right vector, which it takes to zero. Its halves leave out the row between them.
//
// SINGULAR    1 for a bidiagonal matrix, and 0 for a tridiagonal one.
// REAL_LISTS, INDEX_LISTS   how many lists of n reals, and of n indices, there is room for with each matrix.

typedef struct {
    idx_t batch;
    int start, middle, stop, block_start, block_stop;
    int size;
    // 1 if it has the extra column.
    int extra;
} Piece;

#define PIECE_PARAMS const __global int *table, idx_t first_piece, idx_t pieces, idx_t n, __global PART *reals, __global int *indices

INLINE Piece piece_in(const __global int *table, idx_t pieces, idx_t number) {
    const __global int *entry = table + number % pieces * 6;
    Piece piece;
    piece.batch = entry[0] + number / pieces, piece.start = entry[1], piece.middle = entry[2], piece.stop = entry[3];
    piece.block_start = entry[4], piece.block_stop = entry[5];
    piece.size = piece.stop - piece.start, piece.extra = SINGULAR && piece.stop < piece.block_stop;
    return piece;
}
#define PIECE(number) piece_in(table + first_piece * 6, pieces, number)

// The lists of reals. A piece has the part of each that starts at its first row.
enum {
    VALUES,  // one for each vector
    UNITS,  // what LAPACK would have divided the piece by
    POLES,  // the halves' values in ascending order, scaled; then only those that are kept
    WEIGHTS,  // of the poles, in the secular equation
    COSINES, SINES,  // of the rotations that deflate
    ORIGINS, OFFSETS,  // a root is its nearest pole, and an offset from that
    RIGHT_SCALES, LEFT_SCALES,  // what gives the vector of a root the length of 1
    EXACT_WEIGHTS
};
// The lists of indices.
enum {
    ORDER,  // the vector of each pole
    COUNTS,
    SOURCES,  // the vectors that are kept, and then those that are deflated
    UPPER, LOWER,  // the places in SOURCES of those with elements in the first half, and in the second
    FIRSTS, SECONDS  // the vectors that each rotation turns
};
// The places in COUNTS.
enum { KEPT, IN_UPPER, IN_LOWER, ROTATIONS };

#define ALL_REALS(batch, list) (reals + ((batch) * REAL_LISTS + (list)) * n)
#define ALL_INDICES(batch, list) (indices + ((batch) * INDEX_LISTS + (list)) * n)
#define REALS(list) (ALL_REALS(piece.batch, list) + piece.start)
#define INDICES(list) (ALL_INDICES(piece.batch, list) + piece.start)
#define BAND (bands + (piece.batch * n + piece.start) * 2)
// A piece's square.
#define SQUARE_OF(vectors) ((vectors) + (piece.batch * n + piece.start) * n + piece.start)

// The distance from one pole to another. For singular values the secular equation is in their squares.
INLINE PART gap(PART pole, PART origin) { return SINGULAR ? (pole - origin) * (pole + origin) : pole - origin; }
