// How one operand's slab travels from global memory, through registers, to local memory. tiled.cl uses it
// once for each operand.
//
// X            the name of the operand's reader.
// SIDE         the tile's rows or columns. The slab is stored as DEPTH lines of PITCH values.
// ALONG_INNER  1 if memory runs along the inner dimension, which is then the reader's last coordinate.
// PACK         values in one element of the reader: more than 1 where it reads aligned 16-byte words.
// VALUE        the type of one value.
// THREADS      work-items in the group.

#define OWN(name) CAT(X, _##name)
#define ACROSS ((ALONG_INNER ? DEPTH : SIDE) / PACK)
#define WORDS (SIDE * DEPTH / PACK)
#define EACH_WORD(w) UNROLL for (int w = 0; w < (WORDS + THREADS - 1) / THREADS; w++)
// Where word w of this work-item lies in the slab. In a small slab, spare work-items have none.
#define HAS_WORD (WORDS >= THREADS || thread < WORDS)
#define FAST(w) (THREADS >= ACROSS ? thread % ACROSS : thread + w * THREADS % ACROSS)
#define SLOW(w) ((THREADS >= ACROSS ? thread / ACROSS : 0) + w * THREADS / ACROSS)

typedef struct { OWN(Leaves) words[(WORDS + THREADS - 1) / THREADS]; } OWN(Slab);

// Start the loads of the slab at (first, k). Past `length` they repeat the edge, which only reaches results
// that are dropped. A `ragged` slab has just `depth` lines.
INLINE void OWN(fetch)(OWN(PARAMS), OWN(Slab) *slab, idx_t batch, idx_t first, idx_t length, idx_t k, bool ragged, int depth) {
    const uint thread = get_local_id(0);
    if (HAS_WORD) EACH_WORD(w) {
        const int fast = FAST(w), slow = SLOW(w);
#if ALONG_INNER
        idx_t outer = min(first + slow, length - 1);
        idx_t inner = (k >> (PACK / 2)) + (ragged ? min(fast, depth / PACK - 1) : fast);
#else
        idx_t outer = k + (ragged ? min(slow, depth - 1) : slow);
        idx_t inner = min(first / PACK + fast, length / PACK - 1);
#endif
        slab->words[w] = OWN(load)(OWN(ARGS), batch, outer, inner);
    }
}

// Work out the values that were fetched, and store them. The missing lines of a ragged slab become zeros.
INLINE void OWN(stash)(OWN(PARAMS), const OWN(Slab) *slab, __local VALUE *lines, bool ragged, int depth) {
    const uint thread = get_local_id(0);
    if (HAS_WORD) EACH_WORD(w) {
        const int fast = FAST(w) * PACK, slow = SLOW(w);
        union { OWN(T) word; VALUE values[PACK]; } each;
        each.word = OWN(EVAL)(slab->words[w]).v0;
        if (ragged && (ALONG_INNER ? fast : slow) >= depth) each.word = (OWN(T))0;
#if ALONG_INNER
        UNROLL for (int v = 0; v < PACK; v++) lines[(fast + v) * PITCH + slow] = each.values[v];
#else
        *(__local OWN(T) *)(lines + slow * PITCH + fast) = each.word;
#endif
    }
}

#undef OWN
#undef ACROSS
#undef WORDS
#undef EACH_WORD
#undef HAS_WORD
#undef FAST
#undef SLOW
