// The products of passes.cl on a GPU. A group's work-items form a grid, DOWN by ACROSS. Each holds MINE by THEIRS
// scores and MINE by SPAN / ACROSS sums in registers, and operands reach it through slabs of local memory, as in
// matmul/tiled.cl. No slab is transposed: rows are dealt out in turn and padded, so their words lie in different banks.
//
// DOWN, ACROSS  the grid. The ACROSS work-items that share some rows are a team, and lie in one warp.
// DEPTH         the columns in a slab of `dots`.
// STEP          the rows in a slab of `accumulate`.
// RUN, WORD     the values in 16 bytes, and their type.
// SCRATCH       the values that local memory holds.

#define THREADS (DOWN * ACROSS)
#define OWN (DOWN * MINE)
#define OTHER (ACROSS * THEIRS)
#define TEAM ((int)((uint)get_local_id(0) / ACROSS))
#define SEAT ((int)((uint)get_local_id(0) % ACROSS))
#define OWN_ROW(i) (TEAM + (i) * DOWN)
#define OTHER_ROW(j) (SEAT + (j) * ACROSS)
#define EACH_THEIRS(j) UNROLL for (int j = 0; j < THEIRS; j++)
#define EACH_SUM(c) UNROLL for (int c = 0; c < SPAN / ACROSS; c++)
#define EACH_OF_WORD(l) UNROLL for (int l = 0; l < RUN; l++)
#define PASS __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1), vec_type_hint(float16)))
// Further unrolling overflows NVIDIA's instruction cache, and any takes other compilers seconds.
#if NVIDIA
#define SOME_UNROLLING _Pragma("unroll 2")
#else
#define SOME_UNROLLING _Pragma("unroll 1")
#endif
#define READ_WORD(p, values) CAT(WORD, _unpack)(*(__local const WORD *)(p), values)

typedef struct { Matrix m; idx_t first; } Held;
typedef struct { S values[MINE][SPAN / ACROSS]; } Sums;

INLINE void hold(Held *held, Matrix m, idx_t first) { held->m = m, held->first = first; }

INLINE bool in_words(Matrix m) {
    return m.across == 1 && ((m.down | m.columns) & (RUN - 1)) == 0 && (size_t)m.data % sizeof(WORD) == 0;
}

// Copy a part of a matrix to a slab, with zeros past its edges.
INLINE void stage(__local S *slab, Matrix m, idx_t row, idx_t column, const int rows, const int columns) {
    const uint thread = get_local_id(0), words = columns / RUN;
    if (in_words(m)) {
        const int r = thread / words, c = thread % words * RUN, jump = THREADS / words;
        const bool inside = column + c < m.columns;
        __global const S *from = m.data + (column + c) + (long)(row + r) * m.down;
        UNROLL for (int down = 0; down < rows; down += jump)
            if (jump <= rows || r < rows)
                *(__local WORD *)(slab + (r + down) * (columns + RUN) + c) =
                    inside && row + r + down < m.rows ? *(__global const WORD *)(from + down * m.down) : (WORD)0;
    } else {
        _Pragma("unroll 1") for (uint at = thread; at < rows * columns; at += THREADS) {
            const int r = at / columns, c = at % columns;
            slab[r * (columns + RUN) + c] = row + r < m.rows && column + c < m.columns ? *AT(m, row + r, column + c) : 0;
        }
    }
}

INLINE void dots(T tile[MINE][THEIRS], Held *held, Matrix other, idx_t first, __local S *scratch) {
    __local S *left = scratch, *right = scratch + OWN * (DEPTH + RUN);
    EACH_MINE(i) EACH_THEIRS(j) tile[i][j] = 0;
    _Pragma("unroll 1") for (idx_t column = 0; column < other.columns; column += DEPTH) {
        barrier(CLK_LOCAL_MEM_FENCE);
        stage(left, held->m, held->first, column, OWN, DEPTH);
        stage(right, other, first, column, OTHER, DEPTH);
        barrier(CLK_LOCAL_MEM_FENCE);
        const int depth = min(other.columns - column, (idx_t)DEPTH);
        SOME_UNROLLING for (int k = 0; k < depth; k += RUN) {
            S a[MINE][RUN], b[RUN];
            EACH_MINE(i) READ_WORD(left + OWN_ROW(i) * (DEPTH + RUN) + k, a[i]);
            EACH_THEIRS(j) {
                READ_WORD(right + OTHER_ROW(j) * (DEPTH + RUN) + k, b);
                EACH_OF_WORD(l) EACH_MINE(i) tile[i][j] = fma(a[i][l], b[l], tile[i][j]);
            }
        }
    }
}

INLINE void clear(Sums *sums, idx_t columns) { EACH_MINE(i) EACH_SUM(c) sums->values[i][c] = 0; }

INLINE void rescale(Sums *sums, const T factors[MINE], idx_t columns) {
    EACH_MINE(i) EACH_SUM(c) sums->values[i][c] *= factors[i];
}

INLINE void accumulate(Sums *sums, T tile[MINE][THEIRS], Matrix other, idx_t first, idx_t column, __local S *scratch) {
    __local S *weights = scratch + TEAM * MINE, *slab = scratch + OTHER * (OWN + RUN);
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_THEIRS(j) UNROLL for (int i = 0; i < MINE; i += RUN) {
        S word[RUN];
        EACH_OF_WORD(l) word[l] = tile[i + l][j];
        *(__local WORD *)(weights + OTHER_ROW(j) * (OWN + RUN) + i) = CAT(WORD, _pack)(word);
    }
    _Pragma("unroll 1") for (int row = 0; row < OTHER; row += STEP) {
        if (row) barrier(CLK_LOCAL_MEM_FENCE);
        stage(slab, other, first + row, column, STEP, SPAN);
        barrier(CLK_LOCAL_MEM_FENCE);
        SOME_UNROLLING for (int line = 0; line < STEP; line += 4)
            UNROLL for (int k = 0; k < 4; k++) {
                S a[MINE], b[SPAN / ACROSS];
                UNROLL for (int i = 0; i < MINE; i += RUN) READ_WORD(weights + (row + line + k) * (OWN + RUN) + i, a + i);
                UNROLL for (int c = 0; c < SPAN / ACROSS; c += RUN)
                    READ_WORD(slab + (line + k) * (SPAN + RUN) + SEAT * RUN + c * ACROSS, b + c);
                EACH_MINE(i) EACH_SUM(c) sums->values[i][c] = fma(a[i], b[c], sums->values[i][c]);
            }
    }
}

// A result's rows are always runs.
INLINE void store(const Sums *sums, Matrix out, idx_t first, idx_t column) {
    const bool whole = in_words(out);
    EACH_MINE(i) UNROLL for (int c = 0; c < SPAN / ACROSS; c += RUN) {
        const idx_t row = first + OWN_ROW(i), at = column + SEAT * RUN + c * ACROSS;
        if (row >= out.rows || at >= out.columns) continue;
        __global S *to = out.data + (row * out.down + at);
        if (whole) *(__global WORD *)to = CAT(WORD, _pack)(sums->values[i] + c);
        else EACH_OF_WORD(l) if (at + l < out.columns) to[l] = sums->values[i][c + l];
    }
}

// Give each member of a team the sum, or the largest, of their values.
INLINE void share_in_team(T values[MINE], const bool largest, __local S *scratch) {
#if NVIDIA
    EACH_MINE(i) UNROLL for (int apart = 1; apart < ACROSS; apart *= 2) {
        union { S value; uint words[BITS / 32]; } other = {values[i]};
        UNROLL for (int w = 0; w < BITS / 32; w++)
            asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(other.words[w]) : "r"(apart));
        values[i] = largest ? fmax(values[i], other.value) : values[i] + other.value;
    }
#else
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_MINE(i) scratch[OWN_ROW(i) * ACROSS + SEAT] = values[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_MINE(i) {
        __local const S *team = scratch + OWN_ROW(i) * ACROSS;
        values[i] = team[0];
        for (int seat = 1; seat < ACROSS; seat++) values[i] = largest ? fmax(values[i], team[seat]) : values[i] + team[seat];
    }
#endif
}
