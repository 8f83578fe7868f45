// Reflections and rotations, for kernels in which one work-item holds a whole matrix in private memory.
//
// Each has a free choice of sign, and makes the choice that LAPACK 3.10 and later make (xLARFG and xLARTG;
// Anderson, "Algorithm 978: Safe scaling in the level 1 BLAS"), so that the factors have NumPy's signs.
//
// Nothing is scaled. Instead a matrix with a value whose square could leave the range is declined, as is one
// with NaN, or whose iteration does not end: the status asks for LAPACK to do the work again.
//
// A           a reader of (batch, row, column).
// DECLINED    the status that says so.
// TO_RESULT, TO_REAL   conversions to the types of the factors, and of their real values.

#define EACH(i, from, to) for (int i = from; i < (to); i++)
#define ROUNDOFF 0x1p-53
#define LARGEST 1e100
// A sum of squares below this may have lost digits. Beside 1 / LARGEST, its root is far below roundoff.
#define TINY_SQUARE 1e-290

INLINE bool is_moderate(VALUE a) {
    const PART size = magnitude(a);
    return (size == 0) | ((size > 1 / LARGEST) & (size < LARGEST));
}

INLINE PART length_of(PART a, PART b) {
    const PART square = a * a + b * b;
    return square > TINY_SQUARE && square < INFINITY ? sqrt(square) : hypot(a, b);
}

// Finds H = I - tau v v^H such that H^H takes `count` values, `stride` apart, to a real multiple of the first
// axis, and returns that multiple. It leaves v in their place.
INLINE PART find_reflection(VALUE *v, int stride, int count, VALUE *tau) {
    const VALUE first = v[0];
    PART outside = squared(first - from_real(RE(first)));
    EACH(i, 1, count) outside += squared(v[i * stride]);
    const bool is_there = outside < TINY_SQUARE;
    const PART image = is_there ? RE(first) : -copysign(sqrt(RE(first) * RE(first) + outside), RE(first));
    const VALUE scale = is_there ? from_real(0) : over(from_real(1), first - from_real(image));
    *tau = is_there ? from_real(0) : (from_real(image) - first) / image;
    v[0] = from_real(1);
    EACH(i, 1, count) v[i * stride] = times(v[i * stride], scale);
    return image;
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
