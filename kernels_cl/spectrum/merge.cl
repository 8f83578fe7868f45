// Joining the halves of each piece, in divide and conquer. It follows `tree.cl`.
//
// In the basis of its halves' vectors, a piece is diagonal but for a part of rank one (Cuppen, "A divide and conquer
// method for the symmetric tridiagonal eigenproblem", 1981; Gu and Eisenstat, "A divide-and-conquer algorithm for
// the bidiagonal SVD", 1995). The kernels run in this order:
//
// 1. `sort_poles` sorts the halves' values.
// 2. `deflate` sets aside each vector that is already the piece's, or becomes so by a rotation with its neighbour.
// 3. `rotate_deflated` makes those rotations.
// 4. `find_roots` solves the secular equation, 1 + sum(weight^2 / (pole - x)) = 0, for the other values.
// 5. `find_weights` finds the weights for which those roots are exact, which keeps the vectors orthogonal.
// 6. `find_lengths` finds the lengths of the new vectors in the old basis.
// 7. `combine_vectors` multiplies them by that basis.
//
// A deflated vector keeps its sign, and any other gets one from the secular equation. So the signs are LAPACK's if
// the same vectors are deflated, and the tests here are those of its xLAED2 and xLASD2.
//
// THREADS     the work-items of a group, for all but `combine_vectors`.
// TILE        the side of a tile of that one: 16, 32, 64 or 128.
//
// Each piece has `chunks` work-groups. Steps 4 to 6 give each sum to a `team` of work-items, a power of two.

#define OF_THREADS __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#define OWN_PIECE PIECE(get_group_id(0) / chunks)
#define OWN_PLACE ((int)(get_group_id(0) % chunks * THREADS + get_local_id(0)))
#define OWN_TERMS(i, count) _Pragma("unroll 4") for (int i = OWN_PLACE % team; i < (count); i += team)
#define PART4 CAT(PART, 4)

OF_THREADS void sort_poles(PIECE_PARAMS, const __global PART *bands, const __global PART *rights, idx_t chunks) {
    const Piece piece = OWN_PIECE;
    const int own = OWN_PLACE, cut = piece.middle - piece.start;
    if (own >= piece.size) return;
    // The row between two bidiagonal halves has the pole 0, which comes first.
    const int between = SINGULAR ? cut : -1;
    const __global PART *values = REALS(VALUES);
    const PART value = own == between ? -1 : values[own];
    int rank = 0;
    _Pragma("unroll 8") EACH(i, 0, piece.size) {
        const PART other = i == between ? -1 : values[i];
        rank += other < value || (other == value && i < own);
    }
    // A weight is the element of a vector next to the cut, times what joins that element to the other half.
    const bool is_upper = own < cut + SINGULAR;
    const PART joint = SINGULAR ? BAND[2 * cut + !is_upper] : is_upper || BAND[2 * cut - 1] >= 0 ? 1 : -1;
    REALS(WEIGHTS)[rank] = joint * SQUARE_OF(rights)[own * n + cut + SINGULAR - is_upper];
    REALS(POLES)[rank] = own == between ? 0 : value;
    INDICES(ORDER)[rank] = own;
}

// One work-item takes each piece. It neglects up to `deflation` times the roundoff.
OF_THREADS void deflate(
    PIECE_PARAMS, const __global PART *bands, __global PART *lefts, const __global PART *rights, idx_t deflation, idx_t count) {
    if (get_global_id(0) >= count) return;
    const Piece piece = PIECE(get_global_id(0));
    const int size = piece.size, cut = piece.middle - piece.start;
    __global PART *poles = REALS(POLES), *weights = REALS(WEIGHTS);
    const PART extreme = fmax(fabs(poles[0]), fabs(poles[size - 1]));
    int kept = 0, in_upper = 0, in_lower = 0, rotations = 0, deflated = size;
    // The latest vector that is not deflated yet. `halves` has a bit for each half in which it has elements.
    int held = -1, halves = 0;
    PART held_pole = 0, held_weight = 0;

#define NOTE_ROTATION(first, second, c, s) \
    INDICES(FIRSTS)[rotations] = first, INDICES(SECONDS)[rotations] = second, REALS(COSINES)[rotations] = c, REALS(SINES)[rotations++] = s
#define SET_ASIDE(vector, pole) INDICES(SOURCES)[--deflated] = vector, REALS(VALUES)[deflated] = pole
#if SINGULAR
    const PART unit = fmax(extreme, fmax(fabs(BAND[2 * cut]), fabs(BAND[2 * cut + 1])));
    const PART inverse = 1 / fmax(unit, LEAST_NORMAL), shrink = inverse, strength = 1, growth = 1, tolerance = deflation * ROUNDOFF;
    SQUARE_OF(lefts)[cut * n + cut] = 1;
    held = cut, halves = 3, held_weight = weights[0] * shrink;
    if (piece.extra) {  // the halves' extra vectors give the piece its own, and one for the pole 0
        const PART other = BAND[2 * cut + 1] * SQUARE_OF(rights)[size * n + cut + 1] * shrink, both = length_of(held_weight, other);
        NOTE_ROTATION(cut, size, both > tolerance ? held_weight / both : 1, both > tolerance ? other / both : 0);
        held_weight = both;
    }
    if (fabs(held_weight) <= tolerance) held_weight = tolerance;
#else
    const PART unit = fmax(REALS(UNITS)[0], LEAST_NORMAL), inverse = 1 / unit, shrink = sqrt((PART)0.5f);
    const PART strength = fabs(2 * BAND[2 * cut - 1]) * inverse, growth = sqrt(strength);
    PART heaviest = 0;
    _Pragma("unroll 8") EACH(i, 0, size) heaviest = fmax(heaviest, fabs(weights[i]));
    const PART tolerance = deflation * ROUNDOFF * fmax(extreme * inverse, heaviest * shrink);
#endif

    // The loads for the next turn start before the stores of this one.
    PART next_pole = poles[SINGULAR], next_weight = weights[SINGULAR];
    int next_vector = INDICES(ORDER)[SINGULAR];
    EACH(i, SINGULAR, size + 1) {
        const int vector = next_vector, ahead = min(i + 1, size - 1), own_half = vector < cut ? 1 : 2;
        const PART unscaled = next_pole, pole = next_pole * inverse, weight = next_weight * shrink;
        next_pole = poles[ahead], next_weight = weights[ahead], next_vector = INDICES(ORDER)[ahead];
        if (i < size && strength * fabs(weight) <= tolerance) {
            SET_ASIDE(vector, unscaled);
            continue;
        }
        const PART apart = pole - held_pole, square = weight * weight + held_weight * held_weight;
        const bool is_close = SINGULAR ? kept && apart <= tolerance : held >= 0 && fabs(apart * weight * held_weight) <= tolerance * square;
        if (i < size && is_close) {
            const PART both = sqrt(square), c = weight / both, s = -held_weight / both, moved = SINGULAR ? 0 : apart * s * s;
            NOTE_ROTATION(held, vector, c, s);
            SET_ASIDE(held, (held_pole + moved) * unit);
            held = vector, halves |= own_half, held_pole = pole - moved, held_weight = both;
            continue;
        }
        if (held >= 0) {
            if (halves & 1) INDICES(UPPER)[in_upper++] = kept;
            if (halves & 2) INDICES(LOWER)[in_lower++] = kept;
            poles[kept] = SINGULAR && kept == 1 ? fmax(held_pole, tolerance / 2) : held_pole;
            weights[kept] = held_weight * growth, INDICES(SOURCES)[kept++] = held;
        }
        held = vector, halves = own_half, held_pole = pole, held_weight = weight;
    }
    __global int *counts = INDICES(COUNTS);
    counts[KEPT] = kept, counts[IN_UPPER] = in_upper, counts[IN_LOWER] = in_lower, counts[ROTATIONS] = rotations;
    REALS(UNITS)[0] = unit;
}

// A work-item takes one element of every vector. The left vectors have no part in the extra one's rotation.
OF_THREADS void rotate_deflated(PIECE_PARAMS, __global PART *vectors, idx_t is_left, idx_t chunks) {
    const Piece piece = OWN_PIECE;
    if (OWN_PLACE >= piece.size + (is_left ? 0 : piece.extra)) return;
    __global PART *own = SQUARE_OF(vectors) + OWN_PLACE;
    EACH(k, is_left ? piece.extra : 0, INDICES(COUNTS)[ROTATIONS]) {
        const idx_t first = INDICES(FIRSTS)[k] * n, second = INDICES(SECONDS)[k] * n;
        const PART c = REALS(COSINES)[k], s = REALS(SINES)[k], x = own[first], y = own[second];
        own[first] = c * x + s * y, own[second] = c * y - s * x;
    }
}

// The sum of a team's parts, or their product, for each of its members.
INLINE PART4 join_parts(__local PART4 *parts, PART4 own, int team, bool multiplies) {
    const int first = get_local_id(0) / team * team;
    barrier(CLK_LOCAL_MEM_FENCE);
    parts[get_local_id(0)] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    PART4 joined = parts[first];
    EACH(k, 1, team) joined = multiplies ? joined * parts[first + k] : joined + parts[first + k];
    return joined;
}

// From here on every other step halves the range, so that 64 of those leave no number in it.
#define PATIENCE 10
#define MAX_ITERATIONS (PATIENCE + 2 * 64)

// Root k lies between poles k and k + 1, and is sought as an offset from the nearer. Each step solves an equation
// that has only those two poles, and the same value and slope. It keeps the true weight of the nearer, or if that
// gains little, lets each stand for all on its side (Li, "Solving secular equations stably and efficiently", 1993).
OF_THREADS void find_roots(PIECE_PARAMS, idx_t chunks, idx_t team) {
    __local PART4 parts[THREADS];
    __local int latest_unfinished;
    const Piece piece = OWN_PIECE;
    const __global PART *poles = REALS(POLES), *weights = REALS(WEIGHTS);
    const int kept = INDICES(COUNTS)[KEPT], k = OWN_PLACE / team;
    const bool is_there = k < kept, is_last = k == kept - 1;
    PART total = 0;
    OWN_TERMS(i, is_last ? kept : 0) total += weights[i] * weights[i];
    if (!get_local_id(0)) latest_unfinished = -1;
    total = join_parts(parts, (PART4)(total), team, false).x;

    // `distance` is the size of the offset, and lies between `near` and `far`. `span` is to the other pole.
    PART origin = is_there ? poles[k] : 0, weight = is_there ? weights[k] : 0, direction = 1;
    PART span = !is_there || kept == 1 ? -1 : gap(poles[is_last ? k - 1 : k + 1], origin);
    PART distance = is_last ? total : span / 2, near = 0, far = is_last ? 2 * total : distance, earlier = INFINITY;
    bool is_done = !is_there, keeps_weight = true;
    EACH(iteration, 0, MAX_ITERATIONS) {
        // The sums of the terms below the root and above it, and of their slopes times the offset.
        PART4 sums = 0;
        OWN_TERMS(i, is_done ? 0 : kept) {
            const PART inverse = 1 / (gap(poles[i], origin) - direction * distance), term = weights[i] * weights[i] * inverse;
            const PART slope = term * (distance * inverse);
            sums += i <= k ? (PART4)(term, 0, slope, 0) : (PART4)(0, term, 0, slope);
        }
        sums = join_parts(parts, sums, team, false);
        const PART value = 1 + sums.x + sums.y;
        if (!is_done) {
            if (!iteration) {
                if (value < 0 && !is_last) origin = poles[k + 1], weight = weights[k + 1], direction = -1;
                near = fmin(weight * weight / (direction > 0 ? 1 + sums.y : -sums.x), distance) / 2;
            }
            // Seen in the direction of the offset, the equation is negative near the origin.
            const PART error = direction * value;
            if (error > 0) far = distance;
            else near = distance;
            if (iteration > 1 && error * earlier > 0 && fabs(error) > fabs(earlier) / 10) keeps_weight = !keeps_weight;
            earlier = error;
            // The equation `level - own / x + other / (span - x) = 0`.
            const PART own = keeps_weight ? weight * weight : (direction > 0 ? sums.z : sums.w) * distance;
            const PART slope = keeps_weight ? fmax(sums.z + sums.w - own / distance, (PART)0) : direction > 0 ? sums.w : sums.z;
            const PART pull = slope * ((span - distance) / distance), other = pull * (span - distance);
            const PART level = error + own / distance - pull, b = level * span + own + other;
            const PART root = sqrt(fabs(b * b - 4 * level * own * span)), signed_root = is_last ? -root : root;
            PART next = (b > 0) != is_last ? 2 * own * (span / (b + signed_root)) : (b - signed_root) / (2 * level);
            const bool is_inside = next > near && next < far;
            is_done = fabs(error) <= 8 * ROUNDOFF * (1 - sums.x + sums.y) || far - near <= 4 * ROUNDOFF * far;
            if (!is_inside || (iteration >= PATIENCE && iteration % 2))
                next = is_done ? distance : far > 4 * near ? sqrt(near) * sqrt(far) : (near + far) / 2;
            distance = next;
        }
        if (!is_done) atomic_max(&latest_unfinished, iteration);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (latest_unfinished < iteration) break;
    }
    if (!is_there || OWN_PLACE % team) return;
    const PART offset = direction * distance;
    REALS(ORIGINS)[k] = origin, REALS(OFFSETS)[k] = offset;
    REALS(VALUES)[k] = (SINGULAR ? sqrt(origin * origin + offset) : origin + offset) * REALS(UNITS)[0];
}

// The distance from root k to a pole.
#define FROM_ROOT(pole, k) (gap(pole, REALS(ORIGINS)[k]) - REALS(OFFSETS)[k])

OF_THREADS void find_weights(PIECE_PARAMS, idx_t chunks, idx_t team) {
    __local PART4 parts[THREADS];
    const Piece piece = OWN_PIECE;
    const int kept = INDICES(COUNTS)[KEPT], own = OWN_PLACE / team;
    const PART pole = own < kept ? REALS(POLES)[own] : 0;
    PART product = 1;
    OWN_TERMS(k, own < kept ? kept : 0) product *= k == own ? 1 : FROM_ROOT(pole, k) / gap(pole, REALS(POLES)[k]);
    product = join_parts(parts, (PART4)(product), team, true).x;
    if (own < kept && !(OWN_PLACE % team))
        REALS(EXACT_WEIGHTS)[own] = copysign(sqrt(fabs(product * FROM_ROOT(pole, own))), REALS(WEIGHTS)[own]);
}

// Element i of a new vector in the old basis. It is scaled by the root's offset, so that its square is in range.
INLINE PART coefficient(int i, PART pole, PART weight, PART origin, PART offset, bool is_left) {
    const PART right = weight * (fabs(offset) / (gap(pole, origin) - offset));
    return !is_left ? right : i ? pole * right : -fabs(offset);
}

OF_THREADS void find_lengths(PIECE_PARAMS, idx_t chunks, idx_t team) {
    __local PART4 parts[THREADS];
    const Piece piece = OWN_PIECE;
    const int kept = INDICES(COUNTS)[KEPT], k = OWN_PLACE / team;
    const PART origin = k < kept ? REALS(ORIGINS)[k] : 0, offset = k < kept ? REALS(OFFSETS)[k] : 0;
    PART4 squares = 0;
    OWN_TERMS(i, k < kept ? kept : 0) {
        const PART pole = REALS(POLES)[i], weight = REALS(EXACT_WEIGHTS)[i];
        const PART right = coefficient(i, pole, weight, origin, offset, false), left = coefficient(i, pole, weight, origin, offset, true);
        squares.x += right * right, squares.y += SINGULAR ? left * left : 0;
    }
    squares = join_parts(parts, squares, team, false);
    if (k >= kept || OWN_PLACE % team) return;
    // In LAPACK a right vector that is the only one to be kept stays as it was.
    const PART sign = kept == 1 && REALS(WEIGHTS)[0] > 0 ? -1 : 1;
    REALS(RIGHT_SCALES)[k] = sign / sqrt(squares.x);
    if (SINGULAR) REALS(LEFT_SCALES)[k] = sign / sqrt(squares.y);
}

// A work-group makes a tile of the new vectors, within one half of their elements. Each work-item has a few
// elements of a few vectors, SPREAD apart.
#define SPREAD 16
#define EACH_OWN(name) UNROLL EACH(name, 0, TILE / SPREAD)
#define DEPTH 16

// The coefficients are worked out as they are needed, and never stored. A piece has `across` tiles of vectors, each
// with `down` tiles for either half.
__kernel __attribute__((reqd_work_group_size(SPREAD * SPREAD, 1, 1))) void combine_vectors(
    PIECE_PARAMS, const __global PART *old_vectors, __global PART *new_vectors, idx_t is_left, idx_t down, idx_t across) {
    __local PART elements[DEPTH * TILE], coefficients[DEPTH * TILE];
    const int item = get_local_id(0), tile = get_group_id(0) % (2 * down * across), is_lower = tile / (down * across);
    const Piece piece = PIECE(get_group_id(0) / (2 * down * across));
    const int cut = piece.middle - piece.start + SINGULAR, side = piece.size + (is_left ? 0 : piece.extra);
    const int top = is_lower * cut + tile % down * TILE, bottom = is_lower ? side : cut, first = tile / down % across * TILE;
    const int kept = INDICES(COUNTS)[KEPT], terms = top < bottom && first < kept ? INDICES(COUNTS)[IN_UPPER + is_lower] : 0;
    const __global int *places = INDICES(UPPER + is_lower), *sources = INDICES(SOURCES);
    const __global PART *old = SQUARE_OF(old_vectors);

    // For the slabs, a work-item loads one element of some old vectors, and works out coefficients of one new one.
    const int loaded = top + item % TILE, root = first + item % TILE;
    const PART origin = root < kept ? REALS(ORIGINS)[root] : 0, offset = root < kept ? REALS(OFFSETS)[root] : 0;
    PART sums[TILE / SPREAD * TILE / SPREAD];
    EACH_OWN(v) EACH_OWN(i) sums[v * (TILE / SPREAD) + i] = 0;
    for (int done = 0; done < terms; done += DEPTH) {
        UNROLL EACH(turn, 0, DEPTH * TILE / (SPREAD * SPREAD)) {
            const int at = turn * SPREAD * SPREAD + item, term = done + at / TILE, i = places[min(term, terms - 1)];
            elements[at] = term < terms && loaded < bottom ? old[sources[i] * n + loaded] : 0;
            coefficients[at] = root < kept ? coefficient(i, REALS(POLES)[i], REALS(EXACT_WEIGHTS)[i], origin, offset, is_left) : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("unroll 4") EACH(k, 0, DEPTH) EACH_OWN(v) EACH_OWN(i) {
            const PART factor = coefficients[k * TILE + v * SPREAD + item / SPREAD];
            sums[v * (TILE / SPREAD) + i] = fma(factor, elements[k * TILE + i * SPREAD + item % SPREAD], sums[v * (TILE / SPREAD) + i]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    EACH_OWN(v) EACH_OWN(i) {
        const int vector = first + v * SPREAD + item / SPREAD, element = top + i * SPREAD + item % SPREAD;
        if (vector < side && element < bottom)
            SQUARE_OF(new_vectors)[vector * n + element] = vector < kept
                ? sums[v * (TILE / SPREAD) + i] * REALS(RIGHT_SCALES + is_left)[vector]
                : old[(vector < piece.size ? sources[vector] : vector) * n + element];
    }
}
