// One round of a scan by doubling (Hillis and Steele, "Data parallel algorithms", 1986) over the chunks of a
// recursive filter: each chunk's states gain what is left of those that are `distance` chunks earlier.
//
// The terms of that product may be far larger than their sum. So an entry of the matrix is two floats, and the sum
// has twice the precision, as in Ogita, Rump and Oishi, "Accurate sum and dot product" (2005). Rounding it then
// does no more harm than one step of the filter does.
//
// S  float or double. A complex state counts as two real ones.

__kernel void recur_carry(__global const S *from, __global S *to, __global const CAT(S, 2) *matrices, idx_t level,
                          idx_t states, idx_t chunks, idx_t count) {
    idx_t at = get_global_id(0), run = at / states, row = at - run * states, distance = (idx_t)1 << level;
    if (at >= count) return;
    S sum = from[at], lost = 0;
    if (run % chunks >= distance) {
        for (idx_t k = 0; k < states; k++) {
            CAT(S, 2) entry = matrices[(level * states + row) * states + k];
            S state = from[(run - distance) * states + k];
            S term = entry.x * state, total = sum + term, taken = total - sum;
            lost += (sum - (total - taken)) + (term - taken) + fma(entry.y, state, fma(entry.x, state, -term));
            sum = total;
        }
    }
    to[at] = sum + lost;
}
