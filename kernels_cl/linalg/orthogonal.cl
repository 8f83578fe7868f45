// Reflections and rotations, for kernels in which one work-item holds a whole matrix in private memory.
//
// Each has a free choice of sign, and makes the choice that LAPACK 3.10 and later make (xLARFG and xLARTG;
// Anderson, "Algorithm 978: Safe scaling in the level 1 BLAS"), so that the factors have NumPy's signs.
//
// Nothing is scaled. Instead a matrix with a value whose square could leave the range gets a mark, as does one
// with NaN, or whose iteration does not end, and LAPACK does it again. So does a matrix of small integers, or of
// their halves, quarters and so on. Exact ties are common in those, and rounding then decides the signs.
//
// A           a reader of (batch, row, column).
// MARKED      the status that says that some of the `marks`, one for each matrix, are set.
// TO_RESULT, TO_REAL   conversions to the types of the factors, and of their real values.

#define EACH(i, from, to) for (int i = from; i < (to); i++)
#define IS_SINGLE (sizeof(PART) == 4)
#define ROUNDOFF ((PART)(IS_SINGLE ? 0x1p-24 : 0x1p-53))
#define LEAST_NORMAL ((PART)(IS_SINGLE ? 0x1p-126 : 0x1p-1022))
#define LARGEST 1e100
// A sum of squares below this may have lost digits. Beside 1 / LARGEST, its root is far below roundoff. So it is
// beside 1 in single precision, where every matrix is scaled first.
#define TINY_SQUARE ((PART)(IS_SINGLE ? 1e-30 : 1e-290))

INLINE bool is_moderate(VALUE a) {
    const PART size = magnitude(a);
    return (size == 0) | ((size > 1 / LARGEST) & (size < LARGEST));
}

// Whether each part has at most six significant bits, by Veltkamp's splitting in double precision.
INLINE bool is_round(VALUE a) {
    const VALUE spread = a * (PART)0x1p47f + a;
    return magnitude(spread - (spread - a) - a) == 0;
}

// What the elements of a matrix say about it.
typedef struct { bool is_moderate, is_round, is_zero; } Survey;

INLINE void note_element(Survey *survey, VALUE a) {
    survey->is_moderate &= is_moderate(a);
    survey->is_round &= is_round(a);
    survey->is_zero &= magnitude(a) == 0;
}

// Whether a kernel takes the matrix. One of zeros, such as the background of an image, has no doubtful signs.
INLINE bool is_taken(Survey survey, bool has_signs) {
    return survey.is_moderate && !(has_signs && survey.is_round && !survey.is_zero);
}

#define SET_MARK(is_marked) { \
    marks[batch] = (is_marked); \
    if (is_marked) atomic_or(status, MARKED); \
}

INLINE PART length_of(PART a, PART b) {
    const PART square = a * a + b * b;
    return square > TINY_SQUARE && square < INFINITY ? sqrt(square) : hypot(a, b);
}

// H = I - tau v v^H, such that H^H takes a vector to `image` times the first axis. The first element of v is 1,
// and the rest are the vector's times `scale`.
typedef struct { VALUE tau, scale; PART image; } Reflection;

// `rest` is the sum of the squares of all but the first element.
INLINE Reflection reflection_of(VALUE first, PART rest) {
    const PART outside = squared(first - from_real(RE(first))) + rest;
    const bool is_there = outside < TINY_SQUARE;
    Reflection found;
    found.image = is_there ? RE(first) : -copysign(sqrt(RE(first) * RE(first) + outside), RE(first));
    found.scale = is_there ? from_real(0) : over(from_real(1), first - from_real(found.image));
    found.tau = is_there ? from_real(0) : (from_real(found.image) - first) / found.image;
    return found;
}

// Finds the reflection for `count` values, `stride` apart, and returns its image. It leaves v in their place.
INLINE PART find_reflection(VALUE *v, int stride, int count, VALUE *tau) {
    PART rest = 0;
    EACH(i, 1, count) rest += squared(v[i * stride]);
    const Reflection found = reflection_of(v[0], rest);
    *tau = found.tau, v[0] = from_real(1);
    EACH(i, 1, count) v[i * stride] = times(v[i * stride], found.scale);
    return found.image;
}

// Multiplies a block, whose rows are `pitch` apart, by I - tau v v^H on the left.
INLINE void reflect_columns(VALUE *block, int pitch, int rows, int columns, const VALUE *v, int stride, VALUE tau) {
    EACH(j, 0, columns) {
        VALUE sum = from_real(0);
        EACH(i, 0, rows) sum += times(conjugate(v[i * stride]), block[i * pitch + j]);
        sum = times(sum, tau);
        EACH(i, 0, rows) block[i * pitch + j] -= times(v[i * stride], sum);
    }
}

// The same on the right.
INLINE void reflect_rows(VALUE *block, int pitch, int rows, int columns, const VALUE *v, int stride, VALUE tau) {
    EACH(i, 0, rows) {
        VALUE sum = from_real(0);
        EACH(j, 0, columns) sum += times(block[i * pitch + j], v[j * stride]);
        sum = times(sum, tau);
        EACH(j, 0, columns) block[i * pitch + j] -= times(sum, conjugate(v[j * stride]));
    }
}

typedef struct { PART c, s; } Rotation;

// The rotation that takes (f, g) to (*image, 0). Its cosine is never negative.
INLINE Rotation find_rotation(PART f, PART g, PART *image) {
    *image = g == 0 ? f : f < 0 ? -length_of(f, g) : length_of(f, g);
    const Rotation found = {g == 0 ? 1 : f / *image, g == 0 ? 0 : g / *image};
    return found;
}

// Rotates two vectors of `count` values in their plane.
INLINE void rotate_vectors(VALUE *x, VALUE *y, int count, Rotation by) {
    EACH(i, 0, count) {
        const VALUE first = x[i], second = y[i];
        x[i] = by.c * first + by.s * second, y[i] = by.c * second - by.s * first;
    }
}

INLINE void swap_vectors(VALUE *x, VALUE *y, int count) {
    EACH(i, 0, count) {
        const VALUE first = x[i];
        x[i] = y[i], y[i] = first;
    }
}

// The iterations run up or down a diagonal `d`. This is the element of `e` between d[i] and d[i + step].
#define BETWEEN(i, step) e[(i) + min(step, 0)]
