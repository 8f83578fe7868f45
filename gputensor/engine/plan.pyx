"""Plans: what to launch for a formula's structure, as data, and the one executor that runs them.

A `Plan` is a list of launches and the sizes of the scratch buffers that they share. A `Launch` is a kernel,
its work-groups, and its arguments. Those that the structure fixes, such as lengths and strides, are stored as
the driver wants them. Each of the others is a `Slot`, which says where in the call's operands to find it.
"""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy

from gputensor.engine.dtypes cimport FLOAT16, ITEM_SIZES, scalar_code, scalar_data
from gputensor.engine.formula cimport is_wide
from gputensor.engine.pool cimport Lease
from gputensor.engine.queue cimport (
    Argument,
    Grid,
    Kernel,
    Queue,
    cost_class,
    read_argument,
    read_grid,
    set_buffer,
    set_index,
)
from gputensor.engine.storage cimport TensorStorage, View

import numpy as np

cnp.import_array()


cdef enum Source:
    LEAF_BUFFER, LEAF_OFFSET, FORMULA_SCALAR, TARGET_BUFFER, TARGET_OFFSET, SCRATCH_BUFFER


cdef struct Blank:
    # Which argument it fills, from which operand of the call, and from which item of that.
    int argument, operand, item
    # An offset is divided by this.
    int unit
    Source source

# Enough for a loop whose shapes change in each round. Past this a back end's table starts afresh.
cdef Py_ssize_t MAX_PLANS = 16384


@cython.final
cdef class Slot:
    """An argument that differs from call to call. `operand` counts a plan's formulas."""

    cdef Blank blank

    def __init__(self):
        raise TypeError("a Slot is made by one of its static methods")

    @staticmethod
    def leaf_buffer(int operand, int leaf):
        return new_slot(LEAF_BUFFER, operand, leaf)

    @staticmethod
    def leaf_offset(int operand, int leaf, int unit=1):
        """A leaf's offset, in units of so many elements."""
        return new_slot(LEAF_OFFSET, operand, leaf, max(unit, 1))

    @staticmethod
    def scalar(int operand, int number):
        """A formula's scalar. A float16 is passed as a float32."""
        return new_slot(FORMULA_SCALAR, operand, number)

    @staticmethod
    def target_buffer(int target=0):
        return new_slot(TARGET_BUFFER, 0, target)

    @staticmethod
    def target_offset(int target=0):
        return new_slot(TARGET_OFFSET, 0, target)

    @staticmethod
    def scratch(int number=0):
        return new_slot(SCRATCH_BUFFER, 0, number)


cdef Slot new_slot(Source source, int operand, int item, int unit=1):
    cdef Slot slot = Slot.__new__(Slot)
    slot.blank.unit = unit
    slot.blank.source, slot.blank.operand, slot.blank.item = source, operand, item
    return slot


cdef inline object scalar_in(Formula formula, int number):
    value = formula.scalars[number]
    return np.float32(value) if scalar_code(value) == FLOAT16 else value


def filled(list arguments not None, Formula formula, targets=()):
    """Arguments for `Queue.launch`.

    Each slot gets its value in this formula, whatever its operand, or these targets.
    """
    cdef list values = list(arguments)
    cdef Blank blank
    cdef View view
    cdef Py_ssize_t number
    for number in range(len(values)):
        if type(values[number]) is Slot:
            blank = (<Slot>values[number]).blank
            if blank.source == FORMULA_SCALAR:
                values[number] = scalar_in(formula, blank.item)
            else:
                view = (formula.leaves if blank.source <= LEAF_OFFSET else targets)[blank.item]
                is_offset = blank.source in (LEAF_OFFSET, TARGET_OFFSET)
                values[number] = view.offset // blank.unit if is_offset else view.storage.mem
    return values


@cython.final
cdef class Launch:
    """`groups` work-groups of a kernel. An argument is a `Slot`, or anything that `Queue.launch` takes."""

    cdef readonly Kernel kernel
    cdef Grid grid
    cdef Argument *arguments
    cdef Blank *blanks
    cdef int count, blank_count
    cdef size_t cost
    cdef tuple held

    def __cinit__(self, Kernel kernel not None, groups, group_size, *arguments):
        cdef int number
        self.kernel, self.held, self.count = kernel, arguments, len(arguments)
        read_grid(groups, group_size, &self.grid)
        self.arguments = <Argument *>PyMem_Malloc((self.count + 1) * sizeof(Argument))
        self.blanks = <Blank *>PyMem_Malloc((self.count + 1) * sizeof(Blank))
        if self.arguments == NULL or self.blanks == NULL:
            raise MemoryError()
        for number, argument in enumerate(arguments):
            if type(argument) is Slot:
                self.blanks[self.blank_count] = (<Slot>argument).blank
                self.blanks[self.blank_count].argument = number
                self.blank_count += 1
                argument = 0
            read_argument(argument, kernel.wide, &self.arguments[number])
        self.cost = cost_class(kernel, &self.grid, self.arguments, self.count)

    def __dealloc__(self):
        PyMem_Free(self.arguments)
        PyMem_Free(self.blanks)

    cdef int fill(self, tuple formulas, list targets, list leases) except -1:
        cdef Blank *blank
        cdef Argument *argument
        cdef View view
        cdef TensorStorage storage
        cdef int number, code
        for number in range(self.blank_count):
            blank = &self.blanks[number]
            argument = &self.arguments[blank.argument]
            if blank.source == FORMULA_SCALAR:
                value = scalar_in(<Formula?>formulas[blank.operand], blank.item)
                if (code := scalar_code(value)) < 0:
                    raise TypeError(f"a kernel cannot take {value!r}")
                set_index(argument, 0, False)
                argument.size = ITEM_SIZES[code]
                memcpy(argument.value, scalar_data(value), argument.size)
            elif blank.source == SCRATCH_BUFFER:
                lease = leases[blank.item]
                if type(lease) is Lease:
                    set_buffer(argument, (<Lease>lease).buffer.mem, (<Lease>lease).buffer.handle)
                else:
                    read_argument(lease.mem, False, argument)
            else:
                if blank.source <= LEAF_OFFSET:
                    view = (<Formula?>formulas[blank.operand]).leaves[blank.item]
                else:
                    view = targets[blank.item]
                if blank.source in (LEAF_OFFSET, TARGET_OFFSET):
                    set_index(argument, view.offset // blank.unit, self.kernel.wide)
                else:
                    storage = view.storage
                    set_buffer(argument, storage.mem, storage.handle())
        return 0


@cython.final
cdef class Plan:
    """Launches on one back end, in order, and the bytes of each scratch buffer that they use.

    Call it with its formulas and a list of its targets. That needs the lock.
    """

    def __init__(self, Backend backend not None, launches, scratch=()):
        self.backend, self.scratch = backend, tuple(scratch)
        self.launches = tuple([<Launch?>each for each in launches])

    cdef int execute(self, tuple formulas, list targets) except -1:
        cdef Launch launch
        cdef Queue commands = self.backend.commands
        cdef list leases = None
        if self.scratch:
            leases = [self.backend.take_lease(size, False) for size in self.scratch]
        self.backend.check_usable()
        for launch in self.launches:
            launch.fill(formulas, targets, leases)
            commands.submit(launch.kernel, &launch.grid, launch.arguments, launch.count, launch.cost)
        return 0

    def __call__(self, *operands):
        self.execute(operands[:-1], operands[-1])


cpdef run_formula(Backend backend, Formula formula, list targets):
    """Write each result of a formula to the target of the same dtype. Needs the lock.

    A target has the formula's shape, or, for a result that is a REDUCE step, that shape without the row
    axes. It may coincide with a leaf, but must not overlap one in any other way.
    """
    cdef View view, first = targets[0]
    if backend.commands is None:
        return backend.compute(formula, targets)
    if not first.layout.size:
        return
    key = (formula.structure, is_wide(first), first.code, first.layout)
    if len(targets) > 1:
        key += tuple([(view.code, view.layout, is_wide(view)) for view in targets[1:]])
    plan = backend.plans.get(key)
    if plan is None:
        backend.check_usable()
        wide = formula.structure.wide or any([is_wide(view) for view in targets])
        plan = backend.plan(formula.structure, tuple([(view.dtype, view.layout) for view in targets]), wide)
        if len(backend.plans) >= MAX_PLANS:
            backend.plans.clear()
        backend.plans[key] = plan
    if type(plan) is not Plan:  # a way around a kernel that this driver gets wrong
        return plan(formula, targets)
    (<Plan>plan).execute((formula,), targets)
