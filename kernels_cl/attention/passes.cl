// Attention in memory linear in the sequence, after Dao, "FlashAttention-2" (2023), with the running softmax of
// Milakov and Gimelshein, "Online normalizer calculation for softmax" (2018).
//
// A group owns a block of OWN queries or keys, and walks the others in blocks of OTHER, skipping those that causality
// hides. Each gradient is summed by its owner, so no atomics are needed and every run gives the same bits. tiles.cl
// or lanes.cl supplies the two products: `dots` makes a tile of own rows by other rows, and `accumulate` adds such a
// tile times the other rows to the sums. Generic source: see common.cl.
//
// KIND          the pass: FORWARD, QUERIES for the gradient of q, or KEYS for those of k and v.
// MINE, THEIRS  a work-item's part of a tile: vectors of own rows, and other rows.
// SPAN          the columns of a result that one group sums. A wider head takes several groups.
// STARTS        a reader of where each operand's matrix starts, for a batch.
// MASKED        0, BOOLEAN or ADDITIVE. HIDE is then the mask's reader, of (batch, other row, own row).

#define FORWARD 0
#define QUERIES 1
#define KEYS 2
#define BOOLEAN 1
#define ADDITIVE 2
#define HIDDEN ((T)(-INFINITY))

#if MASKED
#define MASK_PARAMS HIDE_PARAMS,
#define MASK_ARGS HIDE_ARGS,
#else
#define MASK_PARAMS
#define MASK_ARGS
#endif

// exp(x) for x <= 0. A CPU is slow to make a subnormal number, even from -inf, and slow to multiply by one.
INLINE T weight_of(T x) {
    const S least = BITS == 32 ? -87 : -708;
    return GPU_SHAPED ? exp(x) : x < least ? (T)0 : exp(x < least ? (T)0 : x);
}

// What a group works on: its batch, first row and first column, and the other rows from `begin` to `end`.
typedef struct { idx_t batch, first, column, begin, end, owns, others; bool causal; } Job;

INLINE Job job_of(idx_t batches, idx_t spans, idx_t owns, idx_t others, bool causal) {
    const uint group = get_group_id(0), block = group / (uint)(batches * spans);
    Job job = {group / (uint)spans % (uint)batches, 0, group % (uint)spans * SPAN, 0, others, owns, others, causal};
    // The blocks that see the most go first, so that short ones fill the last wave.
    job.first = (KIND == KEYS ? (idx_t)block : (owns - 1) / OWN - (idx_t)block) * OWN;
    if (causal && KIND == KEYS) job.begin = job.first;
    if (causal && KIND != KEYS) job.end = min(others, job.first + OWN);
    return job;
}

// Turn a tile of dot products into scores. Every pass gets the same bits, so no weight can exceed 1.
INLINE void score(MASK_PARAMS T tile[MINE][THEIRS], Job job, idx_t other, S scale) {
    EACH_MINE(i) EACH_THEIRS(j) {
        tile[i][j] *= scale;
#if MASKED
        const HIDE_T mask = HIDE_READ(job.batch, min(other + OTHER_ROW(j), job.others - 1), min(job.first + OWN_ROW(i), job.owns - 1));
#if MASKED == BOOLEAN
        tile[i][j] = MASK(mask) ? tile[i][j] : HIDDEN;
#else
        tile[i][j] = CONVERT(S, mask) == HIDDEN ? HIDDEN : tile[i][j] + CONVERT(S, mask);
#endif
#endif
    }
    const bool diagonal = job.causal && (KIND == KEYS ? other < job.first + OWN : other + OTHER > job.first);
    if (diagonal || other + OTHER > job.others) EACH_MINE(i) EACH_THEIRS(j) {
        const T_INDEX own = job.first + OWN_ROW(i) + T_LANES;
        const idx_t row = other + OTHER_ROW(j);
        if (diagonal) tile[i][j] = F(select)(KIND == KEYS ? own <= row : own >= row, tile[i][j], HIDDEN);
        if (row >= job.others) tile[i][j] = HIDDEN;
    }
}

#define SHARED_PARAMS \
    MASK_PARAMS STARTS_PARAMS, idx_t batches, idx_t spans, idx_t queries, idx_t keys, idx_t width, idx_t value_width, \
    idx_t causal, S scale, MATRIX_PARAMS(q), MATRIX_PARAMS(k), MATRIX_PARAMS(v)
#define BEGIN(owns, others) \
    __local S scratch[SCRATCH] __attribute__((aligned(16))); \
    const Job job = job_of(batches, spans, owns, others, causal); \
    const STARTS_Values starts = STARTS_EVAL(STARTS_LOAD(job.batch, 0)); \
    const Matrix q = MATRIX(q, starts.v0, queries, width), k = MATRIX(k, starts.v1, keys, width); \
    const Matrix v = MATRIX(v, starts.v2, keys, value_width);
#define EACH_BLOCK(other) _Pragma("unroll 1") for (idx_t other = job.begin; other < job.end; other += OTHER)

#if KIND == FORWARD

// A query that has seen no key yet subtracts 0, which keeps its weights at 0.
INLINE T usable(T peak) { return peak == HIDDEN ? (T)0 : peak; }

PASS void attention(SHARED_PARAMS, MATRIX_PARAMS(out), __global S *peaks, __global S *shares) {
    BEGIN(queries, keys)
    const Matrix out = MATRIX(out, starts.v3, queries, value_width);
    const idx_t columns = value_width - job.column;
    Held held;
    Sums sums;
    T tile[MINE][THEIRS], peak[MINE], total[MINE], higher[MINE], factors[MINE];
    hold(&held, q, job.first);
    clear(&sums, columns);
    EACH_MINE(i) peak[i] = HIDDEN, total[i] = (T)0;
    EACH_BLOCK(other) {
        dots(tile, &held, k, other, scratch);
        score(MASK_ARGS tile, job, other, scale);
        EACH_MINE(i) {
            higher[i] = peak[i];
            EACH_THEIRS(j) higher[i] = tile[i][j] > higher[i] ? tile[i][j] : higher[i];
        }
        share_in_team(higher, true, scratch);
        EACH_MINE(i) {
            const T shift = usable(higher[i]);
            T added = (T)0;
            EACH_THEIRS(j) added += tile[i][j] = weight_of(tile[i][j] - shift);
            factors[i] = weight_of(peak[i] - shift);
            total[i] = fma(total[i], factors[i], added);
            peak[i] = higher[i];
        }
        rescale(&sums, factors, columns);
        accumulate(&sums, tile, v, other, job.column, scratch);
    }
    share_in_team(total, false, scratch);
    EACH_MINE(i) {
        const idx_t row = job.first + OWN_ROW(i);
        factors[i] = total[i] == (S)0 ? (T)0 : (S)1 / total[i];
        if (SEAT == 0 && job.column == 0 && row < queries) {
            F(scatter)(peaks + job.batch * queries, row + T_LANES, usable(peak[i]), queries - row);
            F(scatter)(shares + job.batch * queries, row + T_LANES, factors[i], queries - row);
        }
    }
    rescale(&sums, factors, columns);
    store(&sums, out, job.first, job.column);
}

#else

#define ROW_PARAMS __global const S *peaks, __global const S *shares, __global const S *means

// Replace a score by its weight, and the weight's gradient by that of the dot product.
INLINE void differentiate(T *weight, T *slope, T peak, T share, T mean, S scale) {
    *weight = weight_of(*weight - peak) * share;
    *slope = *weight * (*slope - mean) * scale;
}

#if KIND == QUERIES

PASS void attention_queries(SHARED_PARAMS, MATRIX_PARAMS(g), MATRIX_PARAMS(dq), ROW_PARAMS) {
    BEGIN(queries, keys)
    const Matrix g = MATRIX(g, starts.v3, queries, value_width), dq = MATRIX(dq, starts.v4, queries, width);
    Held held, held_g;
    Sums sums;
    T weights[MINE][THEIRS], slopes[MINE][THEIRS];
    hold(&held, q, job.first);
    hold(&held_g, g, job.first);
    clear(&sums, width - job.column);
    EACH_BLOCK(other) {
        dots(weights, &held, k, other, scratch);
        score(MASK_ARGS weights, job, other, scale);
        dots(slopes, &held_g, v, other, scratch);
        EACH_MINE(i) {
            const T_INDEX at = job.batch * queries + min(job.first + OWN_ROW(i) + T_LANES, (T_INDEX)(queries - 1));
            const T peak = F(gather)(peaks, at), share = F(gather)(shares, at), mean = F(gather)(means, at);
            EACH_THEIRS(j) differentiate(&weights[i][j], &slopes[i][j], peak, share, mean, scale);
        }
        accumulate(&sums, slopes, k, other, job.column, scratch);
    }
    store(&sums, dq, job.first, job.column);
}

#else

PASS void attention_keys(SHARED_PARAMS, MATRIX_PARAMS(g), MATRIX_PARAMS(dk), MATRIX_PARAMS(dv), ROW_PARAMS) {
    BEGIN(keys, queries)
    const Matrix g = MATRIX(g, starts.v3, queries, value_width), dk = MATRIX(dk, starts.v4, keys, width);
    const Matrix dv = MATRIX(dv, starts.v5, keys, value_width);
    Held held, held_v;
    Sums key_sums, value_sums;
    T weights[MINE][THEIRS], slopes[MINE][THEIRS];
    hold(&held, k, job.first);
    hold(&held_v, v, job.first);
    clear(&key_sums, width - job.column);
    clear(&value_sums, value_width - job.column);
    EACH_BLOCK(other) {
        dots(weights, &held, q, other, scratch);
        score(MASK_ARGS weights, job, other, scale);
        dots(slopes, &held_v, g, other, scratch);
        EACH_THEIRS(j) {
            const idx_t at = job.batch * queries + min(other + OTHER_ROW(j), queries - 1);
            const T peak = (T)peaks[at], share = (T)shares[at], mean = (T)means[at];
            EACH_MINE(i) differentiate(&weights[i][j], &slopes[i][j], peak, share, mean, scale);
        }
        accumulate(&value_sums, weights, g, other, job.column, scratch);
        accumulate(&key_sums, slopes, q, other, job.column, scratch);
    }
    store(&key_sums, dk, job.first, job.column);
    store(&value_sums, dv, job.first, job.column);
}

#endif
#endif
