// A recursive filter along lines. Each lane of a vector, or each work-item of a GPU, filters one *run*: a whole
// line if there are enough lines, and else one of the equal chunks that a line is cut into.
//
// The states at a chunk's start follow from linearity, as in Nehab et al., "GPU-efficient recursive filtering and
// summed-area tables" (2011):
//
// 1. This kernel filters each chunk from states of zero, and keeps only the states at its end. It skips the
//    samples that are too early to reach them.
// 2. `carry.cl` adds what the earlier chunks leave in those states.
// 3. This kernel filters each chunk from its true states, and notes each line's first chunk that ends in a state
//    which is not finite.
// 4. `finish.cl` filters the few samples after the last chunk, or all from that first bad one.
//
// Generic source, after `step.cl`.
// ACROSS  1 if neighbouring lines are neighbours in memory, so that a vector is read across them. 0 if samples
//         are: then SPAN of them are read at once, and a CPU transposes WIDTH such vectors.
// BLOCK   samples of a run that are read before any is filtered.
// BUNDLE  vectors that a work-item takes in turn for each block, so that a CPU reads long rows of memory.

#define EACH_SAMPLE(t) UNROLL for (int t = 0; t < BLOCK; t++)
#define EACH_SPAN(t) UNROLL for (int t = 0; t < BLOCK; t += SPAN)
#define EACH_RUN(l) UNROLL for (int l = 0; l < WIDTH; l++)

// `starts` has the states at the end of each chunk. Until they are known it is null, and nothing is written.
KERNEL void recur_chunks(IN_PARAMS, OUT_PARAMS, __global const T1 *coefficients, __global const T1 *initial,
                         idx_t initial_offset, __global const T1 *starts, __global T1 *ends, __global int *first_bad,
                         idx_t lines, idx_t n, idx_t chunks, idx_t length, idx_t skipped_blocks, idx_t bundle,
                         idx_t backwards) {
    const bool writes = starts || chunks == 1;
    const idx_t item = get_global_id(0);
#if ACROSS
    const idx_t bundles = (lines - 1) / (bundle * WIDTH) + 1, chunk = item / bundles;
    const idx_t first = item % bundles * bundle * WIDTH;
    const int vectors = BUNDLE == 1 ? 1 : min(bundle, (lines - first - 1) / WIDTH + 1);
    if (chunk >= chunks) return;
#define LINE(v, l) min(first + (v) * WIDTH + (l), lines - 1)
#define CHUNK(l) chunk
#else
    const int vectors = 1;
    if (item * WIDTH >= lines * chunks) return;
    // Spare lanes repeat the last run.
    idx_t line_of[WIDTH], chunk_of[WIDTH];
    EACH_RUN(l) {
        idx_t run = min(item * WIDTH + l, lines * chunks - 1);
        line_of[l] = run / chunks, chunk_of[l] = run % chunks;
    }
#define LINE(v, l) line_of[l]
#define CHUNK(l) chunk_of[l]
#endif
#define LOWEST(l) (backwards ? n - (CHUNK(l) + 1) * length : CHUNK(l) * length)

    T1 taps[TAPS];
    UNROLL for (int k = 0; k < TAPS; k++) taps[k] = coefficients[k];
    T kept[BUNDLE][STATES];
    for (int v = 0; v < vectors; v++) EACH_STATE(k) {
        T1 lanes[WIDTH];
        for (int l = 0; l < WIDTH; l++) {
            lanes[l] = (T1)0;
            if (CHUNK(l) && starts) lanes[l] = starts[(LINE(v, l) * chunks + CHUNK(l) - 1) * STATES + k];
            if (!CHUNK(l) && initial && !skipped_blocks) lanes[l] = initial[initial_offset + LINE(v, l) * STATES + k];
        }
        kept[v][k] = F(pack)(lanes);
    }

    // Only a whole line may end in a block that is not full.
    const idx_t blocks = (length - 1) / BLOCK + 1;
    for (idx_t block = skipped_blocks; block < blocks; block++) for (int v = 0; v < vectors; v++) {
        const idx_t at = (backwards ? blocks - 1 - block : block) * BLOCK;
        const int count = min((idx_t)BLOCK, length - at);
        T samples[BLOCK], z[STATES];
#if ACROSS
        EACH_SAMPLE(t) samples[t] = IN_READ(min(LOWEST(0) + at + t, n - 1), LINE(v, 0));
#elif WIDTH == 1
        EACH_SPAN(t) CAT(IN_T, _unpack)(IN_READ(LINE(v, 0), min(LOWEST(0) + at + t, n - 1)), samples + t);
#else
        EACH_RUN(l) samples[l] = IN_READ(LINE(v, l), LOWEST(l) + at);
        F(transpose)(samples);
#endif
        EACH_STATE(k) z[k] = kept[v][k];
#if GPU_SHAPED
        // Registers cannot be indexed, so both loops are unrolled.
        if (backwards) {
            EACH_SAMPLE(t) if (BLOCK - 1 - t < count) samples[BLOCK - 1 - t] = F(step)(samples[BLOCK - 1 - t], z, taps);
        } else {
            EACH_SAMPLE(t) if (t < count) samples[t] = F(step)(samples[t], z, taps);
        }
#else
        for (int left = count, t = backwards ? count - 1 : 0; left; left--, t += backwards ? -1 : 1)
            samples[t] = F(step)(samples[t], z, taps);
#endif
        EACH_STATE(k) kept[v][k] = z[k];
        if (!writes) continue;
#if ACROSS
        EACH_SAMPLE(t) if (t < count) OUT_WRITE(samples[t], LOWEST(0) + at + t, LINE(v, 0));
#elif WIDTH == 1
        EACH_SPAN(t) if (t < count) OUT_WRITE(CAT(OUT_T, _pack)(samples + t), LINE(v, 0), LOWEST(0) + at + t);
#else
        F(transpose)(samples);
        EACH_RUN(l) OUT_WRITE(samples[l], LINE(v, l), LOWEST(l) + at);
#endif
    }

    for (int v = 0; v < vectors; v++) EACH_STATE(k) {
        T1 lanes[WIDTH];
        F(unpack)(kept[v][k], lanes);
        for (int l = 0; l < WIDTH; l++) {
            ends[(LINE(v, l) * chunks + CHUNK(l)) * STATES + k] = lanes[l];
            if (!writes && !CHUNK(l)) first_bad[LINE(v, l)] = chunks;
            if (starts && !IS_FINITE(lanes[l])) atomic_min(first_bad + LINE(v, l), (int)CHUNK(l));
        }
    }
}
