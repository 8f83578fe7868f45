// Connected components, by union-find over runs of set bits: what a CPU's and a GPU's kernels share.
//
// The mask is a bit vector in C order. Each of `words` has 32 bits of it in x, and in y those at which a run
// starts. A run ends with its word and its row, and is one element if the structure joins nothing along a row.
// `parents` is the result itself: the entry of a run's first element is that of an earlier run of the same
// component, or its own for a root. So a root is its component's first element, and counting the roots gives
// SciPy's numbers, whatever order the unions were made in. Working on words of runs follows Hennequin, Lacassagne,
// Cabaret and Meunier, "A new direct connected component labeling and analysis algorithms for GPUs" (2018).
//
// `table` describes the structure. It has the lengths of the `outer` axes before the last, innermost first, and
// then a `Row` for each of the `count` earlier rows that touch a row.

typedef struct {
    int distance;  // how many elements earlier it starts
    int touches;  // bit k says whether an element touches the one k - 1 places to its right in that row
    int lower, higher;  // a bit for each outer axis along which it lies one before, or one after
} Row;

typedef struct {
    __global uint2 *words;
    __global int *parents;
    __global const int *table;
    int size, columns, outer, count, joins;
} Image;

#define IMAGE_PARAMS \
    __global uint2 *words, __global int *parents, __global const int *table, idx_t size, idx_t columns, idx_t outer, \
    idx_t count, idx_t joins
#define IMAGE {words, parents, table, size, columns, outer, count, joins}
#define LOWEST(bits) (popcount(~(bits) & (bits) - 1))
#define EACH_BIT(bit, bits) for (uint left = bits, bit; bit = LOWEST(left), left; left &= left - 1)
#define BELOW(bit) ((bit) < 32 ? (1u << (bit)) - 1 : ~0u)

// Whether this launch is the one to join an element to an earlier one, and the joining of two runs.
INLINE bool is_due(int earlier, int first, bool at_seam);
INLINE void unite(__global int *parents, int a, int b);

// The bit at which the run that holds a set bit starts.
INLINE int start_of(uint starts, int bit) { return 31 - clz(starts & ~0u >> 31 - bit); }

INLINE int run_of(Image image, int element) {
    return (element & ~31) + start_of(image.words[element >> 5].y, element & 31);
}

// The 32 bits from an element on, which may lie before the first.
INLINE uint bits_from(Image image, int element) {
    int word = element >> 5;
    uint low = word >= 0 ? image.words[word].x : 0;
    uint high = word + 1 >= 0 && word + 1 <= image.size - 1 >> 5 ? image.words[word + 1].x : 0;
    return upsample(high, low) >> (element & 31);
}

// Finds a word's runs, and makes each a root.
INLINE void start_runs(Image image, int word) {
    uint bits = image.words[word].x, starts = image.joins ? bits & ~(bits << 1) : bits;
    int first = word * 32;
    if (bits) {
        int column = first % image.columns;
        for (uint bit = column ? image.columns - column : 0; bit < 32; bit += image.columns) starts |= bits & 1u << bit;
    }
    image.words[word].y = starts;
    EACH_BIT(bit, starts) image.parents[first + bit] = first + bit;
}

// Joins a word's runs to the earlier ones that they touch. `band` and `at_seam` are for `is_due`.
INLINE void join_runs(Image image, int word, int band, bool at_seam) {
    const uint2 own = image.words[word];
    if (!own.x) return;
    const int first = word * 32, columns = image.columns;
    __global const Row *rows = (__global const Row *)(image.table + image.outer);
    int row = first / columns, column = first - row * columns;
    bool continues = image.joins && column && own.x & 1 && image.words[word - 1].x >> 31;
    // The word is taken in pieces, one for each row that it has some of.
    for (int bit = 0, end; bit < 32; bit = end, column = 0, row++) {
        const int rest = columns - column;
        end = bit + min(rest, 32 - bit);
        const uint piece = own.x & BELOW(end) & ~BELOW(bit);
        const uint leftmost = column ? 0 : 1u << bit, rightmost = rest == end - bit ? 1u << end - 1 : 0;
        if (!piece) continue;
        int at_start = 0, at_end = 0;
        for (int axis = 0, above = row; axis < image.outer; axis++) {
            int length = image.table[axis], index = axis + 1 < image.outer ? above % length : above;
            at_start |= (index == 0) << axis;
            at_end |= (index == length - 1) << axis;
            if (axis + 1 < image.outer) above /= length;
        }
        for (int k = 0; k < image.count; k++) {
            const Row other = rows[k];
            if (other.lower & at_start || other.higher & at_end) continue;
            const int across = first - other.distance;
            const uint to_left = piece & ~leftmost & bits_from(image, across - 1);
            const uint straight = other.touches & 2 ? piece & bits_from(image, across) : 0;
            for (int side = 0; side < 3; side++) {
                if (!(other.touches >> side & 1)) continue;
                uint contacts = side ? straight : to_left;
                if (side == 2) contacts = piece & ~rightmost & bits_from(image, across + 1);
                // Two runs need only one of their contacts, also where both go on from the word before.
                uint known = side == 1 ? continues & to_left : straight | (side ? straight >> 1 : straight << 1);
                if (image.joins) contacts &= ~(contacts << 1 | known);
                EACH_BIT(contact, contacts) {
                    int earlier = across + contact + side - 1;
                    if (!is_due(earlier, band, at_seam)) continue;
                    unite(image.parents, first + start_of(own.y, contact), run_of(image, earlier));
                }
            }
        }
    }
    if (continues && is_due(first - 1, band, at_seam)) unite(image.parents, first, run_of(image, first - 1));
}
