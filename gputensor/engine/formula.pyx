"""A formula: pending values flattened into straight-line steps, which is what a back end runs.

A step is a plain tuple:

    (LOAD, dtype, leaf)
    (SCALAR, dtype, scalar)
    (APPLY, loop, *steps)
    (POSITION, dtype, leaf)                    the leaf's address, not what is stored there
    (GATHER, dtype, leaf, step)                the element that lies `step` past the leaf's first
    (REDUCE, reduction, step[, divisor step])  over the row axes, and broadcast back along them
    (CLAMPED_LOAD, dtype, leaf, step, step)    a leaf that may overhang its memory: addresses are clamped to
                                               the range between two SCALAR steps

Compiled code writes the same steps as a key of machine words, and builds the tuples only for a key that it
has not met before. So a warm call finds its structure, and from that its plan, with two look-ups.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize

from gputensor.engine.dtypes cimport DTYPES, ITEM_SIZES, scalar_code
from gputensor.engine.layout cimport as_shape_layout, packed

LOAD, SCALAR, APPLY, POSITION, GATHER, REDUCE, CLAMPED_LOAD = range(7)
NARROW_LIMIT = NARROW

# Enough for a loop over the rows of a matrix, whose shapes change in each round. Past this it starts afresh.
cdef Py_ssize_t MAX_STRUCTURES = 32768
# A key holds addresses. Each structure refers to the objects at those, so none is reused while it is here.
cdef dict structures = {}


def step_dtype(step):
    return step[1].dtype if step[0] in (APPLY, REDUCE) else step[1]


def step_arguments(step):
    """The earlier steps that a step uses."""
    return step[2:] if step[0] in (APPLY, REDUCE) else step[3:]


@cython.final
cdef class Structure:
    """All of a formula but its buffers, offsets and scalars: the key for a cached plan.

    `row_rank` is how many trailing axes the REDUCE steps run over, and `interleaved` how many rows lie
    interleaved in memory: 1 where each row is a run of its own. `wide` says that some address needs 64 bits.
    """

    def __init__(self, tuple shape, tuple steps, tuple results, tuple layouts, row_rank, interleaved, wide):
        self.shape, self.steps, self.results, self.layouts = shape, steps, results, layouts
        self.row_rank, self.interleaved, self.wide = row_rank, interleaved, wide
        self.gathers = GATHER in [step[0] for step in steps]
        self.ends_in_reduction = steps[results[0]][0] == REDUCE
        self._hash = hash(self._fields())

    def _fields(self):
        return self.shape, self.steps, self.results, self.layouts, self.row_rank, self.interleaved, self.wide

    def replace(self, **changes):
        """A structure with some fields changed."""
        names = "shape", "steps", "results", "layouts", "row_rank", "interleaved", "wide"
        return Structure(**{**dict(zip(names, self._fields())), **changes})

    def __hash__(self):
        return self._hash

    def __eq__(self, other):
        return self is other or (type(other) is Structure and self._fields() == other._fields())

    def __repr__(self):
        return f"Structure{self._fields()}"

    @property
    def dtype(self):
        """The dtype of the first result."""
        return step_dtype(self.steps[self.results[0]])


cdef Structure structure_for(
    Key *key, Layout shape, list leaves, int *results, int count, int row_rank,
    Py_ssize_t interleaved, bint wide
):
    """The structure whose steps are in a key: each has a kind, length, what it works in, and arguments."""
    cdef int end = key.count, at = 0, number
    cdef View leaf
    shape = packed(shape)
    for leaf in leaves:
        add_word(key, <size_t><void *>leaf.layout)
    for number in range(count):
        add_word(key, results[number])
    add_word(key, <size_t><void *>shape)
    add_word(key, interleaved)
    add_word(key, <size_t>end << 16 | count << 10 | row_rank << 1 | wide)
    spelled = PyBytes_FromStringAndSize(<char *>key.words, key.count * sizeof(size_t))
    cdef Structure structure = <Structure>structures.get(spelled)
    if structure is not None:
        return structure
    cdef list steps = []
    while at < end:
        arguments = [key.words[at + 2 + number] for number in range(<int>(key.words[at] >> 8))]
        steps.append((key.words[at] & 0xFF, <object><void *>key.words[at + 1], *arguments))
        at += 2 + len(arguments)
    numbers, layouts = tuple([results[number] for number in range(count)]), tuple([x.layout for x in leaves])
    structure = Structure(shape.shape, tuple(steps), numbers, layouts, row_rank, interleaved, wide)
    structure._shape = shape
    if len(structures) >= MAX_STRUCTURES:
        structures.clear()
    structures[spelled] = structure
    return structure


cpdef bint is_wide(View view) except -1:
    """Whether walking a view, or anything else in its storage, needs 64-bit addresses."""
    return view.layout.size >= NARROW or view.storage.nbytes >= <Py_ssize_t>NARROW * ITEM_SIZES[view.code]


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Formula:
    """Steps over `leaves`, which are views of computed memory in the formula's shape, and `scalars`."""

    def __init__(self, Structure structure not None, list leaves not None, list scalars not None):
        self.structure, self.leaves, self.scalars = structure, leaves, scalars

    @staticmethod
    def of(View view not None):
        """The formula that just reads a computed view."""
        return reading(view)

    @staticmethod
    def of_scalar(value, shape):
        """The formula that has one value, a NumPy scalar, throughout."""
        return constant(value, as_shape_layout(shape))

    @property
    def shape(self):
        return self.structure.shape

    @property
    def dtype(self):
        """The dtype of the first result."""
        return self.structure.dtype

    @property
    def view(self):
        """The view that it reads, if that is all that it does."""
        cdef tuple steps = self.structure.steps
        return self.leaves[0] if len(steps) == 1 and steps[0][0] == LOAD_STEP else None


cdef Formula new_formula(Structure structure, list leaves, list scalars):
    cdef Formula formula = Formula.__new__(Formula)
    formula.structure, formula.leaves, formula.scalars = structure, leaves, scalars
    return formula


cdef Formula one_step(StepKind kind, int code, Layout shape, list leaves, list scalars, bint wide):
    cdef Key key
    cdef int result = 0
    if code < 0:
        raise TypeError(f"a formula cannot take {scalars[0]!r}")
    key.count = 0
    add_step(&key, kind, DTYPES[code], 1)
    add_word(&key, 0)
    return new_formula(structure_for(&key, shape, leaves, &result, 1, 0, 1, wide), leaves, scalars)


cdef Formula reading(View view):
    return one_step(LOAD_STEP, view.code, view.layout, [view], [], is_wide(view))


cdef Formula constant(object value, Layout shape):
    return one_step(SCALAR_STEP, scalar_code(value), shape, [], [value], shape.size >= NARROW)
