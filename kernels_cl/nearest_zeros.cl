// One axis of the Euclidean feature transform. Each element knows its nearest zero among the axes before this
// one, its *site*, and takes the nearest of the sites along its line. Of several, it takes the first.
//
// A site is its indices packed into an integer, which is negative where there is none. The array is contiguous,
// and has `length` elements along this axis and `inner` after it.
//
// AXIS         the number of this axis, from 1.
// SITE         the type of a site.
// AXIS_PARAMS  for each axis up to this one: its length, the bit where its index starts in a site, and its
//              spacing. LENGTHS, SHIFTS and SPACINGS are initialisers of them.
// COST         the type of a squared distance: double, or int if the spacings are 1. FARTHEST is its largest.
// IS_SPACED    0 if the spacings are 1.
// WALKS        1 for `walk_envelopes`, and 0 for `search_envelopes`.

typedef struct {
    idx_t lengths[AXIS + 1], shifts[AXIS + 1];
    COST spacings[AXIS + 1];
    int indices[AXIS];  // the line's own
} Line;

#define LINE(outer) line_at((Line){LENGTHS, SHIFTS, SPACINGS}, outer)

INLINE Line line_at(Line line, idx_t outer) {
    UNROLL for (int axis = AXIS - 1; axis > 0; axis--) {
        line.indices[axis] = outer % line.lengths[axis];
        outer /= line.lengths[axis];
    }
    line.indices[0] = outer;
    return line;
}

INLINE int index_of(const Line *line, SITE site, int axis) {
    return (axis ? site & ((SITE)1 << line->shifts[axis - 1]) - 1 : site) >> line->shifts[axis];
}

INLINE COST span(const Line *line, int steps, int axis) { return IS_SPACED ? steps * line->spacings[axis] : steps; }

INLINE COST squared(const Line *line, int steps, int axis) { return span(line, steps, axis) * span(line, steps, axis); }

// The square of a site's distance from the line.
INLINE COST height_of(const Line *line, SITE site) {
    COST sum = squared(line, index_of(line, site, 0) - line->indices[0], 0);
    UNROLL for (int axis = 1; axis < AXIS; axis++) {
        sum += squared(line, index_of(line, site, axis) - line->indices[axis], axis);
    }
    return sum;
}

#if WALKS

typedef struct { SITE site; int place; double height; } Candidate;

#define COST_OF(candidate) (candidate.height + squared(&line, candidate.place - i, AXIS))

INLINE Candidate candidate_of(const Line *line, SITE site) {
    return (Candidate){site, index_of(line, site, AXIS), height_of(line, site)};
}

// A work-item walks `run` whole lines, in place. It stacks the sites that are nearest to some point of the line,
// and then deals them out (Maurer, Qi and Raghavan, "A linear time algorithm for computing exact Euclidean
// distance transforms of binary images in arbitrary dimensions", 2003). The arithmetic is that of SciPy's
// ndimage, so even ties that rounding decides go the same way. A GPU's stacks are interleaved.
KERNEL void walk_envelopes(
    __global SITE *sites, __global SITE *stacks, AXIS_PARAMS, idx_t inner, idx_t lines, idx_t run
) {
    const idx_t item = get_global_id(0), lengths[] = LENGTHS, length = lengths[AXIS], pitch = GPU_SHAPED ? lines : 1;
    __global SITE *stack = stacks + item * (GPU_SHAPED ? 1 : length);
    for (idx_t number = item * run; number < min(item * run + run, lines); number++) {
        const Line line = LINE(number / inner);
        __global SITE *own = sites + (number / inner * length * inner + number % inner);
        Candidate top = {0}, under = {0};
        idx_t count = 0;
        for (idx_t i = 0; i < length; i++) {
            const SITE site = own[i * inner];
            if (site < 0) continue;
            const Candidate next = {site | (SITE)i << line.shifts[AXIS], i, height_of(&line, site)};
            for (; count >= 2; count--) {
                double a = span(&line, top.place - under.place, AXIS), b = span(&line, next.place - top.place, AXIS);
                if ((a + b) * top.height - b * under.height - a * next.height - a * b * (a + b) <= 0) break;
                top = under;
                if (count > 2) under = candidate_of(&line, stack[(count - 3) * pitch]);
            }
            stack[count++ * pitch] = next.site;
            under = top, top = next;
        }
        if (!count) continue;
        Candidate best = candidate_of(&line, stack[0]), next = candidate_of(&line, stack[(count > 1) * pitch]);
        for (idx_t i = 0, taken = 1; i < length; i++) {
            while (taken < count && COST_OF(best) > COST_OF(next)) {
                best = next;
                if (++taken < count) next = candidate_of(&line, stack[taken * pitch]);
            }
            own[i * inner] = best.site;
        }
    }
}

#else

// A work-item takes one of every `step` elements of a line. The winner's place never falls along a line, so it
// lies between those of the elements on either side, of which an earlier launch took one in every `coarser`
// (the monotone matrices of Aggarwal and others, "Geometric applications of a matrix-searching algorithm", 1987).
// It is also no further along the line than the nearest site that is known. `coarser` is a power of two.
KERNEL void search_envelopes(
    __global const SITE *sites, __global SITE *found, AXIS_PARAMS, idx_t inner, idx_t size, idx_t step, idx_t coarser
) {
    const idx_t item = get_global_id(0), lengths[] = LENGTHS, length = lengths[AXIS], samples = (length - 1) / step + 1;
    if (item >= size) return;
    const idx_t sample = item / inner, outer = sample / samples;
    const idx_t start = outer * length * inner + (item - sample * inner);
    const int i = (sample - outer * samples) * step;
    const Line line = LINE(outer);
    sites += start, found += start;
    const SITE own = sites[i * inner];
    COST bound = own < 0 ? FARTHEST : height_of(&line, own);
    int low = 0, high = length - 1;
    if (coarser) {
        const idx_t before = i & -coarser;
        if (before == i) return;
        const SITE left = found[before * inner];
        const SITE right = coarser < length - before ? found[(before + coarser) * inner] : -1;
        if (left < 0 || left == right) {
            found[i * inner] = left;
            return;
        }
        const int one = index_of(&line, left, AXIS), other = right < 0 ? high : index_of(&line, right, AXIS);
        low = min(one, other), high = max(one, other);
        bound = min(bound, height_of(&line, left) + squared(&line, one - i, AXIS));
        if (right >= 0) bound = min(bound, height_of(&line, right) + squared(&line, other - i, AXIS));
    }
    if (bound < FARTHEST) {
        // Rounded up by more than a float can be wrong.
        const int reach = min(sqrt((float)(bound / squared(&line, 1, AXIS))) * 1.001f + 1, length * 1.001f);
        low = clamp(i - reach, low, high), high = clamp(i + reach, low, high);
    }
    COST least = FARTHEST;
    int best = -1;
    _Pragma("unroll 4") for (int place = low; place <= high; place++) {
        const SITE site = sites[place * inner];
        const COST cost = height_of(&line, site) + squared(&line, place - i, AXIS);
        if (site >= 0 && cost < least) least = cost, best = place;
    }
    found[i * inner] = best < 0 ? -((SITE)1 << line.shifts[0]) : sites[best * inner] | (SITE)best << line.shifts[AXIS];
}

#endif
