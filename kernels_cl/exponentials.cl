// A maximum, or a sum of weighted exponentials, for each result that is wanted. One work-item folds a whole row.
//
// TERMS   a reader of (result, term), whose values are x, y and, for a sum, shift, weight, value and centre.
// WANTED  a reader of (result).
// SUM     1 for the sum, and 0 for the maximum.

__kernel void fold_exponentials(TERMS_PARAMS, WANTED_PARAMS, __global TERMS_T *out, idx_t results, idx_t length) {
    const idx_t result = get_global_id(0);
    if (result >= results) return;
    TERMS_T folded = 0;
    if (WANTED_READ(result)) {
        if (!SUM) folded = -INFINITY;
        for (idx_t term = 0; term < length; term++) {
            const TERMS_Values t = TERMS_EVAL(TERMS_LOAD(result, term));
#if SUM
            folded += exp(t.v0 + t.v1 - t.v2) * t.v3 * (t.v4 - t.v5);
#else
            folded = fmax(folded, t.v0 + t.v1);
#endif
        }
    }
    out[result] = folded;
}
