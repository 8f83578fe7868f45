// One step towards making each of a stack of large matrices real and tridiagonal, or bidiagonal. It follows
// `linalg/orthogonal.cl`.
//
// The reflections are those of LAPACK's xHETRD and xGEBRD, and are delayed as there (Dongarra, Sorensen and
// Hammarling, "Block reduction of matrices to condensed forms", 1989): the matrix is A - P0 P1^H, for two thin
// panels, until a product brings A up to date.
//
// A reflection needs the length of its line, x, and then the product of the matrix with its vector. That would be
// several launches. But the vector is a multiple of x, apart from its first element. So one launch does it all:
//
// 1. Add up the sums that the previous launch left in parts, and so finish its reflection.
// 2. Work out the next x. Each work-group does so for the rows and columns that it needs. They must all get the
//    same bits, since in a matrix of low rank x is nothing but rounding errors.
// 3. Multiply x, less its first element, by A and by a panel, and leave the sums in parts.
//
// A work-group takes a tile of A, or is a *keeper*, which takes the same rows of the panel and stores the vectors.
// Of a Hermitian matrix only the lower tiles are read, each for both of its products. In the bidiagonal case the
// steps take a column and a row in turn, and each is the other on the conjugate transpose.
//
// A matrix is stored by columns, and ends with each vector in place of its line. `bands` gets the diagonal and the
// elements beside it in turn. `all_taus` gets the factors for the columns, and then those for the rows.
//
// HERMITIAN   1 for a tridiagonal matrix.
// THREADS     the work-items of a group, a multiple of 128.
// TERMS       the columns of a panel.
// SIDE        the longest side of a tile, a multiple of 128.
// RUN         the rows of each column that a work-item loads at once.

// A team of this many work-items runs down a few columns, so that its loads are neighbours.
#define TEAM 32
#define TEAMS (THREADS / TEAM)
#define OWN 4
#define STRIP (TEAMS * OWN)
#define SPARE(team, own, lane) spare[((team) * OWN + (own)) * (TEAM + 1) + (lane)]
#define IN_BATCHES _Pragma("unroll 8")

// Adds up each of a team's sums. The first STRIP work-items get one each.
INLINE VALUE sum_in_teams(__local VALUE *spare, const VALUE *sums) {
    const int item = get_local_id(0);
    UNROLL EACH(own, 0, OWN) SPARE(item / TEAM, own, item % TEAM) = sums[own];
    barrier(CLK_LOCAL_MEM_FENCE);
    VALUE totals[4];
    UNROLL EACH(k, 0, 4) totals[k] = from_real(0);
    if (item < STRIP) {
        UNROLL EACH(lane, 0, TEAM) totals[lane % 4] += SPARE(0, item, lane);
    }
    return (totals[0] + totals[1]) + (totals[2] + totals[3]);
}

// `step` counts lines. The panels have `terms` columns, and the tiles start at row and column `origin`.
__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void condense(
    __global VALUE *matrices, __global PART *bands, __global VALUE *all_taus, __global VALUE *scratch,
    idx_t rows, idx_t columns, idx_t pitch, idx_t scratch_size, idx_t most_tiles,
    idx_t origin, idx_t side, idx_t step, idx_t terms, idx_t finishes, idx_t continues) {
    __local VALUE spare[STRIP * (TEAM + 1)], xs[2 * SIDE], dots[TERMS], pivots[TERMS], totals[STRIP];
    const int item = get_local_id(0), lane = item % TEAM, team = item / TEAM;
    const idx_t batch = get_group_id(1);
    __global VALUE *a = matrices + batch * columns * pitch;

    // The new x is line `pivot`, from element `lowest`. Its reflection will start at element `next`.
    const int is_row = !HERMITIAN && step % 2, was_row = !HERMITIAN && !is_row;
    const int pivot = HERMITIAN ? step : step / 2, lowest = pivot + is_row, next = HERMITIAN ? pivot + 1 : lowest;
    const int length = is_row ? columns : rows, old_length = was_row ? columns : rows;
    const int keepers = (length - origin + side - 1) / side, old_keepers = (old_length - origin + side - 1) / side;
    const int parts = finishes ? old_keepers + HERMITIAN : 0, new_terms = finishes ? terms + 1 + HERMITIAN : 0;

    // What one launch leaves for the next is in one of two places, in turn.
    __global VALUE *panels = scratch + batch * scratch_size;
    __global VALUE *panel = panels + is_row * TERMS * pitch, *other_panel = panels + !is_row * TERMS * pitch;
    const idx_t to_dots = (most_tiles + 2) * pitch, to_forms = to_dots + most_tiles * TERMS;
    const idx_t each = (scratch_size - 2 * TERMS * pitch) / 2;
    __global VALUE *fresh = panels + 2 * TERMS * pitch + step % 2 * each;
    const __global VALUE *old = panels + 2 * TERMS * pitch + (1 - step % 2) * each;

    const int tile = (int)get_group_id(0) - keepers;
    const bool is_keeper = tile < 0;
    int down = get_group_id(0), across = down;
    if (!is_keeper && HERMITIAN) {
        down = (int)((sqrt(8.0f * tile + 2) - 1) / 2);
        down += (tile >= (down + 1) * (down + 2) / 2) - (tile < down * (down + 1) / 2);
        across = tile - down * (down + 1) / 2;
    } else if (!is_keeper) {
        const int tiles_down = is_row ? old_keepers : keepers;
        down = tile % tiles_down, across = tile / tiles_down;
    }
    const int top = origin + down * side, left = origin + across * side;

    // 1. The products of the old x with the panel. The last is its own square. A Hermitian matrix's second panel
    // is the first with each pair of columns exchanged.
    const VALUE first = finishes ? old[pivot] : from_real(0);
    if (finishes && item <= terms) {
        VALUE sum = from_real(0);
        IN_BATCHES EACH(k, 0, old_keepers) sum += old[to_dots + k * TERMS + item];
        dots[item ^ HERMITIAN] = sum;
        if (item < terms) pivots[item ^ HERMITIAN] = conjugate((HERMITIAN ? panel : other_panel)[item * pitch + pivot]);
    }
#if HERMITIAN
    // With e for the axis of the pivot, these become e^H A x, e^H A e and x^H A x of the matrix as it now is.
    VALUE forms[OWN];
    UNROLL EACH(own, 0, OWN) forms[own] = from_real(0);
    for (int k = THREADS - 1 - item; k < parts; k += THREADS) forms[0] += old[(k + 1) * pitch + pivot];
    if (item == THREADS / 2) forms[1] = a[pivot * pitch + pivot];
    for (int k = THREADS - 1 - item; k < parts * keepers / 2; k += THREADS) forms[2] += old[to_forms + k];
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    const Reflection found = reflection_of(first, finishes ? RE(dots[terms ^ HERMITIAN]) : 0);
#if HERMITIAN
    if (item < terms) {
        forms[0] -= times(conjugate(pivots[item ^ 1]), dots[item]);
        forms[1] -= times(conjugate(pivots[item ^ 1]), pivots[item]);
        forms[2] -= times(conjugate(dots[item ^ 1]), dots[item]);
    }
    const VALUE total = sum_in_teams(spare, forms);
    if (item < STRIP) totals[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL EACH(own, 0, 3) {
        forms[own] = totals[own];
        UNROLL EACH(k, 1, TEAMS) forms[own] += totals[k * OWN + own];
    }
    // The matrix loses v w^H + w v^H, where w is tau A v less `overlap` times v.
    const VALUE crossed = times(found.scale, forms[0]);
    const PART overlap = squared(found.tau) / 2 * (RE(forms[1]) + 2 * RE(crossed) + squared(found.scale) * RE(forms[2]));
    const VALUE first_w = times(found.tau, from_real(RE(forms[1])) + crossed) - from_real(overlap);
#endif

    // 2. The new x: for the tile's rows, and then for its columns.
    for (int at = item; at < 2 * side; at += THREADS) {
        const int is_across = at >= side, i = is_across ? left + at - side : top + at;
        const bool is_wanted = is_keeper ? !is_across : HERMITIAN || is_across == is_row;
        VALUE x = from_real(0);
        if (is_wanted && i >= lowest && i < length) {
            VALUE line = is_row ? conjugate(a[i * pitch + pivot]) : a[pivot * pitch + i], product = from_real(0);
#if HERMITIAN
            const VALUE v = i > pivot && finishes ? times(old[i], found.scale) : from_real(i == pivot);
            if (i == pivot) line = from_real(RE(line));
#endif
            IN_BATCHES EACH(k, 0, parts) product += old[(k + 1) * pitch + i];
            IN_BATCHES EACH(k, 0, terms) {
                const VALUE term = -panel[k * pitch + i];
                product = plus_product(product, term, dots[k]), line = plus_product(line, term, pivots[k]);
            }
            VALUE w = times(found.tau, plus_product(line, found.scale, product));
#if HERMITIAN
            w -= overlap * v;
            if (finishes) line -= times(v, conjugate(first_w));
#endif
            if (finishes) line -= w;  // otherwise it is 0, but could change the sign of a 0, which bears on the rest
            if (i > next) x = line;
            if (is_keeper && finishes) {
#if HERMITIAN
                a[(pivot - 1) * pitch + i] = panel[terms * pitch + i] = other_panel[(terms + 1) * pitch + i] = v;
                other_panel[terms * pitch + i] = w;
#endif
                panel[(new_terms - 1) * pitch + i] = w;
            }
            if (is_keeper && continues) {
                fresh[i] = line, panel[new_terms * pitch + i] = x;
                if (HERMITIAN && i == pivot) bands[(batch * columns + pivot) * 2] = RE(line);
            }
        }
        xs[is_across * SIDE + at - is_across * side] = x;
    }
    if (is_keeper && finishes) {
#if !HERMITIAN
        for (int i = pivot + down * THREADS + item; i < old_length; i += keepers * THREADS) {
            const VALUE v = i > pivot ? times(old[i], found.scale) : from_real(1);
            a[was_row ? i * pitch + pivot - 1 : pivot * pitch + i] = other_panel[terms * pitch + i] = v;
        }
#endif
        if (!down && !item) {
            bands[batch * 2 * columns + (HERMITIAN ? 2 * step : step) - 1] = found.image;
            all_taus[(batch * 2 + was_row) * columns + pivot - !is_row] = found.tau;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    // 3. The products of a block: its conjugate transpose with the x of its rows, and itself with that of its
    // columns. A Hermitian matrix is L + L^H, where L is its lower triangle with the diagonal halved.
    const __global VALUE *block = is_keeper ? panel + top : a + left * pitch + top;
    const int first_row = (is_keeper ? next : pivot + 1) - top, height = min((int)side, (is_keeper ? length : (int)rows) - top);
    const int first_column = is_keeper ? 0 : pivot + 1 - left;
    const int width = !continues ? 0 : is_keeper ? new_terms + 1 : min((int)side, (int)columns - left);
    const int diagonal = HERMITIAN && !is_keeper && down == across ? 0 : -2 * SIDE;
    __global VALUE *column_sums = is_keeper ? fresh + to_dots + down * TERMS : fresh + (down + 1 + HERMITIAN) * pitch + left;
    VALUE row_sums[SIDE / TEAM];
    UNROLL EACH(r, 0, SIDE / TEAM) row_sums[r] = from_real(0);
    PART form = 0;
    for (int strip = 0; strip < width; strip += STRIP) {
        VALUE sums[OWN], factors[OWN];
        bool is_there[OWN];
        UNROLL EACH(own, 0, OWN) {
            const int j = strip + team * OWN + own;
            is_there[own] = j >= first_column && j < width;
            sums[own] = from_real(0), factors[own] = is_there[own] && !is_keeper ? xs[SIDE + j] : from_real(0);
        }
        UNROLL EACH(run, 0, SIDE / TEAM / RUN) {
            if (run * RUN * TEAM >= height) continue;
            VALUE values[RUN * OWN];
            UNROLL EACH(r, 0, RUN) UNROLL EACH(own, 0, OWN) {
                const int i = (run * RUN + r) * TEAM + lane, j = strip + team * OWN + own;
                const bool is_in = is_there[own] && i >= first_row && i < height && i - j >= diagonal;
                values[r * OWN + own] = is_in ? block[j * pitch + i] : from_real(0);
            }
            UNROLL EACH(r, 0, RUN) {
                const int i = (run * RUN + r) * TEAM + lane;
                const VALUE x = i < height ? xs[i] : from_real(0);
                UNROLL EACH(own, 0, OWN) {
                    VALUE value = values[r * OWN + own];
                    if (HERMITIAN && i - (strip + team * OWN + own) == diagonal) value = from_real(RE(value) / 2);
                    sums[own] = plus_product(sums[own], conjugate(value), x);
                    row_sums[run * RUN + r] = plus_product(row_sums[run * RUN + r], value, factors[own]);
                }
            }
        }
        const VALUE sum = sum_in_teams(spare, sums);
        if (item < STRIP && strip + item < width && (is_keeper || !is_row)) {
            column_sums[strip + item] = sum;
            if (HERMITIAN && !is_keeper) form += 2 * RE(times(conjugate(xs[SIDE + strip + item]), sum));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    if (item < STRIP) totals[item] = from_real(form);
    const bool has_row_sums = continues && !is_keeper && (HERMITIAN || is_row);
    UNROLL EACH(r, 0, SIDE / TEAM / OWN) {
        UNROLL EACH(own, 0, OWN) SPARE(team, own, lane) = row_sums[r * OWN + own];
        barrier(CLK_LOCAL_MEM_FENCE);
        const int i = r * OWN * TEAM + item;
        if (has_row_sums && team < OWN && i < height) {
            VALUE sum = from_real(0);
            UNROLL EACH(k, 0, TEAMS) sum += SPARE(k, team, lane);
            fresh[(across + 1) * pitch + top + i] = sum;
        }
        if (HERMITIAN && has_row_sums && !r && item == THREADS - 1) {
            VALUE sum = from_real(0);
            UNROLL EACH(k, 0, STRIP) sum += totals[k];
            fresh[to_forms + tile] = sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
