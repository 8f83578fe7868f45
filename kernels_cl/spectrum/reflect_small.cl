// Multiplies each of a stack of small matrices by the reflections that `condense_small.cl` has found. It follows
// `linalg/orthogonal.cl`.
//
// A team of work-items holds one column of a result in its registers, while all the reflections pass over it.
//
// THREADS     the work-items of a group.
// TEAM        the work-items of a team.
// OWN         the elements that each holds.

// Reflection k acts on rows from k + `shift` on. The elements of its vector are `along` apart, and the next vector
// is `apart` from it. The elements of a column of `results` are `down` apart, and the columns `across`.
__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void reflect_small(
    const __global VALUE *matrices, const __global VALUE *all_taus, __global VALUE *results, idx_t matrix_size,
    idx_t along, idx_t apart, idx_t shift, idx_t first_tau, idx_t taus_size, idx_t reflections,
    idx_t rows, idx_t columns, idx_t result_size, idx_t down, idx_t across, idx_t count) {
    __local VALUE parts[2 * THREADS];
    // Neighbouring work-items take neighbouring columns, and so load the same element of a vector.
    const int item = get_local_id(0), place = item % (THREADS / TEAM), member = item / (THREADS / TEAM);
    const idx_t wanted = (idx_t)get_group_id(0) * (THREADS / TEAM) + place, own = min(wanted, count * columns - 1);
    const idx_t batch = own / columns;
    __global VALUE *column = results + batch * result_size + own % columns * across;
    VALUE values[OWN], v[OWN];
    UNROLL EACH(r, 0, OWN) {
        const int i = r * TEAM + member;
        values[r] = wanted == own && i < rows ? column[i * down] : from_real(0);
    }
    for (int k = reflections - 1; k >= 0; k--) {
        const __global VALUE *vector = matrices + batch * matrix_size + k * apart;
        VALUE sum = from_real(0);
        UNROLL EACH(r, 0, OWN) {
            const int i = r * TEAM + member;
            v[r] = i >= k + shift && i < rows ? vector[i * along] : from_real(0);
            sum = plus_product(sum, conjugate(v[r]), values[r]);
        }
#if TEAM > 1
        __local VALUE *sums = parts + k % 2 * THREADS;
        sums[item] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        sum = sums[place];
        UNROLL EACH(other, 1, TEAM) sum += sums[other * (THREADS / TEAM) + place];
#endif
        sum = -times(sum, all_taus[batch * taus_size + first_tau + k]);
        UNROLL EACH(r, 0, OWN) values[r] = plus_product(values[r], v[r], sum);
    }
    UNROLL EACH(r, 0, OWN) {
        const int i = r * TEAM + member;
        if (wanted == own && i < rows) column[i * down] = values[r];
    }
}
