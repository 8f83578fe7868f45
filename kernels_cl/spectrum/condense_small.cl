// Reflections that make each of a stack of small matrices real and tridiagonal, or bidiagonal, one matrix to a
// work-group. They are those of LAPACK's xHETD2 and xGEBD2 (Golub and Van Loan, "Matrix Computations"). It follows
// `linalg/orthogonal.cl`, and has the operands and results of `condense.cl`.
//
// Each work-item takes whole lines of the matrix, and works out the sums over a reflection's vector for itself.
//
// HERMITIAN   1 for a tridiagonal matrix.
// THREADS     the work-items of a group.
// SIDE        the most rows that a matrix has.
// CAPACITY    the values of local memory that hold a matrix, or 0 to work on it where it is.

#if CAPACITY
#define HELD __local
#else
#define HELD __global
#endif
#define FENCES (CLK_LOCAL_MEM_FENCE | (CAPACITY ? 0 : CLK_GLOBAL_MEM_FENCE))
// Every work-item makes the same trips, which PoCL 3.1 needs near a barrier.
#define SHARED(i, count) \
    for (int done = 0, i = get_local_id(0); done < (count); done += THREADS, i += THREADS) if (i < (count))

// A loop over the values of a line. It loads several before it uses any, and so waits only once for them all.
#define BATCH (CAPACITY ? 4 : 16)
#define IN_BATCHES(line, stride, count, j, value, statement)                                         \
    for (int first = 0; first < (count); first += BATCH) {                                           \
        VALUE loaded[BATCH];                                                                         \
        UNROLL EACH(u, 0, BATCH) loaded[u] = (line)[min(first + u, (count) - 1) * (stride)];         \
        UNROLL EACH(u, 0, BATCH) {                                                                   \
            const int j = first + u;                                                                 \
            const VALUE value = loaded[u];                                                           \
            if (j < (count)) statement;                                                              \
        }                                                                                            \
    }

// Finds the reflection for the first `count` values of a line, or their conjugates. Its vector goes to `v`, and
// replaces the line.
INLINE Reflection reflect_line(
    HELD VALUE *line, int stride, int count, bool conjugates, __local VALUE *v, __global PART *image, __global VALUE *tau) {
    PART rest = 0;
    IN_BATCHES(line + stride, stride, count - 1, j, value, rest += squared(value))
    const Reflection found = reflection_of(conjugates ? conjugate(line[0]) : line[0], rest);
    barrier(FENCES);
    SHARED(i, count) {
        const VALUE value = conjugates ? conjugate(line[i * stride]) : line[i * stride];
        line[i * stride] = v[i] = i ? times(value, found.scale) : from_real(1);
        if (!i) *image = found.image, *tau = found.tau;
    }
    barrier(FENCES);
    return found;
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void condense_small(
    __global VALUE *matrices, __global PART *bands, __global VALUE *all_taus, idx_t rows, idx_t columns, idx_t pitch) {
    __local VALUE v[SIDE];
    const int m = rows, n = columns;
    const idx_t batch = get_group_id(0);
    __global VALUE *matrix = matrices + batch * columns * pitch, *taus = all_taus + batch * 2 * columns;
    __global PART *band = bands + batch * 2 * columns;
#if CAPACITY
    __local VALUE a[CAPACITY];
    const int across = m | 1;  // so that the elements of a row are in different banks
#else
    __global VALUE *a = matrix;
    const int across = pitch;
#endif
    SHARED(at, CAPACITY || HERMITIAN ? m * n : 0) {
        const int i = at % m, j = at / m;
        if (HERMITIAN && i < j) continue;
        const VALUE value = matrix[j * pitch + i];
        a[j * across + i] = value;
        if (HERMITIAN && i > j) a[i * across + j] = conjugate(value);
    }
    barrier(FENCES);

#if HERMITIAN
    __local VALUE products[SIDE];
    EACH(k, 0, n - 1) {
        const int count = n - 1 - k;
        HELD VALUE *rest = a + (k + 1) * across + k + 1;
        const Reflection found = reflect_line(rest - across, 1, count, false, v, band + 2 * k + 1, taus + k);
        SHARED(i, count) {
            VALUE sum = from_real(0);
            IN_BATCHES(rest + i, across, count, j, value, sum = plus_product(sum, value, v[j]))
            products[i] = times(found.tau, sum);
        }
        barrier(FENCES);
        VALUE along = from_real(0);
        EACH(j, 0, count) along = plus_product(along, conjugate(products[j]), v[j]);
        // The matrix loses v w^H + w v^H, where w is `products` less half of this much of v.
        const PART overlap = RE(times(found.tau, along));
        SHARED(i, count) {
            const VALUE own = -v[i], other = overlap * v[i] - products[i];
            IN_BATCHES(rest + i, across, count, j, value,
                rest[j * across + i] = plus_product(plus_product(value, own, conjugate(products[j])), other, conjugate(v[j])))
        }
        barrier(FENCES);
    }
    SHARED(k, n) band[2 * k] = RE(a[k * across + k]);
#else
    // A step for a row is that for a column, on the conjugate transpose.
    EACH(step, 0, 2 * n - 1) {
        const int k = step / 2, is_row = step % 2, count = is_row ? n - 1 - k : m - k, lines = (is_row ? m : n) - 1 - k;
        const int along = is_row ? across : 1, apart = is_row ? 1 : across;
        HELD VALUE *first = a + (k + is_row) * across + k;
        const Reflection found = reflect_line(first, along, count, is_row, v, band + step, taus + is_row * n + k);
        SHARED(i, lines) {
            HELD VALUE *line = first + (i + 1) * apart;
            VALUE sum = from_real(0);
            IN_BATCHES(line, along, count, j, value, sum = plus_product(sum, value, is_row ? v[j] : conjugate(v[j])))
            sum = -times(sum, is_row ? found.tau : conjugate(found.tau));
            IN_BATCHES(line, along, count, j, value, line[j * along] = plus_product(value, sum, is_row ? conjugate(v[j]) : v[j]))
        }
        barrier(FENCES);
    }
#endif
#if CAPACITY
    SHARED(at, m * n) matrix[at / m * pitch + at % m] = a[at / m * across + at % m];
#endif
}
