// Solves tridiagonal systems by elimination with partial pivoting, in an order that lets runs of rows work
// side by side: Wright, "Stable parallel algorithms for two-point boundary value problems" (1992). It follows
// `matrices.cl`.
//
// Equations 2i and 2i + 1 are a link between two pairs of unknowns: (2i - 1, 2i), and the next pair. A
// work-item eliminates the pairs inside a run of links, which leaves one link for the next level. On the way
// back down it does that again, and finds those pairs from the two at the ends.
//
// RUN  the links of a run.

// An equation's coefficients of three pairs, and its right-hand side.
#define LEFT 0
#define MIDDLE 2
#define RIGHT 4
#define VALUE_AT 6
typedef struct { VALUE at[7]; } Equation;
// A link in memory has two equations of 5 values. Once it is solved, it starts with its two pairs instead.
#define LINK(x, link, field) AT(x, (link) * 10 + (field), column)

// Eliminates an unknown from all but the first of `count` equations, having made that the largest.
INLINE void eliminate(Equation *equations, const int count, const int unknown) {
    EACH(i, 4) if (i > 0 && i < count) {
        const bool is_larger = magnitude(equations[i].at[unknown]) > magnitude(equations[0].at[unknown]);
        EACH(j, 7) {
            const VALUE first = equations[0].at[j], other = equations[i].at[j];
            equations[0].at[j] = is_larger ? other : first, equations[i].at[j] = is_larger ? first : other;
        }
    }
    EACH(i, 4) if (i > 0 && i < count) {
        const VALUE multiple = over(equations[i].at[unknown], equations[0].at[unknown]);
        EACH(j, 7) equations[i].at[j] = j == unknown ? ZERO : equations[i].at[j] - times(multiple, equations[0].at[j]);
    }
}

// Finds one of the `unknowns` from the rest.
INLINE void solve_for(const int unknown, Equation equation, VALUE *unknowns) {
    VALUE rest = equation.at[VALUE_AT];
    EACH(j, 6) if (j != unknown) rest -= times(equation.at[j], unknowns[j]);
    unknowns[unknown] = over(rest, equation.at[unknown]);
}

// `lower` has this level's `links`, and `upper` those of the next. The lowest level has a `side`, and reads
// `bands` and `b` instead, and its `lower` is the solution. A work-item takes one run for one right-hand side.
GROUP_KERNEL void tridiagonal(STACK(const VALUE, bands), STACK(const VALUE, b), STACK(VALUE, lower), STACK(VALUE, upper),
                              idx_t side, idx_t links, idx_t columns, idx_t items, idx_t descends) {
    const idx_t item = get_global_id(0), runs = (links + RUN - 1) / RUN;
    if (item >= items) return;
    const idx_t column = item % columns, run = item / columns % runs, matrix = item / columns / runs, first = run * RUN;
    const int count = min((idx_t)RUN, links - first);
    PICK(bands, matrix), PICK(b, matrix), PICK(lower, matrix), PICK(upper, matrix);

    Equation equations[4], pivots[RUN][2];
    _Pragma("unroll 1") for (int step = 0; step < count; step++) {
        EACH(e, 2) {
            const idx_t i = 2 * (first + step) + e;
            VALUE values[5] = {ZERO, ZERO, ZERO, ZERO, ZERO};
            if (!side) EACH(j, 5) values[j] = LINK(lower, first + step, 5 * e + j);
            if (side) values[e + 1] = i < side ? AT(bands, 1, i) : from_real(1);  // an odd system gains a row
            if (i < side && i > 0) values[e] = AT(bands, 2, i - 1);
            if (i + 1 < side) values[e + 2] = AT(bands, 0, i + 1);
            if (i < side) values[4] = AT(b, i, column);
            EACH(j, 7) equations[2 + e].at[j] = j < MIDDLE ? ZERO : values[max(j - MIDDLE, 0)];
        }
        if (step) {
            eliminate(equations, 4, MIDDLE);
            eliminate(equations + 1, 3, MIDDLE + 1);
            pivots[step][0] = equations[0], pivots[step][1] = equations[1];
        }
        EACH(e, 2) {
            EACH(j, 2) {
                equations[e].at[LEFT + j] = step ? equations[2 + e].at[LEFT + j] : equations[2 + e].at[MIDDLE + j];
                equations[e].at[MIDDLE + j] = equations[2 + e].at[RIGHT + j], equations[e].at[RIGHT + j] = ZERO;
            }
            equations[e].at[VALUE_AT] = equations[2 + e].at[VALUE_AT];
        }
    }
    if (!descends) {
        EACH(e, 2) EACH(j, 5) LINK(upper, run, 5 * e + j) = equations[e].at[j < 4 ? j : VALUE_AT];
        return;
    }

    VALUE unknowns[6] = {ZERO, ZERO, ZERO, ZERO, ZERO, ZERO};
    if (runs > 1) {
        EACH(j, 4) unknowns[j] = LINK(upper, run, j);
    } else {  // the outer unknowns of the last link lie beyond the system's ends
        eliminate(equations, 2, LEFT + 1);
        solve_for(MIDDLE, equations[1], unknowns);
        solve_for(LEFT + 1, equations[0], unknowns);
    }
    _Pragma("unroll 1") for (int step = count - 1; step >= 0; step--) {
        EACH(j, 2) unknowns[RIGHT + j] = unknowns[MIDDLE + j], unknowns[MIDDLE + j] = step ? ZERO : unknowns[LEFT + j];
        if (step) solve_for(MIDDLE + 1, pivots[step][1], unknowns), solve_for(MIDDLE, pivots[step][0], unknowns);
        if (!side) EACH(j, 4) LINK(lower, first + step, j) = unknowns[MIDDLE + j];
        EACH(e, 2) if (2 * (first + step) + e < side) AT(lower, 2 * (first + step) + e, column) = unknowns[MIDDLE + 1 + e];
    }
}
