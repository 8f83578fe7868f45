// Radix selection: each pass counts one digit of the keys that are still in question, and keeps the bin that
// holds the k-th smallest. A last pass writes the results in order of index, so they are the same on every run.
// After Alabi et al., "Fast k-selection algorithms for graphics processing units" (2012), with the early stop,
// and the choice of a bin fused into the next pass, of Zhang et al., "Parallel top-k algorithms on GPU" (2023).
//
// `select_rows` gives each row to one group. The other kernels share a long row among groups, a chunk to each.
// Needs gpu_tile.cl or cpu_tile.cl; cut.cl has the other defines.
//
// CHUNKED  1 for the kernels that share a row.

#define OWN_BINS (BINS / GROUP)
#define EACH_OWN_BIN(b) for (int b = 0; b < OWN_BINS; b++)
#define GROUP_KERNEL KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1)))

// Narrows a cut to one bin, given each work-item's share of the counts.
INLINE Cut narrow(__local Shared *shared, const idx_t *counts, Cut cut, idx_t k) {
    idx_t own = 0, total;
    EACH_OWN_BIN(b) own += counts[b];
    idx_t below = cut.all.below + sum_before(shared, own, &total);
    if (below < k && k <= below + own) {
        const int shift = digit_shift(cut);
        EACH_OWN_BIN(b) {
            if (below < k && k <= below + counts[b]) {
                const key_t low = cut.low + ((key_t)(ITEM * OWN_BINS + b) << shift);
                const Cut narrowed = {low, low + (((key_t)1 << shift) - 1), {below, counts[b]}};
                shared->cut = narrowed;
            }
            below += counts[b];
        }
    }
    SYNC();
    return shared->cut;
}

INLINE void clear_bins(__local Shared *shared) {
    EACH_OWN_BIN(b) shared->bins[b * GROUP + ITEM] = 0;
    SYNC();
}

#if !CHUNKED

GROUP_KERNEL void select_rows(JOB_PARAMS, idx_t rows, idx_t run) {
    __local Shared shared;
    Tile tile;
    const idx_t first_row = (idx_t)get_group_id(0) * run;
    for (idx_t row = first_row; row < min(first_row + run, rows); row++) {
        Cut cut = whole_range(count);
        if (count <= TILE) {
            load_tile(JOB_ARGS, row, 0, &tile);
#if !GPU_SHAPED
            cut = bisect(&tile, k);
#endif
        }
        while (!is_settled(cut, k)) {
            clear_bins(&shared);
            for (idx_t first = 0; first < count; first += TILE) {
                if (count > TILE) load_tile(JOB_ARGS, row, first, &tile);
                count_tile(&shared, &tile, cut);
            }
            SYNC();
            idx_t counts[OWN_BINS];
            EACH_OWN_BIN(b) counts[b] = shared.bins[ITEM * OWN_BINS + b];
            cut = narrow(&shared, counts, cut, k);
        }
        Tally before = {0, 0};
        for (idx_t first = 0; first < count; first += TILE) {
            if (count > TILE) load_tile(JOB_ARGS, row, first, &tile);
            emit_tile(JOB_ARGS, &shared, row, first, &tile, cut, &before);
        }
    }
}

#else

#define PASSES ((KEY_BITS + DIGIT_BITS - 1) / DIGIT_BITS)
// Counts are added in 32 bits, so each 2^31 candidates of a row have a histogram of their own.
#define SHEET(i) (idx_t)((long)(i) >> 31)
#define SHEETS (SHEET(count - 1) + 1)
#define HISTOGRAM(pass, sheet) (histograms + ((row * PASSES + (pass)) * SHEETS + (sheet)) * BINS)
#define CHUNK_PARAMS JOB_PARAMS, __global uint *histograms, __global Tally *tallies, idx_t chunk_size
// Declares a group's row, chunk and range of candidates.
#define FIND_CHUNK                                                                  \
    const idx_t chunks = (count - 1) / chunk_size + 1, group = get_group_id(0);     \
    const idx_t row = group / chunks, chunk = group % chunks;                       \
    const idx_t start = chunk * chunk_size, end = start + min(chunk_size, count - start)

// The cut after some passes. Every group works it out again, which is cheaper than a launch that does so once.
INLINE Cut replay(__local Shared *shared, __global const uint *histograms, idx_t row, idx_t count, idx_t k,
                  int passes) {
    Cut cut = whole_range(count);
    for (int pass = 0; pass < passes && !is_settled(cut, k); pass++) {
        idx_t counts[OWN_BINS];
        EACH_OWN_BIN(b) counts[b] = 0;
        for (idx_t sheet = 0; sheet < SHEETS; sheet++)
            EACH_OWN_BIN(b) counts[b] += HISTOGRAM(pass, sheet)[ITEM * OWN_BINS + b];
        cut = narrow(shared, counts, cut, k);
    }
    return cut;
}

GROUP_KERNEL void select_clear(__global uint *histograms) {
    EACH_OWN_BIN(b) histograms[get_group_id(0) * BINS + b * GROUP + ITEM] = 0;
}

GROUP_KERNEL void select_count(CHUNK_PARAMS, idx_t pass) {
    __local Shared shared;
    Tile tile;
    FIND_CHUNK;
    const Cut cut = replay(&shared, histograms, row, count, k, pass);
    clear_bins(&shared);
    for (idx_t first = is_settled(cut, k) ? end : start; first < end; first += TILE) {
        load_tile(JOB_ARGS, row, first, &tile);
        count_tile(&shared, &tile, cut);
    }
    SYNC();
    EACH_OWN_BIN(b) {
        const uint counted = shared.bins[b * GROUP + ITEM];
        if (counted) atomic_add(HISTOGRAM(pass, SHEET(start)) + b * GROUP + ITEM, counted);
    }
}

INLINE Tally total_of(__local Shared *shared, Tally own) {
    Tally total;
    sum_before(shared, own.below, &total.below);
    sum_before(shared, own.inside, &total.inside);
    return total;
}

GROUP_KERNEL void select_tally(CHUNK_PARAMS) {
    __local Shared shared;
    Tile tile;
    FIND_CHUNK;
    const Cut cut = replay(&shared, histograms, row, count, k, PASSES);
    Tally own = {0, 0};
    for (idx_t first = start; first < end; first += TILE) {
        load_tile(JOB_ARGS, row, first, &tile);
        tally_tile(&tile, cut, &own);
    }
    own = total_of(&shared, own);
    if (ITEM == 0) tallies[group] = own;
}

GROUP_KERNEL void select_emit(CHUNK_PARAMS) {
    __local Shared shared;
    Tile tile;
    FIND_CHUNK;
    const Cut cut = replay(&shared, histograms, row, count, k, PASSES);
    Tally before = {0, 0};
    for (idx_t other = group - chunk + ITEM; other < group; other += GROUP)
        before.below += tallies[other].below, before.inside += tallies[other].inside;
    before = total_of(&shared, before);
    const Tally own = tallies[group];
    const bool has_results = PARTITION || own.below || (own.inside && before.inside < k - cut.all.below);
    for (idx_t first = has_results ? start : end; first < end; first += TILE) {
        load_tile(JOB_ARGS, row, first, &tile);
        emit_tile(JOB_ARGS, &shared, row, first, &tile, cut, &before);
    }
}

#endif
